import json
from dataclasses import replace
from pathlib import Path

import pytest

from selfinstruct import Completion, RunError
from tests.models.asking import ask, numbered, request
from tests.server import Reply, error, text_of

QUOTA = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached for scripted. Limit: 90 tokens."}


def answered(outcomes):
    return sum(isinstance(outcome, Completion) for outcome in outcomes)


def receipts():
    return list(Path("cache/batches").rglob("*.json"))


def leave_pending(server, requests, **settings):
    """Submit a batch, and end the run before it is collected. No direct request gets through, so it holds them all."""
    server.intercept = lambda method, path, content: error(500) if "/batches/" in path or "/chat/" in path else None
    with pytest.raises(RunError):
        ask(server.model(batch=True, retries=0, **settings), requests)
    server.intercept = lambda *_: None


def test_a_pending_batch_is_collected_though_batch_is_now_off(server):
    leave_pending(server, numbered(6))
    assert answered(ask(server.model(), numbered(8))) == 8
    assert (len(server.batches), len(server.requests), receipts()) == (1, 8, [])


def test_what_a_cancelled_batch_left_is_sent_directly(server):
    leave_pending(server, numbered(6))
    output = server.batches[0]["output_file_id"]
    server.files[output] = b"\n".join(server.files[output].splitlines()[:4])
    server.batch_status = "cancelled"
    assert answered(ask(server.model(), numbered(6))) == 6
    assert (len(server.batches), len(server.requests)) == (1, 6 + 2)


def test_an_upload_without_a_batch_is_not_submitted_once_batch_is_off(server):
    server.intercept = lambda method, path, content: error(500) if (method, path) == ("POST", "/v1/batches") else None
    with pytest.raises(RunError):
        ask(server.model(batch=True, retries=0), numbered(3))
    assert answered(ask(server.model(), numbered(3))) == 3
    assert (server.batches, receipts()) == ([], [])


