"""A table's rows as items: the inputs and options that a model is shown. No labels are needed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.text import name_key
from selfinstruct.core.types import Example
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.options import OptionReader, Options
from selfinstruct.corpus.tables.nested import chat_in, is_chat, readable
from selfinstruct.corpus.tables.table import Table
from selfinstruct.tasks.base import Task


class UnusableRow(Exception):
    """The row cannot be used as an item. The message completes "a row with ..."."""


class ItemReader:
    def __init__(self, table: Table, task: Task) -> None:
        self.table = table
        self.columns = {name: table.require(task.column_names(name)) for name in task.inputs}
        self._has_enough = all if task.default_inputs else any  # a built-in task needs each of its inputs
        self._options = OptionReader(table, task)
        self._label = name_key(task.spec.label or "")
        self._instruction = task.spec.instruction

    def inputs(self, line: int, row: dict[str, Any]) -> dict[str, str]:
        """The input cells as text."""
        inputs = {name: self._text(line, row, column) for name, column in self.columns.items()}
        if not self._has_enough(inputs.values()):
            raise UnusableRow("a blank input")
        return inputs

    def _text(self, line: int, row: dict[str, Any], column: str) -> str:
        text = self.table.text(line, row, column)
        if not text.startswith("["):
            return text
        if is_chat(text) and not chat_in(text):
            raise UnusableRow("a chat that holds more than text")
        reply_is_label = f"{self._label}.".startswith(name_key(f"{column}.assistant."))
        return "" if self.table.value(row, column) == [] else readable(text, reply_is_label, self._instruction)

    def with_options(self, line: int, row: dict[str, Any], inputs: dict[str, str]) -> tuple[dict[str, str], Options]:
        """The inputs as a prompt shows them, and the options that follow."""
        question, options = self._options.read(line, row, inputs)
        if self._options.columns and not options.texts:
            raise UnusableRow("no lettered options in the question")
        return inputs | question, options


@dataclass(frozen=True, slots=True)
class NewRow:
    """A row with its `item`, or else with the `fault` that keeps it from being one."""

    line: int
    cells: dict[str, Any]
    item: Example | None = None
    fault: str = ""


class NewRows:
    """Rows to be labelled, which stream. They are all read once first, so that errors come before any request."""

    def __init__(self, sources: DataSources, name: str, task: Task, encoding: str | None = None) -> None:
        self._sources = replace(sources, encoding=encoding or sources.encoding)
        self._name = name
        self._task = task
        table = self._open()
        if table.unread_sheets:
            raise InputError(
                f"{table.origin}: beside the {table.format}, the rows of {listed(map(repr, table.unread_sheets))} "
                "have these columns, and would get no label. Put all rows in one sheet, or each sheet in its own file."
            )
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
            try:
                inputs = reader.inputs(line, cells)
                if all(_is_heading(inputs[name], column) for name, column in reader.columns.items()):
                    raise UnusableRow("the header again")
                inputs, options = reader.with_options(line, cells, inputs)
            except UnusableRow as fault:
                yield NewRow(line, cells, fault=str(fault))
            else:
                yield NewRow(line, cells, Example(str(line), inputs, "", options=options.texts))


def _is_heading(cell: str, column: str) -> bool:
    return len(cell) <= 2 * len(column) and name_key(cell) == name_key(column)  # the first test saves time
