"""Send requests through the Batch API, without paying for any of them twice."""

import copy
import json
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from typing import Any

from selfinstruct.core.errors import RunError, counted, log
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Completion, Failure, Request
from selfinstruct.models.api.batch.api import create_batch, fetch_results, find_batch, upload
from selfinstruct.models.api.batch.receipts import Receipt, Receipts
from selfinstruct.models.api.client import Client
from selfinstruct.models.api.errors import ApiError
from selfinstruct.models.api.request import Payload, RequestBuilder, api_path, blamed_parameter
from selfinstruct.models.api.response import parse_reply
from selfinstruct.models.backend import Outcome, by_prefix

_MOST_REQUESTS = 50_000
_MOST_BYTES = 190_000_000
_NO_SUCH_PATH = (404, 405)

Post = Callable[[Client, Request, bool], Awaitable[Completion]]  # sends a request directly, with its stop or without


class BatchRunner:
    """Submits and collects the batches for one list of requests."""

    def __init__(
        self, client: Client, builder: RequestBuilder, receipts: Receipts, requests: Sequence[Request]
    ) -> None:
        self.client = client
        self.builder = builder
        self.receipts = receipts
        self.requests = requests
        self.path = f"/v1{api_path(requests[0])}"
        # The index of each request that has no outcome yet, by its id in a batch.
        self._waiting = {id_in_batch(requests[index]): index for group in by_prefix(requests) for index in group}
        self.winding_down = False  # if it is set before the first batch is submitted, none is
        self._sent_with = builder
        self._part_size: int | None = None  # set once the provider's queue has turned a batch away
        self._turned_away = 0  # the size of the largest batch that the provider's full queue refused in this round

    def run(self, post: Post) -> Iterator[Outcome]:
        """Every request's outcome.

        Each round completes some requests, adapts their payloads, or halves the next batch.
        """
        earlier = self._earlier_receipts()
        yield from self._try_directly(self._not_in(earlier), post)
        if self.winding_down and not earlier:
            return
        while self._waiting:
            self._sent_with = copy.copy(self.builder)  # the builder goes on adapting while the replies are read
            new = self._submit(self._not_in(earlier))
            fatal_error = None
            for receipt in (*earlier, *new):
                for custom_id, reply in self._collect(receipt, is_new=receipt in new):
                    payload = self._payload(custom_id, receipt.dropped)
                    try:
                        completion = parse_reply(reply, payload, self.client.model)
                    except ApiError as error:
                        fatal_error = error if error.fatal else fatal_error
                        if not self.builder.adapt(error, payload):
                            yield self._waiting.pop(custom_id), error.failure()
                    else:
                        self.builder.succeeded(payload)
                        yield self._waiting.pop(custom_id), completion
            if fatal_error:  # only now, since the other replies are paid for
                raise fatal_error
            if self._turned_away:
                self._halve_batches()
            earlier = []

    def already_paid_for(self) -> Iterator[tuple[int, Completion]]:
        """The completions in the batches of earlier runs. Nothing new is submitted."""
        for receipt in self._earlier_receipts():
            log.info("A pending batch has some of these requests. To send them now, cancel it at the provider.")
            for custom_id, reply in self._collect(receipt, is_new=False):
                with suppress(ApiError):
                    completion = parse_reply(reply, self._payload(custom_id, receipt.dropped), self.client.model)
                    yield self._waiting.pop(custom_id), completion

    def _not_in(self, receipts: list[Receipt]) -> list[str]:
        submitted = {custom_id for receipt in receipts for custom_id in receipt.ids}
        return [custom_id for custom_id in self._waiting if custom_id not in submitted]

    def _try_directly(self, custom_ids: list[str], post: Post) -> Iterator[Outcome]:
        """Send one request of each kind ahead, since a batch takes a day to say which parameters it rejects."""
        failures: dict[str, Failure | None] = {}  # by settings; None where they may not be the cause
        for custom_id in custom_ids:
            payload = self._payload(custom_id, self.builder.dropped)
            settings = payload.settings
            if settings in self.builder.accepted:
                continue
            if settings not in failures:
                try:
                    completion = self.client.call(post, payload.request, not payload.request.sampling.patient_stop)
                except ApiError as error:
                    if error.fatal:
                        raise
                    # Another failure may be this item's own, or that of a deployment which takes only batches.
                    is_named = error.parameter in self.client.model.extra_body or blamed_parameter(error, payload)
                    failures[settings] = error.failure() if error.kind == "rejected" and is_named else None
                else:
                    yield self._waiting.pop(custom_id), completion
                    continue
            if failure := failures[settings]:
                yield self._waiting.pop(custom_id), failure

    def _payload(self, custom_id: str, dropped: Mapping[str, str]) -> Payload:
        request = self.requests[self._waiting[custom_id]]
        # A batch has no second try, so a stop that must wait is applied here and not by the server.
        return self._sent_with.build(request, not request.sampling.patient_stop, dropped)

    def _earlier_receipts(self) -> list[Receipt]:
        """The receipts of batches that hold some of these requests."""
        found = []
        for receipt in self.receipts.read():
            if receipt.path != self.path or self._waiting.keys().isdisjoint(receipt.ids):
                continue
            try:
                receipt.batch_id = receipt.batch_id or self.client.call(find_batch, receipt)
            except ApiError as error:
                if error.status not in _NO_SUCH_PATH:
                    raise _explained(error) from None
            if receipt.batch_id:
                found.append(receipt)
            else:  # its run ended between the upload and the batch, so nothing was paid
                self.receipts.strike_off(receipt, self._waiting)
        return found

    def _submit(self, custom_ids: list[str]) -> list[Receipt]:
        """Submit these requests, or as many as the provider's queue has room for."""
        receipts: list[Receipt] = []
        for lines in self._input_files(custom_ids[: self._part_size]):
            receipt = None
            try:
                file_id = self.client.call(upload, lines.values())
                receipt = Receipt(self.path, file_id, list(lines), dropped=dict(self.builder.dropped))
                self.receipts.save(receipt)
                receipt.batch_id = self.client.call(create_batch, receipt)
            except ApiError as error:
                if error.kind != "queue full" or receipt is None:
                    raise _explained(error) from None
                self.receipts.strike_off(receipt, lines)
                if not receipts:  # else it may fit once those ahead of it are done
                    self._turned_away = len(lines)
                break
            self.receipts.save(receipt)
            receipts.append(receipt)
        return receipts

    def _input_files(self, custom_ids: list[str]) -> Iterator[dict[str, bytes]]:
        """The lines of each file to upload, by their ids."""
        lines: dict[str, bytes] = {}
        size = 0
        for custom_id in custom_ids:
            body = self._payload(custom_id, self.builder.dropped).body
            row = {"custom_id": custom_id, "method": "POST", "url": self.path, "body": body}
            lines[custom_id] = json.dumps(row).encode()
            size += len(lines[custom_id]) + 1
            if len(lines) == _MOST_REQUESTS or size > _MOST_BYTES:
                yield lines
                lines = {}
                size = 0
        if lines:
            yield lines

    def _halve_batches(self) -> None:
        if self._part_size == 1:
            raise RunError("the provider's batch queue is too full for even one request. Wait, or turn `batch` off.")
        self._part_size = math.ceil(self._turned_away / 2)
        self._turned_away = 0
        log.info(
            "The provider's queue is too full for that batch, so it is sent in parts of %s.", f"{self._part_size:,}"
        )

    def _collect(self, receipt: Receipt, is_new: bool) -> Iterator[tuple[str, Any]]:
        """Wait for a batch, and give each waiting request's reply. Those without one are left to be sent again."""
        wanted = [custom_id for custom_id in receipt.ids if custom_id in self._waiting]
        log.info(
            "Waiting for batch %s (%s). It can take a day; Ctrl-C is safe, and the same command collects it.",
            receipt.batch_id,
            counted(len(wanted), "request"),
        )
        results = fetch_results(self.client, str(receipt.batch_id), wanted)
        answered = {custom_id: results.replies[custom_id] for custom_id in wanted if custom_id in results.replies}
        yield from answered.items()
        self.receipts.strike_off(receipt, answered if results.error else set(wanted))
        if results.error:
            advice = (
                f"Run the command again to collect the batch, or delete {self.receipts.file_of(receipt)} to send (and "
                "pay for) the remaining requests again."
            )
            raise RunError(f"{_explained(results.error)} {advice}")

        unanswered = [custom_id for custom_id in wanted if custom_id not in answered]
        if results.queue_full:
            self._turned_away = max(self._turned_away, len(receipt.ids))
        elif is_new:  # these fail, or they could be submitted for ever
            for custom_id in unanswered:
                yield custom_id, ApiError("batch", results.why_unanswered)
        elif unanswered:
            log.warning("%s will be sent again: %s", counted(len(unanswered), "request"), results.why_unanswered)


def id_in_batch(request: Request) -> str:
    """A request's id in a batch. Receipts hold it, so every run and release must give the same."""
    decision = [astuple(request.decision)] if request.decision else []
    response_format = [request.response_format] if request.response_format else []
    own_fields = [request.own_fields] if request.own_fields else []
    return digest([request.prompt.messages, astuple(request.sampling), *decision, *response_format, *own_fields])[:32]


def _explained(error: ApiError) -> RunError:
    if error.status in _NO_SUCH_PATH:
        return RunError(f"the server seems to have no Batch API ({error.message}). Turn `batch` off.")
    return RunError(f"the Batch API failed: {error}")
