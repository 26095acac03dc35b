"""A report's tables as plain text cells, which each format then escapes in its own way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from selfinstruct.core.errors import InputError, suggest

Row = TypeVar("Row")
Column = tuple[str, Callable[[Row], str]]  # a heading, and a row's cell


@dataclass
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # these are aligned left, and the rest right
    is_main: bool = True  # the page folds the others away
    name: str = ""  # what `--table` calls it
    legend: str = ""  # what its numbers mean
    context: str = ""  # what was run, for a caption that stands alone


class Headline(NamedTuple):
    answer: str  # which to use, and whether that is real
    evidence: str = ""


@dataclass
class Document:
    title: str
    tables: list[TextTable]
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    setup: list[tuple[str, str]] = field(default_factory=list)  # what was run: a heading, and its text
    headlines: list[Headline] = field(default_factory=list)

    @property
    def opening(self) -> list[str]:
        return [" ".join(filter(None, headline)) for headline in self.headlines]

    @property
    def sentences(self) -> list[str]:
        return [*self.notes, *self.findings, *self.warnings]

    def only(self, name: str) -> "Document":
        """The tables of this name alone, one for each target. The warnings stay."""
        names = dict.fromkeys(table.name for table in self.tables if table.name)
        if name not in names:
            advice = suggest(name, names) if names else "Leave it out."
            raise InputError(f"--table {name}: this report has no such table. {advice}")
        return Document(self.title, [table for table in self.tables if table.name == name], warnings=self.warnings)


def table(
    title: str,
    rows: Sequence[Row],
    columns: Sequence[Column[Row]],
    text_columns: int = 1,
    is_main: bool = True,
    name: str = "",
    legend: str = "",
) -> TextTable:
    """A table of these rows, without the columns that have nothing in them."""
    shown = [column for column in columns if any(map(column[1], rows))]
    body = [[cell(row) for _, cell in shown] for row in rows]
    text_columns = sum(column in shown for column in columns[:text_columns])
    return TextTable(title, [heading for heading, _ in shown], body, text_columns, is_main, name, legend)
