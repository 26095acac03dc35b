"""`import`: a run folder from responses that were made elsewhere."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from selfinstruct.api.data import TaskName, described_task, sources_for
from selfinstruct.api.run import Run
from selfinstruct.core.errors import InputError, collecting_warnings
from selfinstruct.core.memory import rare_collections
from selfinstruct.corpus.response_task import read_responses
from selfinstruct.corpus.responses import Columns
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.importing import imported_record
from selfinstruct.runs.recorder import rendered


@rare_collections()
def import_responses(
    *files: Any,
    out: str | Path,
    task: TaskName | None = None,
    response: str | None = None,
    label: str | None = None,
    id: str | None = None,
    condition: str | None = None,
    answer_field: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> Run:
    """Pair the responses in some files, logs or DataFrames, and write them as a run folder. No model is called.

    Each file is a condition, unless `condition` names a column, and the first is the baseline. A file with no responses
    supplies the labels for files that lack them. Without `task`, the task is guessed from the labels.
    """
    given = [each for file in files for each in (file if isinstance(file, list | tuple) else [file])]
    if not given:
        raise InputError("Name at least one file of responses.")
    paths = [Path(each).expanduser() for each in given if isinstance(each, str | Path)]
    for index, path in enumerate(paths):
        if path.resolve() in map(Path.resolve, paths[:index]):
            raise InputError(f"{path}: this file is named twice. Name each file once.")
    names = [
        str(Path(each).expanduser()) if isinstance(each, str | Path) else f"frame {number}"
        for number, each in enumerate(given, start=1)
    ]
    frames = {name: each for name, each in zip(names, given, strict=True) if not isinstance(each, str | Path)}
    sources = replace(sources_for("", None, None, encoding)[0], frames=frames)
    folder = RunFolder(Path(out).expanduser())
    _refuse_to_replace(folder, paths, overwrite)

    warnings: list[str] = []
    with collecting_warnings(warnings):
        described = described_task(task) if task else None
        responses = read_responses(sources, names, described, Columns(response, label, id, condition))
        record = imported_record(folder.path.resolve().name, responses, answer_field or None, warnings).rescored()
    with folder.locked():
        _refuse_to_replace(folder, paths, overwrite)  # another command may have written it meanwhile
        folder.write(record, rendered(record.results))
    return Run(folder.path, record)


def _refuse_to_replace(folder: RunFolder, inputs: list[Path], overwrite: bool) -> None:
    folder.refuse_others_files(inputs)
    if folder.exists and not overwrite:
        raise InputError(f"{folder.path} already holds a run. Choose another --out, or pass --overwrite.")
