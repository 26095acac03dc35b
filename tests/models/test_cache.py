import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

from selfinstruct import Completion, RunError
from selfinstruct.models.cache import FORMAT_VERSION, Cache
from tests.models.asking import ask, completer, numbered
from tests.server import error, text_of
from tests.support import ROOT, wait_until


def rewrite_one_row(change):
    with closing(sqlite3.connect("cache/completions.sqlite")) as database, database:
        key, row = database.execute("SELECT key, CAST(completion AS BLOB) FROM completions").fetchone()
        database.execute("UPDATE completions SET completion = CAST(? AS TEXT) WHERE key = ?", (change(row), key))


@pytest.mark.parametrize(
    "damage",
    [
        lambda row: row[:20] + b"\xff" + row[21:],
        lambda row: row[:-1],
        lambda row: b'{"text": 5}',
        lambda row: row[:-1] + b', "seconds": "soon"}',
        lambda row: b"[1]",
        lambda row: b"",
    ],
    ids=["a bad byte", "cut short", "a wrong type", "a bad time", "no mapping", "empty"],
)
def test_a_bad_row_costs_one_request(server, damage):
    first = ask(server.model(), numbered(5))
    rewrite_one_row(damage)
    for _ in range(2):
        assert ask(server.model(), numbered(5)) == first
    assert len(server.requests) == 6
    assert not list(Path("cache").glob("*.damaged-*"))


def test_a_row_with_a_later_release_s_field_is_used_and_kept(server):
    first = ask(server.model(), numbered(5))
    rewrite_one_row(lambda row: b'{"novel": 1, ' + row[1:])
    assert ask(server.model(), numbered(5)) == first
    assert len(server.requests) == 5
    with closing(sqlite3.connect("cache/completions.sqlite")) as database:
        assert sum("novel" in row for (row,) in database.execute("SELECT completion FROM completions")) == 1


def test_an_absurd_count_in_a_stored_row_is_unknown(server):
    ask(server.model(), numbered(1))
    rewrite_one_row(lambda row: row.replace(b'"completion_tokens": 10', b'"completion_tokens": 1' + b"0" * 400))
    (completion,) = ask(server.model(price={"input": 1, "output": 1}), numbered(1))
    assert (completion.completion_tokens, len(server.requests)) == (None, 1)


@pytest.mark.parametrize("batch", [False, True])
def test_simultaneous_runs_send_each_request_once(server, batch):
    server.latency = 0.01
    requests = numbered(30)
    together = threading.Barrier(3)

    def run(own):
        together.wait()
        return ask(server.model(batch=batch), own)

    with ThreadPoolExecutor(3) as pool:
        first, second, third = pool.map(run, [requests[:20], requests[10:], requests])
    assert first + second[10:] == third
    assert all(isinstance(outcome, Completion) for outcome in third)
    assert len(server.requests) == 30
    assert not list(Path("cache/claims").iterdir())


def test_what_another_run_gives_up_is_sent_by_the_one_that_waited(server, caplog):
    caplog.set_level("INFO", "selfinstruct")

    def fail_the_first_run(body):
        if len(server.requests) == 1:
            wait_until(lambda: "Another run" in caplog.text, 20)
            return error(400)
        return None

    server.answer = fail_the_first_run
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ask, server.model(), numbered(1))
        wait_until(lambda: server.requests)
        assert ask(server.model(), numbered(1))[0].finish_reason == "stop"
        assert first.result()[0].kind == "rejected"


def test_a_killed_run_s_claims_lapse(server):
    held = []
    server.answer = lambda body: held.append(body) or server.closing.wait() if text_of(body).endswith("002") else None
    program = f"from tests.models.asking import *; ask({server.model(concurrency=1)}, numbered(4))"
    with subprocess.Popen([sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}); {program}"]) as other:
        try:
            wait_until(lambda: held)
            server.answer = lambda body: None
            models = completer()
            with ThreadPoolExecutor(1) as pool:
                waiting = pool.submit(ask, server.model(), numbered(5), models)
                wait_until(lambda: models.usage.requests)
                sent_meanwhile = [text_of(body)[-3:] for body in server.requests[3:]]
                other.kill()
                assert len(waiting.result(30)) == 5
        finally:
            other.kill()
    assert (sent_meanwhile, models.usage.requests) == (["004"], 3)


