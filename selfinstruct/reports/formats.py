"""A document in each text format. Users' text stays text in all of them."""

import csv
import html
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from selfinstruct.core.text import defused
from selfinstruct.reports.sections import further_tables, sections
from selfinstruct.reports.tables import Document, TextTable, heading_rows

WIDTH = 80


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", text)


def name_parts(name: str) -> list[str]:
    """Where a name like `org/model` or `grid[a=1,b=2]` may break, so that it need not break inside a word."""
    return re.split(r"(?<=[\[,=_/:])(?=[^\d\s])", name)


def _pieces(text: str) -> list[str]:
    """The parts between which a line may break, each with the spaces after it."""
    return [piece for part in name_parts(text) for piece in re.split(r"(?<= )(?=\S)|(?<=\w-)(?=\w)", part)]


def wrapped(text: str, characters: int) -> list[str]:
    """The lines of a text, which may hold names. Only a word that is longer than a line is broken."""
    lines = [""]
    for piece in _pieces(one_line(text)):
        if lines[-1].strip() and len(lines[-1] + piece.rstrip()) > characters:
            lines.append("")
        lines[-1] += piece
        while len(lines[-1].rstrip()) > characters:
            lines[-1:] = lines[-1][:characters], lines[-1][characters:]
    return [line.rstrip() for line in lines if line.strip()]


def terminal(document: Document) -> str:
    output = io.StringIO()
    console = Console(file=output, width=WIDTH, color_system=None, force_jupyter=False)

    def paragraph(sentences: Sequence[str]) -> None:
        if sentences:
            console.print(*(Text(one_line(sentence)) for sentence in sentences), "", sep="\n")

    for subject, headlines in document.by_subject:
        if subject:
            console.print(Text(one_line(f"{subject}:")))
        for headline in headlines:
            console.print(Padding(Text(one_line(headline.text)), (0, 0, 1, 2 if subject else 0)))
    paragraph([f"{heading}: {text}" for heading, text in document.setup])
    for heading, tables in sections(document):
        paragraph([heading, "=" * len(heading)] if heading else [])
        for table in tables:
            legend = [Text(one_line(table.legend))] if table.legend else []
            console.print(Text(one_line(table.title)), *_terminal_table(table), *legend, "", sep="\n")
    paragraph([*document.notes, *further_tables(document)])
    paragraph(document.findings)
    for text in document.methods:
        paragraph([f"Methods: {text}" if document.tables else text])
    paragraph(document.warnings)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines()).rstrip() + "\n"


def _terminal_table(table: TextTable) -> Iterator[Table | Text]:
    """A heading between the rows takes the whole width, so the table is drawn in parts with equal columns."""
    headings = heading_rows(table.rows)
    widths = _widths(table.header, [row for index, row in enumerate(table.rows) if index not in headings])
    for start, end in pairwise([-1, *headings, len(table.rows)]):
        if start in headings:
            yield Text(one_line(table.rows[start][0]))
        part = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), show_header=start < 0)
        for index, (name, width) in enumerate(zip(table.header, widths, strict=True)):
            side: Any = "left" if index < table.text_columns else "right"
            part.add_column(_terminal_cell(name, width), justify=side, overflow="fold", width=width)
        for row in table.rows[start + 1 : end]:
            part.add_row(*map(_terminal_cell, row, widths))
        yield part


