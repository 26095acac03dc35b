"""A document as a notebook shows it: plain HTML, in the notebook's own style."""

from collections.abc import Sequence
from html import escape

from selfinstruct.reports.formats import one_line
from selfinstruct.reports.tables import Document, TextTable


def notebook_html(document: Document) -> str:
    sentences = (*document.notes, *document.findings, *document.warnings)
    parts = [*map(_table, document.tables), *(f"<p>{_escaped(sentence)}</p>" for sentence in sentences)]
    # These classes keep a notebook from setting what stands between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(table: TextTable) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        html = ""
        for index, cell in enumerate(cells):
            side = "left" if index < table.text_columns else "right"
            html += f'<{tag} style="text-align: {side}; white-space: pre">{_escaped(cell)}</{tag}>'
        return f"<tr>{html}</tr>"

    caption = f'<caption style="text-align: left"><b>{_escaped(table.title)}</b></caption>'
    body = "".join(row("td", cells) for cells in table.rows)
    legend = f"<p><small>{_escaped(table.legend)}</small></p>" if table.legend else ""
    return f"<table>{caption}<thead>{row('th', table.header)}</thead><tbody>{body}</tbody></table>{legend}"


def _escaped(text: str) -> str:
    return escape(one_line(text))
