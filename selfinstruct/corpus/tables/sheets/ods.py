"""OpenDocument spreadsheets. Each cell holds both its value and the text that it shows."""

import datetime
import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element, fromstring

from selfinstruct.corpus.tables.sheets.sheet import SHEET_COLUMNS, Sheet, Shown, check_row_number
from selfinstruct.corpus.tables.table import GridRow, cell_text

_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "style", "table", "text")
)
_SPACES = {f"{_TEXT}s": " ", f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}
_CELLS = (f"{_TABLE}table-cell", f"{_TABLE}covered-table-cell")
_MOST_REPEATED_CHARACTERS = 50_000_000  # a count can make one short row stand for a million
_MOST_SPACES = 1000  # in one run


def read_sheets(content: bytes) -> list[Sheet]:
    document = fromstring(zipfile.ZipFile(io.BytesIO(content)).read("content.xml"))
    hidden = document.iterfind(f".//{_STYLE}table-properties[@{_TABLE}display='false']/..")
    hidden_styles = {style.get(f"{_STYLE}name") for style in hidden}
    return [
        Sheet(
            sheet.get(f"{_TABLE}name", ""), sheet.get(f"{_TABLE}style-name") not in hidden_styles, partial(_rows, sheet)
        )
        for sheet in document.iterfind(f".//{_OFFICE}spreadsheet/{_TABLE}table")
    ]


def _rows(sheet: Element, width: int | None) -> Iterator[GridRow]:
    number = 1
    repeated = 0
    for row in sheet.iter(f"{_TABLE}table-row"):
        count = int(row.get(f"{_TABLE}number-rows-repeated", 1))
        cells = list(itertools.islice(_cells(row), width or SHEET_COLUMNS))
        if any(cell is not None for cell in cells):
            check_row_number(number + count - 1)
            if count > 1:
                repeated += count * sum(len(cell_text(cell)) + 1 for cell in cells)
            if repeated > _MOST_REPEATED_CHARACTERS:
                raise ValueError(f"its repeated rows come to over {_MOST_REPEATED_CHARACTERS:,} characters")
            yield from ((number + copy, cells) for copy in range(count))
        number += count


def _cells(row: Element) -> Iterator[Any]:
    for cell in row:
        if cell.tag in _CELLS:
            yield from itertools.repeat(_shown(cell), int(cell.get(f"{_TABLE}number-columns-repeated", 1)))


def _shown(cell: Element) -> Any:
    text = "\n".join(map(_text, cell.iterfind(f"{_TEXT}p")))
    kind = cell.get(f"{_OFFICE}value-type")
    if kind == "boolean":
        return cell.get(f"{_OFFICE}boolean-value") == "true"
    if kind == "date":
        moment = datetime.datetime.fromisoformat(cell.attrib[f"{_OFFICE}date-value"])
        return Shown.of(text or cell_text(moment), moment)
    if kind in ("float", "currency", "percentage"):
        return _number(float(cell.attrib[f"{_OFFICE}value"]), text)
    return text or None


def _number(value: float, text: str) -> Any:
    """As in the other formats, an amount keeps its rounding, but no currency, unit or grouping."""
    number = int(value) if value.is_integer() else value
    if "%" in text:
        return Shown.of(re.sub(r"\s", "", text).replace(",", "" if "." in text else "."), number)
    if re.fullmatch(r"0\d+|TRUE|FALSE", text):  # a code such as 007, or a truth value that is stored as a number
        return text
    digits = "-" * (value < 0) + re.sub(r",(?=\d{3})|[^\d.,/E]", "", text)
    is_rounded_value = re.fullmatch(r"-?(?:0|[1-9]\d*)(?:\.\d+)?", digits) and abs(float(digits) - value) <= 0.5
    return Shown.of(digits, number) if is_rounded_value and digits != str(number) else number


def _text(element: Element) -> str:
    if element.tag in _SPACES:
        return _SPACES[element.tag] * min(int(element.get(f"{_TEXT}c", 1)), _MOST_SPACES)
    return (element.text or "") + "".join(_text(child) + (child.tail or "") for child in element)
