import random
import resource
import signal
import sqlite3
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.core.files import write_lines
from tests.server import Reply, completion, error, text_of
from tests.support import COMMAND, cli, pairs, saved, wait_until, write_csv


def start(experiment, *arguments):
    return subprocess.Popen(
        [*COMMAND, "run", saved(experiment), *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def test_faults_and_kills_lose_nothing_and_repeat_only_what_was_in_flight(experiment, server):
    write_csv("test.csv", pairs(1000, "test"))
    experiment["target"] |= {"concurrency": 16, "retries": 12}
    clean = selfinstruct.run(experiment, out="clean", cache_dir="clean-cache").responses

    tries, paid, lock = Counter(), Counter(), threading.Lock()

    def faulty(body):
        with lock:
            tries[text := text_of(body)] += 1
            rng = random.Random(f"{text} {tries[text]}")
            if rng.random() >= 0.2:
                paid[text] += 1
                return None
        whole = completion(body, "The answer is neutral.")
        return rng.choice(
            [error(500), error(503), error(429), Reply(b"{"), Reply(whole, cut=True), completion(body, None)]
        )

    server.answer = faulty
    hurried = (
        "import selfinstruct.models.api.dispatch as d, selfinstruct.cli as c; d.FIRST_WAIT_SECONDS = 0.002; c.main()"
    )
    for mark in sorted(random.Random(0).sample(range(50, 1900), 5)):
        with subprocess.Popen([COMMAND[0], "-c", hurried, "run", saved(experiment)], stderr=subprocess.DEVNULL) as run:
            wait_until(lambda mark=mark: len(paid) >= mark)
            run.kill()
        assert run.returncode == -signal.SIGKILL
    assert selfinstruct.run(experiment).responses.equals(clean)
    assert len(paid) == len(clean) == 2000 < tries.total() - 300
    assert paid.total() - 2000 <= 5 * 16


def test_a_run_killed_in_mid_round_makes_the_same_decisions(experiment, server):
    write_csv("test.csv", pairs(400, "test"))
    experiment |= {"design": {"until": "settled"}, "margin": 25}
    clean = selfinstruct.run(experiment, out="clean", cache_dir="clean-cache")
    sent = len(server.requests)
    assert 2 * clean.manifest["plan"]["looks"][1] < sent < 800
    with start(experiment) as run:
        wait_until(lambda: len(server.requests) >= 1.5 * sent)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    resumed = selfinstruct.run(experiment)
    assert resumed.responses.equals(clean.responses)
    assert resumed.manifest["design"] == clean.manifest["design"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_is_saved_and_holds_its_folder_meanwhile(experiment, server, stop):
    server.answer = lambda body: server.closing.wait() if len(server.requests) > 10 else None
    experiment["target"]["concurrency"] = 1
    with start(experiment) as run:
        wait_until(lambda: len(server.requests) == 11)
        with pytest.raises(InputError, match="another run is using"):
            selfinstruct.run(experiment)
        run.send_signal(stop)
    saved_run = selfinstruct.report("trial")
    assert (run.returncode, saved_run.manifest["status"], len(saved_run.responses)) == (130, "interrupted", 10)
    server.answer = lambda body: None
    assert selfinstruct.run(experiment).complete
    assert len(server.requests) == 25


def test_a_killed_batch_run_collects_its_batch(experiment, server):
    experiment["target"]["batch"], server.batch_status = True, "in_progress"
    with start(experiment) as run:
        wait_until(lambda: server.batches)
        run.kill()
    server.batch_status = "completed"
    assert selfinstruct.run(experiment).complete
    assert (len(server.batches), len(server.requests)) == (1, 24)


def test_two_runs_share_a_cache(experiment, server):
    write_csv("test.csv", pairs(200, "test"))
    saved(experiment)
    runs = [subprocess.Popen([*COMMAND, "run", "experiment.yaml", "--out", n, "--set", f"seeds={n}"]) for n in "12"]
    assert [run.wait() for run in runs] == [0, 0]
    assert selfinstruct.run(experiment, set={"seeds": [1, 2]}).manifest["usage"]["requests"] == 0


def test_a_full_disk_keeps_what_was_stored(experiment, server):
    write_csv("test.csv", pairs(100, "test"))
    selfinstruct.run(experiment, limit=5)

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    full = cli("run", saved(experiment), preexec_fn=small_disk)
    assert (full.returncode, "Free some space" in full.stderr, "Traceback" in full.stderr) == (1, True, False)
    assert len(selfinstruct.report("trial").responses) > 10
    assert selfinstruct.run(experiment).complete
    assert len(server.requests) <= 200 + 8


def test_a_failed_write_leaves_the_old_run_whole(experiment, monkeypatch):
    folder = selfinstruct.run(experiment, limit=3).path
    before = {path.name: path.read_bytes() for path in folder.iterdir()}

    def failing(path, lines, write=write_lines):
        if "responses" in path.name:
            raise OSError(28, "No space left on device")
        write(path, lines)

    monkeypatch.setattr("selfinstruct.runs.folder.write_lines", failing)
    with pytest.raises(selfinstruct.RunError, match="No space left"):
        selfinstruct.run(experiment)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 99, lambda data: data[:4096] + b"\xff" * (len(data) - 4096)])
def test_a_damaged_cache_is_set_aside_and_the_folder_is_enough(experiment, server, caplog, damage):
    experiment["design"] = "crossed"
    experiment["conditions"]["helper"] = {"rationale": "helper"}
    first, cache = selfinstruct.run(experiment).responses, Path("cache/completions.sqlite")
    cache.write_bytes(damage(cache.read_bytes()))
    assert selfinstruct.run(experiment).responses.equals(first)
    assert selfinstruct.run(experiment, out="elsewhere").responses.equals(first)
    assert len(server.requests) == 39
    assert "is damaged" in caplog.text
    assert list(cache.parent.glob("*.damaged-*"))


def test_a_damaged_folder_is_named_and_can_be_rebuilt(experiment, server):
    responses = selfinstruct.run(experiment).path / "responses.jsonl"
    responses.write_bytes(responses.read_bytes()[:-30] + b"\n")
    with pytest.raises(InputError, match=r"responses\.jsonl, line 24.*--overwrite"):
        selfinstruct.run(experiment)
    assert selfinstruct.run(experiment, overwrite=True).complete
    assert len(server.requests) == 24


def test_newer_formats_are_refused(experiment):
    manifest = selfinstruct.run(experiment).path / "manifest.json"
    manifest.write_text('{"format_version": 99}')
    for attempt in (lambda: selfinstruct.report("trial"), lambda: selfinstruct.run(experiment, overwrite=True)):
        with pytest.raises(InputError, match=r"format 99.*Upgrade"):
            attempt()
    sqlite3.connect("cache/completions.sqlite").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(InputError, match=r"cache has format 99.*Upgrade"):
        selfinstruct.run(experiment, out="elsewhere")
