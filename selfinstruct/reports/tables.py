"""A report's tables as plain text cells, which each format then escapes in its own way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from selfinstruct.analysis.comparisons import Comparison
from selfinstruct.core.errors import InputError, suggest

Row = TypeVar("Row")
Column = tuple[str, Callable[[Row], str]]  # a heading, and a row's cell


@dataclass
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # these are aligned left, and the rest right
    is_main: bool = False
    name: str = ""  # what `--table` calls it
    legend: str = ""  # what its numbers mean
    context: str = ""  # what was run, for a caption that stands alone

    def explained(self, name: str, legend: str) -> "TextTable":
        return replace(self, name=name, legend=legend)


@dataclass
class Document:
    title: str
    tables: list[TextTable]
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    setup: list[tuple[str, str]] = field(default_factory=list)  # what was run: a heading, and its text

    def only(self, name: str) -> "Document":
        """The tables of this name alone, one for each target. The warnings stay."""
        names = dict.fromkeys(table.name for table in self.tables if table.name)
        if name not in names:
            advice = suggest(name, names) if names else "Leave it out."
            raise InputError(f"--table {name}: this report has no such table. {advice}")
        return Document(self.title, [table for table in self.tables if table.name == name], warnings=self.warnings)


def table(
    title: str, rows: Sequence[Row], columns: Sequence[Column[Row]], text_columns: int = 1, is_main: bool = False
) -> TextTable:
    """A table of these rows, without the columns that have nothing in them."""
    shown = [(name, cell) for name, cell in columns if any(map(cell, rows))]
    body = [[cell(row) for _, cell in shown] for row in rows]
    return TextTable(title, [name for name, _ in shown], body, text_columns, is_main)


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def points(value: float | None) -> str:
    return "" if value is None else f"{100 * value:+.1f}".replace("-0.0", "+0.0")


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.1f}".removesuffix(".0")


def whole(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def p_text(value: float) -> str:
    return "<.001" if value < 0.001 else f"{value:.3f}".removeprefix("0")


class Compared(Protocol):
    """Any row that sets a condition against something."""

    @property
    def condition(self) -> str: ...

    @property
    def comparison(self) -> Comparison | None: ...


def of_comparison(cell: Callable[[Comparison], str]) -> Callable[[Compared], str]:
    return lambda row: cell(row.comparison) if row.comparison else ""


CONDITION: Column[Compared] = ("condition", lambda row: row.condition)
DIFFERENCE: list[Column[Compared]] = [
    ("diff.", of_comparison(lambda found: points(found.delta))),
    ("95% CI", of_comparison(lambda found: f"{points(found.delta_low)}, {points(found.delta_high)}")),
    ("corr. p", of_comparison(lambda found: p_text(found.p_value))),
    ("verdict", of_comparison(lambda found: found.verdict)),
]
