"""Read a run folder as a typed record, or say where it is damaged."""

import json
import sys
from collections.abc import Callable, Container, Hashable
from dataclasses import replace
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from selfinstruct.core.errors import InputError, refuse_newer
from selfinstruct.core.files import parsed_json
from selfinstruct.core.rows import Json, grouped, prefix_from
from selfinstruct.core.types import Completion, Demonstration, Example, Failure, Probe, Prompt, Reading, Response, Trial
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.models.token_limits import limit_of, with_earlier_attempts
from selfinstruct.prompting.helper import HelperRow
from selfinstruct.runs.manifest import Manifest
from selfinstruct.runs.migrations import FORMAT_VERSION, migrated_draws, migrated_manifest, migrated_row
from selfinstruct.runs.readings_checksum import readings_checksum
from selfinstruct.runs.record import Draw, DrawKey, RunRecord, shown_in

MANIFEST = "manifest.json"
POOL = "retrieval.jsonl"
_REBUILD = "Run the experiment with --overwrite to rebuild the folder from the cache."

T = TypeVar("T")
PoolRow = tuple[Example, dict[str, str | None]]  # a row, and its rationale under each condition that has one
TrialKey = tuple[str, str, int, int, str]  # target, condition, seed, draw and item


class DamagedFolder(InputError):
    """The folder's files cannot be read as a run."""


def read_record(folder: Path, locate: Callable[[str], Path]) -> RunRecord:
    """`locate` finds each of the folder's files by its name."""
    stored = locate(MANIFEST).read_bytes()
    try:
        record = _Reader(folder, locate, stored).record()
        checksum = record.manifest.readings_checksum
        manifest = record.manifest.model_copy(update={"readings_checksum": None})  # it is about the files alone
        is_current = bool(checksum) and checksum == readings_checksum(record, locate)
        return replace(record, manifest=manifest, has_current_readings=is_current)
    finally:
        if locate(MANIFEST).read_bytes() != stored:
            raise InputError(f"{folder}: a run saved this folder while it was being read. Try again.")


def read_pool(folder: Path, locate: Callable[[str], Path], rows: int) -> list[PoolRow]:
    """The pool, which was written with so many rows. It may be large, so a record does not hold it."""
    pool = _Lines(folder, locate).rows(POOL, _pool_row)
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
            return read(dict(parsed_json(text)))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedFolder(f"{self.folder / place}: it is damaged{damage(error)}. {_REBUILD}") from error


