"""A table of any format: named columns, and rows with their line numbers."""

import datetime
import itertools
import json
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.text import name_key, shortened
from selfinstruct.corpus.tables.nested import field_of

MAX_FIELD_CHARACTERS = 1_000_000
HEADER_SEARCH_ROWS = 50
MOST_TITLE_ROWS = 4  # above a lone column, where only its name tells the header from a title

Row = tuple[int, dict[str, Any]]  # a line's number, and its cells by column
GridRow = tuple[int, Sequence[Any]]  # a line's number, and its cells by position


@dataclass
class Table:
    """What a file or a frame holds. `rows` streams, and can be read once."""

    origin: str
    format: str
    columns: list[str]
    rows: Iterator[Row]
    unit: str = "line"
    class_names: dict[str, list[str]] = field(default_factory=dict)
    nested: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each dotted name, and the keys that lead to it
    unread_sheets: list[str] = field(default_factory=list)  # a workbook's others that have the same columns

    def place(self, line: int) -> str:
        return f"{self.origin}, {self.unit} {line}"

    def describe(self, causes: Mapping[str, Sequence[int]]) -> list[str]:
        """For each cause and its lines, a phrase such as "2 rows with a blank input (line 4, 9)"."""
        return [
            f"{counted(len(lines), 'row')} with {cause} ({self.unit} {listed(lines, most=3)})"
            for cause, lines in causes.items()
        ]

    def find(self, names: Iterable[str]) -> str | None:
        """The column for the first of `names` that is there, whatever its case and spacing."""
        for name in names:
            matches = [column for column in (*self.columns, *self.nested) if name_key(column) == name_key(name)]
            if len(matches) > 1 and matches.count(name) != 1:
                raise InputError(f"{self.origin}: {len(matches)} columns are named {name!r}. Rename all but one.")
            if matches:
                return name if name in matches else matches[0]
        return None

    def require(self, names: Sequence[str], advice: str = "") -> str:
        column = self.find(names)
        if column is None:
            others = f" (or {listed(names[1:])})" if names[1:] else ""
            present = [shortened(name, 60) for name in (*self.columns, *self.nested) if name]
            if len(self.columns) == 1 or any(len(name.split()) > 4 for name in self.columns):
                advice = f"If that is a row of data, the header is missing: add a row that names the columns. {advice}"
            raise InputError(
                f"{self.origin}: there is no column {names[0]!r}{others}. "
                f"Its columns are: {listed(present, most=30)}. {advice}".strip()
            )
        return column

    def value(self, row: dict[str, Any], column: str) -> Any:
        if column not in self.nested:
            return row.get(column)
        value: Any = row
        for key in self.nested[column]:
            value = field_of(value, key)
        return value

    def text(self, line: int, row: dict[str, Any], column: str) -> str:
        text = cell_text(self.value(row, column))
        if len(text) > MAX_FIELD_CHARACTERS:
            raise InputError(
                f"{self.place(line)}: {column!r} is over {MAX_FIELD_CHARACTERS:,} characters long. Shorten it."
            )
        return text


def cell_text(value: Any) -> str:
    """A cell of any type as text: blank for a missing value, 1 for 1.0, and JSON for a list or a mapping."""
    if isinstance(value, str):
        return value.strip().replace("\r\n", "\n")
    if value is None or value != value:  # NaN
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")  # pandas and Parquet hold a date as its midnight
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def class_names_of(features: dict[str, Any]) -> dict[str, list[str]]:
    """From a Hugging Face data set's features. A column may hold one class, or a list of them."""
    kinds = {name: kind.get("feature", kind) for name, kind in features.items() if isinstance(kind, dict)}
    return {name: kind["names"] for name, kind in kinds.items() if "names" in kind}


def header_score(cells: Sequence[Any], expected: Collection[str]) -> int:
    """How many of the expected names a row has."""
    return len({name_key(cell_text(cell)) for cell in cells} & set(map(name_key, expected)))


def filled(cells: Sequence[Any]) -> int:
    return sum(bool(cell_text(cell)) for cell in cells)


def _header_index(head: Sequence[GridRow], expected: Collection[str]) -> int:
    """The header is the row with the most expected names, or else the first that is as full as most."""
    scores = [header_score(cells, expected) for _, cells in head]
    counts = [filled(cells) for _, cells in head]
    usual = statistics.mode([count for count in counts if count] or [0])
    first_full = next(index for index, count in enumerate(counts) if count >= usual)
    best = scores.index(max(scores))
    # One name further down may be a cell that happens to equal it.
    is_convincing = scores[best] > 1 or best < first_full or (usual == 1 and best <= MOST_TITLE_ROWS)
    return best if is_convincing and scores[best] > scores[first_full] else first_full


def unique_names(columns: Sequence[str]) -> list[str]:
    """A row's key for each column. One that repeats a name gets a number, so that its cells are not lost."""
    names = set(columns)
    uses: Counter[str] = Counter()
    keys = []
    for column in columns:
        uses[column] += 1
        while uses[column] > 1 and f"{column}_{uses[column]}" in names:
            uses[column] += 1
        keys.append(column if uses[column] == 1 else f"{column}_{uses[column]}")
    return keys


def _has_content(row: GridRow) -> bool:
    _, cells = row
    return any(cell is not None and str(cell).strip() for cell in cells)


def from_grid(origin: str, format: str, grid: Iterator[GridRow], expected: Collection[str], unit: str) -> Table:
    """A table from rows of cells, which may have a title above the header."""
    grid = filter(_has_content, grid)
    head = list(itertools.islice(grid, HEADER_SEARCH_ROWS))
    if not head:
        raise InputError(f"{origin}: the file is empty. It needs a row of column names, and a row for each item.")
    start = _header_index(head, expected)
    columns = [cell_text(cell).lstrip("\ufeff") for cell in head[start][1]]
    keys = unique_names(columns)
    if start:
        format += f", header on {unit} {head[start][0]}"

    def rows() -> Iterator[Row]:
        for line, cells in itertools.chain(head[start + 1 :], grid):
            if len(cells) > len(columns) and filled(cells[len(columns) :]):
                raise InputError(
                    f"{origin}, {unit} {line}: {len(cells)} cells, but the header has {len(columns)}. "
                    "Put text that holds the separator in double quotes, or add the missing names to the header."
                )
            yield line, dict(zip(keys, cells, strict=False))

    return Table(origin, format, columns, rows(), unit)
