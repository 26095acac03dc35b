"""A run's record with corrected gold labels. Its responses stay, so nothing is paid for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.text import undefused
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import ID_COLUMNS, LabelledRows, expected_columns, label_reader
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.corpus.tables.table import Table
from selfinstruct.runs.record import RunRecord
from selfinstruct.tasks.base import Task


def relabelled(record: RunRecord, path: Path) -> RunRecord:
    """The record with the file's labels, and a warning that says so in every report."""
    task = record.task
    if not task:
        raise InputError(f"--labels needs the run's task, {record.manifest.task['kind']!r}. Call `register_task`.")
    table = read_table(path, [*ID_COLUMNS, "label", *expected_columns(task)])
    unwanted = record.manifest.experiment.model_dump()["data"].get("drop_labels", ())
    items = {item.id: item for item in record.items}
    read = _from_data if _is_data(table, task) else _from_list
    given = read(table, task, items, unwanted)
    if not given:
        raise InputError(f"{path}: no row labels a test item. The run's ids are like {listed(items, 2)}.")
    changes = sum(label != items[name].label for name, label in given.items())
    note = (
        f"Scored with {path.name}, which labels {len(given):,} of the {counted(len(record.items), 'item')} and changes "
        f"{changes:,}. Any other item, and every demonstration, keeps its stored label."
    )
    items |= {name: replace(items[name], label=label) for name, label in given.items()}
    return replace(
        record,
        manifest=record.manifest.model_copy(update={"warnings": [*record.manifest.warnings, note]}),
        items=list(items.values()),
        trials=[replace(trial, item=items[trial.item.id]) for trial in record.trials],
    )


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
    ids = table.require([*filter(None, [task.spec.id]), *ID_COLUMNS], "Labels are joined on it.")
    column = table.require([*task.column_names("label"), "label"], "It holds the corrected labels.")
    read_label = label_reader(table, task, column, unwanted)
    labels: dict[str, str] = {}
    lines: dict[str, int] = {}
    for line, row in table.rows:
        item = items.get(undefused(table.text(line, row, ids)))
        label = item and read_label(line, undefused(table.text(line, row, column)), item.options)
        if item and label:
            if labels.setdefault(item.id, label) != label:
                raise InputError(f"{table.place(line)}: {item.id} has another label on {table.unit} {lines[item.id]}.")
            lines[item.id] = line
    return labels
