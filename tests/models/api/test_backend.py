import asyncio
import itertools
import threading
import time
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal

import selfinstruct
from selfinstruct import Completion, InputError, RunError
from selfinstruct.experiment.model import Model
from selfinstruct.models.api.dispatch import Dispatcher, wait_before_retry
from selfinstruct.models.api.errors import ApiError, from_status
from selfinstruct.models.backend import Permissions
from tests.models.asking import ask, completer, numbered
from tests.server import Reply, Server, completion, error, text_of
from tests.support import backend, cli, pairs, saved, write_csv

KEY = "sk-not-a-real-key-0123456789"


def on_first_item(make):
    return lambda body: make(body) if text_of(body).rstrip().endswith("Claim 0 is made.") else None


def test_the_exact_requests(experiment, server):
    selfinstruct.run(experiment, limit=1)
    assert {key: value for key, value in server.requests[0].items() if key != "messages"} == {
        "model": "scripted",
        "max_tokens": 256,
        "temperature": 0,
    }
    own = {"format": "plain", "generation": {"temperature": 0.5}, "extra_body": {"top_k": 3}}
    run = selfinstruct.run(experiment, limit=1, target=server.model(**own), out="raw")
    sent = server.requests[-1]
    assert (sent["stop"], sent["top_k"], sent["temperature"], "seed" in sent) == (["\n\nPremise:"], 3, 0.5, True)
    assert {run.prompt(row).text for row in range(2)} == {body["prompt"] for body in server.requests[-2:]}


def test_the_default_stop_does_not_end_a_response_that_has_not_begun(experiment, server):
    server.answer = lambda body: "" if "stop" in body else "\n\nPremise: echo\nneutral\n\nPremise: next"
    run = selfinstruct.run(experiment, limit=1, target=server.model(format="plain"))
    assert set(run.responses.response) == {"\n\nPremise: echo\nneutral"}


def test_long_prefixes_are_marked_and_each_is_sent_once_before_the_rest(experiment, server):
    experiment["design"] = "crossed"
    experiment["conditions"] = {"a": {"shots": 6, "reminder": "both", "rationale": ["none", "dataset"]}}
    answered, early = set(), []

    def answer(body):
        if body["prompt_cache_key"] not in answered:
            early.append(body["prompt_cache_key"])
            time.sleep(0.01)
        answered.add(body["prompt_cache_key"])

    server.answer, server.latency = answer, 0.05
    selfinstruct.run(experiment, set={"target.concurrency": 2})
    assert len(early) == len(set(early)) == 2
    for body in server.requests:
        assert body["prompt_cache_options"] == {"mode": "explicit"}
        assert body["messages"][-2]["content"][0]["prompt_cache_breakpoint"] == {"mode": "explicit"}


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda body: error(500), "server"),
        (lambda body: error(429, code="rate_limit_exceeded"), "throttled"),
        (lambda body: error(400, "too many", code="context_length_exceeded"), "too long"),
        (lambda body: error(400, "flagged"), "rejected"),
        (lambda body: Reply(b"<html>"), "malformed"),
        (lambda body: Reply({"choices": []}), "malformed"),
        (lambda body: Reply({"error": {"message": "upstream"}}), "server"),
        (lambda body: Reply(completion(body, "neutral"), cut=True), "connection"),
        (lambda body: Reply(completion(body, "neutral"), trickle=True), "timeout"),
        (lambda body: completion(body, None), "no content"),
        (lambda body: completion(body, "neutral") | {"usage": {"prompt_tokens": 20}}, "truncated prompt"),
    ],
)
def test_a_failed_call_is_an_error_and_the_next_run_retries_only_it(experiment, server, make, kind):
    server.answer = on_first_item(make)
    run = selfinstruct.run(experiment, set={"target.retries": 1, "target.timeout": 1 if kind == "timeout" else 60})
    assert not run.complete
    assert list(run.errors.kind) == [kind] * 2
    assert (list(run.summary.n), list(run.summary.errors), list(run.summary.unanswered)) == ([11] * 2, [1] * 2, [0] * 2)
    assert "Failed requests are not scored" in run.render("md")
    assert len(server.requests) <= 22 + 4
    server.answer, server.requests = lambda body: None, []
    assert selfinstruct.run(experiment).complete
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("make", "finish_reason", "counter"),
    [
        (lambda body: completion(body, None, refusal="I will not."), "refusal", "refused"),
        (lambda body: completion(body, "", "content_filter"), "refusal", "refused"),
        (
            lambda body: completion(body, None, "length", reasoning="So neutral"),
            "reasoning_length",
            "cut_off_reasoning",
        ),
        (lambda body: completion(body, "Because", "length"), "length", "cut_off"),
    ],
)
def test_a_paid_non_answer_is_kept_and_told_apart(experiment, server, make, finish_reason, counter):
    experiment["design"] = "crossed"
    server.answer = on_first_item(make)
    run = selfinstruct.run(experiment)
    assert run.complete
    assert run.responses.finish_reason[0] == finish_reason
    assert list(run.summary[counter]) == list(run.summary.unanswered) == [1, 1]