class _Reader(_Lines):
    def __init__(self, folder: Path, locate: Callable[[str], Path], manifest: bytes) -> None:
        super().__init__(folder, locate)
        self.manifest = self._parsed(MANIFEST, manifest, self._manifest)
        items = self.rows("items.jsonl", lambda row: (_item(row), _typed(str, row.get("original_label", ""))))
        self.items = {item.id: item for item, _ in items}
        self.original_labels = {item.id: label for item, label in items if label}
        self.prefixes = dict(self.rows("prompts.jsonl", lambda row: (str(row["prefix"]), prefix_from(row))))
        self._known: dict[str, Container[object]] = {
            "target": self.manifest.targets,
            "condition": self.manifest.conditions,
            "seed": self.manifest.experiment.seeds,
            "id": self.items,
        }

    def record(self) -> RunRecord:
        responses = self.rows("responses.jsonl", self._response, may_be_cut=True)
        errors = self.rows("errors.jsonl", self._error)
        shown = grouped(self.rows("demos.jsonl", self._demo), lambda row: row[0])
        demos = {key: [demo for _, demo in rows] for key, rows in shown.items()}
        arrived = grouped(responses, lambda row: row[0])
        failed = grouped(errors, lambda row: row[0])
        trials = []
        for key in arrived | failed:
            target, condition, seed, draw, item = key
            own = [response for _, response in arrived.get(key, ())]
            own.sort(key=attrgetter("sample"))
            failures = {sample: failure for _, sample, failure in failed.get(key, ())}
            own_demos = shown_in(demos, DrawKey(condition, seed, draw, item))
            trials.append(Trial(target, condition, self.items[item], seed, draw, own_demos, own, failures))
        judged = self.rows("judged.jsonl", _judged) if self.manifest.judge else []
        helper = self.rows("helper.jsonl", lambda row: _typed(HelperRow, row | {"completion": _completion(row)}))
        manifest = self._with_any_loss(len(responses))
        if any(limit_of(row.key) and row.completion.earlier_attempts is None for row in helper):
            # An earlier release left the helper's retries out of its cost.
            unpriced = [note.model_copy(update={"cost": None}) for note in manifest.helpers]
            manifest = manifest.model_copy(update={"helpers": unpriced})
        has_draws = self.locate("draws.jsonl").exists()
        draws = self.rows("draws.jsonl", self._draw) if has_draws else migrated_draws(trials, manifest)
        items = list(self.items.values())
        graded = self.rows("graded.jsonl", _judged) if self.manifest.soundness else []
        probes = self.rows("faithfulness.jsonl", self._probe) if self.manifest.faithfulness else []
        return RunRecord(
            manifest, items, demos, helper, trials, dict(judged), self.original_labels, draws, dict(graded), probes
        )

    def _manifest(self, stored: Json) -> Manifest:
        _require(isinstance(stored["format_version"], int), "format_version")
        refuse_newer(self.folder, "run", stored["format_version"], FORMAT_VERSION)
        manifest = Manifest.model_validate(migrated_manifest(stored))
        TaskSpec.model_validate(manifest.task)
        return manifest

    def _trial_key(self, row: Json) -> TrialKey:
        for key, known in self._known.items():
            if row[key] not in known:
                raise KeyError(key)
        draw = migrated_row(row, self.manifest.experiment.seeds)["draw"]
        _require(isinstance(draw, int), "draw")
        return row["target"], row["condition"], row["seed"], draw, row["id"]

    def _response(self, row: Json) -> tuple[TrialKey, Response]:
        key = self._trial_key(row)
        completion = _typed(Completion, _completion(row))
        scores = _typed(dict[str, float | None], row["scores"]) if "scores" in row else {}
        sample = _typed(int, row["sample"]) if row.get("sample") else 0
        prompt = self._prompt(row)
        if prompt and limit_of(str(row["key"])):
            lowest = self.manifest.prompts[row["target"]][row["condition"]].generation["max_tokens"]
            completion = with_earlier_attempts(completion, row["key"], lowest)
        grades = [Response(_typed(Completion, _completion(own)), key=str(own["key"])) for own in row.get("grades", ())]
        if "vote" in row and not row.get("probabilities"):
            row.pop("confidence", None)  # the vote's, and not this sample's
        cache_key = str(row["key"]) if prompt else ""
        return key, Response(completion, prompt, cache_key, sample, _typed(Reading, row), scores, tuple(grades))

    def _prompt(self, row: Json) -> Prompt | None:
        if "prefix" not in row:  # it was made elsewhere
            return None
        _require(row["prefix"] in self.prefixes, "prefix")
        suffix = row["suffix"]
        if isinstance(suffix, list):
            inputs = self.items[row["id"]].inputs
            suffix = "".join(part if isinstance(part, str) else inputs[part["input"]] for part in suffix)
        _require(isinstance(suffix, str), "suffix")
        return Prompt(self.prefixes[row["prefix"]], sys.intern(suffix))

    def _error(self, row: Json) -> tuple[TrialKey, int, Failure]:
        return self._trial_key(row), int(row.get("sample", 0)), _typed(Failure, row)

    def _probe(self, row: Json) -> Probe:
        _require(row["id"] in self.items, "id")
        return _typed(Probe, row)

    def _draw(self, row: Json) -> Draw:
        items = [self.items[name] for name in row["items"]]
        return Draw(int(row["draw"]), int(row["seed"]), int(row["demo_seed"]), items)

    def _demo(self, row: Json) -> tuple[DrawKey, Demonstration]:
        row = migrated_row(row, self.manifest.experiment.seeds)
        key = _typed(DrawKey, (row["condition"], row["seed"], row["draw"], row.get("item")))
        return key, _typed(Demonstration, row | {"example": row | {"rationale": None}})

    def _with_any_loss(self, responses: int) -> Manifest:
        """The manifest, marked as incomplete if responses.jsonl has fewer rows than were written."""
        manifest = self.manifest
        written = manifest.responses
        if responses >= written:
            return manifest
        problem = f"responses.jsonl was cut short: it has {responses:,} of its {written:,} rows."
        return manifest.model_copy(update={"status": "incomplete", "problems": [*manifest.problems, problem]})


@cache
def _validator(kind: Any) -> Callable[[Any], Any]:
    return TypeAdapter(kind).validator.validate_python


def _typed(kind: type[T], row: Any) -> T:
    """Checks a row's fields, and ignores those that `kind` does not have."""
    typed: T = _validator(cast(Hashable, kind))(row)
    return typed


def _completion(row: Json) -> Json:
    return row | {"text": row.get("response")}


def _item(row: Json) -> Example:
    return _typed(Example, row | {"cluster": row["cluster"], "key": row["key"], "columns": row.get("slices")})


def _pool_row(row: Json) -> PoolRow:
    return _item(row), _typed(dict[str, str | None], row.get("rationales") or {})


def _judged(row: Json) -> tuple[str, Json]:
    scores = {name: value for name, value in row.items() if name.startswith(("masked", "quality", "sound"))}
    return str(row["text"]), row | _typed(dict[str, float | None], scores)


def _require(holds: bool, key: str) -> None:
    if not holds:
        raise KeyError(key)


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def damage(error: Exception) -> str:
    """Where stored JSON could not be read, as in " at 'seed'", if the error says."""
    if isinstance(error, ValidationError) and error.errors()[0]["loc"]:
        return f" at {'.'.join(map(str, error.errors()[0]['loc']))!r}"
    return f" at {error}" if isinstance(error, KeyError) else ""
