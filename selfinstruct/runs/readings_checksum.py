"""Reading the answer out of each response is most of a report's work, so a folder's stored answers are reused.

That is safe only while nothing that they depend on has changed, which this checksum shows.
"""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path

from selfinstruct.core.hashing import digest
from selfinstruct.prompting.template import shipped_hashes
from selfinstruct.runs.record import RunRecord

_PACKAGE = Path(__file__).parent.parent
_READ_FROM = ("items.jsonl", "prompts.jsonl", "responses.jsonl")


def readings_checksum(record: RunRecord, locate: Callable[[str], Path]) -> str | None:
    """A hash of the code, the settings and the files. None for a user's own task, whose code we cannot watch."""
    if not type(record.task).__module__.startswith("selfinstruct."):
        return None
    settings = record.manifest.model_dump(mode="json", include={"task": True, "settings": {"conditions"}})
    return digest([_CODE_HASH, shipped_hashes(), settings, [_file_hash(locate(name)) for name in _READ_FROM]])


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# Taken on import, since the package may be upgraded while a long run goes on.
_CODE_HASH = digest([sys.version, [_file_hash(path) for path in sorted(_PACKAGE.rglob("*.py"))]])