@pytest.mark.parametrize("shorten", [lambda data: data[: len(data) * 2 // 5], lambda data: data.splitlines()[0]])
@pytest.mark.parametrize("times", [1, 99])
def test_a_download_cut_short_is_fetched_again(server, shorten, times):
    cuts = iter(range(times))

    def cut(method, path, content):
        if path.endswith("/content") and next(cuts, None) is not None:
            return Reply(shorten(server.files[path.split("/")[3]]))
        return None

    server.intercept = cut
    if times > 1:
        with pytest.raises(RunError, match=r"cut short.*Run the command again"):
            ask(server.model(batch=True), numbered(6))
        server.intercept = lambda *_: None
    assert answered(ask(server.model(batch=True), numbered(6))) == 6
    assert (len(server.batches), len(server.requests), receipts()) == (1, 6, [])


@pytest.mark.parametrize("lost", ["/v1/batches/batch-0", "/v1/files/file-1/content"])
def test_what_the_server_has_lost_is_submitted_again(server, caplog, lost):
    leave_pending(server, numbered(4))
    server.intercept = lambda method, path, content: error(404, "No such object") if path == lost else None
    assert answered(ask(server.model(batch=True), numbered(4))) == 4
    assert len(server.batches) == 2
    assert "has lost batch batch-0" in caplog.text


def test_a_server_that_loses_every_batch_gets_only_one(server):
    server.intercept = lambda method, path, content: error(404) if "/batches/" in path else None
    _, *batched = ask(server.model(batch=True), numbered(4))
    assert [failure.kind for failure in batched] == ["batch"] * 3
    assert (len(server.batches), receipts()) == (1, [])


def test_a_server_without_batches_is_not_said_to_lack_the_model(server):
    server.intercept = lambda method, path, content: error(404) if "/batches" in path else None
    with pytest.raises(RunError, match="no Batch API"):
        ask(server.model(batch=True), numbered(2))
    assert answered(ask(server.model(), numbered(2))) == 2


def limit_the_queue(server, most, at_once):
    """Turn away a batch of over `most` requests: when it is created, or by failing it afterwards."""

    def intercept(method, path, content):
        if (method, path) != ("POST", "/v1/batches"):
            return None
        asked = json.loads(content)
        if server.files[asked["input_file_id"]].count(b"custom_id") <= most:
            return None
        if at_once:
            return error(400, **QUOTA)
        server.batches.append(
            asked | {"id": f"batch-{len(server.batches)}", "status": "failed", "errors": {"data": [QUOTA]}}
        )
        return Reply(server.batches[-1])

    server.intercept = intercept


@pytest.mark.parametrize("at_once", [False, True])
def test_a_batch_over_the_queue_s_quota_goes_in_parts(server, at_once):
    limit_the_queue(server, 7, at_once)
    assert answered(ask(server.model(batch=True), numbered(20))) == 20
    assert (len(server.requests), receipts()) == (20, [])


@pytest.mark.parametrize("at_once", [False, True])
def test_a_queue_with_no_room_at_all_stops_the_run(server, at_once):
    limit_the_queue(server, 0, at_once)
    with pytest.raises(RunError, match="too full for even one"):
        ask(server.model(batch=True), numbered(9))
    assert [content.count(b"custom_id") for content in server.files.values()] == [8, 4, 2, 1]


def test_a_batch_that_never_ends_is_not_awaited_for_ever(server, monkeypatch):
    monkeypatch.setattr("selfinstruct.models.api.batch.api.LONGEST_WAIT_SECONDS", 0)
    server.batch_status = "in_progress"
    with pytest.raises(RunError, match="overdue"):
        ask(server.model(batch=True), numbered(2))
    assert len(receipts()) == 1


def test_a_later_run_knows_what_a_pending_batch_went_without(server):
    server.answer = lambda body: error(400, "Unknown parameter: 'top_k'.") if "top_k" in body else None
    server.intercept = lambda method, path, content: error(500) if path.endswith("batch-0") else None
    model = server.model(batch=True, retries=0, extra_body={"top_k": 5})
    with pytest.raises(RunError):
        ask(model, numbered(2))
    server.intercept = lambda *_: None
    assert all("without top_k" in completion.notes[0] for completion in ask(model, numbered(2)))
    assert len(server.batches) == 1


def test_a_receipt_of_the_first_release_is_collected(server):
    leave_pending(server, numbered(1))
    stored = {"path": "/v1/chat/completions", "file_id": "file-0", "batch_id": "batch-0", "format_version": 1}
    receipts()[0].write_text(json.dumps(stored | {"ids": ["9229ab6c0236a8a9cea7e2d46118ccc6"]}))
    assert answered(ask(server.model(batch=True), numbered(1))) == len(server.batches) == 1


def batch_sizes(server):
    return [server.files[batch["input_file_id"]].count(b"custom_id") for batch in server.batches]


def test_one_direct_request_of_each_kind_shows_what_the_model_takes(server):
    def picky(body):
        name = next((name for name in ("max_tokens", "temperature", "seed") if name in body), None)
        return error(400, f"Unsupported parameter: '{name}'.", param=name) if name else None

    server.answer = picky
    requests = numbered(5) + numbered(5, temperature=0.5, seed=1)
    assert answered(ask(server.model(batch=True), requests)) == 10
    assert batch_sizes(server) == [8]
    assert len(server.requests) == 10 + 3


def test_no_batch_is_submitted_with_a_value_that_the_model_rejects(server):
    server.answer = lambda body: error(400, "temperature must be at most 2") if body["temperature"] > 2 else None
    outcomes = ask(server.model(batch=True), numbered(5, temperature=3.0, seed=1) + numbered(5))
    assert [getattr(outcome, "kind", None) for outcome in outcomes] == ["rejected"] * 5 + [None] * 5
    assert batch_sizes(server) == [4]
    assert len(server.requests) == 1 + 5


def test_a_deployment_that_takes_only_batches_gets_one(server):
    refusal = error(400, "The chatCompletion operation does not work with the specified model.")
    server.intercept = lambda method, path, content: refusal if "/chat/" in path else None
    assert answered(ask(server.model(batch=True), numbered(4))) == 4
    assert batch_sizes(server) == [4]


def test_a_batch_is_collected_though_its_first_replies_all_fail(server):
    server.answer = lambda body: None if text_of(body).endswith("039") else error(400, "No.")
    assert answered(ask(server.model(batch=True), numbered(40))) == 1


def test_requests_that_differ_only_in_their_response_format_are_both_answered(server):
    requests = [request("first"), request("item"), replace(request("first"), response_format='{"type": "json_object"}')]
    requests.append(replace(requests[-1], prompt=requests[1].prompt))
    assert answered(ask(server.model(batch=True), requests)) == 4
