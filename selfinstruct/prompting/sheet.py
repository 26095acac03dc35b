"""Rationale files: written for a person to fill in, and read back."""

import csv
from collections.abc import Sequence
from pathlib import Path

from selfinstruct.core.errors import InputError, warn
from selfinstruct.core.files import replacing
from selfinstruct.core.text import defused, undefused
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import ID_COLUMNS, content_key, expected_columns
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.corpus.tables.table import Table
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS

SheetRow = dict[str, str]


class Sheet:
    """A file's rows, found by a demonstration's id or by its text."""

    def __init__(self, path: Path, task: Task, column: str | None = None) -> None:
        names = (column,) if column else ("rationale", *task.column_names("rationale"))
        table = read_table(path, ["id", *names, *expected_columns(task)])
        self.table = table
        self.column = table.require(names, "Name the right one with {file: ..., column: NAME}.")
        self.id_column = table.find([*filter(None, [task.spec.id]), *ID_COLUMNS])
        self.input_columns = {name: table.find(task.column_names(name)) for name in task.inputs}
        has_text = all(self.input_columns.values())
        if not self.id_column and not has_text:
            raise InputError(f"{path}: to match rationales, it needs a column 'id', or {', '.join(task.inputs)}.")
        self.rows = [(line, _cells(table, line, row)) for line, row in table.rows]
        self._by_id: dict[str, list[int]] = {}
        self._by_text: dict[str, list[int]] = {}
        for index, (_, cells) in enumerate(self.rows):
            if self.id_column:
                self._by_id.setdefault(cells[self.id_column], []).append(index)
            if has_text:
                inputs = {name: cells[column or ""] for name, column in self.input_columns.items()}
                self._by_text.setdefault(content_key(inputs), []).append(index)

    @property
    def is_blank(self) -> bool:
        return not any(cells[self.column] for _, cells in self.rows)

    def matches(self, example: Example) -> list[tuple[int, SheetRow]]:
        by_id = self._by_id.get(example.id, [])
        by_text = self._by_text.get(content_key(example.inputs), [])
        if by_id and self._by_text and not by_text:
            warn(f"{self.table.place(self.rows[by_id[0]][0])}: matched {example.id} by id, though the text differs.")
        # An id whose row holds another item's text comes from another numbering, so the text wins.
        by_both = [index for index in by_id if index in by_text]
        return [self.rows[index] for index in by_both or by_text or by_id]

    def rationale(self, example: Example) -> str | None:
        written = {cells[self.column]: line for line, cells in self.matches(example) if cells[self.column]}
        if len(written) > 1:
            first, second, *_ = sorted(written.values())
            raise InputError(
                f"{self.table.place(second)}: {example.id} has another rationale on {self.table.unit} {first}. Keep "
                "one."
            )
        return next(iter(written), None)


def _cells(table: Table, line: int, row: dict[str, object]) -> SheetRow:
    return {column: undefused(table.text(line, row, column)) for column in table.columns}


def write_sheet(path: Path, task: Task, examples: Sequence[Example]) -> None:
    """A row for each demonstration. What a person already wrote stays, and only missing rows are added."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"--sheet {path}: a sheet is written as CSV, so its name must end in .csv.")
    names = {name: name for name in ("id", *task.inputs, "label", "rationale")}
    rows: list[SheetRow] = []
    if path.exists() and path.stat().st_size:
        sheet = Sheet(path, task)
        examples = [example for example in examples if not sheet.matches(example)]
        if not examples:
            return
        if "header on" in sheet.table.format or len(set(sheet.table.columns)) < len(sheet.table.columns):
            raise InputError(f"--sheet {path}: adding rows would lose its title or unnamed columns. Name a new file.")
        rows = [cells for _, cells in sheet.rows]
        found = {"id": sheet.id_column, **sheet.input_columns, "label": sheet.table.find(["label"])}
        names |= {role: column for role, column in found.items() if column} | {"rationale": sheet.column}
    for example in examples:
        shown = {"id": example.id, **example.inputs}
        if example.options:
            shown["options"] = "\n".join(f"{a}. {b}" for a, b in zip(LETTERS, example.options, strict=False))
        shown |= {"label": example.label, "rationale": ""}
        rows.append({names.get(role, role): text for role, text in shown.items()})
    columns = list(dict.fromkeys(column for row in rows for column in row)) or list(names)
    # The byte-order mark makes Excel read UTF-8.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(defused, columns))
        writer.writerows([defused(row.get(column, "")) for column in columns] for row in rows)
