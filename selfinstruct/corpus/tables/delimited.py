"""CSV and TSV."""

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
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_OPEN_QUOTE = re.compile(r'"(?:[^"]++|"")*+')
_SAMPLE_LINES = 2000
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
    cells = _split(lines[0].removesuffix("\n"), separator)
    is_left_open = any(cell.lstrip().startswith('"') and cell.count('"') % 2 for cell in cells)
    if is_left_open or len(lines) > 1:
        raise InputError(f'{place}: a quote is not closed. In a quoted cell, write a quote as "".')
    return [_unquoted(cell, quotes_are_text=False) for cell in cells]


def _tab_rows(lines: Iterator[str], sample: list[str]) -> Iterator[GridRow]:
    """Spreadsheets quote cells in TSV and data sets do not, so quotes count only where they are well formed."""
    tabs = Counter(line.count("\t") for line in sample if "\t" in line).most_common(1)
    width = tabs[0][0] if tabs else 0
    quotes_are_text = _has_bare_quotes(sample, width)
    ahead: deque[str] = deque()
    number = 1
    while record := (ahead.popleft() if ahead else next(lines, "")):
        spanned = 1
        if '"' in record:
            ahead.extend(itertools.islice(lines, _MOST_LINES_IN_A_CELL - len(ahead)))
            record, spanned = _whole_record(record, ahead, width)
            for _ in range(spanned - 1):
                ahead.popleft()
            cells = _split(record.removesuffix("\n"))
            if len(cells) <= width == record.count("\t"):  # two stray quotes, not one cell with a tab
                cells = record.removesuffix("\n").split("\t")
            yield number, [_unquoted(cell, quotes_are_text) for cell in cells]
        else:
            yield number, record.split("\t")
        number += spanned


def _has_bare_quotes(sample: list[str], width: int) -> bool:
    cells = [cell for line in sample if line.count("\t") == width for cell in line.rstrip("\n").split("\t")]
    quoted_header = bool(cells) and all(_QUOTED.fullmatch(cell) for cell in cells[1 : width + 1])
    bare = (cell for cell in cells if '"' in cell and not _QUOTED.fullmatch(cell))
    # Half of a quoted cell that spans lines is no evidence.
    return not quoted_header and any('"' in cell[1:-1].replace('""', "") for cell in bare)


def _split(record: str, separator: str = "\t") -> list[str]:
    """Cells with their quotes. One that is not wholly quoted runs to the next separator."""
    mark = re.escape(separator)
    return re.findall(rf"{mark}({_QUOTED.pattern}(?={mark}|\Z)|[^{mark}]*)", separator + record)


def _whole_record(first: str, ahead: Iterable[str], width: int) -> tuple[str, int]:
    """Join the lines of a quoted cell, unless they are rows in their own right."""
    if not _OPEN_QUOTE.fullmatch(_split(first.removesuffix("\n"))[-1]):
        return first, 1
    record = first
    for count, line in enumerate(ahead, start=2):
        if first.count("\t") >= width and line.count("\t") >= width:
            break
        record += line
        cells = _split(record.removesuffix("\n"))
        if not _OPEN_QUOTE.fullmatch(cells[-1]):
            if all(_QUOTED.fullmatch(cell) for cell in cells if "\n" in cell):
                return record, count
            break
    return first, 1


def _unquoted(cell: str, quotes_are_text: bool) -> str:
    inside = cell[1:-1]
    if _QUOTED.fullmatch(cell) and (not quotes_are_text or re.search(r'["\n\t]', inside)):
        return inside.replace('""', '"')
    return cell
