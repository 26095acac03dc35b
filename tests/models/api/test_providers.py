"""The ways in which providers and servers differ from OpenAI. The replies are scripted in their shapes."""

import pytest

import selfinstruct
from selfinstruct import Completion, InputError, RunError
from selfinstruct.core.types import Message, Prefix
from selfinstruct.models.api.errors import from_status
from tests.models.asking import ask, completer, numbered, request
from tests.server import Reply, completion, error, text_of
from tests.support import backend, pairs, write_csv

FLAGGED = 'A model requires moderation on OpenAI. Your input was flagged for "violence".'
NO_ENDPOINTS = error(404, "No endpoints found that can handle the requested parameters.", code=404)
VLLM = {"system_fingerprint": "vllm-0.32.0-0a1b2c3d"}


def gemini(status, message):
    return Reply([{"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}], status)


def with_fields(**fields):
    return lambda body: completion(body, "neutral") | fields


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    "block",
    [
        error(403, FLAGGED, code=403),
        error(200, FLAGGED, code=403),
        error(400, "The response was filtered.", code="content_filter", param="prompt"),
        error(400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
        Reply({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
    ],
    ids=["403", "200", "400 with a code", "400 with a message", "no message"],
)
def test_a_moderation_block_is_that_item_s_refusal(server, block, batch):
    server.answer = lambda body: block if text_of(body).endswith("001") else None
    for _ in range(2):
        outcomes = ask(server.model(batch=batch), numbered(3))
        assert [outcome.finish_reason for outcome in outcomes] == ["stop", "refusal", "stop"]
    assert (outcomes[1].text, len(server.requests)) == ("", 3)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(400, "Your credit balance is too low to access the API."), "out of credit"),
        (error(200, "Payment required", code=402), "out of credit"),
        (gemini(400, "API key not valid. Please pass a valid API key."), "did not accept the key"),
        (error(400, "Incorrect API key provided."), "did not accept the key"),
        (error(403, "This account was flagged and is suspended."), "did not accept the key"),
    ],
)
def test_no_credit_or_a_bad_key_stops_the_run_whatever_its_status(server, reply, cause):
    server.answer = lambda body: reply
    with pytest.raises(RunError, match=cause):
        ask(server.model(concurrency=1), numbered(5))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "Could not finish the message because max_tokens or model output limit was reached."),
        Reply({"choices": [{"finish_reason": "length"}]}),
    ],
)
def test_a_budget_spent_on_reasoning_is_a_response_and_is_counted(server, reply):
    server.answer = lambda body: reply
    models = completer()
    (outcome,) = ask(server.model(price={"input": 0, "output": 1e6}), numbered(1, max_tokens=40), models)
    assert (outcome.finish_reason, models.spending.money) == ("reasoning_length", 40)


@pytest.mark.parametrize(
    ("usage", "price", "money"),
    [
        ({"total_tokens": 110}, {}, 100 + 10 * 10),
        ({"total_tokens": 610}, {}, 100 + 510 * 10),
        ({"prompt_tokens_details": {"cache_write_tokens": 80}}, {}, 20 + 80 * 1.25 + 10 * 10),
        ({"prompt_cache_hit_tokens": 90}, {"cached_input": 1e5}, 10 + 90 * 0.1 + 10 * 10),
        ({"cached_tokens": 90}, {"cached_input": 1e5}, 10 + 90 * 0.1 + 10 * 10),
        ({"cache_creation_input_tokens": 80}, {"cache_write": 2e6}, 20 + 80 * 2 + 10 * 10),
    ],
)
def test_hidden_thinking_and_cache_writes_count_toward_the_budget(server, usage, price, money):
    server.answer = with_fields(usage={"prompt_tokens": 100, "completion_tokens": 10} | usage)
    for _ in ("from the server", "from the cache"):
        models = completer()
        ask(server.model(price={"input": 1e6, "output": 10e6} | price), numbered(1), models)
        assert models.spending.money == pytest.approx(money)


@pytest.mark.parametrize("count", [10**400, 10**12, -5, True, float("nan")], ids=lambda count: str(count)[:14])
def test_an_absurd_token_count_is_unknown(server, count):
    server.answer = with_fields(usage={"prompt_tokens": count, "completion_tokens": count, "total_tokens": count})
    outcomes = ask(server.model(price={"input": 1, "output": 1}), numbered(2), completer(money=1))
    assert outcomes == [Completion("neutral", model="")] * 2


@pytest.mark.parametrize("headers", [{"retry-after-ms": "nan"}, {"retry-after-ms": "inf"}, {"retry-after": "1e999"}])
def test_a_wait_that_is_no_number_is_ignored(server, headers):
    server.answer = lambda body: error(429, headers=headers) if len(server.requests) == 1 else "neutral"
    assert ask(server.model(), numbered(1))[0].text == "neutral"


@pytest.mark.parametrize("odd", [["body", "seed"], {"a": 1}, 7])
def test_an_error_s_fields_may_have_any_type(server, odd):
    server.answer = lambda body: error(400, odd, param=odd, code=odd, type=odd)
    assert ask(server.model(), numbered(1))[0].kind == "rejected"


