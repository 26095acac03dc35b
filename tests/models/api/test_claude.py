"""The anthropic backend, through the real SDK against a scripted server."""

import json
from dataclasses import replace

import pytest

import selfinstruct
from selfinstruct import InputError, RunError
from selfinstruct.core.types import Message, Prefix
from tests.models.api.claude_server import claude, message, refused
from tests.models.api.test_secrets import KEY, TAIL, files_holding
from tests.models.asking import ask, completer, numbered, request
from tests.server import Reply
from tests.support import backend


@pytest.fixture(autouse=True)
def as_claude(server):
    server.answer = message


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


def test_a_short_name_runs_an_experiment_with_its_own_key_and_a_cost(experiment, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    server.answer = lambda body: message(body, f"neutral {KEY}")
    run = selfinstruct.run(experiment, target="anthropic:claude-haiku-4-5", limit=3)
    assert run.complete
    assert set(run.responses.response) == {"neutral [key]"}
    assert (run.summary.cost_per_1000 > 0).all()
    assert {(path, headers["User-Agent"].partition("/")[0]) for path, headers in server.calls} == {
        ("/v1/messages", "AsyncAnthropic")
    }
    assert server.keys == {f"Bearer {KEY}"}
    assert files_holding(TAIL) == []


def test_a_request_is_translated(server):
    turns = (Message("system", "Be brief."), Message("user", "Question"), Message("assistant", "Answer"))
    schema = {"type": "object", "additionalProperties": False}
    sampled = request("item", Prefix(True, turns), max_tokens=50, temperature=0.5, seed=1, stop=("END", "\n"))
    held = replace(sampled, response_format=json.dumps({"type": "json_schema", "json_schema": {"schema": schema}}))
    server.answer = lambda body: message(body, "neutral\nand so on")
    (outcome,) = ask(claude(server), [replace(held, extra_body='{"output_config": {"effort": "low"}}')])
    assert server.requests == [
        {
            "model": "claude-haiku-4-5",
            "system": blocks("Be brief."),
            "messages": [
                {"role": "user", "content": blocks("Question")},
                {"role": "assistant", "content": blocks("Answer")},
                {"role": "user", "content": blocks("item")},
            ],
            "max_tokens": 50,
            "temperature": 0.5,
            "stop_sequences": ["END"],
            "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": schema}},
        }
    ]
    assert outcome.text == "neutral"
    assert "without seed" in outcome.notes[0]


def test_thinking_and_the_cache_s_tokens_are_read_and_priced(server):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30}
    server.answer = lambda body: message(body, thinking="Hm.", **usage)
    models = completer()
    price = {"input": 1e6, "output": 5e6, "cached_input": 1e5}
    (outcome,) = ask(claude(server, price=price), numbered(1), models)
    assert (outcome.text, outcome.reasoning, outcome.model, outcome.notes) == ("neutral", "Hm.", "claude-haiku-4-5", ())
    assert outcome.attempts == ((240, 10, 200, 30),)
    assert models.spending.money == pytest.approx(10 + 200 * 0.1 + 30 * 1.25 + 10 * 5)


@pytest.mark.parametrize(
    ("text", "stop_reason", "finish_reason"),
    [
        ("neu", "max_tokens", "length"),
        ("neu", "model_context_window_exceeded", "length"),
        ("", "max_tokens", "reasoning_length"),
        ("", "refusal", "refusal"),
        ("", "end_turn", "stop"),
    ],
)
def test_stop_reasons(server, text, stop_reason, finish_reason):
    server.answer = lambda body: message(body, text, stop_reason)
    (outcome,) = ask(claude(server), numbered(1))
    assert (outcome.text, outcome.finish_reason) == (text, finish_reason)


@pytest.mark.parametrize(
    "said",
    ["`temperature` is deprecated for this model.", "`temperature` may only be set to 1 when thinking is enabled."],
)
def test_a_model_that_takes_no_temperature_is_asked_without_and_says_so(server, said):
    server.answer = lambda body: refused(400, said) if "temperature" in body else message(body)
    outcomes = ask(claude(server, concurrency=1), numbered(2))
    assert ["without temperature" in outcome.notes[0] for outcome in outcomes] == [True, True]
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("reply", "kind", "sent"),
    [
        (refused(529, "Overloaded", "overloaded_error"), "server", 2),
        (refused(429, "Too many requests", "rate_limit_error"), "throttled", 2),
        (Reply({"content": "no blocks"}), "malformed", 2),
        (Reply({"content": []}, cut=True), "connection", 2),
        (refused(400, "prompt is too long: 250000 tokens > 200000 maximum"), "too long", 1),
    ],
)
def test_failures_are_retried_as_for_any_api(server, reply, kind, sent):
    server.answer = lambda body: reply
    (failure,) = ask(claude(server, retries=1), numbered(1))
    assert (failure.kind, len(server.requests)) == (kind, sent)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (refused(401, "invalid x-api-key", "authentication_error"), "ANTHROPIC_API_KEY is not set"),
        (refused(400, "Your credit balance is too low to access the Anthropic API."), "out of credit"),
        (refused(404, "model: claude-haiku-4-5", "not_found_error"), "no such model"),
    ],
)
def test_a_fault_of_the_account_or_the_name_stops_the_run(server, reply, cause):
    server.answer = lambda body: reply
    with pytest.raises(RunError, match=cause):
        ask(claude(server, concurrency=1), numbered(3))
    assert len(server.requests) == 1


def test_a_redirect_is_not_followed(server):
    server.answer = lambda body: Reply({}, 307, {"Location": f"{server.url}/elsewhere"})
    (failure,) = ask(claude(server), numbered(1))
    assert (failure.kind, len(server.calls)) == ("rejected", 1)


def test_json_without_a_schema_is_refused_and_not_ignored(server):
    with pytest.raises(RunError, match="needs a schema"):
        ask(claude(server), [replace(request("item"), response_format='{"type": "json_object"}')])
    assert server.requests == []


@pytest.mark.parametrize("settings", [{"format": "plain"}, {"batch": True}])
def test_what_claude_s_backend_lacks_is_refused_at_its_key(experiment, server, settings):
    with pytest.raises(InputError, match=f"target.{next(iter(settings))}: "):
        selfinstruct.run(experiment | {"target": claude(server, **settings)})


def test_claude_is_asked_neither_for_probabilities_nor_to_continue_a_turn(experiment, server):
    with pytest.raises(InputError, match="probabilit"):
        selfinstruct.run(experiment | {"target": claude(server), "conditions": {"a": {"decide": "probability"}}})
    assert server.requests == []
    assert not backend("claude-haiku-4-5", "anthropic").continues_responses
