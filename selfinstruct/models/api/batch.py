"""The Batch API: submit, poll and join by id. A receipt on disk keeps a resumed run from submitting twice."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import tenacity

from selfinstruct.core.errors import RunError, counted, log
from selfinstruct.core.files import save_text
from selfinstruct.core.hashing import digest
from selfinstruct.models.api.client import Client
from selfinstruct.models.api.dispatch import wait_before_retry
from selfinstruct.models.api.faults import Fault, from_status

FORMAT_VERSION = 1
MOST_REQUESTS = 50_000
_MOST_BYTES = 190_000_000
_LONGEST_POLL_SECONDS = 60
_OVER = ("completed", "failed", "expired", "cancelled")

T = TypeVar("T")


@dataclass
class _Receipt:
    path: str  # the API's, such as /v1/chat/completions
    file_id: str
    ids: list[str]
    batch_id: str | None = None
    format_version: int = FORMAT_VERSION


class Batches:
    def __init__(self, client: Client, folder: Path, retries: int) -> None:
        self.client, self.folder, self.retries = client, folder, retries

    def replies(self, path: str, bodies: Mapping[str, Callable[[], dict[str, Any]]]) -> Iterator[tuple[str, Any]]:
        """A reply or a Fault for each id."""
        receipts = [receipt for receipt in self._receipts() if not bodies.keys().isdisjoint(receipt.ids)]
        submitted = {name for receipt in receipts for name in receipt.ids}
        receipts += self._upload(f"/v1{path}", {name: body for name, body in bodies.items() if name not in submitted})
        for receipt in receipts:
            receipt.batch_id = receipt.batch_id or self._with_retries(self._create, receipt)
            self._save(receipt)
        unanswered = set(bodies)
        for receipt in receipts:
            batch = self._finished(receipt)
            for name, reply in self._results(batch):
                if name in unanswered:
                    unanswered.remove(name)
                    yield name, reply
            causes = "; ".join(str(error.message) for error in ((batch.errors and batch.errors.data) or ())[:3])
            for name in unanswered.intersection(receipt.ids):
                unanswered.remove(name)
                yield (
                    name,
                    Fault("batch", self.client.redacted(f"the batch is {batch.status}, with no reply. {causes}")),
                )
            receipt.ids = [name for name in receipt.ids if name not in bodies]  # another run may want the rest
            self._save(receipt)

    def _receipts(self) -> Iterator[_Receipt]:
        for path in sorted(self.folder.glob("*.json")):
            try:
                stored = json.loads(path.read_bytes())
                if stored["format_version"] > FORMAT_VERSION:
                    raise RunError(f"{path} is from a newer selfinstruct. Upgrade to collect its batch.")
                yield _Receipt(**stored)
            except (ValueError, KeyError, TypeError) as error:
                raise RunError(f"{path} is damaged. Delete it to submit its requests again.") from error

    def _save(self, receipt: _Receipt) -> None:
        path = self.folder / f"{digest(receipt.file_id)[:24]}.json"
        if receipt.ids:
            save_text(path, json.dumps(asdict(receipt)))
        else:
            path.unlink(missing_ok=True)

    def _upload(self, path: str, bodies: Mapping[str, Callable[[], dict[str, Any]]]) -> Iterator[_Receipt]:
        lines: dict[str, bytes] = {}
        size = 0
        for position, (name, body) in enumerate(bodies.items(), start=1):
            lines[name] = json.dumps({"custom_id": name, "method": "POST", "url": path, "body": body()}).encode()
            size += len(lines[name]) + 1
            if position == len(bodies) or len(lines) == MOST_REQUESTS or size > _MOST_BYTES:
                content = ("requests.jsonl", b"\n".join(lines.values()) + b"\n")
                file = self._with_retries(self.client.sdk.files.create, file=content, purpose="batch")
                receipt = _Receipt(path, file.id, list(lines))
                self._save(receipt)
                yield receipt
                lines, size = {}, 0

    def _create(self, receipt: _Receipt) -> str:
        """Look first: an earlier try may have reached the server, and its answer been lost."""
        batches = self.client.sdk.batches
        for batch in batches.list(limit=100):
            if batch.input_file_id == receipt.file_id:
                return batch.id
        path: Any = receipt.path
        return batches.create(input_file_id=receipt.file_id, endpoint=path, completion_window="24h").id

    def _finished(self, receipt: _Receipt) -> Any:
        log.info(
            "Waiting for batch %s (%s). It can take a day; Ctrl-C is safe, and the same command collects it.",
            receipt.batch_id,
            counted(len(receipt.ids), "request"),
        )
        pause = 0.25
        while True:
            batch = self._with_retries(self.client.sdk.batches.retrieve, receipt.batch_id)
            if batch.status in _OVER:
                return batch
            pause = min(_LONGEST_POLL_SECONDS, 2 * pause)
            time.sleep(pause)

    def _results(self, batch: Any) -> Iterator[tuple[str, Any]]:
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            for line in self._with_retries(self.client.sdk.files.content, file_id).text.split("\n"):
                if isinstance(row := self.client.parsed(line), dict):
                    response = row.get("response") or {"status_code": 500, "body": row.get("error")}
                    status, body = response.get("status_code", 200), response.get("body")
                    yield str(row.get("custom_id")), body if status == 200 else from_status(status, body, {})

    def _with_retries(self, call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, Fault) and error.retryable),
            stop=tenacity.stop_after_attempt(self.retries + 1),
            wait=_wait,
            reraise=True,
        )
        try:
            return retrying(self.client.translating()(call), *args, **kwargs)
        except Fault as fault:
            raise RunError(f"the Batch API failed: {fault.fatal_cause or fault.message}.") from None


def _wait(state: Any) -> float:
    return wait_before_retry(state.outcome.exception(), state.attempt_number)