@pytest.mark.parametrize(
    ("sentence", "repeats", "counted", "cut"),
    [
        ("one two three four", 1100, 4050, True),
        ("Yes, it is so.", 900, 4050, True),
        ("one two three four", 900, 4050, False),
        ("Yes, it is so.", 900, 5500, False),
    ],
)
def test_dropped_demonstrations_are_noticed(server, sentence, repeats, counted, cut):
    turns = (Message("user", f"{sentence} " * (repeats // 10)),) * 10
    server.answer = with_fields(usage={"prompt_tokens": counted})
    (outcome,) = ask(server.model(), [request("item", Prefix(True, turns))])
    assert getattr(outcome, "kind", None) == ("truncated prompt" if cut else None)


@pytest.mark.parametrize(("named", "sent"), [("vllm", 3), (None, 4)])
def test_vllm_is_told_to_ignore_the_checkpoint_s_sampling(server, named, sent):
    server.answer = lambda body: completion(body, f"top_k {body.get('top_k')}") | VLLM
    model = server.model(server=named, extra_body={"min_p": 0.1}, concurrency=1)
    outcomes = ask(model, numbered(3, temperature=0.5, top_p=0.9, seed=1))
    assert {(outcome.text, outcome.notes) for outcome in outcomes} == {("top_k 0", ())}
    assert len(server.requests) == sent
    told = server.requests[-1]
    assert [told[name] for name in ("top_p", "top_k", "min_p", "repetition_penalty")] == [0.9, 0, 0.1, 1]


def test_a_neutral_value_that_a_recognised_server_rejects_is_left_out(server):
    rejection = error(400, "top_k must be -1 (disable), or at least 1, got 0.")
    server.answer = lambda body: rejection if "top_k" in body else completion(body, "neutral") | VLLM
    (outcome,) = ask(server.model(), numbered(1))
    assert "without top_k" in outcome.notes[0]


def test_openrouter_reaches_a_model_that_takes_no_temperature(server):
    server.answer = lambda body: NO_ENDPOINTS if "temperature" in body else None
    outcomes = ask(server.model(concurrency=1), numbered(3))
    assert [outcome.notes[0].partition(",")[0] for outcome in outcomes] == ["requests go without temperature"] * 3
    assert len(server.requests) == 4


def test_where_another_field_has_no_provider_the_advice_is_to_leave_it_out(server):
    server.answer = lambda body: NO_ENDPOINTS if "stop" in body else None
    requests = numbered(2, stop=("END",))
    with pytest.raises(RunError, match="leave a field out with null in `extra_body`"):
        ask(server.model(), requests)
    assert [outcome.notes for outcome in ask(server.model(extra_body={"stop": None}), requests)] == [(), ()]
    assert server.requests[-1].keys() == {"model", "messages", "max_tokens", "temperature"}


def quota(name, message="You exceeded your current quota, please check your plan and billing details."):
    details = [{"violations": [{"quotaId": name}]}, {"retryDelay": "37s"}]
    return [{"error": {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}}]


@pytest.mark.parametrize(
    ("body", "wait"),
    [
        (quota("GenerateRequestsPerMinutePerProjectPerModel"), 38),
        ({"error": {"message": "Rate limit reached. Please try again in 1m7.5s."}}, 67.5),
        ({"error": {"message": "Over the rate limit. Please retry after 20 seconds."}}, 20),
        ({"error": {"message": "Please try again in 20ms.", "details": {"retryDelay": "soon"}}}, None),
    ],
)
def test_a_wait_may_be_in_the_error_s_body(body, wait):
    throttled = from_status(429, body, {})
    assert (throttled.kind, throttled.retry_after) == ("throttled", wait)


def test_a_quota_that_is_used_up_for_the_day_stops_the_run(server):
    server.answer = lambda body: Reply(quota("GenerateRequestsPerDayPerProjectPerModel"), 429)
    with pytest.raises(RunError, match="over its limit"):
        ask(server.model(), numbered(1))


@pytest.mark.parametrize(
    "reply", [error(400, "temperature and top_p cannot both be specified."), error(400, code="context_length_exceeded")]
)
def test_the_same_rejection_for_every_request_stops_the_run_early(experiment, server, reply):
    write_csv("test.csv", pairs(200, "test"))
    server.answer = lambda body: reply
    run = selfinstruct.run(experiment)
    assert f"all failed (HTTP 400: {reply.body['error']['message']})" in run.manifest["problems"][0]
    assert len(server.requests) <= 24 + 8


def test_a_condition_that_is_rejected_does_not_stop_the_others_nor_a_rerun(experiment, server):
    write_csv("test.csv", pairs(60, "test"))
    server.answer = lambda body: error(400) if "supports it" in text_of(body) else None
    for _ in range(2):
        run = selfinstruct.run(experiment | {"design": "crossed"})
        assert (len(run.responses), len(run.errors), run.manifest["problems"]) == (60, 60, [])


@pytest.mark.parametrize("name", ["azure", "llama.cpp"])
def test_a_provider_s_name_as_the_backend_points_to_the_recipes(name):
    with pytest.raises(InputError, match=r"through the openai backend.*docs/models\.md") as refusal:
        backend("m", name)
    assert "vllm" not in str(refusal.value)


@pytest.mark.parametrize(("name", "meant"), [("google", "gemini"), ("Claude", "anthropic")])
def test_another_name_for_a_provider_points_to_its_own(name, meant):
    with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
        backend("m", name)
