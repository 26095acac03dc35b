"""Corrected gold labels for a run, which its folder keeps. Its responses stay, so nothing is paid for."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from selfinstruct.core.errors import InputError, counted, listed, log
from selfinstruct.core.text import undefused
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import ID_COLUMNS, LabelledRows, expected_columns, label_reader
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.corpus.tables.table import Table
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.record import RunRecord
from selfinstruct.runs.recorder import rendered
from selfinstruct.tasks.base import Task


def correct_labels(folder: RunFolder, path: Path) -> None:
    """Store the file's labels in the folder, beside the original ones, with the tables and the page that follow."""
    folder.require_run()
    with folder.locked():
        record = folder.read()
        given = _labels_in(path, record)
        changes = sum(given.get(item.id, item.label) != item.label for item in record.items)
        log.info(
            "%s labels %d of the %s and changes %d.", path, len(given), counted(len(record.items), "item"), changes
        )
        if changes:
            record = record.corrected(given).rescored()
            folder.write(record, rendered(record.results))


def _labels_in(path: Path, record: RunRecord) -> dict[str, str]:
    task = record.task
    if not task:
        raise InputError(f"--labels needs the run's task, {record.manifest.task['kind']!r}. Call `register_task`.")
    if task.spec.rubric:
        raise InputError("--labels: the grader saw the old references. Correct the data, and run with --overwrite.")
    table = read_table(path, [*ID_COLUMNS, "label", *expected_columns(task)])
    unwanted = record.manifest.experiment.model_dump()["data"].get("drop_labels", ())
    items = {item.id: item for item in record.items}
    read = _from_data if _is_data(table, task) else _from_list
    given = read(table, task, items, unwanted)
    if not given:
        raise InputError(f"{path}: no row labels a test item. The run's ids are like {listed(items, 2)}.")
    return given


def _is_data(table: Table, task: Task) -> bool:
    """Whether it has every column that the run read."""
    spec = task.spec
    roles = filter(None, [*task.inputs, *(spec.options or ()), "label", spec.id, spec.cluster, spec.rationale])
    return all(table.find(task.column_names(role)) for role in roles)


def _from_data(table: Table, task: Task, items: Mapping[str, Example], unwanted: Sequence[str]) -> dict[str, str]:
    """It is read as the run read it, so that rows without an id get the same ones from their text."""
    rows = LabelledRows(table, task, drop_labels=unwanted)
    rows.warn_of_drops()
    tested = [example for example in rows.examples if example.id in items]
    for example in tested:
        if example.key != items[example.id].key:
            raise InputError(
                f"{table.origin}: {example.id} had another text in the run, so the rows may be numbered anew. "
                "If it is the same item, leave the input columns out of the file."
            )
    return {example.id: example.label for example in tested}


def _from_list(table: Table, task: Task, items: Mapping[str, Example], unwanted: Sequence[str]) -> dict[str, str]:
    ids = table.require(
        [*filter(None, [task.spec.id]), *ID_COLUMNS], "Labels are matched to the run's items by this column."
    )
    column = table.require([*task.column_names("label"), "label"], "It holds the corrected labels.")
    read_label = label_reader(table, task, column, unwanted)
    labels: dict[str, str] = {}
    lines: dict[str, int] = {}
    for line, row in table.rows:
        item = items.get(undefused(table.text(line, row, ids)))
        label = item and read_label(line, undefused(table.text(line, row, column)), item.options)
        if item and label:
            if labels.setdefault(item.id, label) != label:
                raise InputError(
                    f"{table.place(line)}: {item.id} has another label on {table.unit} {lines[item.id]}. Keep one."
                )
            lines[item.id] = line
    return labels
