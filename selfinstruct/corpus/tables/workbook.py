"""Workbooks: xlsx, xls and ods. This finds the sheet and the columns that hold the table.

python-calamine reads all three formats, but it drops number formats, so that 17% becomes 0.17 and 007 becomes 7.
"""

import importlib
import io
import itertools
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

from selfinstruct.core.decoding import check_unpacked_size, read_bytes
from selfinstruct.core.errors import InputError, warn
from selfinstruct.corpus.tables.sheets.sheet import Sheet
from selfinstruct.corpus.tables.table import HEADER_SEARCH_ROWS, GridRow, Table, filled, from_grid, header_score

ZIP_MAGIC = b"PK\x03\x04"
XLS_MAGIC = b"\xd0\xcf\x11\xe0"  # also that of an xlsx workbook with a password
_DAMAGE = (zipfile.BadZipFile, zlib.error, LookupError, OSError, OverflowError, RuntimeError, ValueError, SyntaxError)
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml"
_MOST_EMPTY_COLUMNS = 64  # a cell further than this from the table is a stray
_SAVE_AGAIN = "Open it in a spreadsheet, and save it as xlsx or CSV, without a password."


def read_workbook(path: Path, expected: Collection[str]) -> Table:
    """The sheet that has the most `expected` columns."""
    format, sheets = _sheets(path)
    fits = [_fit(path, sheet, expected) for sheet in sheets]
    best = max(fits)
    sheet = sheets[fits.index(best)]
    table = from_grid(str(path), f"{format}, sheet {sheet.title!r}", _grid(path, sheet), expected, "row")
    alike = [other.title for other, fit in zip(sheets, fits, strict=True) if fit[0] == best[0] and other is not sheet]
    table.unread_sheets = alike if best[0] else []
    if alike and best[0] > 1:
        warn(f"{path}: several sheets have these columns; only {sheet.title!r} is read.")
    return table


def _sheets(path: Path) -> tuple[str, list[Sheet]]:
    """The workbook's format and its sheets."""
    content = read_bytes(path)
    try:
        format = "xls" if content.startswith(XLS_MAGIC) else _zipped_format(path, content)
        reader = importlib.import_module(f"selfinstruct.corpus.tables.sheets.{format}")  # each has its own library
        sheets = reader.read_sheets(content)
    except _DAMAGE as error:
        raise InputError(f"{path}: the workbook is damaged or has a password ({error}). {_SAVE_AGAIN}") from error
    if not sheets:
        raise InputError(f"{path}: it has no sheet of cells. Copy the table into a spreadsheet, or save it as CSV.")
    return format, sheets


def _zipped_format(path: Path, content: bytes) -> str:
    archive = zipfile.ZipFile(io.BytesIO(content))
    check_unpacked_size(sum(member.file_size for member in archive.infolist()), path)
    names = archive.namelist()
    if "mimetype" in names and b"opendocument" in archive.read("mimetype"):
        return "ods"
    if "_rels/.rels" not in names:
        raise InputError(
            f"{path}: this is a zip archive, and not an xlsx or ods workbook. "
            "Unzip it and name the table inside, or export the table as xlsx or CSV."
        )
    if _STRICT_NAMESPACE in archive.read("_rels/.rels"):
        raise InputError(f"{path}: this is a Strict Open XML workbook. Save it as an Excel Workbook or as CSV.")
    return "xlsx"


def _fit(path: Path, sheet: Sheet, expected: Collection[str]) -> tuple[int, bool, int]:
    """How likely a sheet is to hold the data: by names found, then by being visible, then by its filled cells."""
    head = [cells for _, cells in itertools.islice(_grid(path, sheet), HEADER_SEARCH_ROWS)]
    names = max((header_score(cells, expected) for cells in head), default=0)
    size = 0 if names > 1 else sum(map(filled, head))
    return names, sheet.is_visible, size


def _grid(path: Path, sheet: Sheet) -> Iterator[GridRow]:
    """The rows that are not empty, all of one width: a note beside the table is not a cell too many."""
    try:
        width = _width(sheet)
        for number, cells in sheet.rows(width):
            yield number, [*cells, *[None] * (width - len(cells))]
    except _DAMAGE as error:
        raise InputError(f"{path}: the sheet {sheet.title!r} is damaged ({error}). {_SAVE_AGAIN}") from error


def _width(sheet: Sheet) -> int:
    """The number of the table's last column, from its first rows."""
    used: set[int] = set()
    for _, cells in itertools.islice(sheet.rows(None), HEADER_SEARCH_ROWS):
        used.update(number for number, value in enumerate(cells, start=1) if value is not None)
    width = min(used, default=1)
    for number in sorted(used):
        if number - width > _MOST_EMPTY_COLUMNS:
            break
        width = number
    return width
