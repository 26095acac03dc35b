"""CSV and TSV."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from selfinstruct.core.decoding import open_text
from selfinstruct.core.errors import InputError
from selfinstruct.corpus.tables.quotes import QUOTED, split_cells, tab_rows, unquoted
from selfinstruct.corpus.tables.table import (
    HEADER_SEARCH_ROWS,
    MAX_FIELD_CHARACTERS,
    GridRow,
    Table,
    from_grid,
    header_score,
)

_SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_SAMPLE_LINES = 2000


def read_delimited(path: Path, encoding: str, expected: Collection[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS + 1))
    sample = list(itertools.islice(_lines(path, encoding), _SAMPLE_LINES))
    separator = max(_SEPARATORS, key=lambda candidate: _fit(sample, candidate, expected))
    lines = _lines(path, encoding)
    grid = tab_rows(lines, sample) if separator == "\t" else _csv_rows(path, lines, separator)
    format = f"{_SEPARATORS[separator]}, {encoding.removesuffix('-sig')}"
    return from_grid(str(path), format, grid, expected, "line")


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        first = file.readline()
        yield "\n" if re.fullmatch(r'"?sep=."?\s*', first) else first  # Excel's hint
        for line in file:
            yield line.removesuffix("\x1a")


def _fit(sample: list[str], separator: str, expected: Collection[str]) -> tuple[int, float, int]:
    """How well a separator explains the first rows: by names found, then by even width."""
    try:
        rows = list(itertools.islice(filter(any, csv.reader(sample, delimiter=separator)), HEADER_SEARCH_ROWS))
    except csv.Error:
        rows = [line.split(separator) for line in sample[:HEADER_SEARCH_ROWS]]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    names = max((header_score(row, expected) for row in rows if len(row) > 1), default=0)
    return names, count / max(1, len(rows)), width


def _csv_rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[GridRow]:
    record_lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            record_lines.append(line)
            yield line

    mark = re.escape(separator)
    cell = rf' *+(?:{QUOTED.pattern}[ \t\xa0]*+|(?!")[^{mark}\n]*+)'
    well_formed = re.compile(rf"{cell}(?:{mark}{cell})*+\n?")
    start = 1
    try:
        for cells in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            record = "".join(record_lines)
            if '"' in record and not well_formed.fullmatch(record):
                cells = _cells_with_stray_quotes(record_lines, separator, f"{path}, line {start}")
            yield start, cells
            start += len(record_lines)
            record_lines.clear()
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: a field is over {MAX_FIELD_CHARACTERS:,} characters long, or a quote is not closed."
        ) from error


def _cells_with_stray_quotes(lines: list[str], separator: str, place: str) -> list[str]:
    """Keep quotes that do not wrap a cell, as in `"Stop" he said`. The csv module would drop them."""
    cells = split_cells(lines[0], separator)
    is_left_open = any(cell.lstrip().startswith('"') and cell.count('"') % 2 for cell in cells)
    if is_left_open or len(lines) > 1:
        raise InputError(f'{place}: a quote is not closed. In a quoted cell, write a quote as "".')
    return [unquoted(cell) for cell in cells]
