"""Receipts for submitted batches. They keep a later run from paying for the same requests again."""

import json
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from selfinstruct.core.errors import RunError
from selfinstruct.core.files import save_text
from selfinstruct.core.hashing import digest
from selfinstruct.models.cache import LOCK_SECONDS, unwritable

FORMAT_VERSION = 1


@dataclass
class Receipt:
    """An uploaded file of requests, and the batch that was made of it."""

    path: str  # the API's, such as /v1/chat/completions
    file_id: str
    ids: list[str]  # of the requests whose replies are not yet collected
    batch_id: str | None = None
    format_version: int = FORMAT_VERSION
    dropped: dict[str, str] = field(default_factory=dict)  # the parameters that the requests went without


class Receipts:
    """One model's receipts, a file each. Several runs may be collecting their own parts of one batch."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = FileLock(folder / "receipts.lock", LOCK_SECONDS)

    def read(self) -> list[Receipt]:
        with self._locked():
            return [_read(file) for file in sorted(self.folder.glob("*.json"))]

    def file_of(self, receipt: Receipt) -> Path:
        return self.folder / f"{digest(receipt.file_id)[:24]}.json"

    def save(self, receipt: Receipt) -> None:
        with self._locked():
            save_text(self.file_of(receipt), json.dumps(asdict(receipt)))

    def strike_off(self, receipt: Receipt, collected: Container[str]) -> None:
        """Take requests off a receipt as it now stands on disk, and delete it once it has none."""
        file = self.file_of(receipt)
        with self._locked():
            if not file.exists():
                return
            current = _read(file)
            current.ids = [name for name in current.ids if name not in collected]
            if current.ids:
                self.save(current)
            else:
                file.unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._lock:
                yield
        except OSError as error:
            raise unwritable(self.folder, error) from error


def _read(file: Path) -> Receipt:
    try:
        stored = json.loads(file.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise RunError(f"{file} is from a newer selfinstruct. Upgrade to collect its batch.")
        return TypeAdapter(Receipt).validate_python(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{file} is damaged. Delete it to submit its requests again.") from error
