"""What a model is shown of a row: its inputs and its options."""

from typing import Any

from selfinstruct.core.errors import InputError
from selfinstruct.corpus.options import Options, options_in_cells, split_question
from selfinstruct.corpus.tables.table import Table
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS


class OptionReader:
    """Reads each row's options: from their own columns, or from the input that lists them."""

    def __init__(self, table: Table, task: Task) -> None:
        self.table = table
        self.columns = [table.require([name]) for name in task.spec.options or ()]
        # The input whose text lists the options, if one does.
        self.question = next((name for name in task.inputs if [table.find([name])] == self.columns), None)

    def read(self, line: int, row: dict[str, Any]) -> tuple[str | None, Options]:
        """The question without its options, if they stand in it, and the options.

        There are none where the task has none, or where a question lists none.
        """
        if not self.columns:
            return None, Options()
        cells = [self.table.text(line, row, column) for column in self.columns]
        if self.question:
            question, options = split_question(cells[0])
            return question, options if all(options.texts) else Options()
        options = options_in_cells(cells)
        if not 2 <= len(options.texts) <= len(LETTERS) or not all(options.texts):
            raise InputError(
                f"{self.table.place(line)}: an item needs 2 to {len(LETTERS)} options with no gap, "
                'in a column each or as a list such as ["yes", "no"].'
            )
        return None, options


class ItemReader:
    """Reads rows as a task's items. It needs no labels."""

    def __init__(self, table: Table, task: Task) -> None:
        self.table = table
        self.columns = {name: table.require(task.column_names(name)) for name in task.inputs}
        self._needs_every_input = bool(task.default_inputs)
        self._options = OptionReader(table, task)

    def inputs(self, line: int, row: dict[str, Any]) -> dict[str, str]:
        """The input cells as they stand."""
        return {name: self.table.text(line, row, column) for name, column in self.columns.items()}

    def is_blank(self, inputs: dict[str, str]) -> bool:
        if self._needs_every_input:
            return not all(inputs.values())
        return not any(inputs.values())

    def with_options(self, line: int, row: dict[str, Any], inputs: dict[str, str]) -> tuple[dict[str, str], Options]:
        """The inputs as a prompt shows them, and the options that follow."""
        question, options = self._options.read(line, row)
        if self._options.question and question is not None:
            inputs = inputs | {self._options.question: question}
        return inputs, options
