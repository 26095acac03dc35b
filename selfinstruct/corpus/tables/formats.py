"""Tell a file's format from its content."""

import re
from collections.abc import Collection
from pathlib import Path

from selfinstruct.core.decoding import detect_encoding, open_bytes, open_text, read_bytes
from selfinstruct.core.errors import InputError
from selfinstruct.corpus.tables.binary import read_parquet
from selfinstruct.corpus.tables.delimited import read_delimited
from selfinstruct.corpus.tables.json_rows import read_json
from selfinstruct.corpus.tables.nested import with_nested_fields
from selfinstruct.corpus.tables.table import Table
from selfinstruct.corpus.tables.workbook import read_workbook


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """Open a file as a table. `expected` column names help to find the separator, the sheet and the header."""
    with open_bytes(path) as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return with_nested_fields(read_parquet(path))
    if magic == b"PK\x03\x04":
        return read_workbook(path, expected)
    if magic == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path}: this is an old or password-protected workbook. Save it as plain xlsx or CSV.")
    encoding = detect_encoding(read_bytes(path), path)
    with open_text(path, encoding) as text:
        head = text.read(4096)
    starts_as_json = re.match(r'\s*(\{\s*["}]|\[\s*[{\[\]])', head)
    is_damaged_json = ".json" in path.name and '{"' in head.replace(" ", "")
    if starts_as_json or is_damaged_json:
        return with_nested_fields(read_json(path, encoding))
    return read_delimited(path, encoding, expected)
