"""Parquet files. A few hundred bytes can stand for gigabytes, so a file is measured before it is read."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from selfinstruct.core.decoding import check_unpacked_size, most_unpacked_bytes, read_bytes
from selfinstruct.core.errors import InputError
from selfinstruct.corpus.tables.table import Row, Table, class_names_of

_BATCH_ROWS = 8192
_BYTES_PER_VALUE = 8


def read_parquet(path: Path) -> Table:
    def refusal(error: Exception) -> InputError:
        return InputError(f"{path}: the Parquet file is damaged ({error}). Download or export it again.")

    content = read_bytes(path)
    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        _check_size(file, content, path)
    except (pyarrow.ArrowException, OSError) as error:
        raise refusal(error) from error

    def rows() -> Iterator[Row]:
        try:
            records = (record for batch in file.iter_batches(_BATCH_ROWS) for record in batch.to_pylist())
            yield from enumerate(records, start=1)
        except (pyarrow.ArrowException, OSError) as error:
            raise refusal(error) from error

    schema = file.schema_arrow
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    return Table(str(path), "Parquet", schema.names, rows(), "row", class_names_of(info.get("features", {})))


def _check_size(file: Any, content: bytes, path: Path) -> None:
    """The footer gives the size of what is stored, but not of the strings that are stored once and used often."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = [(group.column(n), file.schema.column(n)) for group in groups for n in range(group.num_columns)]
    check_unpacked_size(sum(chunk.total_uncompressed_size for chunk, _ in chunks), path)
    check_unpacked_size(sum(chunk.num_values * max(_BYTES_PER_VALUE, kind.length) for chunk, kind in chunks), path)

    strings = [(chunk, kind) for chunk, kind in chunks if chunk.physical_type == "BYTE_ARRAY"]
    loose = [chunk for chunk, kind in strings if not _stays_packed(chunk, kind)]  # read a few rows at a time
    longest = max((chunk.total_uncompressed_size for chunk in loose), default=1)
    packed = {chunk.path_in_schema for chunk, _ in strings} - {chunk.path_in_schema for chunk in loose}
    reader = pyarrow.parquet.ParquetFile(io.BytesIO(content), read_dictionary=list(packed))
    size = 0
    for group in range(reader.num_row_groups):
        for batch in reader.iter_batches(min(_BATCH_ROWS, most_unpacked_bytes(path) // longest), [group]):
            size += sum(map(_unpacked_size, batch.columns))
            check_unpacked_size(size, path)


def _stays_packed(chunk: Any, kind: Any) -> bool:
    """Whether Arrow can read these strings as a dictionary."""
    return kind.logical_type.type != "JSON" and not any(name.startswith("DELTA") for name in chunk.encodings)


def _unpacked_size(array: Any) -> int:
    if isinstance(array, pyarrow.DictionaryArray):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return pyarrow.compute.sum(lengths).as_py() or 0
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_unpacked_size, array.flatten()))
    return _unpacked_size(array.values) if pyarrow.types.is_nested(array.type) else int(array.nbytes)
