import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from selfinstruct import Completion
from tests.models.asking import ask, completer, numbered
from tests.server import error, text_of
from tests.support import wait_until


def rewrite_one_row(change):
    with closing(sqlite3.connect("cache/completions.sqlite")) as database, database:
        key, row = database.execute("SELECT key, CAST(completion AS BLOB) FROM completions").fetchone()
        database.execute("UPDATE completions SET completion = CAST(? AS TEXT) WHERE key = ?", (change(row), key))


@pytest.mark.parametrize(
    "damage",
    [
        lambda row: row[:20] + b"\xff" + row[21:],
        lambda row: row[:-1],
        lambda row: b'{"novel": 1, ' + row[1:],
        lambda row: b'{"text": 5}',
        lambda row: b"[1]",
        lambda row: b"",
    ],
    ids=["a bad byte", "cut short", "an unknown field", "a wrong type", "no mapping", "empty"],
)
def test_a_bad_row_costs_one_request(server, damage):
    first = ask(server.model(), numbered(5))
    rewrite_one_row(damage)
    for _ in range(2):
        assert ask(server.model(), numbered(5)) == first
    assert len(server.requests) == 6 and not list(Path("cache").glob("*.damaged-*"))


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
    assert first + second[10:] == third and all(isinstance(outcome, Completion) for outcome in third)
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
    server.answer = lambda body: server.closing.wait() if text_of(body).endswith("002") else None
    program = f"from tests.models.asking import *; ask({server.model(concurrency=1)}, numbered(4))"
    root = str(Path(__file__).parents[2])
    with subprocess.Popen([sys.executable, "-c", f"import sys; sys.path.insert(0, {root!r}); {program}"]) as other:
        try:
            wait_until(lambda: len(server.requests) == 3)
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


def test_a_call_s_time_is_cached_with_its_response_and_a_batch_has_none(server):
    server.latency = 0.05
    (first,) = ask(server.model(), numbered(1))
    assert first.seconds >= 0.05 and ask(server.model(), numbered(1))[0].seconds == first.seconds
    assert ask(server.model(model="other", batch=True), numbered(1))[0].seconds is None
