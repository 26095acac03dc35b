"""The run folder: plain files from which a run can be rescored, reported and carried on."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock

from selfinstruct.core.errors import InputError, RunError, refuse_newer
from selfinstruct.core.files import json_lines, json_text, replacing, write_lines
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Completion, Compression, Message, Prefix, Prompt

# A run without votes is still written as version 1, which every release reads.
FORMAT_VERSION = FORMAT_WITH_VOTES = 2
MANIFEST = "manifest.json"

Rows = list[dict[str, Any]]


@dataclass
class Record:
    """A run folder's content: the manifest, and a list of rows for each JSON Lines file."""

    manifest: dict[str, Any]
    items: Rows = field(default_factory=list)
    demos: Rows = field(default_factory=list)
    prompts: Rows = field(default_factory=list)
    helper: Rows = field(default_factory=list)
    responses: Rows = field(default_factory=list)
    errors: Rows = field(default_factory=list)
    judged: Rows = field(default_factory=list)

    def completions(self) -> dict[str, Completion]:
        return {row["key"]: row_completion(row) for row in (*self.helper, *self.responses)}

    def prompt_of(self, response: Mapping[str, Any]) -> Prompt:
        row = next(row for row in self.prompts if row["prefix"] == response["prefix"])
        return Prompt(_row_prefix(row), response["suffix"])


def _tables(manifest: Mapping[str, Any]) -> list[str]:
    return ["items", "demos", "prompts", "helper", "responses", "errors", *(["judged"] if "judge" in manifest else [])]


def prefix_row(prefix: Prefix) -> dict[str, Any]:
    content: dict[str, Any] = {"chat": prefix.chat, "turns": [t._asdict() for t in prefix.turns], "text": prefix.text}
    if how := prefix.compression:
        source = how.source and prefix_row(how.source)
        content["compression"] = {
            "method": how.method,
            "tokens": how.tokens,
            "checksum": how.checksum,
            "source": source,
        }
    return {"prefix": digest(content)[:16], **content}


def _row_prefix(row: Mapping[str, Any]) -> Prefix:
    if how := row.get("compression"):
        how = Compression(**how | {"source": how["source"] and _row_prefix(how["source"])})
    return Prefix(row["chat"], tuple(Message(**turn) for turn in row["turns"]), row["text"], how)


_COMPLETION_FIELDS = ("finish_reason", "prompt_tokens", "completion_tokens", "cached_tokens", "reasoning")


def completion_row(key: str, completion: Completion) -> dict[str, Any]:
    return {"response": completion.text, **{name: getattr(completion, name) for name in _COMPLETION_FIELDS}, "key": key}


def row_completion(row: Mapping[str, Any]) -> Completion:
    return Completion(row["response"], **{name: row[name] for name in _COMPLETION_FIELDS})


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process ends, so a killed run leaves none behind."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise InputError(
                f"{self.path}: another run is using this folder. Wait, or choose another --out."
            ) from error
        except OSError as error:
            raise InputError(f"{self.path}: cannot write a run folder here: {error.strerror}.") from error
        try:
            for draft in self.path.glob(".*.draft"):  # of a run that was killed while writing
                draft.unlink()
            yield
        finally:
            lock.release()

    def read(self) -> Record:
        if not self.exists:
            raise InputError(f"{self.path}: this is not a run folder; it has no {MANIFEST}.")
        manifest = self._parsed(MANIFEST, (self.path / MANIFEST).read_bytes())
        if not isinstance(version := manifest.get("format_version"), int):
            raise DamagedFolder(f"{self.path / MANIFEST}: it has no format_version, so selfinstruct did not write it.")
        refuse_newer(self.path, "run", version, FORMAT_VERSION)
        return Record(manifest, **{name: self._rows(f"{name}.jsonl") for name in _tables(manifest)})

    def write(self, record: Record, derived: Mapping[str, str]) -> None:
        """Every file is written aside first, so a full disk leaves the old run whole. The manifest lands last."""
        files: dict[str, Iterable[str]] = {MANIFEST: [json_text(record.manifest)]}
        files |= {f"{name}.jsonl": json_lines(getattr(record, name)) for name in _tables(record.manifest)}
        self.write_files(files | {name: [text] for name, text in derived.items()})

    def write_files(self, files: Mapping[str, Iterable[str]]) -> None:
        try:
            with ExitStack() as drafts:
                for name, lines in files.items():
                    write_lines(drafts.enter_context(replacing(self.path / name)), lines)
        except OSError as error:
            raise RunError(f"{self.path}: cannot be written: {error.strerror}. The cache has the responses.") from error

    def _rows(self, name: str) -> Rows:
        try:
            with (self.path / name).open("rb") as file:
                return [self._parsed(f"{name}, line {n}", line) for n, line in enumerate(file, start=1) if line.strip()]
        except OSError as error:
            raise DamagedFolder(f"{self.path / name}: {error.strerror}. {_REBUILD}") from error

    def _parsed(self, place: str, text: bytes) -> dict[str, Any]:
        try:
            value = json.loads(text, object_pairs_hook=_sharing_keys)
        except ValueError:
            value = None
        if not isinstance(value, dict):
            raise DamagedFolder(f"{self.path / place}: it is damaged. {_REBUILD}")
        return value


class DamagedFolder(InputError):
    pass


_REBUILD = "Run the experiment with --overwrite to rebuild the folder from the cache."


def _sharing_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Or each of 100,000 rows would hold its own copy of every key."""
    return {sys.intern(key): value for key, value in pairs}
