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
    MOST_TITLE_ROWS,
    GridRow,
    Table,
    filled,
    from_grid,
    header_score,
)

_SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_NO_SEPARATOR = "\uffff"  # a code point that Unicode keeps out of text
_SAMPLE_LINES = 2000
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_OPEN_QUOTE = re.compile(r'"(?:[^"]++|"")*+')
_NEEDS_QUOTES = re.compile(r'["\n\t,;]|^\s|\s$|^$')  # what a spreadsheet puts quotes around


def read_delimited(path: Path, encoding: str, expected: Collection[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS + 1))
    sample = list(itertools.islice(_lines(path, encoding), _SAMPLE_LINES))
    separator = max(_SEPARATORS, key=lambda candidate: _fit(sample, candidate, expected))
    format = _SEPARATORS[separator]
    if _is_one_column(sample, separator, expected):
        format = "one column"
        separator = "\t" if ".tsv" in path.suffixes else _NO_SEPARATOR  # only the name tells whose quotes it has
        sample = sample[:1]
    lines = _lines(path, encoding)
    grid = _tab_rows(lines, sample) if separator == "\t" else _csv_rows(path, lines, separator)
    return from_grid(str(path), f"{format}, {encoding.removesuffix('-sig')}", grid, expected, "line")


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        first = file.readline()
        yield "\n" if re.fullmatch(r'"?sep=."?\s*', first) else first  # Excel's hint
        for line in file:
            yield line.removesuffix("\x1a")


def _first_rows(sample: list[str], separator: str) -> list[list[str]]:
    try:
        return list(itertools.islice(filter(filled, csv.reader(sample, delimiter=separator)), HEADER_SEARCH_ROWS))
    except csv.Error:
        return [line.split(separator) for line in sample[:HEADER_SEARCH_ROWS]]


def _is_one_column(sample: list[str], separator: str, expected: Collection[str]) -> bool:
    """Whether the header is a lone name, so that commas and semicolons below it are text.

    A lone cell may also be a title. Then a wider header follows it, and most rows below are wide too.
    """
    rows = _first_rows(sample, separator)
    names = max((header_score(row, expected) for row in rows if len(row) > 1), default=0)
    if names > 1:
        return False
    for index, row in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        if header_score(row, expected):
            return len(row) == 1 and not _has_a_wider_header(rows[index + 1 :], expected)
    lines = _first_rows(sample, _NO_SEPARATOR)[: MOST_TITLE_ROWS + 1]
    if any(header_score(line, expected) for line in lines):  # the name itself holds the separator
        return True
    if names or (rows and len(rows[0]) > 1):
        return False
    below = list(itertools.dropwhile(lambda row: len(row) == 1, rows))
    return sum(filled(row) > 1 for row in below) <= max(1, len(below) / 2)


def _has_a_wider_header(rows: list[list[str]], expected: Collection[str]) -> bool:
    if not rows or len(rows[0]) == 1 or not header_score(rows[0], expected):
        return False
    return sum(len(row) == len(rows[0]) for row in rows[1:]) > len(rows[1:]) / 2


def _fit(sample: list[str], separator: str, expected: Collection[str]) -> tuple[int, float, int]:
    """How well a separator explains the first rows: by names found, then by even width."""
    rows = _first_rows(sample, separator)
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
            f"{path}, line {start}: a field is over {MAX_FIELD_CHARACTERS:,} characters long, "
            "or a quote is not closed. Shorten the text, or close the quote."
        ) from error


def _cells_with_stray_quotes(lines: list[str], separator: str, place: str) -> list[str]:
    """Keep quotes that do not wrap a cell, as in `"Stop" he said`. The csv module would drop them."""
    cells = _split_cells(lines[0], separator)
    is_left_open = any(cell.lstrip().startswith('"') and cell.count('"') % 2 for cell in cells)
    if is_left_open or len(lines) > 1:
        raise InputError(
            f"{place}: a quote is not closed. Put the whole cell in double quotes, and write each quote in it twice, "
            'as in "He said ""no"" to it".'
        )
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
        further = [ahead.popleft() for _ in range(_further_lines(line, _peeked(ahead, lines), tabs))]
        cells = _tab_cells(line + "".join(further), tabs)
        yield number, [_unquoted(cell) if all_quoted or _NEEDS_QUOTES.search(cell[1:-1]) else cell for cell in cells]
        number += 1 + len(further)


def _peeked(ahead: deque[str], lines: Iterator[str]) -> Iterator[str]:
    """Yield the next lines without consuming them: each line that is read stays in `ahead`."""
    yield from ahead
    for line in lines:
        ahead.append(line)
        yield line


def _split_cells(record: str, separator: str = "\t") -> list[str]:
    """Cells with their quotes. One that is not wholly quoted runs to the next separator."""
    mark = re.escape(separator)
    return re.findall(rf"{mark}({_QUOTED.pattern}(?={mark}|\Z)|[^{mark}]*)", separator + record.removesuffix("\n"))


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def _header_is_quoted(sample: list[str], tabs: int) -> bool:
    for line in sample:
        names = [name for name in line.rstrip("\n").split("\t") if name]
        if line.count("\t") == tabs and len(names) > min(1, tabs):
            return all(_QUOTED.fullmatch(name) for name in names[1:] or names)  # the first may be an index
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
    taken = [first]
    for line in ahead:
        if 0 < tabs <= min(first.count("\t"), line.count("\t")):
            return 0
        taken.append(line)
        if not _OPEN_QUOTE.fullmatch(_split_cells('"' + line)[-1]):
            cells = _split_cells("".join(taken))
            is_well_formed = all(_QUOTED.fullmatch(cell) for cell in cells if "\n" in cell)
            return len(taken) - 1 if is_well_formed else 0
    return 0
