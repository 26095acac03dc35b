"""Excel workbooks, read with openpyxl."""

import io
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import openpyxl
from openpyxl.utils.datetime import from_excel

from selfinstruct.corpus.tables.sheets.number_formats import LOCAL_FORMATS, shown
from selfinstruct.corpus.tables.sheets.sheet import Sheet, check_row_number
from selfinstruct.corpus.tables.table import GridRow


def read_sheets(content: bytes) -> list[Sheet]:
    with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    return [Sheet(sheet.title, sheet.sheet_state == "visible", partial(_rows, sheet)) for sheet in book.worksheets]


def _rows(sheet: Any, width: int | None) -> Iterator[GridRow]:
    sheet.reset_dimensions()  # some writers record too small a size, which would drop rows
    previous = None
    for number, row in enumerate(sheet.iter_rows(max_col=width), start=1):
        check_row_number(number)
        # openpyxl fills a gap, however long, with one empty row over and over.
        if row is not previous and any(cell.value is not None for cell in row):
            yield number, list(map(_shown, row))
        previous = row


def _shown(cell: Any) -> Any:
    value = cell.value
    if value is None:
        return None
    if isinstance(value, str):
        return value.replace("_x000D_", "")  # an escaped carriage return
    local_format = LOCAL_FORMATS.get(cell.style_array.numFmtId)
    if local_format and type(value) in (int, float):  # openpyxl does not know the East Asian ones for dates
        value = from_excel(value, cell.parent.parent.epoch)
    return shown(value, local_format or cell.number_format)
