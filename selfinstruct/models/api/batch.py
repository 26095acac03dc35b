"""Get replies through the Batch API, joined by id, without paying for any request twice."""

import json
import math
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from typing import Any, NamedTuple

from selfinstruct.core.errors import RunError, counted, log
from selfinstruct.models.api.batch_api import BatchApi
from selfinstruct.models.api.faults import Fault
from selfinstruct.models.api.receipts import Receipt, Receipts

MOST_REQUESTS = 50_000
_MOST_BYTES = 190_000_000
_NO_SUCH_PATH = (404, 405)


class BatchReply(NamedTuple):
    name: str
    reply: Any  # the server's, or a Fault
    dropped: Mapping[str, str]  # the parameters that its request went without


class Batches:
    """One model's batches, for requests to one path of the API."""

    def __init__(self, api: BatchApi, receipts: Receipts, path: str) -> None:
        self.api = api
        self.receipts = receipts
        self.path = f"/v1{path}"
        self._part_size: int | None = None  # set once the provider's queue has turned a batch away

    def already_submitted(self, names: Collection[str]) -> Iterator[BatchReply]:
        """The replies that earlier runs have paid for. Nothing new is submitted."""
        waiting = set(names)
        for receipt in self._earlier(waiting):
            log.info("A pending batch has some of these requests. To send them now, cancel it at the provider.")
            yield from self._collect(receipt, waiting, is_new=False)

    def replies(
        self, names: Collection[str], body_of: Callable[[str], dict[str, Any]], dropped: Mapping[str, str]
    ) -> Iterator[BatchReply]:
        """A reply or a Fault for each name. Each round settles some, or halves the size of the next."""
        waiting = set(names)
        earlier = self._earlier(waiting)
        while waiting:
            submitted = {name for receipt in earlier for name in receipt.ids}
            unsent = [name for name in names if name in waiting and name not in submitted]
            new, turned_away = self._submit(unsent, body_of, dropped)
            for receipt in (*earlier, *new):
                queue_full = yield from self._collect(receipt, waiting, is_new=receipt in new)
                if queue_full:
                    turned_away = max(turned_away, len(receipt.ids))
            if turned_away:
                self._use_smaller_parts(turned_away)
            earlier = []

    def _earlier(self, waiting: set[str]) -> list[Receipt]:
        """The receipts of batches that hold some of these requests."""
        found = []
        for receipt in self.receipts.read():
            if receipt.path != self.path or waiting.isdisjoint(receipt.ids):
                continue
            try:
                receipt.batch_id = receipt.batch_id or self.api.find(receipt)
            except Fault as fault:
                if fault.status not in _NO_SUCH_PATH:
                    raise _failed(fault) from None
            if receipt.batch_id:
                found.append(receipt)
            else:  # its run ended between the upload and the batch, so nothing was paid
                self.receipts.strike_off(receipt, waiting)
        return found

    def _submit(
        self, names: list[str], body_of: Callable[[str], dict[str, Any]], dropped: Mapping[str, str]
    ) -> tuple[list[Receipt], int]:
        """Submit all of `names`, or one part. Returns the receipts, and the size of a batch that was turned away."""
        receipts: list[Receipt] = []
        for lines in self._files(names[: self._part_size], body_of):
            receipt = None
            try:
                receipt = Receipt(self.path, self.api.upload(lines.values()), list(lines), dropped=dict(dropped))
                self.receipts.save(receipt)
                receipt.batch_id = self.api.create(receipt)
            except Fault as fault:
                if fault.kind != "queue full" or receipt is None:
                    raise _failed(fault) from None
                self.receipts.strike_off(receipt, lines)
                return receipts, 0 if receipts else len(lines)  # it may fit once those ahead of it are done
            self.receipts.save(receipt)
            receipts.append(receipt)
        return receipts, 0

    def _files(self, names: list[str], body_of: Callable[[str], dict[str, Any]]) -> Iterator[dict[str, bytes]]:
        """Each file's lines, by their names."""
        lines: dict[str, bytes] = {}
        size = 0
        for name in names:
            row = {"custom_id": name, "method": "POST", "url": self.path, "body": body_of(name)}
            lines[name] = json.dumps(row).encode()
            size += len(lines[name]) + 1
            if len(lines) == MOST_REQUESTS or size > _MOST_BYTES:
                yield lines
                lines = {}
                size = 0
        if lines:
            yield lines

    def _use_smaller_parts(self, turned_away: int) -> None:
        if self._part_size == 1:
            raise RunError("the provider's batch queue has no room for even one request. Wait, or turn `batch` off.")
        self._part_size = math.ceil(turned_away / 2)
        log.info("The provider's queue has no room for that batch. It goes in parts of %s.", f"{self._part_size:,}")

    def _collect(self, receipt: Receipt, waiting: set[str], is_new: bool) -> Generator[BatchReply, None, bool]:
        """Wait for a batch, and take what it settles out of `waiting`. True if the queue had no room for it."""
        wanted = [name for name in receipt.ids if name in waiting]
        log.info(
            "Waiting for batch %s (%s). It can take a day; Ctrl-C is safe, and the same command collects it.",
            receipt.batch_id,
            counted(len(wanted), "request"),
        )
        results = self.api.results(str(receipt.batch_id), wanted)
        answered = [name for name in wanted if name in results.replies]
        for name in answered:
            waiting.remove(name)
            yield BatchReply(name, results.replies[name], receipt.dropped)
        if results.fault:
            self.receipts.strike_off(receipt, set(answered))
            file = self.receipts.file_of(receipt)
            advice = f"Run again to collect it, or delete {file} to pay for the rest again."
            raise RunError(f"{_failed(results.fault)} {advice}")
        self.receipts.strike_off(receipt, set(wanted))
        if results.queue_full:
            return True

        unanswered = [name for name in wanted if name in waiting]
        if is_new:  # these fail, or they could be submitted for ever
            for name in unanswered:
                waiting.remove(name)
                yield BatchReply(name, Fault("batch", results.why_unanswered), receipt.dropped)
        elif unanswered:
            log.warning("%s will be sent again: %s", counted(len(unanswered), "request"), results.why_unanswered)
        return False


def _failed(fault: Fault) -> RunError:
    if fault.status in _NO_SUCH_PATH:
        return RunError(f"the server seems to have no Batch API ({fault.message}). Turn `batch` off.")
    return RunError(f"the Batch API failed: {fault.fatal_cause or fault.message}.")
