"""Open a file as a table, whatever its name says of its format. Frames are read here too."""

import itertools
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from selfinstruct.core.decoding import encoding_of, open_bytes, open_text, read_bytes
from selfinstruct.core.errors import InputError
from selfinstruct.corpus.tables.delimited import read_delimited
from selfinstruct.corpus.tables.json_rows import read_json
from selfinstruct.corpus.tables.nested import MOST_FIELDS, field_paths
from selfinstruct.corpus.tables.table import Table, class_names_of, unique_names
from selfinstruct.corpus.tables.workbook import XLS_MAGIC, ZIP_MAGIC, read_workbook

_NESTED_SEARCH_ROWS = 200
_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html|table|meta)\b", re.IGNORECASE)


def read_table(path: Path, expected: Collection[str] = (), encoding: str | None = None) -> Table:
    """`expected` column names help to find the separator, the sheet and the header. `encoding` overrules detection."""
    return _with_nested_fields(_read_file(path, expected, encoding))


def _read_file(path: Path, expected: Collection[str], encoding: str | None) -> Table:
    with open_bytes(path) as file:
        magic = file.read(4)
    if magic == b"PAR1":
        from selfinstruct.corpus.tables.parquet import read_parquet  # pyarrow is slow to import

        return read_parquet(path)
    if magic in (ZIP_MAGIC, XLS_MAGIC):
        return read_workbook(path, expected)
    encoding = encoding_of(read_bytes(path), path, encoding)
    with open_text(path, encoding) as text:
        head = text.read(4096)
    if _MARKUP.match(head):  # many web exports that are named .xls
        raise InputError(f"{path}: this is HTML or XML. Open it in a spreadsheet, and save it as xlsx or CSV.")
    starts_as_json = re.match(r'\s*(\{\s*["}]|\[\s*[{\[\]]|\[".*\]\s*\n\[)', head)
    is_damaged_json = ".json" in path.name and '{"' in head.replace(" ", "")
    if starts_as_json or is_damaged_json:
        return read_json(path, encoding, expected)
    return read_delimited(path, encoding, expected)


def read_frame(frame: Any, origin: str) -> Table:
    """A pandas DataFrame or a `datasets.Dataset`."""
    read = _read_dataset if hasattr(frame, "column_names") else _read_data_frame
    return _with_nested_fields(read(frame, origin))


def one_row(cells: dict[str, Any], origin: str) -> Table:
    return _with_nested_fields(Table(origin, "mapping", list(cells), iter([(1, cells)]), "row"))


def _read_dataset(dataset: Any, origin: str) -> Table:
    if isinstance(dataset, dict):
        raise InputError(f"{origin}: pass one split of the data set, such as dataset[{next(iter(dataset), '')!r}].")
    rows = enumerate(dataset.with_format(None), start=1)
    return Table(origin, "Dataset", dataset.column_names, rows, "row", class_names_of(dataset.features.to_dict()))


def _read_data_frame(frame: Any, origin: str) -> Table:
    columns = [str(column) for column in frame.columns]
    keys = unique_names(columns)
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    records = (
        {column: cell.tolist() if hasattr(cell, "tolist") else cell for column, cell in zip(keys, row, strict=True)}
        for row in cells
    )
    return Table(origin, "DataFrame", columns, enumerate(records, start=1), "row")


def _with_nested_fields(table: Table) -> Table:
    """Add the nested fields of the first rows as columns, named with dots: `question.stem`."""
    head = list(itertools.islice(table.rows, _NESTED_SEARCH_ROWS))
    paths: dict[str, tuple[str, ...]] = {}
    for _, row in head:
        paths.update((".".join(path), path) for path in field_paths(row) if len(path) > 1)
        if len(paths) > MOST_FIELDS:
            break
    nested = {name: path for name, path in paths.items() if name not in table.columns}
    return replace(table, rows=itertools.chain(head, table.rows), nested=nested)
