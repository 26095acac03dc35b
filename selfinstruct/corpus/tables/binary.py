"""Workbooks, Parquet, and tables already in memory."""

import io
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from selfinstruct.core.decoding import open_bytes
from selfinstruct.core.errors import InputError, log
from selfinstruct.corpus.tables.table import HEADER_SEARCH_ROWS, GridRow, Row, Table, filled, from_grid, header_score


def _content(path: Path) -> io.BytesIO:
    with open_bytes(path) as file:
        return io.BytesIO(file.read())


def read_workbook(path: Path, expected: Collection[str]) -> Table:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            book = openpyxl.load_workbook(_content(path), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: not an xlsx workbook ({error}). Unzip it, or save it as xlsx or CSV.") from error

    def fit(sheet: Any) -> tuple[int, bool, int]:
        head = [cells for _, cells in itertools.islice(_sheet_rows(sheet), HEADER_SEARCH_ROWS)]
        names = max((header_score(cells, expected) for cells in head), default=0)
        return names, sheet.sheet_state == "visible", 0 if names > 1 else sum(map(filled, head))

    fits = [fit(sheet) for sheet in book.worksheets]
    sheet = book.worksheets[fits.index(max(fits))]
    if sum(names == max(fits)[0] > 1 for names, _, _ in fits) > 1:
        log.warning("%s: several sheets have these columns; only %r is read.", path, sheet.title)
    return from_grid(str(path), f"xlsx, sheet {sheet.title!r}", _sheet_rows(sheet), expected, "row")


def _sheet_rows(sheet: Any) -> Iterator[GridRow]:
    sheet.reset_dimensions()  # some writers record too small a size, which would drop rows
    rows = (([_shown(cell) for cell in row]) for row in sheet.iter_rows())
    # A note beside the table is not a cell too many, so every row is given the same generous width.
    return ((number, cells + [None] * (64 - len(cells))) for number, cells in enumerate(rows, start=1))


def _shown(cell: Any) -> Any:
    if isinstance(cell.value, str):
        return cell.value.replace("_x000D_", "")
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value


def read_parquet(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    def refusal(error: Exception) -> InputError:
        return InputError(f"{path}: the Parquet file is damaged ({error}).")

    try:
        file = pyarrow.parquet.ParquetFile(_content(path))
    except (pyarrow.ArrowException, OSError) as error:
        raise refusal(error) from error

    def rows() -> Iterator[Row]:
        try:
            records = (record for batch in file.iter_batches(8192) for record in batch.to_pylist())
            yield from enumerate(records, start=1)
        except (pyarrow.ArrowException, OSError) as error:
            raise refusal(error) from error

    schema = file.schema_arrow
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    return Table(str(path), "Parquet", schema.names, rows(), "row", _class_names(info.get("features", {})))


def read_frame(frame: Any, origin: str) -> Table:
    """A pandas DataFrame or a `datasets.Dataset`."""
    if hasattr(frame, "column_names"):
        if isinstance(frame, dict):
            raise InputError(f"{origin}: pass one split of the data set: {', '.join(frame)}.")
        names = _class_names(frame.features.to_dict())
        return Table(origin, "Dataset", frame.column_names, enumerate(frame.with_format(None), start=1), "row", names)
    columns = [str(column) for column in frame.columns]
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    records = (
        {column: cell.tolist() if hasattr(cell, "tolist") else cell for column, cell in zip(columns, row, strict=True)}
        for row in cells
    )
    return Table(origin, "DataFrame", columns, enumerate(records, start=1), "row")


def _class_names(features: dict[str, Any]) -> dict[str, list[str]]:
    return {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}
