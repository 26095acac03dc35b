"""Tables with typed columns: Parquet files, DataFrames and Datasets."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from selfinstruct.core.decoding import check_unpacked_size, read_bytes
from selfinstruct.core.errors import InputError
from selfinstruct.corpus.tables.table import Row, Table, distinct


def read_parquet(path: Path) -> Table:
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


def read_frame(frame: Any, origin: str) -> Table:
    """A pandas DataFrame or a `datasets.Dataset`."""
    if hasattr(frame, "column_names"):
        if isinstance(frame, dict):
            raise InputError(f"{origin}: pass one split of the data set: {', '.join(frame)}.")
        names = _class_names(frame.features.to_dict())
        return Table(origin, "Dataset", frame.column_names, enumerate(frame.with_format(None), start=1), "row", names)
    columns = [str(column) for column in frame.columns]
    keys = distinct(columns)
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    records = (
        {column: cell.tolist() if hasattr(cell, "tolist") else cell for column, cell in zip(keys, row, strict=True)}
        for row in cells
    )
    return Table(origin, "DataFrame", columns, enumerate(records, start=1), "row")


def _class_names(features: dict[str, Any]) -> dict[str, list[str]]:
    return {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}
