"""A table of any format: named columns, and rows that know their line."""

import itertools
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.text import name_key

MAX_FIELD_CHARACTERS = 1_000_000
HEADER_SEARCH_ROWS = 50

Row = tuple[int, dict[str, Any]]
Cells = tuple[int, Sequence[Any]]


@dataclass
class Table:
    """`rows` streams, and can be read once."""

    origin: str
    format: str
    columns: list[str]
    rows: Iterator[Row]
    unit: str = "line"
    class_names: dict[str, list[str]] = field(default_factory=dict)

    def place(self, line: int) -> str:
        return f"{self.origin}, {self.unit} {line}"

    def find(self, names: Iterable[str]) -> str | None:
        """The column for the first of `names` that is there, whatever its case and spacing."""
        for name in names:
            matches = [column for column in self.columns if name_key(column) == name_key(name)]
            if len(matches) > 1 and matches.count(name) != 1:
                raise InputError(f"{self.origin}: {len(matches)} columns are named {name!r}. Rename all but one.")
            if matches:
                return name if name in matches else matches[0]
        return None

    def require(self, names: Sequence[str], advice: str = "") -> str:
        if (column := self.find(names)) is None:
            others = f" (or {listed(names[1:])})" if names[1:] else ""
            raise InputError(
                f"{self.origin}: there is no column {names[0]!r}{others}. "
                f"Its columns are: {listed(filter(None, self.columns), most=30)}. {advice}".strip()
            )
        return column

    def text(self, line: int, row: dict[str, Any], column: str) -> str:
        text = cell_text(row.get(column))
        if len(text) > MAX_FIELD_CHARACTERS:
            raise InputError(f"{self.place(line)}: {column!r} is over {MAX_FIELD_CHARACTERS:,} characters long.")
        return text


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip().replace("\r\n", "\n")
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def header_score(cells: Sequence[Any], expected: Collection[str]) -> int:
    return len({name_key(cell_text(cell)) for cell in cells} & set(map(name_key, expected)))


def filled(cells: Sequence[Any]) -> int:
    return sum(bool(cell_text(cell)) for cell in cells)


def header_index(head: Sequence[Cells], expected: Collection[str]) -> int:
    """The header is the row with the most expected names, or else the first that is as full as most."""
    scores = [header_score(cells, expected) for _, cells in head]
    usual = Counter(count for _, cells in head if (count := filled(cells))).most_common(1)
    full = next((i for i, (_, cells) in enumerate(head) if usual and filled(cells) >= usual[0][0]), 0)
    best = scores.index(max(scores))
    return best if scores[best] > scores[full] and (scores[best] > 1 or best < full) else full


def from_grid(origin: str, format: str, grid: Iterator[Cells], expected: Collection[str], unit: str) -> Table:
    """A table from rows of cells, which may have a title above the header."""
    grid = (row for row in grid if any(cell is not None and str(cell).strip() for cell in row[1]))
    head = list(itertools.islice(grid, HEADER_SEARCH_ROWS))
    if not head:
        raise InputError(f"{origin}: the file is empty.")
    start = header_index(head, expected)
    columns = [cell_text(cell).lstrip("\ufeff") for cell in head[start][1]]
    if start:
        format += f", header on {unit} {head[start][0]}"

    def rows() -> Iterator[Row]:
        for line, cells in itertools.chain(head[start + 1 :], grid):
            if len(cells) > len(columns) and filled(cells[len(columns) :]):
                raise InputError(
                    f"{origin}, {unit} {line}: {len(cells)} cells, but the header has {len(columns)}. "
                    "Put text that holds the separator in double quotes."
                )
            yield line, dict(zip(columns, cells, strict=False))

    return Table(origin, format, columns, rows(), unit)
