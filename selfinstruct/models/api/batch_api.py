"""The calls of the Batch API, each with its retries: upload, create, wait and download."""

import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import openai
import tenacity

from selfinstruct.core.errors import RunError
from selfinstruct.models.api.client import Client
from selfinstruct.models.api.dispatch import wait_before_retry
from selfinstruct.models.api.faults import Fault, from_status
from selfinstruct.models.api.receipts import Receipt

LONGEST_WAIT_SECONDS = 3 * 24 * 3600  # a batch is due within one day
_LONGEST_POLL_SECONDS = 60
_RECENT_BATCHES = 2000
_OVER = ("completed", "failed", "expired", "cancelled")

T = TypeVar("T")


@dataclass
class BatchResults:
    """What could be had of a batch."""

    replies: dict[str, Any] = field(default_factory=dict)  # the server's reply, or a Fault, by the request's name
    why_unanswered: str = ""
    queue_full: bool = False  # the batch never ran, as it was over the quota of enqueued tokens
    fault: Fault | None = None  # what kept the rest from being fetched, this time


class BatchApi:
    """One endpoint's Batch API. A call that has spent its retries gives a Fault."""

    def __init__(self, client: Client, retries: int) -> None:
        self.client = client
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, Fault) and error.retryable),
            stop=tenacity.stop_after_attempt(retries + 1),
            wait=_wait,
            reraise=True,
        )

    def upload(self, lines: Iterable[bytes]) -> str:
        """The id of a new file of requests."""
        content = ("requests.jsonl", b"\n".join(lines) + b"\n")
        return self._call(lambda: _id_of(self.client.sdk.files.create(file=content, purpose="batch")))

    def find(self, receipt: Receipt) -> str | None:
        """The id of the batch that was made of a receipt's file, if there is one."""
        return self._call(lambda: self._find(receipt))

    def create(self, receipt: Receipt) -> str:
        """The id of a batch for a receipt's file. Each try looks first, as an earlier one's answer may be lost."""
        return self._call(lambda: self._find(receipt) or self._create(receipt))

    def results(self, batch_id: str, wanted: list[str]) -> BatchResults:
        """Wait for a batch and fetch its replies. Those that have arrived are kept, whatever fails after."""
        results = BatchResults()
        try:
            batch = self._finished(batch_id)
            self._call(lambda: self._download(batch, wanted, results.replies))
        except Fault as fault:
            if fault.status == 404:
                results.why_unanswered = f"the server has lost batch {batch_id} or its results"
            else:
                results.fault = fault
            return results
        errors = getattr(batch.errors, "data", None) or []
        messages = "; ".join(str(error.message) for error in errors[:3])
        results.why_unanswered = self.client.redacted(f"the batch is {batch.status}, with no reply. {messages}")
        results.queue_full = any(error.code == "token_limit_exceeded" for error in errors)
        return results

    def _finished(self, batch_id: str) -> Any:
        """The batch, once it is over."""
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        pause = 0.25
        while True:
            batch = self._call(lambda: self._retrieve(batch_id))
            if batch.status in _OVER:
                return batch
            if time.monotonic() > deadline:
                raise RunError(f"batch {batch_id} is long overdue. The same command goes on waiting for it.")
            pause = min(_LONGEST_POLL_SECONDS, 2 * pause)
            time.sleep(pause)

    def _call(self, call: Callable[[], T]) -> T:
        return self._retrying(self.client.translating()(call))

    def _find(self, receipt: Receipt) -> str | None:
        for batch in itertools.islice(self.client.sdk.batches.list(limit=100), _RECENT_BATCHES):
            if batch.input_file_id == receipt.file_id:
                return batch.id
        return None

    def _create(self, receipt: Receipt) -> str:
        path: Any = receipt.path
        batches = self.client.sdk.batches
        return _id_of(batches.create(input_file_id=receipt.file_id, endpoint=path, completion_window="24h"))

    def _retrieve(self, batch_id: str) -> Any:
        batch = self.client.sdk.batches.retrieve(batch_id)
        if not getattr(batch, "status", None):
            raise Fault("malformed", "the reply is not a batch")
        return batch

    def _download(self, batch: Any, wanted: Iterable[str], replies: dict[str, Any]) -> None:
        unreadable = False
        lost = False
        file_ids = (batch.output_file_id, batch.error_file_id)
        for file_id in file_ids:
            try:
                text = self.client.sdk.files.content(file_id).text if file_id else ""
            except openai.NotFoundError:  # the other file may still be there
                lost = True
                continue
            for line in text.split("\n"):
                row = self.client.parsed(line)
                if isinstance(row, dict):
                    replies[str(row.get("custom_id"))] = _reply_in(row)
                elif line.strip():
                    unreadable = True
        if replies.keys() >= set(wanted):
            return
        if lost or (batch.status == "completed" and not any(file_ids)):
            raise Fault("lost", "the results are gone", status=404)
        # A completed batch has a row for every request. Any other has at least those that it says are done.
        done = getattr(batch.request_counts, "completed", None) or 0
        if batch.status == "completed" or unreadable or len(replies) < done:
            raise Fault("malformed", f"the results of batch {batch.id} came cut short")


def _id_of(created: Any) -> str:
    identifier = getattr(created, "id", None)
    if not isinstance(identifier, str):
        raise Fault("malformed", "the reply has no id")
    return identifier


def _reply_in(row: dict[str, Any]) -> Any:
    response = row.get("response")
    if not isinstance(response, dict):
        return from_status(500, row.get("error"), {})
    status = response.get("status_code")
    if isinstance(status, int) and status != 200:
        return from_status(status, response.get("body"), {})
    return response.get("body")


def _wait(state: Any) -> float:
    return wait_before_retry(state.outcome.exception(), state.attempt_number)
