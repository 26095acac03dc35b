"""Tables for a paper. Each keeps its columns together, fits the width of the text, and says what was run."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from selfinstruct.reports.formats import name_parts, one_line, wrapped
from selfinstruct.reports.tables import Document, TextTable

_PACKAGES = r"% Needs \usepackage{booktabs,graphicx}."
_WIDEST_CELL = 28  # characters
_NARROWEST_HEADING = 10
_LONGEST_WORD = 20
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


def latex(document: Document) -> str:
    if document.methods and not document.tables:
        return "\n\n".join(map(_escaped, document.methods)) + "\n"
    lines = [_PACKAGES, *(f"% {one_line(text)}" for text in document.opening)]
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
    return "\n".join([_PACKAGES, *_floats(table, label)])


def _floats(table: TextTable, label: str) -> Iterator[str]:
    """One float, or several where the table is too long for a page. Its legend stands beneath the first."""
    caption = f"{table.title}. {table.context}"
    most_lines = max(8, _LINES_ON_A_PAGE - len(caption + table.legend) // _CAPTION_LINE)
    first, *others = _row_groups(table, most_lines)
    yield _float(table, rf"\caption{{{_breakable(caption)}}}\label{{{label}}}", first, table.legend)
    for rows in others:
        yield _float(table, rf"\caption{{{_breakable(table.title)}, continued from Table~\ref{{{label}}}.}}", rows)


def _row_groups(table: TextTable, most_lines: int) -> Iterator[list[list[str]]]:
    rows: list[list[str]] = []
    lines = 0
    for row in table.rows:
        height = max(len(wrapped(cell, _WIDEST_CELL)) for cell in row)
        if rows and lines + height > most_lines:
            yield rows
            rows = []
            lines = 0
        rows.append(row)
        lines += height
    yield rows


def _float(table: TextTable, caption: str, rows: Sequence[Sequence[str]], legend: str = "") -> str:
    sides = "".join("l" if at < table.text_columns else "r" for at in range(len(table.header)))
    lines = [
        r"\begin{table}[htbp]",
        caption,
        r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{0.4em}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}",
        r"\toprule",
        " & ".join(map(_heading, table.header, sides, zip(table.header, *rows, strict=True))) + r" \\",
        r"\midrule",
        *(" & ".join(map(_cell, row, sides)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}}",
        *([rf"\par\smallskip\raggedright {_breakable(legend)}"] if legend else []),
        r"\end{table}",
    ]
    return "\n".join(lines)


def _heading(text: str, side: str, column: Sequence[str]) -> str:
    """A heading takes more lines rather than widen its column."""
    width = max([_NARROWEST_HEADING, *map(len, [*text.split(), *column[1:]])])
    return _stacked(list(map(_escaped, wrapped(text, min(width, _WIDEST_CELL)))), side, "b")


def _cell(text: str, side: str) -> str:
    lines = list(map(_escaped, wrapped(text, _WIDEST_CELL)))
    if side == "r":
        lines = [re.sub(r"(?<!\w)-(?=\d)", "$-$", line) for line in lines]
    return _stacked(lines, side, "t")


def _stacked(lines: Sequence[str], side: str, anchor: str) -> str:
    text = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text


def _escaped(text: str) -> str:
    return one_line(text).translate(_ESCAPES)


def _breakable(text: str) -> str:
    """Escaped text in which a long name may break: at its punctuation, and failing that anywhere."""
    words = []
    for word in one_line(text).split():
        pieces: list[str] = []
        for part in name_parts(word) if len(word) > _LONGEST_WORD else [word]:
            pieces += re.findall(".{1,4}", part) if len(part) > _LONGEST_WORD + 4 else [part]
        words.append(r"\allowbreak{}".join(map(_escaped, pieces)))
    return " ".join(words)
