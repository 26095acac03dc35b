"""The run folder: plain files from which a run can be rescored, reported and carried on."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import filelock
from pydantic import TypeAdapter, ValidationError

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import summary_json
from selfinstruct.core.errors import InputError, RunError, refuse_newer
from selfinstruct.core.files import json_lines, json_text, replacing, write_lines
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
    as_json,
    prefix_from,
    prefix_json,
)
from selfinstruct.reports.rows import demo_rows, response_rows

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
_REBUILD = "Run the experiment with --overwrite to rebuild the folder from the cache."

T = TypeVar("T")


class DamagedFolder(InputError):
    """The folder's files cannot be read as a run."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system drops the lock when its process ends, so a killed run leaves none."""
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

    def require_run(self) -> None:
        if not self.exists:
            raise InputError(f"{self.path}: this is not a run folder; it has no {MANIFEST}.")

    def read(self) -> RunRecord:
        self.require_run()
        manifest = self._parsed(MANIFEST, (self.path / MANIFEST).read_bytes(), self._manifest)
        seeds = manifest.experiment.seeds
        return RunRecord(
            manifest=manifest,
            items=self._rows("items.jsonl", _reader(ItemRow)),
            demos=self._rows("demos.jsonl", _reader(DemoRow, seeds)),
            prefixes=dict(self._rows("prompts.jsonl", lambda row: (row["prefix"], prefix_from(row)))),
            helper=self._rows("helper.jsonl", _reader(HelperRow)),
            responses=self._rows("responses.jsonl", _reader(Response, seeds)),
            errors=self._rows("errors.jsonl", _reader(ErrorRow, seeds)),
            judged=self._rows("judged.jsonl", _reader(JudgedRow)) if manifest.judge else [],
        )

    def write(self, record: RunRecord) -> Results:
        """Score a record, and store it with its table and its page."""
        from selfinstruct.reports.page import page

        record = replace(record, manifest=record.manifest.model_copy(update={"format_version": _version(record)}))
        results = Results(record)
        files = {
            MANIFEST: [json_text(record.manifest.model_dump())],
            "items.jsonl": json_lines(map(as_json, record.items)),
            "demos.jsonl": json_lines(demo_rows(results)),
            "prompts.jsonl": json_lines(map(prefix_json, record.prefixes.values())),
            "helper.jsonl": json_lines(map(as_json, record.helper)),
            "responses.jsonl": json_lines(response_rows(results)),
            "errors.jsonl": json_lines(map(as_json, record.errors)),
            "summary.json": [json_text([summary_json(row) for row in results.summary])],
            "contrasts.json": [json_text([as_json(row) for row in results.contrasts])],
            "effects.json": [json_text([as_json(row) for row in results.effects])],
            "report.html": [page(results)],
        }
        if results.slices:
            files["slices.json"] = [json_text([summary_json(row) for row in results.slices])]
        if record.manifest.judge:
            files["judged.jsonl"] = json_lines(map(as_json, record.judged))
        self._write_files(files)
        return results

    def _write_files(self, files: Mapping[str, Iterable[str]]) -> None:
        """Write every file aside first, so that a full disk leaves the old run whole. The first lands last."""
        try:
            with ExitStack() as drafts:
                for name, lines in files.items():
                    write_lines(drafts.enter_context(replacing(self.path / name)), lines)
        except OSError as error:
            raise RunError(f"{self.path}: cannot be written: {error.strerror}. The cache has the responses.") from error

    def _manifest(self, stored: Json) -> Manifest:
        version = stored.get("format_version")
        if not isinstance(version, int):
            raise DamagedFolder(f"{self.path / MANIFEST}: it has no format_version, so selfinstruct did not write it.")
        refuse_newer(self.path, "run", version, FORMAT_VERSION)
        return Manifest.model_validate(stored)

    def _rows(self, name: str, read: Callable[[Json], T]) -> list[T]:
        try:
            with (self.path / name).open("rb") as file:
                lines = enumerate(file, start=1)
                return [self._parsed(f"{name}, line {number}", line, read) for number, line in lines if line.strip()]
        except OSError as error:
            raise DamagedFolder(f"{self.path / name}: {error.strerror}. {_REBUILD}") from error

    def _parsed(self, place: str, text: bytes, read: Callable[[Json], T]) -> T:
        try:
            return read(dict(json.loads(text)))
        except (ValueError, KeyError, TypeError) as error:
            key = f" at {error.errors()[0]['loc'][-1]!r}" if isinstance(error, ValidationError) else ""
            raise DamagedFolder(f"{self.path / place}: it is damaged{key}. {_REBUILD}") from error


def _version(record: RunRecord) -> int:
    """The oldest format that can hold a run, so that as many releases as possible can read it."""
    if record.manifest.design:
        return 3
    return 2 if any(condition.samples > 1 for condition in record.manifest.conditions.values()) else 1


def _reader(kind: type[T], seeds: Sequence[int] = ()) -> Callable[[Json], T]:
    """Undoes `as_json`: each nested part takes its own fields from the flat row, and ignores the rest."""
    adapter = TypeAdapter(kind)

    def read(row: Json) -> T:
        if seeds and "draw" not in row:  # the first release had a draw for each seed
            row["draw"] = seeds.index(row["seed"])
        completion = row | {"text": row.get("response")}
        return adapter.validate_python(row | {"completion": completion, "extraction": row, "failure": row})

    return read
