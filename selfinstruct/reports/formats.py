"""A document in each text format. Users' text stays text in all of them."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from selfinstruct.core.text import defused
from selfinstruct.reports.tables import Document, TextTable

WIDTH = 80


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", text)


def without_escape_codes(text: str) -> str:
    """Text for a terminal, with control characters spelled out. Line breaks and tabs stay."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def terminal(document: Document) -> str:
    output = io.StringIO()
    console = Console(file=output, width=WIDTH, color_system=None, force_jupyter=False)

    def paragraph(sentences: Sequence[str]) -> None:
        if sentences:
            console.print(*(Text(one_line(sentence)) for sentence in sentences), "", sep="\n")

    paragraph([f"{heading}: {text}" for heading, text in document.setup])
    for table in document.tables:
        legend = [Text(one_line(table.legend))] if table.legend else []
        console.print(Text(one_line(table.title)), _terminal_table(table), *legend, "", sep="\n")
    paragraph(document.notes)
    paragraph(document.findings)
    paragraph(document.warnings)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines()).rstrip() + "\n"


def _terminal_table(table: TextTable) -> Table:
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    columns = list(zip(table.header, *table.rows, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    if sum(width + 2 for width in widths) > WIDTH:  # long headings then take two lines
        widths = [max(min(cell_len(name), 8), *map(cell_len, [*name.split(), *cells])) for name, *cells in columns]
    numbers_fit = sum(width + 2 for width in widths[table.text_columns :]) < WIDTH - 10
    for index, (name, width) in enumerate(zip(table.header, widths, strict=True)):
        is_text = index < table.text_columns
        fixed = None if is_text or not numbers_fit else width
        drawn.add_column(Text(one_line(name)), justify="left" if is_text else "right", overflow="fold", width=fixed)
    for row in table.rows:
        drawn.add_row(*(Text(one_line(cell)) for cell in row))
    return drawn


def markdown(document: Document) -> str:
    blocks = [f"# {_escaped(document.title)}"]
    blocks.append("\n".join(f"- **{_escaped(heading)}:** {_escaped(text)}" for heading, text in document.setup))
    blocks += map(markdown_table, document.tables)
    sentences = (*document.notes, *document.findings, *document.warnings)
    blocks.append("\n".join(f"- {_escaped(sentence)}" for sentence in sentences))
    return "\n\n".join(filter(None, blocks)) + "\n"


def markdown_table(table: TextTable) -> str:
    rule = [":--" if index < table.text_columns else "--:" for index in range(len(table.header))]
    rows = [map(_escaped, table.header), rule, *(map(_escaped, row) for row in table.rows)]
    lines = [f"**{_escaped(table.title)}**", "", *(f"| {' | '.join(row)} |" for row in rows)]
    if table.legend:
        lines += ["", _escaped(table.legend)]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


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
