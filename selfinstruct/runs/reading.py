"""Read a run folder of any version as a typed record, or say where it is damaged."""

import json
import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from selfinstruct.core.directory import AtomicDirectory
from selfinstruct.core.errors import InputError, refuse_newer
from selfinstruct.core.manifest import Manifest
from selfinstruct.core.rows import (
    DemoRow,
    ErrorRow,
    HelperRow,
    ItemRow,
    Json,
    JudgedRow,
    Response,
    RunRecord,
    prefix_from,
)
from selfinstruct.core.suffixes import unpacked
from selfinstruct.core.types import Prefix
from selfinstruct.experiment.task import TaskSpec

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
_REBUILD = "Run the experiment with --overwrite to rebuild the folder from the cache."

T = TypeVar("T")


class DamagedFolder(InputError):
    """The folder's files cannot be read as a run."""


def read_record(files: AtomicDirectory) -> RunRecord:
    stored = files.file(MANIFEST).read_bytes()
    try:
        return _Reader(files, stored).record()
    finally:
        if files.file(MANIFEST).read_bytes() != stored:
            raise InputError(f"{files.path}: a run saved this folder while it was being read. Try again.")


class _Reader:
    def __init__(self, files: AtomicDirectory, manifest: bytes) -> None:
        self.files = files
        self.manifest = self._parsed(MANIFEST, manifest, self._manifest)
        self.items = {item.id: item for item in self._rows("items.jsonl", _typed(ItemRow))}
        self.prefixes = dict(self._rows("prompts.jsonl", _prefix))

    def record(self) -> RunRecord:
        responses = self._rows("responses.jsonl", self._about_an_item(Response), may_be_cut=True)
        read_demo = _typed(DemoRow)
        return RunRecord(
            manifest=self._with_any_loss(len(responses)),
            items=list(self.items.values()),
            demos=self._rows("demos.jsonl", lambda row: read_demo(self._with_draw(row))),
            prefixes=self.prefixes,
            helper=self._rows("helper.jsonl", _typed(HelperRow)),
            responses=responses,
            errors=self._rows("errors.jsonl", self._about_an_item(ErrorRow)),
            judged=self._rows("judged.jsonl", _typed(JudgedRow)) if self.manifest.judge else [],
        )

    def _manifest(self, stored: Json) -> Manifest:
        version = stored.get("format_version")
        if not isinstance(version, int):
            raise DamagedFolder(f"{self.files.path / MANIFEST}: it has no format_version. {_REBUILD}")
        refuse_newer(self.files.path, "run", version, FORMAT_VERSION)
        manifest = Manifest.model_validate(stored)
        TaskSpec.model_validate(manifest.task)
        _require(len(manifest.experiment.target) == len(manifest.targets), "targets")
        for key in ("target", "conditions"):
            _require(isinstance(manifest.settings.get(key), dict), f"settings.{key}")
        for condition in manifest.conditions.values():
            _require(condition.baseline in (None, *manifest.conditions), "baseline")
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
                row["suffix"] = sys.intern(unpacked(row["suffix"], self.items[row["id"]].inputs))
            return read(self._with_draw(row))

        return checked

    def _with_draw(self, row: Json) -> Json:
        """The first release had no `draw`, since each seed was one."""
        return row if "draw" in row else row | {"draw": self.manifest.experiment.seeds.index(row["seed"])}

    def _with_any_loss(self, responses: int) -> Manifest:
        """The manifest, marked as incomplete if responses.jsonl has fewer rows than were written."""
        manifest = self.manifest
        written = manifest.responses
        if written is None and manifest.status == "complete":
            samples = sum(own.samples for name, own in manifest.conditions.items() if name not in manifest.skipped)
            written = len(manifest.targets) * samples * len(manifest.experiment.seeds) * len(self.items)
        if written is None or responses >= written:
            return manifest
        problem = f"responses.jsonl was cut short: it has {responses:,} of its {written:,} rows."
        return manifest.model_copy(update={"status": "incomplete", "problems": [*manifest.problems, problem]})

    def _rows(self, name: str, read: Callable[[Json], T], may_be_cut: bool = False) -> list[T]:
        rows = []
        try:
            with self.files.file(name).open("rb") as file:
                for number, line in enumerate(file, start=1):
                    is_cut = may_be_cut and not line.endswith(b"\n") and not _is_json(line)
                    if line.strip() and not is_cut:
                        rows.append(self._parsed(f"{name}, line {number}", line, read))
        except OSError as error:
            raise DamagedFolder(f"{self.files.path / name}: {error.strerror}. {_REBUILD}") from error
        return rows

    def _parsed(self, place: str, text: bytes, read: Callable[[Json], T]) -> T:
        try:
            return read(dict(json.loads(text)))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DamagedFolder(f"{self.files.path / place}: it is damaged{_at(error)}. {_REBUILD}") from error


def _typed(kind: type[T]) -> Callable[[Json], T]:
    """Undoes `as_json`: each nested part takes its own fields from the flat row, and ignores the rest."""
    adapter = TypeAdapter(kind)

    def read(row: Json) -> T:
        completion = row | {"text": row.get("response")}
        return adapter.validate_python(row | {"completion": completion, "extraction": row, "failure": row})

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
    if isinstance(error, ValidationError):
        return f" at {'.'.join(map(str, error.errors()[0]['loc']))!r}"
    return f" at {error}" if isinstance(error, KeyError) else ""
