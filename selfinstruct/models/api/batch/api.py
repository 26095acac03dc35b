"""The calls of the Batch API: upload, create, poll and download. `Client.call` runs and retries each."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import openai

from selfinstruct.core.errors import RunError
from selfinstruct.models.api.batch.receipts import Receipt
from selfinstruct.models.api.client import Client
from selfinstruct.models.api.errors import ApiError, from_status

LONGEST_WAIT_SECONDS = 3 * 24 * 3600  # a batch is due within one day
_LONGEST_POLL_SECONDS = 60
_RECENT_BATCHES = 2000
_FINAL_STATUSES = ("completed", "failed", "expired", "cancelled")


@dataclass
class BatchResults:
    """The replies that could be fetched of a batch, and why any are missing."""

    replies: dict[str, Any] = field(default_factory=dict)  # the server's reply, or an ApiError, by the request's id
    why_unanswered: str = ""
    queue_full: bool = False  # the batch never ran, as it was over the quota of enqueued tokens
    error: ApiError | None = None  # what kept the rest from being fetched, this time


async def upload(client: Client, lines: Iterable[bytes]) -> str:
    """The id of a new file of requests."""
    content = b"\n".join(lines) + b"\n"
    return _id_of(await client.sdk.files.create(file=("requests.jsonl", content), purpose="batch"))


async def find_batch(client: Client, receipt: Receipt) -> str | None:
    """The id of the batch that was made of a receipt's file, if there is one."""
    seen = 0
    async for batch in client.sdk.batches.list(limit=100):
        if batch.input_file_id == receipt.file_id:
            return _id_of(batch)
        seen += 1
        if seen == _RECENT_BATCHES:
            break
    return None


async def create_batch(client: Client, receipt: Receipt) -> str:
    """Create a batch for a receipt's file, and return its id.

    It first checks for one, in case an earlier reply was lost.
    """
    if existing := await find_batch(client, receipt):
        return existing
    path: Any = receipt.path
    batch = await client.sdk.batches.create(input_file_id=receipt.file_id, endpoint=path, completion_window="24h")
    return _id_of(batch)


def fetch_results(client: Client, batch_id: str, wanted: list[str]) -> BatchResults:
    """Wait for a batch and download its replies. Those that have arrived are kept, whatever fails after."""
    replies: dict[str, Any] = {}
    try:
        batch = _poll(client, batch_id)
        client.call(_download, batch, wanted, replies)
    except ApiError as error:
        if error.status == 404:
            return BatchResults(replies, f"the server has lost batch {batch_id} or its results")
        return BatchResults(replies, error=error)
    problems = getattr(batch.errors, "data", None) or []
    messages = "; ".join(str(problem.message) for problem in problems[:3])
    why_unanswered = client.redact(f"the batch is {batch.status}, with no reply. {messages}")
    queue_full = any(problem.code == "token_limit_exceeded" for problem in problems)
    return BatchResults(replies, why_unanswered, queue_full)


def _poll(client: Client, batch_id: str) -> Any:
    """The batch, once it is over."""
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    pause = 0.25
    while True:
        batch = client.call(_retrieve, batch_id)
        if batch.status in _FINAL_STATUSES:
            return batch
        if time.monotonic() > deadline:
            raise RunError(f"batch {batch_id} is long overdue. Run the same command again to keep waiting for it.")
        pause = min(_LONGEST_POLL_SECONDS, 2 * pause)
        time.sleep(pause)


async def _retrieve(client: Client, batch_id: str) -> Any:
    batch = await client.sdk.batches.retrieve(batch_id)
    if not getattr(batch, "status", None):
        raise ApiError("malformed", "the reply is not a batch")
    return batch


async def _download(client: Client, batch: Any, wanted: Iterable[str], replies: dict[str, Any]) -> None:
    unreadable = False
    lost = False
    file_ids = [file_id for file_id in (batch.output_file_id, batch.error_file_id) if file_id]
    for file_id in file_ids:
        try:
            content = await client.sdk.files.content(file_id)
        except openai.NotFoundError:  # the other file may still be there
            lost = True
            continue
        for line in content.text.split("\n"):
            row = client.parse(line)
            if isinstance(row, dict):
                replies[str(row.get("custom_id"))] = _reply_in(row)
            elif line.strip():
                unreadable = True
    if replies.keys() >= set(wanted):
        return
    if lost or (batch.status == "completed" and not file_ids):
        raise ApiError("lost", "the results are gone", status=404)
    # A completed batch has a row for every request. Any other has at least those that it says are done.
    done = getattr(batch.request_counts, "completed", None) or 0
    if batch.status == "completed" or unreadable or len(replies) < done:
        raise ApiError("malformed", f"the results of batch {batch.id} came cut short")


def _id_of(created: Any) -> str:
    identifier = getattr(created, "id", None)
    if not isinstance(identifier, str):
        raise ApiError("malformed", "the reply has no id")
    return identifier


def _reply_in(row: dict[str, Any]) -> Any:
    response = row.get("response")
    if not isinstance(response, dict):
        return from_status(500, row.get("error"), {})
    status = response.get("status_code")
    if isinstance(status, int) and status != 200:
        return from_status(status, response.get("body"), {})
    return response.get("body")