def test_reasoning_is_stored_and_not_scored_and_usage_may_be_missing(experiment, server):
    server.answer = lambda body: (
        completion(body, "neutral", reasoning_content="The answer is entailment") | {"usage": None}
    )
    row = selfinstruct.run(experiment).responses.iloc[0]
    assert (row.predicted, row.reasoning, row.prompt_tokens) == ("neutral", "The answer is entailment", None)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(429, type="insufficient_quota"), "out of credit"),
        (error(429, code="project_spend_limit_exceeded"), "out of credit"),
        (error(401), "did not accept the key"),
        (error(404, code="model_not_found"), "no such model"),
        (error(404, "This model is only supported in v1/responses and not in v1/chat/completions."), "Responses API"),
        (error(429, headers={"Retry-After": "86400"}), "asks for a wait of 86,400 s"),
    ],
)
def test_what_no_retry_can_mend_stops_the_run_at_once(experiment, server, reply, cause):
    server.answer = lambda body: reply
    run = selfinstruct.run(experiment, set={"target.concurrency": 2})
    assert not run.complete
    assert cause in run.manifest["problems"][0]
    assert len(server.requests) <= 2
    server.answer = lambda body: None
    assert selfinstruct.run(experiment, set={"target.model": "corrected"}).complete


def test_a_server_that_is_down_does_not_get_every_request(experiment, server):
    write_csv("test.csv", pairs(300, "test"))
    server.answer = lambda body: error(503)
    assert "keeps failing" in selfinstruct.run(experiment).manifest["problems"][0]
    assert len(server.requests) < 600


def picky(body):
    if "max_tokens" in body:
        return error(
            400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", param="max_tokens"
        )
    if "temperature" in body:
        return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    return error(422, "Unexpected fields in the request") if "prompt_cache_key" in body else None


@pytest.mark.parametrize("batch", [False, True])
def test_rejected_parameters_are_renamed_or_dropped_on_the_server_s_word(experiment, server, caplog, batch):
    server.answer = picky
    run = selfinstruct.run(experiment, set={"target.prompt_cache": True, "target.batch": batch})
    assert run.complete
    assert set(server.requests[-1]) == {"model", "messages", "max_completion_tokens"}
    notes = run.manifest["notes"]["openai:scripted"]
    assert len(notes) == 3
    assert all(caplog.text.count(note) == 1 for note in notes)


@pytest.mark.parametrize(("headers", "wait"), [({"retry-after": "200"}, 200), ({"retry-after-ms": "1500"}, 1.5)])
def test_retry_after_is_obeyed(headers, wait):
    assert wait_before_retry(from_status(429, {}, headers), 1) == wait


def test_a_request_that_waits_to_be_retried_does_not_hold_up_the_others(server):
    server.answer = lambda body: error(503, headers={"Retry-After": "600"}) if len(server.requests) == 1 else None
    models = completer(tokens=30)
    with pytest.raises(RunError, match="budget is used up"):
        ask(server.model(concurrency=1), numbered(5), models)
    assert [text_of(body)[-3:] for body in server.requests] == ["000", "001", "002"]


def test_as_many_requests_are_in_flight_as_concurrency_says(server):
    together = threading.Barrier(4, timeout=30)
    answered = []
    in_flight = []

    def answer(body):
        in_flight.append(len(server.requests) - len(answered))
        together.wait()
        answered.append(body)

    server.answer = answer
    ask(server.model(concurrency=4, retries=0), numbered(12))
    assert len(answered) == 12
    assert max(in_flight) == 4


def test_responses_in_flight_are_kept_when_the_run_must_stop(server):
    together = threading.Barrier(2, timeout=30)

    def answer(body):
        together.wait()
        if text_of(body).endswith("000"):
            return error(401)
        time.sleep(0.2)
        return None

    server.answer = answer
    models = completer()
    with pytest.raises(RunError, match="did not accept the key"):
        ask(server.model(), numbered(2), models)
    assert models.usage.requests == 1


