"""A run's tables as a reader meets them: under a few headings, with like tables of several targets made one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from selfinstruct.core.rows import grouped
from selfinstruct.reports.tables import Document, TextTable

# Each heading, with the names of its tables in order.
_SECTIONS = {
    "Results": ("search", "accuracy", "contrasts", "asking", "prompts"),
    "Length and unanswered responses": ("responses", "study"),
    "Cost": ("cost", "compression"),
    "Further comparisons": ("ranking", "grid", "effects", "targets", "interactions", "slices"),
    "The reasoning in the responses": ("why", "quality", "masked", "sound", "faithfulness", "curve"),
    "Other measures": ("classes", "votes", "probabilities", "measures", "scoring", "draws"),
}
_POSITIONS = {name: position for position, name in enumerate(name for names in _SECTIONS.values() for name in names)}
_HEADINGS = {name: heading for heading, names in _SECTIONS.items() for name in names}


class Section(NamedTuple):
    heading: str
    tables: list[TextTable]


def sections(document: Document) -> list[Section]:
    if not document.has_sections:
        return [Section("", document.tables)]
    shown = [table for table in document.tables if not table.is_extra]
    shown.sort(key=lambda table: _POSITIONS.get(table.name, len(_POSITIONS)))
    merged = map(_merged, grouped(shown, _kind).values())
    by_heading = grouped(merged, lambda table: _HEADINGS.get(table.name, "Other measures"))
    return [Section(*pair) for pair in by_heading.items()]


def further_tables(document: Document) -> list[str]:
    """A sentence on the tables that `sections` leaves out, if it leaves any out."""
    shown = {table.name for table in document.tables if not table.is_extra}
    names = [*dict.fromkeys(table.name for table in document.tables if table.name not in shown), *document.listings]
    return [f"`selfinstruct report RUN --table NAME` also gives: {', '.join(names)}."] if names else []


def _kind(table: TextTable) -> tuple[str, ...]:
    """Each target keeps its own main table, which is the one that a paper quotes."""
    title = table.title if table.name == "accuracy" else table.title.removeprefix(f"{table.target}: ")
    return title, table.name, table.legend, *table.header


def _merged(tables: Sequence[TextTable]) -> TextTable:
    first = tables[0]
    if len(tables) == 1:
        return first
    return replace(
        first,
        title=_kind(first)[0],
        header=["model", *first.header],
        rows=[[table.target, *row] for table in tables for row in table.rows],
        text_columns=first.text_columns + 1,
        context=" ".join(dict.fromkeys(table.context for table in tables)),
    )
