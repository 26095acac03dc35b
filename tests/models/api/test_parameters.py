"""What becomes of a parameter that a server rejects."""

import threading

import pytest
import tqdm

import selfinstruct
from selfinstruct import Completion, RunError
from tests.models.asking import ask, numbered, request
from tests.server import Reply, completion, error, text_of


def rejecting(name, message, **fields):
    return lambda body: error(400, message, **fields) if name in body else None


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    "extra_body",
    [{"max_completion_tokens": 50}, {"max_tokens": 50}, {"prompt_cache_options": {}}, {"prompt_cache_key": "mine"}],
    ids=lambda fields: next(iter(fields)),
)
def test_a_rejected_field_that_cannot_be_left_out_is_an_error(server, extra_body, batch):
    (name,) = extra_body
    server.answer = lambda body: error(400, f"Unsupported parameter: '{name}'.", param=name)
    server.intercept = lambda *_: error(401) if len(server.requests) > 20 else None  # so that a loop would end
    (failure,) = ask(server.model(extra_body=extra_body, retries=0, batch=batch, prompt_cache=True), numbered(1))
    assert failure.kind == "rejected"
    assert len(server.requests) <= 2


def test_a_server_that_rejects_every_field_in_turn_is_given_up(server):
    server.answer = lambda body: error(400, f"Unknown parameter: '{list(body)[-1]}'.")
    (failure,) = ask(server.model(), numbered(1, temperature=0.5, seed=1))
    assert failure.kind == "rejected"
    assert len(server.requests) == 4


@pytest.mark.parametrize("hang", ["silence", "a trickle"])
def test_no_call_outlives_the_run(server, hang):
    together = threading.Barrier(3)

    def answer(body):
        together.wait()
        if text_of(body).endswith("000"):
            return error(401)
        return server.closing.wait() if hang == "silence" else Reply({}, trickle=True)

    server.answer = answer
    before = set(threading.enumerate())
    with pytest.raises(RunError):
        ask(server.model(), numbered(3))
    servers = {thread for thread in threading.enumerate() if "process_request" in thread.name}
    left = set(threading.enumerate()) - before - servers
    assert [thread for thread in left if not isinstance(thread, tqdm.TMonitor)] == []


@pytest.mark.parametrize("batch", [False, True])
def test_a_note_travels_with_the_responses_that_it_concerns(server, batch):
    server.answer = rejecting("seed", 'Invalid JSON payload received. Unknown name "seed": Cannot find field.')
    requests = [request("a", temperature=0.5, seed=1), request("b")]
    sampled, greedy = ask(server.model(batch=batch), requests)
    assert ["without seed" in note for note in sampled.notes] == [True]
    assert greedy.notes == ()
    assert ask(server.model(batch=batch), requests) == [sampled, greedy]


def test_a_run_served_by_the_cache_still_has_the_note(experiment, server, caplog):
    server.answer = rejecting("reasoning_effort", "Unsupported parameter: 'reasoning_effort'.")
    experiment["target"]["extra_body"] = {"reasoning_effort": "low"}
    selfinstruct.run(experiment, limit=1)
    caplog.clear()
    later = selfinstruct.run(experiment, limit=1, out="later")
    assert later.manifest["usage"]["requests"] == 0
    assert "without reasoning_effort" in later.manifest["notes"]["openai:scripted"][0]
    assert caplog.text.count("without reasoning_effort") == 1


@pytest.mark.parametrize(
    ("name", "message", "code"),
    [
        ("temperature", "Invalid 'temperature': decimal above maximum value. Expected a value <= 2.", None),
        ("temperature", "temperature must be in [0, 2], got 2.5.", None),
        ("temperature", "2.5 is not right", None),
        ("reasoning_effort", "Invalid value: 'lwo'. Supported values are: 'low' and 'high'.", "invalid_value"),
        ("reasoning_effort", "Unsupported value: 'reasoning_effort' does not support 'lwo'.", "unsupported_value"),
    ],
)
def test_a_bad_value_is_an_error_and_is_not_dropped(server, name, message, code):
    server.answer = rejecting(name, message, param=name, code=code)
    model = server.model(extra_body={"reasoning_effort": "lwo"}, prompt_cache=True)
    (failure,) = ask(model, numbered(1, temperature=2.5))
    assert (failure.kind, message in failure.message, len(server.requests)) == ("rejected", True, 1)


def test_a_temperature_that_the_model_fixes_is_dropped(server):
    message = "Unsupported value: 'temperature' does not support 0.7. Only the default (1) value is supported."
    server.answer = rejecting("temperature", message, param="temperature", code="unsupported_value")
    assert "without temperature" in ask(server.model(), numbered(1, temperature=0.7))[0].notes[0]


@pytest.mark.parametrize("once", [False, True])
def test_one_unrelated_rejection_leaves_prompt_caching_on(server, once):
    def answer(body):
        unlucky = len(server.requests) == 1 if once else text_of(body).endswith("000")
        return error(400, "We could not parse this.") if unlucky else None

    server.answer = answer
    outcomes = ask(server.model(prompt_cache=True, concurrency=1), numbered(6))
    assert sum(isinstance(outcome, Completion) for outcome in outcomes) == (6 if once else 5)
    assert ["prompt_cache_key" in body for body in server.requests] == [True, False] + [True] * 5


def test_marks_that_the_server_names_go_at_once(server):
    server.answer = rejecting("prompt_cache_key", 'Unknown name "prompt_cache_options": Cannot find field.')
    assert {done.notes for done in ask(server.model(prompt_cache=True, concurrency=1), numbered(4))} == {()}
    assert len(server.requests) == 5


def test_a_forbidden_feature_is_not_taken_for_a_bad_key(server):
    forbidden = error(403, "You are not allowed to request logprobs from this model")
    server.answer = lambda body: forbidden if "logprobs" in body else completion(body, "fine")
    assert "without logprobs" in ask(server.model(extra_body={"logprobs": True}), numbered(1))[0].notes[0]
