"""The run folder: plain files from which a run can be rescored, reported and carried on."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import filelock

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import summary_json
from selfinstruct.core.directory import AtomicDirectory
from selfinstruct.core.errors import InputError, RunError
from selfinstruct.core.files import json_lines, json_text
from selfinstruct.core.outputs import refuse_input
from selfinstruct.core.rows import Json, RunRecord, as_json, prefix_json
from selfinstruct.core.suffixes import LONG_TEXT, packed
from selfinstruct.experiment.rerun import HEADING
from selfinstruct.reports.rows import demo_rows, response_rows
from selfinstruct.runs.reading import MANIFEST, read_record

EXPERIMENT = "experiment.yaml"
_ROWS = ("items", "demos", "prompts", "helper", "responses", "errors", "judged")
_TABLES = ("summary", "contrasts", "effects", "slices")
_NAMES = (MANIFEST, *(f"{name}.jsonl" for name in _ROWS), *(f"{name}.json" for name in _TABLES), "report.html")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._files = AtomicDirectory(path, MANIFEST)

    @property
    def exists(self) -> bool:
        return self._files.file(MANIFEST).is_file()

    def require_run(self) -> None:
        if not self.exists:
            raise InputError(f"{self.path}: this is not a run folder; it has no {MANIFEST}.")

    def refuse_others_files(self, inputs: Sequence[Path]) -> None:
        """Refuse a folder in which a run would replace its own input, or a file that no run wrote."""
        present = [self.path / name for name in _NAMES if (self.path / name).exists()]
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
            self._files.tidy()
            yield
        finally:
            lock.release()

    def read(self) -> RunRecord:
        self.require_run()
        return read_record(self._files)

    def write(self, record: RunRecord, experiment: str | None = None) -> Results:
        """Score a record, and store it with its tables, its page, and the text of an `experiment` to run it again."""
        from selfinstruct.reports.page import page

        stamp = {"format_version": _version(record), "responses": len(record.responses)}
        record = replace(record, manifest=record.manifest.model_copy(update=stamp))
        results = Results(record)
        files: dict[str, Iterable[str]] = {
            MANIFEST: [json_text(record.manifest.model_dump())],
            "items.jsonl": json_lines(map(as_json, record.items)),
            "demos.jsonl": json_lines(demo_rows(results)),
            "prompts.jsonl": json_lines(map(prefix_json, record.prefixes.values())),
            "helper.jsonl": json_lines(map(as_json, record.helper)),
            "responses.jsonl": json_lines(_stored_responses(results)),
            "errors.jsonl": json_lines(map(as_json, record.errors)),
            "summary.json": [json_text([summary_json(row) for row in results.summary])],
            "contrasts.json": [json_text([as_json(row) for row in results.contrasts])],
            "effects.json": [json_text([as_json(row) for row in results.effects])],
            "report.html": [page(results)],
        }
        if results.slices or (self.path / "slices.json").exists():
            files["slices.json"] = [json_text([summary_json(row) for row in results.slices])]
        if record.manifest.judge:
            files["judged.jsonl"] = json_lines(map(as_json, record.judged))
        is_users_own = (self.path / EXPERIMENT).exists() and not _head(self.path / EXPERIMENT).startswith(HEADING)
        if experiment and not is_users_own:
            files[EXPERIMENT] = [experiment]
        try:
            self._files.write(files)
        except OSError as error:
            raise RunError(f"{self.path}: cannot be written: {error.strerror}. The cache has the responses.") from error
        return results

    def _is_own(self, path: Path) -> bool:
        """Whether a run wrote this file. A manifest may be damaged, so the page can vouch for the folder too."""
        manifest = _head(self._files.file(MANIFEST))
        is_run = '"format_version"' in manifest and '"problems"' in manifest
        if not (is_run or (self.exists and "selfinstruct" in _head(self.path / "report.html"))):
            return False
        if path.name in ("effects.json", "slices.json"):  # the first release's folders lack these
            return _is_table_of_ours(path)
        return True


def _head(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return file.read(4096).decode(errors="replace")


def _is_table_of_ours(path: Path) -> bool:
    try:
        return all({"target", "condition", "verdict"} <= row.keys() for row in json.loads(path.read_bytes()))
    except (OSError, ValueError, AttributeError, TypeError):
        return False


def _stored_responses(results: Results) -> Iterator[Json]:
    inputs = {item.id: item.inputs for item in results.record.items}
    for row in response_rows(results):
        yield row | {"suffix": packed(row["suffix"], inputs[row["id"]])}


def _version(record: RunRecord) -> int:
    """The oldest format that can hold a run, so that as many releases as possible can read it."""
    manifest = record.manifest
    has_long_inputs = any(len(text) >= LONG_TEXT for item in record.items for text in item.inputs.values())
    decides_otherwise = any("decide" in settings for settings in manifest.settings["conditions"].values())
    if manifest.design or has_long_inputs or decides_otherwise:
        return 3
    return 2 if any(condition.samples > 1 for condition in manifest.conditions.values()) else 1
