"""A table's first rows, column by column, and what kind of thing each column holds."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.text import label_key, shortened
from selfinstruct.corpus.classes import grouped_spellings, sole_item
from selfinstruct.corpus.names import ANSWER_NAMES, CLASS_NAMES, is_bookkeeping, is_main_text
from selfinstruct.corpus.tables.nested import SCORED_OPTIONS, WORDY, chat_in, readable
from selfinstruct.corpus.tables.table import Table
from selfinstruct.tasks.answers.numbers import parse_number

NEARLY_ALL = 0.9  # of the rows: a few odd ones are mistakes, which reading the file will point out
_SAMPLE_ROWS = 5000
_FEWEST_WORDS_IN_A_TEXT = 6
_CODE = re.compile(r"[^\W\d]+[ #]+\d+|(?=\S*\d)(?=\S*[A-Za-z])[A-Za-z\d_./:#-]+|\S+@\S+")  # Case 7, val_0, a@b.org
_STRUCTURE = re.compile(r"""\[\s*[\[\]{"']|\{\s*["'}]""")


def share(texts: Iterable[str], test: Callable[[str], object]) -> float:
    """The share of the texts that pass the test."""
    passed = [bool(test(text)) for text in texts]
    return sum(passed) / max(1, len(passed))


class Sample:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.rows = list(itertools.islice(table.rows, _SAMPLE_ROWS))
        if not self.rows:
            raise InputError(f"{table.origin}: there are no rows below the header. Add a row for each item.")
        self.cells = {column: self._column(column) for column in _in_file_order(table)}
        self.chats = [column for column, texts in self.cells.items() if share(texts, chat_in) >= NEARLY_ALL]
        for column in self.chats:
            systems = self.cells.get(f"{column}.system", [""] * len(self.rows))
            chats = zip(self.cells[column], systems, strict=True)
            self.cells[column] = [readable(chat, without_reply=True, instruction=system) for chat, system in chats]
        self.filled = {column: [text for text in texts if text] for column, texts in self.cells.items()}
        # A column of records stands for its fields. A column of texts stands for itself, even if a few are JSON.
        parents = {name: ".".join(path[:-1]) for name, path in table.nested.items()}
        records = {parent for parent in set(parents.values()) - set(self.chats) if self.is_structure(parent)}
        strays = {name for name, parent in parents.items() if parent not in (*records, *self.chats)}
        self._without_a_part = records | strays

    def _column(self, column: str) -> list[str]:
        table = self.table
        cells = ("" if table.value(row, column) == [] else table.text(line, row, column) for line, row in self.rows)
        return list(map(sole_item, cells))

    def as_table(self) -> Table:
        return replace(self.table, rows=iter(self.rows))

    def content_columns(self) -> list[str]:
        """The columns that could play a part in a task."""
        columns = [column for column, texts in self.filled.items() if texts and column not in self._without_a_part]
        return [column for column in columns if not is_bookkeeping(column) or self.is_long(column)]

    def is_long(self, column: str) -> bool:
        """Whether it holds sentences, as `email` may."""
        return self.usual_words(column) >= _FEWEST_WORDS_IN_A_TEXT and self.is_prose(column)

    def is_constant(self, column: str) -> bool:
        return len(set(self.cells[column])) == 1 < len(self.rows)

    def holds_codes(self, column: str) -> bool:
        """Whether its cells are ids, whatever its name."""
        return share(self.filled[column], lambda text: len(text) < 80 and _CODE.fullmatch(text)) >= NEARLY_ALL

    def classes(self, column: str) -> list[str]:
        return list(grouped_spellings(Counter(self.filled[column])))

    def is_structure(self, column: str) -> bool:
        """Whether its cells are lists or mappings."""
        return share(self.filled.get(column, ()), _STRUCTURE.match) > 0.8

    def is_prose(self, column: str) -> bool:
        """Whether it is mostly words, and too varied to be a category."""
        texts = self.filled[column]
        is_varied = len(set(texts)) > min(20, len(texts) / 3) or self.usual_words(column) > 12
        return is_varied and share(texts, WORDY.search) > 1 / 3

    def usual_words(self, column: str) -> float:
        return statistics.median([len(text.split()) for text in self.filled[column]] or [0])

    def holds_letters(self, column: str) -> bool:
        """Whether its cells are letters from A on, as those of options are."""
        letters = [key for key in map(label_key, self.filled[column]) if re.fullmatch("[a-j]", key)]
        return len(letters) >= NEARLY_ALL * len(self.filled[column]) and {"a", "b"} <= set(letters)

    def check_shape(self) -> None:
        """Refuse a table that cannot be made into a task, whatever flags are given."""
        origin = self.table.origin
        if len(self.cells) == 1:
            raise InputError(f"{origin}: it has only one column. Add a column with each row's right answer.")
        is_one_record = len(self.rows) == 1 and self.table.format.startswith("JSON")
        if is_one_record and not self.table.find([*ANSWER_NAMES, *CLASS_NAMES, *SCORED_OPTIONS]):
            raise InputError(
                f"{origin}: it is one record, with the fields {listed(self.table.columns, 3)}, and not a table. "
                'Save it with a record for each item, such as [{"text": "...", "label": "..."}, ...].'
            )

    def check_header(self) -> None:
        """Refuse a table whose first row is like the rows below it."""
        names = [name for name in self.table.columns if name]
        if any(map(is_main_text, names)) or self.table.find([*ANSWER_NAMES, *CLASS_NAMES]):
            return
        if any(len(name.split()) > 2 for name in names) and any(map(self._is_like_its_cells, names)):
            raise InputError(
                f"{self.table.origin}: the header is missing: the first row looks like data "
                f"({listed((shortened(name, 30) for name in names), 6)}). "
                "Add a row above it that names the columns, such as text,label or question,A,B,C,D,answer."
            )

    def _is_like_its_cells(self, name: str) -> bool:
        others = [column for column in self.cells if column != name]
        repeated_headers = min((self.cells[column].count(column) for column in others), default=0)
        are_numbers = parse_number(name) and share(self.filled[name], parse_number) > 0.9
        return bool(are_numbers) or self.filled[name].count(name) > repeated_headers


def _in_file_order(table: Table) -> list[str]:
    """The named columns, each followed by its nested fields."""
    ordered = []
    for column in filter(None, table.columns):
        ordered += [column, *(name for name, path in table.nested.items() if path[0] == column)]
    return ordered
