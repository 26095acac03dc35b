"""The run folder: plain files from which a run can be rescored, reported and resumed."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock

from selfinstruct.core.errors import InputError, RunError
from selfinstruct.core.files import compact_json, json_lines, json_text, replacing, write_lines
from selfinstruct.core.outputs import refuse_input
from selfinstruct.core.rows import Json, as_json, packed_suffix, prefix_json
from selfinstruct.experiment.load import COPIES, HEADING
from selfinstruct.runs.manifest import Manifest
from selfinstruct.runs.reading import MANIFEST, POOL, PoolRow, read_pool, read_record
from selfinstruct.runs.readings_checksum import readings_checksum
from selfinstruct.runs.record import RunRecord

EXPERIMENT = "experiment.yaml"
_ROWS = (
    "items",
    "draws",
    "demos",
    "prompts",
    "helper",
    "responses",
    "errors",
    "judged",
    "graded",
    "faithfulness",
    "retrieval",
)
_TABLES = ("summary", "contrasts", "effects", "slices", "best", "measures", "faithfulness")
_OPTIONAL_TABLES = tuple(f"{name}.json" for name in _TABLES[2:])  # not every run folder has these
_RENDERED = (*(f"{name}.json" for name in _TABLES), "report.html")
_NAMES = (MANIFEST, *(f"{name}.jsonl" for name in _ROWS), *_RENDERED)


@dataclass(frozen=True)
class Inputs:
    """What a run keeps so that it can be used, and run again, wherever its folder is."""

    pool: Iterable[Json]
    experiment: str | None  # None where it is run from the folder's own
    copies: Mapping[str, bytes]


class RunFolder:
    """New files are written aside, and one rename commits them, so a reader sees all of them or none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._committed = path / ".selfinstruct-committed"
        self._last_read: tuple[object, RunRecord] | None = None

    def file(self, name: str) -> Path:
        """Where the newest committed version of a file lies."""
        return self._committed / name if (self._committed / name).exists() else self.path / name

    @property
    def exists(self) -> bool:
        return self.file(MANIFEST).is_file()

    def require_run(self) -> None:
        if not self.exists:
            raise InputError(f"{self.path}: this is not a run folder; it has no {MANIFEST}.")

    def refuse_others_files(self, inputs: Sequence[Path]) -> None:
        """Refuse a folder in which a run would replace its own input, or a file that no run wrote."""
        present = [self.path / name for name in (*_NAMES, COPIES) if (self.path / name).exists()]
        for path in present:
            refuse_input(path, inputs)
        foreign = [path for path in present if not self._is_own(path)]
        if foreign:
            raise InputError(f"{foreign[0]}: a run would replace this file, which no run wrote. Choose another --out.")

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
            self._tidy()
            yield
        finally:
            lock.release()

    def read(self) -> RunRecord:
        """The stored run. It is parsed only once, though a command reads it both before and after taking the lock."""
        self.require_run()
        manifest = self.file(MANIFEST).stat()
        version = manifest.st_ino, manifest.st_mtime_ns
        if not self._last_read or self._last_read[0] != version:
            self._last_read = version, read_record(self.path, self.file)
        return self._last_read[1]

    def pool(self, manifest: Manifest) -> list[PoolRow]:
        return read_pool(self.path, self.file, manifest.pool.rows) if manifest.pool else []

    def write(self, record: RunRecord, rendered: Mapping[str, str], inputs: Inputs | None = None) -> None:
        """Store a record, with the files that were `rendered` from it. Without `inputs`, the folder's own stay."""
        prefixes = {response.prompt.prefix: None for _, response in record.responses if response.prompt}
        files: dict[str, Iterable[str]] = {
            "items.jsonl": json_lines(record.item_rows()),
            "draws.jsonl": json_lines(record.draw_rows()),
            "demos.jsonl": json_lines(record.demo_rows()),
            "prompts.jsonl": json_lines({row["prefix"]: row for row in map(prefix_json, prefixes)}.values()),
            "helper.jsonl": json_lines(map(as_json, record.helper)),
            "responses.jsonl": json_lines(_stored_responses(record), compact_json),
            "errors.jsonl": json_lines(record.error_rows()),
            **{name: [text] for name, text in rendered.items()},
        }
        if record.manifest.judge:
            files["judged.jsonl"] = json_lines(record.judged.values())
        if record.manifest.soundness:
            files["graded.jsonl"] = json_lines(record.graded.values())
        if record.manifest.faithfulness:
            files["faithfulness.jsonl"] = json_lines(map(as_json, record.probes))
        is_users_own = (self.path / EXPERIMENT).exists() and not _head(self.path / EXPERIMENT).startswith(HEADING)
        copies = None
        if inputs and inputs.experiment and not is_users_own:
            files[EXPERIMENT] = [inputs.experiment]
            copies = inputs.copies
        if inputs and record.manifest.pool:
            files[POOL] = json_lines(inputs.pool)
        try:
            with replacing(self._committed) as draft:
                draft.mkdir()
                for name, lines in files.items():
                    write_lines(draft / name, lines)
                checksum = readings_checksum(record, draft.joinpath) if record.has_current_readings else None
                manifest = record.manifest.model_copy(update={"readings_checksum": checksum})
                write_lines(draft / MANIFEST, [json_text(manifest.model_dump())])
                if copies or (copies is not None and (self.path / COPIES).exists()):
                    (draft / COPIES).mkdir()
                    for name, content in copies.items():
                        (draft / COPIES / name).write_bytes(content)
            self._tidy()
            outdated = [name for name in _RENDERED if name not in rendered and self._is_own(self.path / name)]
            for name in outdated if record.manifest.pool else [*outdated, POOL]:
                (self.path / name).unlink(missing_ok=True)
        except OSError as error:
            raise RunError(f"{self.path}: cannot be written: {error.strerror}. The cache has the responses.") from error

    def _tidy(self) -> None:
        """Finish a write that was committed, and drop one that was not, so that a manifest always matches the rows."""
        for draft in self.path.glob(".*selfinstruct*draft"):
            shutil.rmtree(draft, ignore_errors=True)
        if not self._committed.exists():
            return
        if (self._committed / MANIFEST).exists():
            (self.path / MANIFEST).unlink(missing_ok=True)
        for file in sorted(self._committed.iterdir(), key=lambda file: file.name == MANIFEST):
            if file.is_dir():
                shutil.rmtree(self.path / file.name, ignore_errors=True)
            file.replace(self.path / file.name)
        self._committed.rmdir()

    def _is_own(self, path: Path) -> bool:
        """Whether a run wrote this file. A manifest may be damaged, so the report page also counts as evidence."""
        manifest = _head(self.file(MANIFEST))
        is_run = '"format_version"' in manifest and '"problems"' in manifest
        if not (is_run or (self.exists and "selfinstruct" in _head(self.path / "report.html"))):
            return False
        if path.name in _OPTIONAL_TABLES:
            return _is_table_of_ours(path)
        return True


def _head(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return file.read(4096).decode(errors="replace")


def _is_table_of_ours(path: Path) -> bool:
    try:
        keys = {"target", "condition", "settled" if path.name == "best.json" else "verdict"}
        return all(keys <= row.keys() for row in json.loads(path.read_bytes()))
    except (OSError, ValueError, AttributeError, TypeError):
        return False


def _stored_responses(record: RunRecord) -> Iterator[Json]:
    for row, (trial, response) in zip(record.response_rows(), record.responses, strict=True):
        if response.prompt:
            row["suffix"] = packed_suffix(response.prompt.suffix, trial.item)
        yield row
