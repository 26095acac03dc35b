"""Quotes that may be text. Spreadsheets quote cells in TSV, and data sets do not.

The csv module takes all quotes as marks or none, and does not say which cells had them.
"""

import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from selfinstruct.corpus.tables.table import GridRow

QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_OPEN_QUOTE = re.compile(r'"(?:[^"]++|"")*+')
_NEEDS_QUOTES = re.compile(r'["\n\t,;]|^\s|\s$|^$')  # what a spreadsheet puts quotes around
_MOST_LINES_IN_A_CELL = 200


def tab_rows(lines: Iterator[str], sample: list[str]) -> Iterator[GridRow]:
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
        yield number, [unquoted(cell) if all_quoted or _NEEDS_QUOTES.search(cell[1:-1]) else cell for cell in cells]
        number += 1 + len(further)


def split_cells(record: str, separator: str = "\t") -> list[str]:
    """Cells with their quotes. One that is not wholly quoted runs to the next separator."""
    mark = re.escape(separator)
    return re.findall(rf"{mark}({QUOTED.pattern}(?={mark}|\Z)|[^{mark}]*)", separator + record.removesuffix("\n"))


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if QUOTED.fullmatch(cell) else cell


def _header_is_quoted(sample: list[str], tabs: int) -> bool:
    for line in sample:
        names = [name for name in line.rstrip("\n").split("\t") if name]
        if line.count("\t") == tabs and len(names) > 1:
            return all(QUOTED.fullmatch(name) for name in names[1:])  # the first may be an index
    return False


def _tab_cells(record: str, tabs: int) -> list[str]:
    cells = split_cells(record)
    if record.count("\t") == tabs and len(cells) <= tabs:  # two stray quotes, not one cell with a tab
        return record.removesuffix("\n").split("\t")
    return cells


def _further_lines(first: str, ahead: Iterable[str], tabs: int) -> int:
    """How many more lines a quoted cell takes: none, if they are rows in their own right."""
    if not _OPEN_QUOTE.fullmatch(split_cells(first)[-1]):
        return 0
    record = first
    for count, line in enumerate(ahead, start=1):
        if first.count("\t") >= tabs and line.count("\t") >= tabs:
            return 0
        record += line
        cells = split_cells(record)
        if not _OPEN_QUOTE.fullmatch(cells[-1]):
            is_well_formed = all(QUOTED.fullmatch(cell) for cell in cells if "\n" in cell)
            return count if is_well_formed else 0
    return 0
