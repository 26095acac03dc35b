"""A table's rows as a task's examples. No row is dropped without being counted."""

import ast
import hashlib
import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.text import name_key, shortened
from selfinstruct.core.types import Example
from selfinstruct.corpus.tables.table import Table, cell_text
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS

ID_COLUMNS = ("id", "uid", "pairID")


@dataclass
class Reading:
    """What was understood of one source."""

    origin: str
    format: str
    columns: dict[str, str]  # each role, and the column that plays it
    examples: list[Example] = field(default_factory=list)
    dropped: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # cause: lines
    unit: str = "line"

    def drops(self) -> list[str]:
        return [
            f"{counted(len(lines), 'row')} with {cause} ({self.unit} {listed(lines, most=3)})"
            for cause, lines in self.dropped.items()
        ]


def content_key(inputs: Mapping[str, str], options: Sequence[str] = ()) -> str:
    """Equal for two items that differ only in case, spacing or Unicode form."""
    text = unicodedata.normalize("NFC", " \0 ".join([*inputs.values(), *options]))
    return hashlib.blake2b(" ".join(text.lower().split()).encode(errors="replace"), digest_size=8).hexdigest()


def expected_columns(task: Task) -> list[str]:
    roles = (*task.inputs, "label", "rationale")
    return [name for role in roles for name in task.column_names(role)] + (task.spec.options or [])


def label_column(table: Table, task: Task) -> str:
    advice = "A file without labels, such as a benchmark's hidden test split, cannot be scored."
    return table.require(task.column_names("label"), f"{advice} If the labels are there, name them in `task.label`.")


def read_examples(table: Table, task: Task, further_columns: Collection[str] = ()) -> Reading:
    spec = task.spec
    inputs = {name: table.require(task.column_names(name)) for name in task.inputs}
    label = label_column(table, task)
    rationale = table.require([spec.rationale]) if spec.rationale else table.find(task.column_names("rationale"))
    rationale = None if rationale in (label, *inputs.values()) else rationale
    identifier = table.require([spec.id]) if spec.id else table.find(ID_COLUMNS)
    cluster = spec.cluster and table.require(task.column_names(spec.cluster))
    further = {name: table.require([name]) for name in further_columns}
    read_options, read_label = options_reader(table, task), label_reader(table, task, label)

    roles = {**inputs, "label": label, "rationale": rationale, "id": identifier, "cluster": cluster}
    reading = Reading(table.origin, table.format, {role: name for role, name in roles.items() if name}, unit=table.unit)
    uses: Counter[str] = Counter()
    text, first_input = table.text, next(iter(inputs))
    for line, row in table.rows:
        values = {name: text(line, row, column) for name, column in inputs.items()}
        cell = text(line, row, label)
        if cell == label and name_key(values[first_input]) == name_key(inputs[first_input]):
            reading.dropped["the header again"].append(line)
            continue
        if not any(values.values()) or (task.default_inputs and not all(values.values())):
            if any(map(cell_text, row.values())):
                reading.dropped["a blank input"].append(line)
            continue
        options = read_options(line, row)
        if (gold := read_label(line, cell, options)) is None:
            reading.dropped["no agreed label"].append(line)
            continue
        key = content_key(values, options)
        name = (identifier and text(line, row, identifier)) or f"x{key[:12]}"
        while name in uses:
            uses[name] += 1
            name = f"{name}#{uses[name]}"
        uses[name] = 1
        reading.examples.append(
            Example(
                id=name,
                inputs=values,
                label=gold,
                rationale=(rationale and text(line, row, rationale)) or task.rationale_in_label(cell),
                cluster=(text(line, row, cluster) if cluster else task.cluster_of(values)) or key,
                options=options,
                columns={name: text(line, row, column) for name, column in further.items()} or None,
                key=key,
            )
        )
    if not reading.examples:
        why = f" It has {' and '.join(reading.drops())}." if reading.dropped else ""
        raise InputError(f"{table.origin}: there are no labelled rows.{why}")
    return reading


def class_name(table: Table, column: str, cell: str) -> str:
    """The data set's own name for an integer code."""
    names = table.class_names.get(column, ())
    return names[int(cell)] if cell.isdecimal() and int(cell) < len(names) else cell


def label_reader(table: Table, task: Task, column: str) -> Callable[[int, str, Sequence[str]], str | None]:
    known: dict[str, str | None] = {}

    def read(line: int, cell: str, options: Sequence[str]) -> str | None:
        if cell in known:
            return known[cell]
        try:
            label = task.read_label(class_name(table, column, cell), options)
        except ValueError as error:
            shown = shortened(class_name(table, column, cell))
            raise InputError(f"{table.place(line)}: unknown label {shown!r} in {column!r}. {error}") from error
        if task.labels:
            known[cell] = label
        return label

    return read


def options_reader(table: Table, task: Task) -> Callable[[int, dict[str, Any]], tuple[str, ...]]:
    columns = [table.require([name]) for name in task.spec.options or ()]

    def read(line: int, row: dict[str, Any]) -> tuple[str, ...]:
        if not columns:
            return ()
        cells = [table.text(line, row, column) for column in columns]
        options = cells if cells[1:] else _listed_options(cells[0])
        while options and not options[-1]:
            options.pop()
        if not 2 <= len(options) <= len(LETTERS) or not all(options):
            raise InputError(
                f"{table.place(line)}: an item needs 2 to {len(LETTERS)} options with no gap, "
                'in a column each or as a list such as ["yes", "no"].'
            )
        return tuple(options)

    return read


def _listed_options(cell: str) -> list[str]:
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, dict):  # {"text": [...], "label": [...]} or {"A": ..., "B": ...}
            value = value.get("text", list(value.values()))
        if isinstance(value, list | tuple):
            return [cell_text(option.get("text") if isinstance(option, dict) else option) for option in value]
    return [option.strip() for option in cell.split("|" if "|" in cell else "\n")]
