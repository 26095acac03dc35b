"""Excel workbooks, read with openpyxl.

python-calamine reads more formats, but it drops number formats (007 becomes 7), and it lays a sheet out as a
dense grid, so that one far-away cell can abort the process.
"""

import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from selfinstruct.core.decoding import check_unpacked_size, read_bytes
from selfinstruct.core.errors import InputError, warn
from selfinstruct.corpus.tables.table import HEADER_SEARCH_ROWS, GridRow, Table, filled, from_grid, header_score

SHEET_ROWS = 1_048_576
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, OSError, ValueError, SyntaxError)
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml"
_MOST_EMPTY_COLUMNS = 64  # a cell further than this from the table is a stray


def read_workbook(path: Path, expected: Collection[str]) -> Table:
    """The sheet that has the most `expected` columns."""
    sheets = _sheets(path)
    fits = [_fit(path, sheet, expected) for sheet in sheets]
    best = max(fits)
    sheet = sheets[fits.index(best)]
    table = from_grid(str(path), f"xlsx, sheet {sheet.title!r}", _grid(path, sheet), expected, "row")
    alike = [other.title for other, fit in zip(sheets, fits, strict=True) if fit[0] == best[0] and other is not sheet]
    table.unread_sheets = alike if best[0] else []
    if alike and best[0] > 1:
        warn(f"{path}: several sheets have these columns; only {sheet.title!r} is read.")
    return table


def _sheets(path: Path) -> list[Any]:
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        archive = zipfile.ZipFile(content)
        check_unpacked_size(sum(member.file_size for member in archive.infolist()), path)
        if "_rels/.rels" in archive.namelist() and _STRICT_NAMESPACE in archive.read("_rels/.rels"):
            raise InputError(f"{path}: this is a Strict Open XML workbook. Save it as an Excel Workbook or as CSV.")
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
    except _DAMAGE as error:
        raise InputError(f"{path}: not an xlsx workbook ({error}). Unzip it, or save it as xlsx or CSV.") from error
    if not book.worksheets:
        raise InputError(f"{path}: it has no sheet of cells, or is Strict Open XML. Save it as plain xlsx or CSV.")
    return list(book.worksheets)


def _fit(path: Path, sheet: Any, expected: Collection[str]) -> tuple[int, bool, int]:
    """How likely a sheet is to hold the data: by names found, then by being visible, then by its filled cells."""
    head = [cells for _, cells in itertools.islice(_grid(path, sheet), HEADER_SEARCH_ROWS)]
    names = max((header_score(cells, expected) for cells in head), default=0)
    size = 0 if names > 1 else sum(map(filled, head))
    return names, sheet.sheet_state == "visible", size


def _grid(path: Path, sheet: Any) -> Iterator[GridRow]:
    """The rows that are not empty, all of one width: a note beside the table is not a cell too many."""
    sheet.reset_dimensions()  # some writers record too small a size, which would drop rows
    try:
        for number, row in _rows(sheet, max_col=_width(sheet)):
            if any(cell.value is not None for cell in row):
                yield number, [_shown(cell) for cell in row]
    except _DAMAGE as error:
        raise InputError(f"{path}: the sheet {sheet.title!r} is damaged ({error}).") from error


def _rows(sheet: Any, **options: Any) -> Iterator[GridRow]:
    """Numbered rows. openpyxl fills a gap, however long, with one empty row over and over: those are skipped."""
    previous = None
    for number, row in enumerate(sheet.iter_rows(**options), start=1):
        if number > SHEET_ROWS:
            raise ValueError(f"it goes past row {SHEET_ROWS:,}, which is a sheet's last")
        if row is not previous:
            yield number, row
        previous = row


def _width(sheet: Any) -> int:
    """The number of the table's last column, from its first rows."""
    used: set[int] = set()
    rows = (row for _, row in _rows(sheet, values_only=True) if row)
    for row in itertools.islice(rows, HEADER_SEARCH_ROWS):
        used.update(number for number, value in enumerate(row, start=1) if value is not None)
    width = min(used, default=1)
    for number in sorted(used):
        if number - width > _MOST_EMPTY_COLUMNS:
            break
        width = number
    return width


def _shown(cell: Any) -> Any:
    """The value as Excel shows it: without escaped carriage returns, and with its leading zeros."""
    if isinstance(cell.value, str):
        return cell.value.replace("_x000D_", "")
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value