def _widths(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[int]:
    columns = list(zip(header, *rows, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    if sum(width + 2 for width in widths) > WIDTH:  # long headings then take two lines
        widths = [max(map(cell_len, [heading[:8], *heading.split(), *cells])) for heading, *cells in columns]
    if sum(width + 2 for width in widths) > WIDTH + 2:  # and then the cells
        widths = _narrowed(columns, widths)
    return widths


def _narrowed(columns: Sequence[Sequence[str]], widths: Sequence[int]) -> list[int]:
    """The widest column gives way first, and a word is broken only when nothing else can be."""
    longest = [max(cell_len(piece.strip()) for cell in column for piece in _pieces(cell)) for column in columns]
    widths = list(widths)
    while sum(width + 2 for width in widths) > WIDTH + 2 and max(widths) > 1:
        at = max(range(len(widths)), key=lambda at: (widths[at] > longest[at], widths[at]))
        cells = (_terminal_cell(cell, widths[at] - 1).plain for cell in columns[at])
        widths[at] = min(widths[at] - 1, max(map(cell_len, "\n".join(cells).split("\n"))))
    return widths


def _terminal_cell(text: str, width: int) -> Text:
    """A row that is indented under a heading stays so where it wraps."""
    indent = "  " if text.startswith("  ") and width > 2 else ""
    return Text("\n".join(indent + line for line in wrapped(text.lstrip(), width - len(indent))))


def markdown(document: Document) -> str:
    setup = "\n".join(f"- **{_markdown_text(heading)}:** {_markdown_text(text)}" for heading, text in document.setup)
    sentences = "\n".join(f"- {_markdown_text(sentence)}" for sentence in document.sentences)
    opening = map(_markdown_text, document.opening)
    blocks = [f"# {_markdown_text(document.title)}", *opening, setup]
    for heading, tables in sections(document):
        blocks += [heading and f"## {heading}", *map(markdown_table, tables)]
    blocks += ["## Findings and notes" if document.has_sections and sentences else "", sentences]
    if document.methods:
        blocks += ["## Methods", *map(_markdown_text, document.methods)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def markdown_table(table: TextTable) -> str:
    rule = [":--" if index < table.text_columns else "--:" for index in range(len(table.header))]
    rows = [map(_markdown_text, table.header), rule, *(map(_markdown_text, row) for row in table.rows)]
    lines = [f"**{_markdown_text(table.title)}**", "", *(f"| {' | '.join(row)} |" for row in rows)]
    if table.legend:
        lines += ["", _markdown_text(table.legend)]
    return "\n".join(lines)


def _markdown_text(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", one_line(text))
    return html.escape(text, quote=False)


def notebook_html(document: Document) -> str:
    """Plain HTML, which takes the notebook's own style."""
    parts = [
        *map(_paragraph, document.opening),
        *map(_html_table, document.tables),
        *map(_paragraph, document.sentences),
    ]
    # These classes keep a notebook from setting what stands between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _paragraph(text: str) -> str:
    return f"<p>{_html_text(text)}</p>"


def _html_table(table: TextTable) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        text = ""
        for index, cell in enumerate(cells):
            side = "left" if index < table.text_columns else "right"
            text += f'<{tag} style="text-align: {side}; white-space: pre">{_html_text(cell)}</{tag}>'
        return f"<tr>{text}</tr>"

    caption = f'<caption style="text-align: left"><b>{_html_text(table.title)}</b></caption>'
    body = "".join(row("td", cells) for cells in table.rows)
    legend = f"<p><small>{_html_text(table.legend)}</small></p>" if table.legend else ""
    return f"<table>{caption}<thead>{row('th', table.header)}</thead><tbody>{body}</tbody></table>{legend}"


def _html_text(text: str) -> str:
    return html.escape(one_line(text))


def flattened(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A column for each entry of a nested value, such as `recall.neutral`."""

    def cells(row: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in row.items():
            if isinstance(value, dict):
                yield from ((f"{key}.{name}", entry) for name, entry in value.items())
            else:
                yield key, value

    flat = [dict(cells(row)) for row in rows]
    columns = dict.fromkeys(key for row in sorted(flat, key=len, reverse=True) for key in row)
    return [{column: row.get(column) for column in columns} for row in flat]


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    flat = flattened(rows)
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for cells in [*flat[:1], *(row.values() for row in flat)]:
        writer.writerow(defused(cell) if isinstance(cell, str) else cell for cell in cells)
    return output.getvalue()
