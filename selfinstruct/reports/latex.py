"""Tables for a paper. Each has a label and a caption that stands alone, and fits the width of the text."""

import itertools
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from selfinstruct.reports.formats import column_width, one_line
from selfinstruct.reports.tables import Document, TextTable

# tabularx sets the widths. These counts of characters only say where to split a table, for a plain `article`.
_LINE = 80
_GAP = 1.6
_NARROWEST_WRAPPED = 10
_WIDEST_NUMBER = 18
_CAPTION_LINE = 60
_LINES_ON_A_PAGE = 40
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
_ALIGNMENTS = {  # by whether a column is text, and whether it wraps
    (True, False): "l",
    (False, False): "r",
    (True, True): r">{\raggedright\arraybackslash}X",
    (False, True): r">{\raggedleft\arraybackslash}X",
}


@dataclass
class _Column:
    at: int
    is_text: bool
    width: int  # the least that it needs, in characters
    wraps: bool = False


def latex(document: Document) -> str:
    lines = [r"% Needs \usepackage{booktabs,tabularx}."]
    floats = itertools.chain.from_iterable(map(_floats, document.tables, table_labels(document)))
    for position, text in enumerate(floats):
        if position and position % _MOST_WAITING_FLOATS == 0:
            lines.append(r"\clearpage")
        lines.append(text)
    lines += (f"% {one_line(text)}" for text in document.sentences)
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
    most_lines = max(8, _LINES_ON_A_PAGE - len(caption) // _CAPTION_LINE)
    heading = rf"\caption{{{_breakable(caption)}}}\label{{{label}}}"
    continued = rf"\caption{{{_breakable(table.title)}, continued from Table~\ref{{{label}}}.}}"
    floats = []
    for columns in _column_groups(table):
        for rows in _row_groups(table, columns, most_lines):
            floats.append(_float(table, heading, columns, rows))
            heading = continued
    return floats


def _column_groups(table: TextTable) -> list[list[_Column]]:
    """The columns of each part. Every part repeats the text columns, which name the rows."""
    columns = []
    for at, (heading, *cells) in enumerate(zip(table.header, *table.rows, strict=True)):
        columns.append(_Column(at, at < table.text_columns, column_width(heading, cells, _length)))
    if _spare(columns) >= _NARROWEST_WRAPPED:
        return [columns]
    wrapped = [each for each in columns if each.width > (_NARROWEST_WRAPPED if each.is_text else _WIDEST_NUMBER)]
    if not any(column.is_text for column in wrapped):  # each part needs a column that stretches
        wrapped.append(columns[0])
    for column in wrapped:
        column.wraps = True
        column.width = _NARROWEST_WRAPPED
    names = columns[: table.text_columns]
    groups = [list(names)]
    for column in columns[table.text_columns :]:
        if _spare([*groups[-1], column]) < 0 and groups[-1] != names:
            groups.append(list(names))
        groups[-1].append(column)
    return groups


def _spare(columns: Sequence[_Column]) -> float:
    return _LINE - sum(column.width for column in columns) - _GAP * (len(columns) - 1)


def _wrapped_width(columns: Sequence[_Column]) -> int:
    """The columns that wrap share what the others leave."""
    wrapped = [column.width for column in columns if column.wraps] or [0]
    return max(4, int((_spare(columns) + sum(wrapped)) / len(wrapped)))


def _row_groups(table: TextTable, columns: Sequence[_Column], most_lines: int) -> Iterator[list[list[str]]]:
    width = _wrapped_width(columns)
    rows: list[list[str]] = []
    lines = 0
    for row in table.rows:
        longest = max((_length(row[column.at]) for column in columns if column.wraps), default=0)
        height = 1 if longest <= width else math.ceil(1.3 * longest / width)  # wrapped lines are not full
        if rows and lines + height > most_lines:
            yield rows
            rows = []
            lines = 0
        rows.append(row)
        lines += height
    yield rows


def _float(table: TextTable, heading: str, columns: Sequence[_Column], rows: Sequence[Sequence[str]]) -> str:
    width = _wrapped_width(columns)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(_cell(cells[column.at], column, width) for column in columns) + r" \\"

    alignment = "".join(_ALIGNMENTS[column.is_text, column.wraps] for column in columns)
    environment, size = ("tabularx", r"{\linewidth}") if "X" in alignment else ("tabular", "")
    lines = [
        r"\begin{table}[htbp]",
        heading,
        r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{0.4em}",
        rf"\begin{{{environment}}}{size}{{@{{}}{alignment}@{{}}}}",
        r"\toprule",
        line(table.header),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        rf"\end{{{environment}}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _cell(text: str, column: _Column, wrapped_width: int) -> str:
    if column.wraps:
        return _breakable(text, wrapped_width)
    if _length(text) > column.width:  # only a heading can be
        lines = r"\\".join(map(_escaped, textwrap.wrap(text, column.width)))
        return rf"\begin{{tabular}}[b]{{@{{}}{_ALIGNMENTS[column.is_text, False]}@{{}}}}{lines}\end{{tabular}}"
    return _escaped(text) if column.is_text else re.sub(r"(?<!\w)-(?=\d)", "$-$", _escaped(text))


def _length(text: str) -> int:
    """The room that a text takes, in characters. The widest letters count twice."""
    return cell_len(text) + len(re.findall("[A-Zmw]", text))


def _escaped(text: str) -> str:
    return one_line(text).translate(_ESCAPES)


def _breakable(text: str, width: int = 20) -> str:
    """Escaped text in which a word that fills `width` may break: at its punctuation, and failing that anywhere."""
    words = []
    for word in one_line(text).split():
        pieces = [word]
        if _length(word) >= width:
            pieces = []
            for piece in re.split(r"(?<=[/,=_:-])|(?=\[)", word):
                pieces += [piece] if _length(piece) < width else textwrap.wrap(piece, 4)
        words.append(r"\allowbreak{}".join(map(_escaped, filter(None, pieces))))
    return " ".join(words)
