"""Read a run folder as a typed record, or say where it is damaged."""

import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from selfinstruct.core.errors import InputError, refuse_newer
from selfinstruct.core.manifest import Manifest
from selfinstruct.core.rows import (
    DemoRow,
    ErrorRow,
    HelperRow,
    ItemRow,
    Json,
    JudgedRow,
    PoolRow,
    RunRecord,
    prefix_from,
)
from selfinstruct.core.types import Prefix, Response
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.runs.migrations import FORMAT_VERSION, lifted_manifest, lifted_row

MANIFEST = "manifest.json"
POOL = "retrieval.jsonl"
_REBUILD = "Run the experiment with --overwrite to rebuild the folder from the cache."

T = TypeVar("T")


class DamagedFolder(InputError):
    """The folder's files cannot be read as a run."""


def read_record(folder: Path, locate: Callable[[str], Path]) -> RunRecord:
    """`locate` finds each of the folder's files by its name."""
    stored = locate(MANIFEST).read_bytes()
    try:
        return _Reader(folder, locate, stored).record()
    finally:
        if locate(MANIFEST).read_bytes() != stored:
            raise InputError(f"{folder}: a run saved this folder while it was being read. Try again.")


def read_pool(folder: Path, locate: Callable[[str], Path], rows: int) -> list[PoolRow]:
    """The pool, which was written with so many rows. It may be large, so a record does not hold it."""
    pool = _Lines(folder, locate).rows(POOL, _typed(PoolRow))
    if len(pool) != rows:
        raise DamagedFolder(f"{folder / POOL}: it has {len(pool):,} of its {rows:,} rows. {_REBUILD}")
    return pool


class _Lines:
    def __init__(self, folder: Path, locate: Callable[[str], Path]) -> None:
        self.folder = folder
        self.locate = locate

    def rows(self, name: str, read: Callable[[Json], T], may_be_cut: bool = False) -> list[T]:
        rows = []
        try:
            with self.locate(name).open("rb") as file:
                for number, line in enumerate(file, start=1):
                    is_cut = may_be_cut and not line.endswith(b"\n") and not _is_json(line)
                    if line.strip() and not is_cut:
                        rows.append(self._parsed(f"{name}, line {number}", line, read))
        except OSError as error:
            raise DamagedFolder(f"{self.folder / name}: {error.strerror}. {_REBUILD}") from error
        return rows

    def _parsed(self, place: str, text: bytes, read: Callable[[Json], T]) -> T:
        try:
            return read(dict(json.loads(text)))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedFolder(f"{self.folder / place}: it is damaged{_at(error)}. {_REBUILD}") from error


class _Reader(_Lines):
    def __init__(self, folder: Path, locate: Callable[[str], Path], manifest: bytes) -> None:
        super().__init__(folder, locate)
        self.manifest = self._parsed(MANIFEST, manifest, self._manifest)
        self.items = {item.id: item for item in self.rows("items.jsonl", _typed(ItemRow))}
        self.prefixes = dict(self.rows("prompts.jsonl", _prefix))

    def record(self) -> RunRecord:
        responses = self.rows("responses.jsonl", self._about_an_item(Response), may_be_cut=True)
        read_demo = _typed(DemoRow)
        return RunRecord(
            manifest=self._with_any_loss(len(responses)),
            items=list(self.items.values()),
            demos=self.rows("demos.jsonl", lambda row: read_demo(lifted_row(row, self.manifest.experiment.seeds))),
            prefixes=self.prefixes,
            helper=self.rows("helper.jsonl", _typed(HelperRow)),
            responses=responses,
            errors=self.rows("errors.jsonl", self._about_an_item(ErrorRow)),
            judged=self.rows("judged.jsonl", _typed(JudgedRow)) if self.manifest.judge else [],
        )

    def _manifest(self, stored: Json) -> Manifest:
        _require(isinstance(stored["format_version"], int), "format_version")
        refuse_newer(self.folder, "run", stored["format_version"], FORMAT_VERSION)
        manifest = Manifest.model_validate(lifted_manifest(stored))
        TaskSpec.model_validate(manifest.task)
        return manifest

    def _about_an_item(self, kind: type[T]) -> Callable[[Json], T]:
        """A reader of responses or errors, which checks that all they point to is there."""
        read = _typed(kind)
        manifest = self.manifest
        known: Mapping[str, object] = {
            "target": manifest.targets,
            "condition": manifest.conditions,
            "seed": manifest.experiment.seeds,
            "id": self.items,
            "prefix": self.prefixes,
        }

        def checked(row: Json) -> T:
            for key in known.keys() & row.keys():
                _require(row[key] in known[key], key)  # type: ignore[operator]
            if isinstance(row.get("suffix"), list):
                inputs = self.items[row["id"]].inputs
                parts = [part if isinstance(part, str) else inputs[part["input"]] for part in row["suffix"]]
                row["suffix"] = sys.intern("".join(parts))
            return read(lifted_row(row, manifest.experiment.seeds))

        return checked

    def _with_any_loss(self, responses: int) -> Manifest:
        """The manifest, marked as incomplete if responses.jsonl has fewer rows than were written."""
        manifest = self.manifest
        written = manifest.responses
        if responses >= written:
            return manifest
        problem = f"responses.jsonl was cut short: it has {responses:,} of its {written:,} rows."
        return manifest.model_copy(update={"status": "incomplete", "problems": [*manifest.problems, problem]})


def _typed(kind: type[T]) -> Callable[[Json], T]:
    """Undoes `as_json`: each nested part takes its own fields from the flat row, and ignores the rest."""
    adapter = TypeAdapter(kind)

    def read(row: Json) -> T:
        completion = row | {"text": row.get("response")}
        return adapter.validate_python(row | {"completion": completion, "score": row, "failure": row, "vote": None})

    return read


def _prefix(row: Json) -> tuple[str, Prefix]:
    prefix = prefix_from(row)
    _require(all(isinstance(text, str) for turn in prefix.turns for text in turn), "turns")
    _require(isinstance(prefix.text, str), "text")
    return str(row["prefix"]), prefix


def _require(holds: bool, key: str) -> None:
    if not holds:
        raise KeyError(key)


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def _at(error: Exception) -> str:
    if isinstance(error, ValidationError) and error.errors()[0]["loc"]:
        return f" at {'.'.join(map(str, error.errors()[0]['loc']))!r}"
    return f" at {error}" if isinstance(error, KeyError) else ""
