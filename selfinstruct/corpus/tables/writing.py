"""Write rows in the format that a file's ending names. They stream, and text stays text."""

import csv
import datetime
import glob
import itertools
import json
import math
import pickle
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil

from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.files import json_lines, write_lines
from selfinstruct.core.outputs import output_file, refuse_to_replace
from selfinstruct.core.text import defused
from selfinstruct.corpus.tables.sheets.sheet import SHEET_ROWS, Shown, stored

T = TypeVar("T")
Record = Mapping[str, Any]
Writer = Callable[[Path, Sequence[str], Iterable[Record]], None]

_NEGATIVE_NUMBER = re.compile(r"-\d+([.,/]\d+)*([eE][-+]?\d+)?")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SHEET_CELL_CHARACTERS = 32_767
_SHEET_WHOLE_NUMBERS = 10**15  # larger ones lose digits
_PARQUET_GROUP_ROWS = 5000


class _DoesNotFit(Exception):
    """Raised for a value that the output format cannot hold."""


class OutputTable:
    """A table that the user names with `--out`. Making one refuses a name that cannot be used, before any work."""

    def __init__(self, out: str | Path, inputs: Iterable[Path] = (), fallback: Writer | None = None) -> None:
        self.path = Path(out).expanduser()
        writer = WRITERS.get(self.path.suffix.lower(), fallback)
        if not writer:
            raise InputError(f"--out {out}: the ending names the format. Use one of {listed(WRITERS)}.")
        self._write = writer
        refuse_to_replace(self.path, inputs)

    def check(self, columns: Sequence[str], rows: Iterable[Record]) -> None:
        """Refuse rows that the format cannot hold, before any request is paid for."""
        if self._write is _write_workbook:
            with self._naming_misfits():
                deque(_sheet_rows(columns, rows), maxlen=0)

    def write(self, columns: Sequence[str], rows: Iterable[Record]) -> None:
        """Write the rows as they come. The file appears only once it is whole."""
        self._remove_dead_drafts()
        with self._naming_misfits(), output_file(self.path) as draft:
            draft.touch()  # a folder that cannot be written is found before the first row is made
            self._write(draft, columns, rows)

    @contextmanager
    def _naming_misfits(self) -> Iterator[None]:
        try:
            yield
        except _DoesNotFit as error:
            raise InputError(f"--out {self.path}: {error}. Choose another ending, such as .csv.") from error

    def _remove_dead_drafts(self) -> None:
        """A command that was killed leaves its draft, which has its process in the name."""
        for draft in self.path.parent.glob(f".{glob.escape(self.path.name)}.*.draft"):
            process = draft.name.split(".")[-2]
            if process.isdecimal() and not psutil.pid_exists(int(process)):
                draft.unlink(missing_ok=True)


def _as_text(value: Any) -> str:
    """A cell as text that UTF-8 can hold."""
    if value is None:
        return ""
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
    return text.encode(errors="backslashreplace").decode()


def _write_delimited(path: Path, columns: Sequence[str], rows: Iterable[Record], separator: str) -> None:
    # The byte-order mark makes Excel read UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(map(_delimited_cell, columns))
        for row in rows:
            writer.writerow([_delimited_cell(row.get(column)) for column in columns])


def _delimited_cell(value: Any) -> str:
    text = _as_text(value)
    is_harmless = text.startswith("'") or _NEGATIVE_NUMBER.fullmatch(text.removesuffix("%"))
    return text if is_harmless else defused(text)


def stored_values(row: Record) -> dict[str, Any]:
    """The row for a format that has types: a workbook's 17% is the number 0.17 again."""
    return {column: stored(cell) for column, cell in row.items()}


def write_json_lines(path: Path, columns: Sequence[str], rows: Iterable[Record]) -> None:
    """Each row has its own keys."""
    write_lines(path, json_lines(map(stored_values, rows)))


def _write_workbook(path: Path, columns: Sequence[str], rows: Iterable[Record]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def sheet_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, stored(value))
        if isinstance(value, Shown):
            cell.number_format = value.number_format or cell.number_format
        else:
            cell.data_type = "s"  # whatever it starts with, it is no formula
        return cell

    try:
        for values in _sheet_rows(columns, rows):
            sheet.append(list(map(sheet_cell, values)))
    except BaseException:
        sheet.close()
        raise
    book.save(path)


def _sheet_rows(columns: Sequence[str], rows: Iterable[Record]) -> Iterator[list[Any]]:
    """The header and each row, in values that a sheet holds."""

    def cell(value: Any, number: int, column: str) -> Any:
        if _sheet_holds(stored(value)):
            return value
        text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", _as_text(value))
        if len(text) > _SHEET_CELL_CHARACTERS:
            raise _DoesNotFit(f"row {number}, {column!r}: a cell holds only {_SHEET_CELL_CHARACTERS:,} characters")
        return text

    header = {column: column for column in columns}
    for number, row in enumerate(itertools.chain([header], rows), start=1):
        if number > SHEET_ROWS:
            raise _DoesNotFit(f"a sheet holds only {SHEET_ROWS:,} rows")
        yield [cell(row.get(column), number, column) for column in columns]


def _sheet_holds(value: Any) -> bool:
    """Whether a sheet has a type, other than text, that keeps this value as it is."""
    if isinstance(value, int):
        return abs(value) < _SHEET_WHOLE_NUMBERS
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, datetime.date | datetime.time):
        return getattr(value, "tzinfo", None) is None
    return value is None or isinstance(value, datetime.timedelta)


def _write_parquet(path: Path, columns: Sequence[str], rows: Iterable[Record]) -> None:
    """A column's type is known only after its last row, so the rows wait in a file until then."""
    import pyarrow
    import pyarrow.parquet

    types = dict.fromkeys(columns, pyarrow.null())
    groups = 0
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        for group in in_chunks(rows, _PARQUET_GROUP_ROWS):
            cells = {column: [stored(row.get(column)) for row in group] for column in columns}
            types = {column: _common_type(types[column], cells[column]) for column in columns}
            pickle.dump(cells, waiting)
            groups += 1
        waiting.seek(0)
        as_text = [column for column in columns if types[column] in (pyarrow.null(), pyarrow.string())]
        schema = pyarrow.schema(types | dict.fromkeys(as_text, pyarrow.string()))
        with pyarrow.parquet.ParquetWriter(path, schema) as file:
            for _ in range(groups):
                cells = pickle.load(waiting)
                for column in as_text:
                    cells[column] = [None if value is None else _as_text(value) for value in cells[column]]
                file.write_table(pyarrow.table(cells, schema))


def _common_type(so_far: Any, values: list[Any]) -> Any:
    """The Arrow type that also holds these values, which is text where no other does."""
    import pyarrow

    try:
        schemas = [pyarrow.schema({"": kind}) for kind in (so_far, pyarrow.array(values).type)]
        common = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pyarrow.ArrowException, OverflowError, UnicodeEncodeError):
        return pyarrow.string()
    return pyarrow.string() if "struct<>" in str(common) else common  # Parquet has no empty record


def in_chunks(rows: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(rows)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


WRITERS: dict[str, Writer] = {
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".xlsx": _write_workbook,
    ".jsonl": write_json_lines,
    ".parquet": _write_parquet,
}
