"""What the readers of all workbook formats give."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from selfinstruct.corpus.tables.table import GridRow

SHEET_ROWS = 1_048_576
SHEET_COLUMNS = 16_384


class Sheet(NamedTuple):
    title: str
    is_visible: bool
    # The rows that are not empty, up to a given column. It raises ValueError if the sheet is damaged.
    rows: Callable[[int | None], Iterator[GridRow]]


class Shown(str):
    """The text that a cell shows, such as 17%. It keeps the stored value, 0.17, for writing the row back."""

    value: Any
    number_format: str | None

    @classmethod
    def of(cls, text: str, value: Any, number_format: str | None = None) -> Self:
        shown = cls(text)
        shown.value = value
        shown.number_format = number_format
        return shown


def stored(cell: Any) -> Any:
    return cell.value if isinstance(cell, Shown) else cell


def check_row_number(number: int) -> None:
    if number > SHEET_ROWS:
        raise ValueError(f"it goes past row {SHEET_ROWS:,}, which is a sheet's last")
