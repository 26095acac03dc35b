"""Tables for a paper. Each has a label and a caption that stands alone, and is as wide as the text."""

import itertools
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from selfinstruct.reports.formats import column_width, one_line
from selfinstruct.reports.tables import Document, TextTable

# tabularx sets the widths. These counts of characters only say where to split a table, for a plain `article`.
_LINE = 82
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


class _Column(NamedTuple):
    at: int
    is_text: bool
    wraps: bool
    width: int  # the least that it needs, in characters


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
    columns = [_column(table, at) for at in range(len(table.header))]
    names = columns[: table.text_columns]
    if names and not any(column.wraps for column in names):  # tabularx needs one column that stretches
        names[0] = names[0]._replace(wraps=True)
    groups = [list(names)]
    for column in columns[table.text_columns :]:
        if _spare([*groups[-1], column]) < 0 and groups[-1] != names:
            groups.append(list(names))
        groups[-1].append(column)
    return groups


def _column(table: TextTable, at: int) -> _Column:
    is_text = at < table.text_columns
    width = column_width(table.header[at], [row[at] for row in table.rows], _length)
    wraps = width > (_NARROWEST_WRAPPED if is_text else _WIDEST_NUMBER)
    return _Column(at, is_text, wraps, _NARROWEST_WRAPPED if wraps else width)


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
        longest = max(_length(row[column.at]) for column in columns if column.wraps)
        height = max(1, math.ceil(longest / width))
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
    lines = [
        r"\begin{table}[htbp]",
        heading,
        r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{0.4em}",
        rf"\begin{{tabularx}}{{\linewidth}}{{@{{}}{alignment}@{{}}}}",
        r"\toprule",
        line(table.header),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabularx}",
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
    """Escaped text in which a word longer than `width` may break: at its punctuation, and failing that anywhere."""
    words = []
    for word in one_line(text).split():
        pieces = [word]
        if _length(word) > width:
            pieces = []
            for piece in re.split(r"(?<=[/,=_:-])|(?=\[)", word):
                pieces += [piece] if _length(piece) <= width else textwrap.wrap(piece, width // 2)
        words.append(r"\allowbreak{}".join(map(_escaped, filter(None, pieces))))
    return " ".join(words)
