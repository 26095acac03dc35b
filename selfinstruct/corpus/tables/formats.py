"""Open a file as a table, whatever its name says of its format. Parquet and frames are read here too."""

import io
import itertools
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from selfinstruct.core.decoding import check_unpacked_size, encoding_of, open_bytes, open_text, read_bytes
from selfinstruct.core.errors import InputError
from selfinstruct.corpus.tables.delimited import read_delimited
from selfinstruct.corpus.tables.json_rows import read_json
from selfinstruct.corpus.tables.table import Row, Table, unique_names
from selfinstruct.corpus.tables.workbook import read_workbook

_NESTED_SEARCH_ROWS = 200
_MOST_LEVELS = 4
_MOST_FIELDS = 500  # a mapping with more is data, not a record


def read_table(path: Path, expected: Collection[str] = (), encoding: str | None = None) -> Table:
    """`expected` column names help to find the separator, the sheet and the header. `encoding` overrules detection."""
    with open_bytes(path) as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _with_nested_fields(_read_parquet(path))
    if magic == b"PK\x03\x04":
        return read_workbook(path, expected)
    if magic == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path}: this is an old or password-protected workbook. Save it as plain xlsx or CSV.")
    encoding = encoding_of(read_bytes(path), path, encoding)
    with open_text(path, encoding) as text:
        head = text.read(4096)
    starts_as_json = re.match(r'\s*(\{\s*["}]|\[\s*[{\[\]])', head)
    is_damaged_json = ".json" in path.name and '{"' in head.replace(" ", "")
    if starts_as_json or is_damaged_json:
        return _with_nested_fields(read_json(path, encoding))
    return read_delimited(path, encoding, expected)


def read_frame(frame: Any, origin: str) -> Table:
    """A pandas DataFrame or a `datasets.Dataset`."""
    read = _read_dataset if hasattr(frame, "column_names") else _read_data_frame
    return _with_nested_fields(read(frame, origin))


def _read_dataset(dataset: Any, origin: str) -> Table:
    if isinstance(dataset, dict):
        raise InputError(f"{origin}: pass one split of the data set: {', '.join(dataset)}.")
    rows = enumerate(dataset.with_format(None), start=1)
    return Table(origin, "Dataset", dataset.column_names, rows, "row", _class_names(dataset.features.to_dict()))


def _read_data_frame(frame: Any, origin: str) -> Table:
    columns = [str(column) for column in frame.columns]
    keys = unique_names(columns)
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    records = (
        {column: cell.tolist() if hasattr(cell, "tolist") else cell for column, cell in zip(keys, row, strict=True)}
        for row in cells
    )
    return Table(origin, "DataFrame", columns, enumerate(records, start=1), "row")


def _read_parquet(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    def refusal(error: Exception) -> InputError:
        return InputError(f"{path}: the Parquet file is damaged ({error}).")

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(read_bytes(path)))
    except (pyarrow.ArrowException, OSError) as error:
        raise refusal(error) from error
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_unpacked_size(sum(group.total_byte_size for group in groups), path)

    def rows() -> Iterator[Row]:
        try:
            records = (record for batch in file.iter_batches(8192) for record in batch.to_pylist())
            yield from enumerate(records, start=1)
        except (pyarrow.ArrowException, OSError) as error:
            raise refusal(error) from error

    schema = file.schema_arrow
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    return Table(str(path), "Parquet", schema.names, rows(), "row", _class_names(info.get("features", {})))


def _class_names(features: dict[str, Any]) -> dict[str, list[str]]:
    return {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}


def _with_nested_fields(table: Table) -> Table:
    """Add the nested fields of the first rows as columns, named with dots: `question.stem`."""
    head = list(itertools.islice(table.rows, _NESTED_SEARCH_ROWS))
    paths: dict[str, tuple[str, ...]] = {}
    for _, row in head:
        paths.update((".".join(path), path) for path in _paths(row, ()) if len(path) > 1)
        if len(paths) > _MOST_FIELDS:
            break
    nested = {name: path for name, path in paths.items() if name not in table.columns}
    return replace(table, rows=itertools.chain(head, table.rows), nested=nested)


def _paths(value: Any, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if not isinstance(value, dict) or len(above) == _MOST_LEVELS or len(value) > _MOST_FIELDS:
        return
    for key, item in value.items():
        path = (*above, str(key))
        yield path
        yield from _paths(item, path)
