"""CSV and TSV.

Quotes may be marks or text: spreadsheets quote cells in TSV, and data sets do not. The csv module takes all
quotes as marks or none, so rows with doubtful quotes are split here.
"""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from selfinstruct.core.decoding import open_text
from selfinstruct.core.errors import InputError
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
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_OPEN_QUOTE = re.compile(r'"(?:[^"]++|"")*+')
_NEEDS_QUOTES = re.compile(r'["\n\t,;]|^\s|\s$|^$')  # what a spreadsheet puts quotes around
_MOST_LINES_IN_A_CELL = 200


def read_delimited(path: Path, encoding: str, expected: Collection[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS + 1))
    sample = list(itertools.islice(_lines(path, encoding), _SAMPLE_LINES))
    separator = max(_SEPARATORS, key=lambda candidate: _fit(sample, candidate, expected))
    lines = _lines(path, encoding)
    grid = _tab_rows(lines, sample) if separator == "\t" else _csv_rows(path, lines, separator)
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
    cell = rf' *+(?:{_QUOTED.pattern}[ \t\xa0]*+|(?!")[^{mark}\n]*+)'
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
    cells = _split_cells(lines[0], separator)
    is_left_open = any(cell.lstrip().startswith('"') and cell.count('"') % 2 for cell in cells)
    if is_left_open or len(lines) > 1:
        raise InputError(f'{place}: a quote is not closed. In a quoted cell, write a quote as "".')
    return [_unquoted(cell) for cell in cells]


def _tab_rows(lines: Iterator[str], sample: list[str]) -> Iterator[GridRow]:
    """The rows of a TSV file. Quotes around a cell go where it needs them, or where the header is quoted too."""
    usual = Counter(line.count("\t") for line in sample if "\t" in line).most_common(1)
    tabs = usual[0][0] if usual else 0
    all_quoted = _header_is_quoted(sample, tabs)
    ahead: deque[str] = deque()
    number = 1
    while line := (ahead.popleft() if ahead else next(lines, "")):
        if '"' not in line:
            yield number, line.removesuffix("\n").split("\t")
            number += 1
            continue
        ahead.extend(itertools.islice(lines, _MOST_LINES_IN_A_CELL - len(ahead)))
        further = [ahead.popleft() for _ in range(_further_lines(line, ahead, tabs))]
        cells = _tab_cells(line + "".join(further), tabs)
        yield number, [_unquoted(cell) if all_quoted or _NEEDS_QUOTES.search(cell[1:-1]) else cell for cell in cells]
        number += 1 + len(further)


def _split_cells(record: str, separator: str = "\t") -> list[str]:
    """Cells with their quotes. One that is not wholly quoted runs to the next separator."""
    mark = re.escape(separator)
    return re.findall(rf"{mark}({_QUOTED.pattern}(?={mark}|\Z)|[^{mark}]*)", separator + record.removesuffix("\n"))


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def _header_is_quoted(sample: list[str], tabs: int) -> bool:
    for line in sample:
        names = [name for name in line.rstrip("\n").split("\t") if name]
        if line.count("\t") == tabs and len(names) > 1:
            return all(_QUOTED.fullmatch(name) for name in names[1:])  # the first may be an index
    return False


def _tab_cells(record: str, tabs: int) -> list[str]:
    cells = _split_cells(record)
    if record.count("\t") == tabs and len(cells) <= tabs:  # two stray quotes, not one cell with a tab
        return record.removesuffix("\n").split("\t")
    return cells


def _further_lines(first: str, ahead: Iterable[str], tabs: int) -> int:
    """How many more lines a quoted cell takes: none, if they are rows in their own right."""
    if not _OPEN_QUOTE.fullmatch(_split_cells(first)[-1]):
        return 0
    record = first
    for count, line in enumerate(ahead, start=1):
        if 0 < tabs <= min(first.count("\t"), line.count("\t")):
            return 0
        record += line
        cells = _split_cells(record)
        if not _OPEN_QUOTE.fullmatch(cells[-1]):
            is_well_formed = all(_QUOTED.fullmatch(cell) for cell in cells if "\n" in cell)
            return count if is_well_formed else 0
    return 0
