"""`load`: a run's program as a function, for a service."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas
import pytest

import selfinstruct
from selfinstruct import InputError, RunError
from selfinstruct.models import BACKENDS
from tests.server import LABELS, completion, error, is_helper, text_of
from tests.support import SMALL_MODEL, command_line, write_csv

NEW = {"premise": "A {new} scene is set.", "hypothesis": "Claim 7 is made."}
CONDITIONS = {
    "none": {"shots": 1},
    "near": {"examples": 2, "choose": "similar", "rationale": "dataset"},
    "helped": {"examples": 1, "choose": "similar", "rationale": "helper"},
    "vote": {"samples": 3},
}


@pytest.fixture
def run(experiment, server):
    selfinstruct.run(experiment | {"conditions": CONDITIONS}, out="run", limit=3)
    server.requests.clear()
    return "run"


def by_claim(body):
    """The label follows from the item's own number, so a mix-up between two calls shows."""
    if is_helper(body):
        return None
    number = int(text_of(body).rpartition("Claim ")[2].split()[0])
    return f"For {number}, the answer is {LABELS[number % 3]}."


def everything_on_disk():
    return b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_call_sends_its_messages_and_answers_as_predict_does(run, server, condition):
    router = selfinstruct.load(run, condition=condition)
    messages = router.messages(**NEW)
    server.requests.clear()
    prediction = router(**NEW)
    assert [body["messages"] for body in server.requests] == [messages] * (3 if condition == "vote" else 1)
    labelled = selfinstruct.predict(run, pandas.DataFrame([NEW]), condition=condition)
    assert server.requests[-1]["messages"] == messages
    assert (prediction.predicted, prediction.response) == (labelled.predicted[0], labelled.response[0])
    assert router.read(prediction.response, **NEW) == prediction.predicted
    assert (router.condition, router.target) == (condition, "openai:scripted")


def test_a_test_item_gets_the_prompt_that_the_run_sent(run):
    stored = selfinstruct.report(run)
    items = stored.items.set_index("id")
    for row, response in stored.responses.query("condition in ['near', 'helped'] or draw == 0").iterrows():
        router = selfinstruct.load(run, condition=response.condition)
        inputs = items.loc[response.id, ["premise", "hypothesis"]]
        assert router.messages(**inputs) == stored.prompt(row).messages


def test_a_vote_gives_the_majority_and_its_share(run, server):
    replies = iter(["neutral", "entailment", "entailment"])
    server.answer = lambda body: f"The answer is {next(replies)}."
    assert selfinstruct.load(run, condition="vote")(**NEW) == ("entailment", "The answer is entailment.", 2 / 3)


@pytest.mark.parametrize("condition", ["none", "helped"])
def test_calls_from_threads_and_from_asyncio_each_get_their_own_answer(run, server, condition):
    server.answer = by_claim
    router = selfinstruct.load(run, condition=condition)
    rows = [NEW | {"hypothesis": f"Claim {number} is made."} for number in range(40)]
    expected = [f"For {number}, the answer is {LABELS[number % 3]}." for number in range(40)]

    async def all_at_once():
        return await asyncio.gather(*(router.acall(**row) for row in rows))

    with ThreadPoolExecutor(8) as threads:
        assert [each.response for each in threads.map(lambda row: router(**row), rows)] == expected
    assert [each.response for each in asyncio.run(all_at_once())] == expected
    asked = [text_of(body) for body in server.requests if is_helper(body)]
    assert len(asked) == len(set(asked))


def test_calls_overlap_up_to_the_concurrency(run, server):
    together = threading.Barrier(12, timeout=60)
    server.answer = lambda body: f"As number {together.wait()}, the answer is neutral."
    router = selfinstruct.load(run, condition="none", set={"target.concurrency": 12})

    async def all_at_once():
        return await asyncio.gather(*(router.acall(**NEW) for _ in range(12)))

    assert {each.predicted for each in asyncio.run(all_at_once())} == {"neutral"}


def test_a_backend_in_this_process_gets_one_call_at_a_time(experiment, monkeypatch):
    busy = threading.Lock()

    class Local(selfinstruct.Backend):
        def generate(self, requests):
            assert busy.acquire(blocking=False)
            threading.Event().wait(0.002)
            busy.release()
            return enumerate([selfinstruct.Completion("The answer is neutral.")] * len(requests))

    monkeypatch.setitem(BACKENDS, "local", Local)
    router = selfinstruct.load(selfinstruct.run(experiment | {"target": "local:m"}), condition="none")
    with ThreadPoolExecutor(8) as threads:
        assert {each.predicted for each in threads.map(lambda _: router(**NEW), range(32))} == {"neutral"}