@pytest.mark.parametrize("batch", [False, True])
def test_it_works_where_an_event_loop_is_running_as_in_a_notebook(server, batch):
    server.answer = lambda body: "neutral"

    async def cell():
        return ask(server.model(batch=batch), numbered(3))

    assert [outcome.text for outcome in asyncio.run(cell())] == ["neutral"] * 3


def test_throttling_narrows_the_window_and_success_widens_it():
    calls = itertools.count()

    async def call(index):
        if next(calls) < 16:
            raise ApiError("throttled", "")
        return Completion("")

    with start_blocking_portal() as portal:
        dispatcher = Dispatcher(Model(model="m", concurrency=16), portal, call)
        windows = [dispatcher.window for _ in dispatcher.run([number] for number in range(400))]
    assert len(windows) == 400
    assert min(windows) < 10
    assert windows[-1] == 16


@pytest.mark.parametrize("budget", [{"tokens": 1000}, {"money": 0.001}])
@pytest.mark.parametrize("batch", [False, True])
def test_a_budget_stops_the_run_and_is_not_spent_twice(experiment, server, budget, batch):
    experiment["target"] = experiment["helper"] = server.model(
        concurrency=2, batch=batch, price={"input": 1, "output": 1}
    )
    experiment["generation"] = {"max_tokens": 10}
    for _ in range(2):
        run = selfinstruct.run(experiment | {"budget": budget})
        assert "budget is used up" in run.manifest["problems"][0]
        assert 3 <= len(run.responses) == len(server.requests) <= 12
    assert selfinstruct.run(experiment).complete
    assert len(server.requests) == 24


def test_a_key_is_sent_and_never_stored_or_shown(experiment, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.answer = lambda body: error(401, f"Bad key {KEY}") if len(server.requests) > 9 else f"neutral {KEY}"
    done = cli("run", saved(experiment), "--debug")
    assert (done.returncode, server.keys, "Bad key [key]" in done.stderr) == (1, {f"Bearer {KEY}"}, True)
    assert KEY not in done.stdout + done.stderr
    assert not [path for path in Path().rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "https://models.example/v1"},
        {"base_url": "http://127.0.0.1.example/v1"},
        {"base_url": "http://api.openai.com/v1"},
        {"api_key_env": "HOME"},
    ],
)
def test_a_file_cannot_choose_where_a_secret_goes(settings, monkeypatch):
    """Only the check is run: nothing is sent to these hosts."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    engine = backend("m", "openai", **settings)
    with pytest.raises(InputError, match=f"--allow-host {engine.endpoint.host}"):
        engine.check_access()
    assert engine.endpoint.key(Permissions(frozenset({engine.endpoint.host})))


def test_a_missing_key_is_named_and_so_is_the_way_to_another_server():
    with pytest.raises(InputError, match=r"needs a key.*OPENAI_API_KEY.*OPENAI_BASE_URL"):
        backend("m", "openai").check_access()


def test_a_run_checks_the_host_before_it_calls_anything(experiment, server, monkeypatch):
    monkeypatch.setattr("selfinstruct.models.api.endpoint.Endpoint.is_loopback", False)
    with pytest.raises(InputError, match="--allow-host"):
        selfinstruct.run(saved(experiment))
    assert server.requests == []
    assert selfinstruct.run(saved(experiment), allow_host="127.0.0.1").complete


def test_a_redirect_is_not_followed(experiment, server):
    with Server() as other:
        server.answer = lambda body: Reply({}, 307, {"Location": f"{other.url}/chat/completions"})
        assert not selfinstruct.run(experiment, limit=1).complete
        assert other.requests == []


def test_a_batch_is_joined_by_id_and_its_failures_are_sent_again(experiment, server):
    direct = selfinstruct.run(experiment, out="direct", cache_dir="other").responses
    experiment["target"]["batch"], server.answer = True, on_first_item(lambda body: error(500))
    assert list(selfinstruct.run(experiment).errors.kind) == ["server"] * 2
    server.answer = lambda body: None
    assert selfinstruct.run(experiment).responses.equals(direct)
    # Each time, one request is tried directly first.
    assert [server.files[batch["input_file_id"]].count(b"custom_id") for batch in server.batches] == [23, 1]
    assert not list(Path("cache/batches").rglob("*.json"))


def test_a_batch_whose_receipt_was_lost_on_the_way_is_not_submitted_twice(experiment, server):
    server.on_batch_created = lambda: error(502)
    assert selfinstruct.run(experiment, set={"target.batch": True}).complete
    assert len(server.batches) == 1