@contextmanager
def suspended(program, is_ready):
    """The id of another process, which is stopped as by Ctrl-Z once it has come far enough."""
    with subprocess.Popen([sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}); {program}"]) as other:
        try:
            wait_until(is_ready)
            other.send_signal(signal.SIGSTOP)
            wait_until(lambda: psutil.Process(other.pid).status() == psutil.STATUS_STOPPED)
            yield other.pid
        finally:
            other.kill()


def test_a_suspended_run_is_named_and_not_waited_for(server, caplog):
    server.answer = lambda body: server.closing.wait() if len(server.requests) == 1 else None
    program = f"from tests.models.asking import *; ask({server.model(concurrency=1)}, numbered(4))"
    with ThreadPoolExecutor(1) as pool, suspended(program, lambda: server.requests) as pid:
        outcomes = pool.submit(ask, server.model(), numbered(4)).result(120)
    assert [outcome.finish_reason for outcome in outcomes] == ["stop"] * 4
    assert f"Process {pid}, another run that uses this cache, is suspended" in caplog.text


@pytest.mark.parametrize(
    "locking",
    [
        "held = filelock.FileLock('cache/claims.lock'); held.acquire()",
        "held = filelock.FileLock('cache/completions.lock'); held.acquire()",
        "held = sqlite3.connect('cache/completions.sqlite'); held.execute('BEGIN IMMEDIATE')",
    ],
    ids=["claims", "opening", "writing"],
)
def test_a_run_that_is_suspended_while_it_holds_a_lock_is_named(server, monkeypatch, locking):
    ask(server.model(), numbered(1))
    monkeypatch.setattr("selfinstruct.models.cache.LOCK_SECONDS", 0.1)
    program = f"import filelock, sqlite3, time; {locking}; open('ready', 'w'); time.sleep(600)"
    with suspended(program, Path("ready").exists) as pid, pytest.raises(RunError, match=f"by process {pid}, which is"):
        ask(server.model(), numbered(2))


def test_a_call_s_time_is_cached_with_its_response_and_a_batch_has_none(server):
    server.latency = 0.05
    (first,) = ask(server.model(), numbered(1))
    assert first.seconds >= 0.05
    assert ask(server.model(), numbered(1))[0].seconds == first.seconds
    assert ask(server.model(model="other", batch=True), numbered(2))[1].seconds is None


def load_dump(script):
    Path("cache").mkdir()
    with closing(sqlite3.connect("cache/completions.sqlite")) as database:
        database.executescript(script)


def test_format_1_is_migrated_with_its_timings_and_despite_a_bad_row():
    script = r"""
        CREATE TABLE completions (key TEXT PRIMARY KEY, completion TEXT NOT NULL);
        CREATE TABLE timings (key TEXT PRIMARY KEY, seconds REAL NOT NULL);
        INSERT INTO completions VALUES
            ('timed', '{"text": "caf\u00e9 \ud83d", "log_probabilities": {"a": -0.12345678901234568}}'),
            ('untimed', '{"text": "b"}'),
            ('bad', '{"text');
        INSERT INTO timings VALUES ('timed', 0.1234), ('bad', 1);
        PRAGMA user_version = 1;
    """
    load_dump(script)
    with closing(Cache(Path("cache"))) as cache:
        found = cache.get(["timed", "untimed", "bad"])
    assert found == {
        "timed": Completion("café \ud83d", log_probabilities={"a": -0.12345678901234568}),
        "untimed": Completion("b"),
    }
    assert {key: completion.seconds for key, completion in found.items()} == {"timed": 0.1234, "untimed": None}
    with closing(sqlite3.connect("cache/completions.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)


def test_a_stored_cache_of_format_2_still_answers(monkeypatch):
    """Nothing is sent: the endpoint is only a part of the keys."""
    monkeypatch.delattr("selfinstruct.models.api.backend.OpenAI._directly")
    load_dump((ROOT / "tests/stored/cache-2/cache.sql").read_text())
    (completion,) = ask({"backend": "openai", "model": "scripted", "base_url": "http://127.0.0.1:1/v1"}, numbered(1))
    assert completion == Completion("neutral", "length", 9, 8, 7, "thought", 2, ("a note",), {"neutral": -0.5})
    assert completion.seconds == 0.25