def test_a_forked_worker_can_call_a_program_that_was_used_before_the_fork(run):
    code = f"""
import asyncio, os, sys, selfinstruct
router = selfinstruct.load("run", condition="none")
first = asyncio.run(router.acall(**{NEW!r}))
if not os.fork():
    sys.exit(asyncio.run(router.acall(**{NEW!r})) != first)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_messages_reach_no_disk_unless_a_cache_is_named(run, server):
    secret = NEW | {"premise": "My card is 4111."}
    server.answer = lambda body: None if is_helper(body) else "Your card is 4111, so the answer is neutral."
    router = selfinstruct.load(run, condition="helped")
    before = everything_on_disk()
    assert router(**secret) == router(**secret)
    assert sum(not is_helper(body) for body in server.requests) == 2
    assert everything_on_disk() == before
    router.save("saved")
    assert b"4111" not in everything_on_disk()

    cached = selfinstruct.load(run, condition="none", cache_dir="mine")
    server.requests.clear()
    assert cached(**secret) == cached(**secret)
    assert len(server.requests) == 1


def test_a_service_uses_neither_batches_nor_the_run_s_budget(experiment, server):
    experiment |= {"target": server.model(batch=True), "budget": {"tokens": 10_000}}
    router = selfinstruct.load(selfinstruct.run(experiment, limit=2), condition="none")
    batches = len(server.batches)
    long = NEW | {"premise": "word " * 10_000}
    assert all(router(**long).predicted for _ in range(3))
    assert len(server.batches) == batches

    capped = selfinstruct.load("trial", condition="none", set={"budget.tokens": 10_000})
    capped(**long)
    with pytest.raises(RunError, match="budget"):
        capped(**long)


@pytest.mark.parametrize(
    "inputs, cause",
    [
        ({"premise": "A dog runs."}, "'hypothesis' is missing. The inputs are premise, hypothesis; given: premise"),
        ({"premise": "A dog runs.", "hypotesis": "It moves."}, "'hypothesis' is missing.*hypotesis"),
        ({"premise": "A dog runs.", "hypothesis": None}, "blank input"),
        ({}, "'premise' is missing"),
    ],
)
def test_a_missing_input_is_named_and_nothing_is_sent(run, server, inputs, cause):
    router = selfinstruct.load(run, condition="none")
    for method in (router, router.messages, lambda **given: router.read("neutral", **given)):
        with pytest.raises(InputError, match=cause):
            method(**inputs)
    assert not server.requests


def test_read_gives_none_for_a_reply_without_an_answer(run):
    router = selfinstruct.load(run, condition="near")
    assert [router.read(reply, **NEW) for reply in ("I cannot say.", "", None)] == [None] * 3
    with pytest.raises(InputError, match="text of a reply"):
        router.read({"content": "neutral"}, **NEW)


@pytest.mark.parametrize("failing", ["target", "helper"])
def test_a_failed_request_raises_and_the_next_call_works(run, server, failing):
    router = selfinstruct.load(run, condition="helped")
    unseen = {"premise": "The pool scene 9 is set again.", "hypothesis": "Claim 29 is made."}
    server.answer = lambda body: error(400, "not today") if is_helper(body) == (failing == "helper") else None
    with pytest.raises(RunError, match="not today"):
        router(**unseen)
    server.answer = by_claim
    assert router(**unseen).predicted == LABELS[29 % 3]


def test_another_model_under_the_same_name_is_refused(experiment, server):
    server.answer = lambda body: completion(body, "The answer is neutral.") | {"model": "first"}
    router = selfinstruct.load(selfinstruct.run(experiment, limit=2), condition="none")
    server.answer = lambda body: completion(body, "The answer is neutral.") | {"model": "second"}
    with pytest.raises(RunError, match="now answers as 'second'"):
        router(**NEW)


def test_options_are_given_as_a_list(server, without_plots):
    rows = [{"question": f"Which is {n}?", "choices": json.dumps(["x", f"y{n}"]), "label": "B"} for n in range(8)]
    task = {"inputs": ["question"], "options": "choices", "label": "label"}
    server.answer = lambda body: "The answer is blue."
    experiment = {"task": task, "data": {"source": write_csv("qa.csv", rows)}, "conditions": {"a": {"examples": 1}}}
    router = selfinstruct.load(selfinstruct.run(experiment | {"target": server.model()}))
    assert router(question="Which is the sky?", choices=["red", "green", "blue"]).predicted == "C"
    with pytest.raises(InputError, match="'choices' is missing"):
        router(question="Which is the sky?")


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_saved_program_works_elsewhere_without_the_run_or_the_data(run, server, condition):
    router = selfinstruct.load(run, condition=condition)
    expected = [router.messages(**NEW), *router(**NEW)]
    saved = router.save("elsewhere/router")
    for path in ("run", "cache"):
        shutil.rmtree(path)
    Path("pool.csv").unlink()
    Path("test.csv").unlink()
    assert b"test scene" not in everything_on_disk()
    assert b"Because of" not in everything_on_disk()

    code = (
        f"import json, selfinstruct as s; r = s.load('router'); print(json.dumps([r.messages(**{NEW}), *r(**{NEW})]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd="elsewhere", capture_output=True, env=os.environ, check=True
    )
    assert json.loads(done.stdout) == expected
    command_line("predict", saved, write_csv("new.csv", [NEW]), "--out", "out.csv")
    assert pandas.read_csv("out.csv").predicted[0] == expected[1]


def test_a_prompt_of_your_own_is_saved_without_the_test_item_in_its_turns(experiment):
    turns = [{"role": "system", "content": "About {premise}"}, {"role": "user", "content": "{demos}\n{hypothesis}"}]
    Path("own.json").write_text(json.dumps(turns))
    run = selfinstruct.run(experiment | {"conditions": {"own": {"prompt": "own.json", "shots": 1}}}, limit=2)
    saved = selfinstruct.load(run).save("saved")
    assert "test scene" not in (saved / "program.json").read_text()
    assert selfinstruct.load(saved).messages(**NEW) == selfinstruct.load(run).messages(**NEW)


def test_a_saved_program_keeps_its_overrides_but_a_host_needs_consent_again(run, monkeypatch):
    monkeypatch.setattr("selfinstruct.models.api.endpoint.Endpoint.is_loopback", False)
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-of-the-user-s")
    url = selfinstruct.report(run).manifest["experiment"]["target"][0]["base_url"]
    router = selfinstruct.load(run, condition="none", set={"target.base_url": url, "target.concurrency": 2})
    assert router(**NEW).predicted
    saved = router.save("saved")
    assert "a-key-of" not in (saved / "program.json").read_text()
    assert selfinstruct.load(saved).messages(**NEW)
    with pytest.raises(InputError, match="allow-host"):
        selfinstruct.load(saved)(**NEW)
    assert selfinstruct.load(saved, allow_host="127.0.0.1")(**NEW).predicted


def test_saving_replaces_only_a_saved_program(run):
    selfinstruct.load(run, condition="none").save("saved")
    router = selfinstruct.load(run, condition="near")
    assert selfinstruct.load(router.save("saved")).condition == "near"
    with pytest.raises(InputError, match="has only the condition near"):
        selfinstruct.load("saved", condition="none")
    Path("mine").mkdir()
    Path("mine/program.json").write_text('{"mine": true}')
    before = everything_on_disk()
    for taken in ("run", "pool.csv", "mine"):
        with pytest.raises(InputError, match="not a saved program"):
            router.save(taken)
    assert everything_on_disk() == before


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda text: text[:-20], "damaged"),
        (lambda text: text.replace('"seed"', '"need"'), "damaged at 'seed'"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 99'), "Upgrade selfinstruct"),
    ],
)
def test_a_damaged_or_newer_program_is_refused(run, change, cause):
    file = selfinstruct.load(run, condition="none").save("saved") / "program.json"
    file.write_text(change(file.read_text()))
    with pytest.raises(InputError, match=cause):
        selfinstruct.load("saved")


def test_a_real_model_is_served_as_it_was_measured(experiment):
    conditions = {"likeliest": {"decide": "calibrated", "generation": {"max_tokens": 8}}}
    experiment |= {"conditions": conditions, "target": f"transformers:{SMALL_MODEL}", "design": "crossed"}
    run = selfinstruct.run(experiment, limit=4)
    router = selfinstruct.load(selfinstruct.load(run).save("saved"))
    with ThreadPoolExecutor(2) as threads:
        served = list(threads.map(lambda row: router(**row), run.items[list(NEW)].to_dict("records")))
    assert [each.predicted for each in served] == list(run.responses.predicted)
    assert [each.confidence for each in served] == pytest.approx(list(run.responses.confidence), abs=1e-3)
