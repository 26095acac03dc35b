"""Rows that are to be labelled: each with all of its cells, and the item that a model is shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from selfinstruct.core.errors import InputError
from selfinstruct.core.text import name_key
from selfinstruct.core.types import Example
from selfinstruct.corpus.items import ItemReader
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.tables.table import Table
from selfinstruct.tasks.base import Task


@dataclass(frozen=True, slots=True)
class NewRow:
    """A row with its `item`, or else with the `fault` that keeps it from being one."""

    line: int
    cells: dict[str, Any]
    item: Example | None = None
    fault: str = ""


class NewRows:
    """A source's rows, which stream. Making one reads them all once, so that a fault is found before any request."""

    def __init__(self, sources: DataSources, name: str, task: Task) -> None:
        self._sources = sources
        self._name = name
        self._task = task
        table = self._open()
        self.origin = table.origin
        self.unit = table.unit
        self.count = 0
        self.items = 0
        columns: dict[str, None] = {}
        for row in self._read(table):
            self.count += 1
            self.items += bool(row.item)
            columns |= dict.fromkeys(row.cells)  # a JSON row may have keys of its own
        if not self.count:
            raise InputError(f"{table.origin}: it has no rows to label.")
        self.columns = list(columns | dict.fromkeys(table.columns))

    def __iter__(self) -> Iterator[NewRow]:
        return self._read(self._open())

    def _open(self) -> Table:
        expected = [name for role in self._task.inputs for name in self._task.column_names(role)]
        return self._sources.open(self._name, expected + (self._task.spec.options or []))

    def _read(self, table: Table) -> Iterator[NewRow]:
        reader = ItemReader(table, self._task)
        for line, cells in table.rows:
            yield self._row(reader, line, cells)

    def _row(self, reader: ItemReader, line: int, cells: dict[str, Any]) -> NewRow:
        inputs = reader.inputs(line, cells)
        if reader.is_blank(inputs):
            return NewRow(line, cells, fault="a blank input")
        if all(_is_heading(inputs[name], column) for name, column in reader.columns.items()):
            return NewRow(line, cells, fault="the header again")
        inputs, options = reader.with_options(line, cells, inputs)
        if self._task.spec.options and not options.texts:
            return NewRow(line, cells, fault="no lettered options in the question")
        return NewRow(line, cells, Example(str(line), inputs, "", options=options.texts))


def _is_heading(cell: str, column: str) -> bool:
    return len(cell) <= 2 * len(column) and name_key(cell) == name_key(column)  # the first test saves time
