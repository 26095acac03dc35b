"""Workbooks of Excel 97 to 2003, read with xlrd."""

import datetime
import io
from collections.abc import Iterator
from functools import partial
from typing import Any

import xlrd

from selfinstruct.corpus.tables.sheets.number_formats import LOCAL_FORMATS, shown
from selfinstruct.corpus.tables.sheets.sheet import Sheet
from selfinstruct.corpus.tables.table import GridRow


def read_sheets(content: bytes) -> list[Sheet]:
    try:
        book = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    except Exception as error:  # xlrd raises many unrelated kinds
        raise ValueError(error) from error
    return [Sheet(sheet.name, not sheet.visibility, partial(_rows, sheet)) for sheet in book.sheets()]


def _rows(sheet: Any, width: int | None) -> Iterator[GridRow]:
    for index in range(sheet.nrows):
        cells = [_shown(sheet.book, cell) for cell in sheet.row(index)[:width]]
        if any(cell is not None for cell in cells):
            yield index + 1, cells


def _shown(book: Any, cell: Any) -> Any:
    value = cell.value
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(value)
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return xlrd.error_text_from_code[value]
    if isinstance(value, str):
        return value or None
    format_id = book.xf_list[cell.xf_index].format_key
    number_format = LOCAL_FORMATS.get(format_id) or book.format_map[format_id].format_str or "General"
    if any(code in number_format.lower() for code in ("[h", "[m]", "[mm]", "[s")):
        value = datetime.timedelta(days=value)
    elif cell.ctype == xlrd.XL_CELL_DATE:
        moment = xlrd.xldate_as_datetime(value, book.datemode)
        value = moment.time() if 0 <= value < 1 else moment
    elif value == int(value):
        value = int(value)
    return shown(value, number_format)
