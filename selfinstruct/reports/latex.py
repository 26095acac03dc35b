"""Tables for a paper. Each has a label and a caption that stands alone, and fits the page of a plain `article`."""

import itertools
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from selfinstruct.reports.formats import one_line
from selfinstruct.reports.tables import Document, TextTable

# Widths are in ems, and hold for an article of 10, 11 or 12 points.
_SMALL_LINE = 35.5
_FOOTNOTE_LINE = 38.5
_GAP = 0.8
_NARROWEST_TEXT = 5.0
_LINES_ON_A_PAGE = 44
_WIDEST_WORD = 10.0
_MOST_WAITING_FLOATS = 16  # LaTeX stops with an error when too many pile up

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ these would be its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def latex(document: Document) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    floats = itertools.chain.from_iterable(map(_floats, document.tables, table_labels(document)))
    for position, text in enumerate(floats):
        if position and position % _MOST_WAITING_FLOATS == 0:
            lines.append(r"\clearpage")
        lines.append(text)
    lines += (f"% {one_line(text)}" for text in (*document.notes, *document.findings, *document.warnings))
    return "\n".join(lines) + "\n"


def table_labels(document: Document) -> list[str]:
    """A label for each table, like `tab:RUN-NAME`. A second target's ends in `-2`."""
    seen: Counter[str] = Counter()
    labels = []
    for table in document.tables:
        label = re.sub(r"[^a-z0-9]+", "-", f"{document.title} {table.name}".lower()).strip("-")
        seen[label] += 1
        labels.append(f"tab:{label}-{seen[label]}" if seen[label] > 1 else f"tab:{label}")
    return labels


def latex_table(table: TextTable, label: str) -> str:
    return "\n".join(_floats(table, label))


def _floats(table: TextTable, label: str) -> list[str]:
    """One float, or several where the table is too wide or too long for a page."""
    caption = " ".join(filter(None, [f"{table.title}.", table.context, table.legend]))
    caption_lines = math.ceil(_width(caption) / 32)
    floats: list[str] = []
    for columns in _column_groups(table):
        widths = _widths(table, columns)
        for rows in _row_groups(table, widths, max(8, _LINES_ON_A_PAGE - 4 - round(1.3 * caption_lines))):
            heading = rf"\caption{{{_breakable(caption)}}}\label{{{label}}}"
            if floats:
                heading = rf"\caption{{{_breakable(table.title)}, continued from Table~\ref{{{label}}}.}}"
            floats.append(_float(table, heading, widths, rows))
    return floats


def _float(table: TextTable, heading: str, widths: dict[int, float], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Sequence[str], is_header: bool = False) -> str:
        set_cells = [_cell(cells[at], width, at < table.text_columns, is_header) for at, width in widths.items()]
        return " & ".join(set_cells) + r" \\"

    size = r"\small" if _total(list(widths.values())) <= _SMALL_LINE else r"\footnotesize"
    alignment = "".join("l" if at < table.text_columns else "r" for at in widths)
    lines = [
        r"\begin{table}[htbp]",
        heading,
        rf"\smallskip\centering{size}\setlength{{\tabcolsep}}{{{_GAP / 2}em}}",
        rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
        r"\toprule",
        line(table.header, is_header=True),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _cell(text: str, width: float, is_text: bool, is_header: bool) -> str:
    if _width(text) <= width:
        return _escaped(text) if is_text or is_header else re.sub(r"-(?=\d)", "$-$", _escaped(text))
    ragged = r"\raggedright" if is_text else r"\raggedleft"
    broken = _breakable(text, width)
    return rf"\parbox[{'b' if is_header else 't'}]{{{width:.2f}em}}{{{ragged} {broken}\strut}}"


def _needs(table: TextTable, column: int) -> tuple[float, float]:
    """The least width that a column can do with, and the width at which nothing in it wraps."""
    cells = max((_width(row[column]) for row in table.rows), default=0.0)
    heading = table.header[column]
    word = max(map(_width, heading.split()), default=0.0)
    full = max(cells, _width(heading))
    if column < table.text_columns:
        return min(full, _NARROWEST_TEXT), full
    return min(max(cells, min(word, 2 * _NARROWEST_TEXT)), 3 * _NARROWEST_TEXT), full


def _column_groups(table: TextTable) -> list[list[int]]:
    """The columns of each part. Every part repeats the text columns, which name the rows."""
    names = list(range(min(table.text_columns, len(table.header))))
    groups = [list(names)]
    for column in range(len(names), len(table.header)):
        least = [_needs(table, each)[0] for each in (*groups[-1], column)]
        if _total(least) > _FOOTNOTE_LINE and groups[-1] != names:
            groups.append(list(names))
        groups[-1].append(column)
    return groups


def _widths(table: TextTable, columns: list[int]) -> dict[int, float]:
    """Each column's least width, and then its share of what is left: the text columns first, the least needy first."""
    needs = {column: _needs(table, column) for column in columns}
    widths = {column: least for column, (least, _) in needs.items()}
    names = [column for column in columns if column < table.text_columns]
    for group in (names, columns[len(names) :]):
        waiting = sorted(group, key=lambda column: needs[column][1] - widths[column])
        for done, column in enumerate(waiting):
            share = (_FOOTNOTE_LINE - _total(list(widths.values()))) / (len(waiting) - done)
            widths[column] = min(needs[column][1], widths[column] + share)
    return widths


def _row_groups(table: TextTable, widths: dict[int, float], most_lines: int) -> Iterator[list[list[str]]]:
    rows: list[list[str]] = []
    lines = 0
    for row in table.rows:
        height = max(_height(row[column], width) for column, width in widths.items())
        if rows and lines + height > most_lines:
            yield rows
            rows = []
            lines = 0
        rows.append(row)
        lines += height
    yield rows


def _height(text: str, width: float) -> int:
    return 1 if _width(text) <= width else math.ceil(1.3 * _width(text) / width)


def _total(widths: Sequence[float]) -> float:
    return sum(widths) + _GAP * (len(widths) - 1)


def _width(text: str) -> float:
    """At least the width of this text in Computer Modern."""
    return sum(map(_character_width, text))


def _character_width(character: str) -> float:
    if character in " .,:;'!()[]iljf":
        return 0.34
    if character in "MW" or not character.isascii():
        return 1.03
    if character.isupper() or character in "mw+-<>=%&#@":
        return 0.84
    return 0.56 if character in "bdhknpquvxy" else 0.5


def _escaped(text: str) -> str:
    return one_line(text).translate(_ESCAPES)


def _breakable(text: str, width: float = _WIDEST_WORD) -> str:
    """Escaped text in which a word wider than `width` may break: at its punctuation, and failing that anywhere."""
    words = []
    for word in one_line(text).split():
        pieces = [word]
        if _width(word) > width:
            pieces = []
            for piece in re.split(r"(?<=[/,=_:-])|(?=\[)", word):
                pieces += [piece] if _width(piece) <= width else textwrap.wrap(piece, max(1, int(width / 1.03)))
        words.append(r"\allowbreak{}".join(map(_escaped, filter(None, pieces))))
    return " ".join(words)
