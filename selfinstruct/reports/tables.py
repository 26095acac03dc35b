"""A report's tables as plain text cells, which each format then escapes in its own way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import TypeVar

from selfinstruct.core.errors import InputError, suggest

Row = TypeVar("Row")
Column = tuple[str, Callable[[Row], str]]  # a heading, and a row's cell


@dataclass
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # these are aligned left, and the rest right
    name: str = ""  # what `--table` calls it
    legend: str = ""  # what its numbers mean
    context: str = ""  # what was run, for a caption that stands alone
    target: str = ""  # where it is about one target of a run
    is_extra: bool = False  # it repeats other tables, so it is shown only in LaTeX and by name


@dataclass(frozen=True)
class Headline:
    answer: str  # one sentence
    evidence: str = ""
    question: str = ""
    subject: str = ""  # the target or the run that it is about, where there are several

    @property
    def text(self) -> str:
        return " ".join(filter(None, [self.question, self.answer, self.evidence]))


@dataclass
class Document:
    title: str
    tables: list[TextTable]
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    setup: list[tuple[str, str]] = field(default_factory=list)  # what was run: a heading, and its text
    headlines: list[Headline] = field(default_factory=list)
    listings: dict[str, Callable[[], list[TextTable]]] = field(default_factory=dict)  # made only when asked for
    methods: list[str] = field(default_factory=list)  # paragraphs for a paper
    has_sections: bool = False  # whether its tables stand under headings

    @property
    def opening(self) -> list[str]:
        """The headlines as paragraphs, with a line before each new subject."""
        lines = []
        for subject, headlines in self.by_subject:
            lines += [f"{subject}:"] if subject else []
            lines += [headline.text for headline in headlines]
        return lines

    @property
    def by_subject(self) -> list[tuple[str, list[Headline]]]:
        return [(subject, list(own)) for subject, own in groupby(self.headlines, lambda each: each.subject)]

    @property
    def sentences(self) -> list[str]:
        return [*self.notes, *self.findings, *self.warnings]

    def only(self, name: str) -> "Document":
        """The tables of this name alone, one for each target. The warnings stay."""
        if name == "methods" and self.methods:
            return Document(self.title, [], methods=self.methods)
        if name in self.listings:
            return Document(self.title, self.listings[name](), warnings=self.warnings)
        names = [*dict.fromkeys(table.name for table in self.tables if table.name), *self.listings]
        names += ["methods"] if self.methods else []
        if name not in names:
            advice = suggest(name, names) if names else "Leave it out."
            raise InputError(f"--table {name}: this report has no such table. {advice}")
        return Document(self.title, [table for table in self.tables if table.name == name], warnings=self.warnings)


def table(
    title: str,
    rows: Sequence[Row],
    columns: Sequence[Column[Row]],
    text_columns: int = 1,
    name: str = "",
    legend: str = "",
    is_extra: bool = False,
) -> TextTable:
    """A table of these rows, without the columns that have nothing in them."""
    shown = [column for column in columns if any(map(column[1], rows))]
    body = [[cell(row) for _, cell in shown] for row in rows]
    text_columns = sum(column in shown for column in columns[:text_columns])
    header = [heading for heading, _ in shown]
    return TextTable(title, header, body, text_columns, name, legend, is_extra=is_extra)


def under_headings(rows: Sequence[list[str]], headings: Sequence[str]) -> list[list[str]]:
    """The rows, indented under a row for each new heading. `headings` has one for each row."""
    if not any(headings):
        return list(rows)
    indented = []
    for heading, own in groupby(zip(headings, rows, strict=True), lambda pair: pair[0]):
        if heading:
            indented.append([heading, *[""] * (len(rows[0]) - 1)])
        indented += [[f"  {row[0]}", *row[1:]] if heading else row for _, row in own]
    return indented


def heading_rows(rows: Sequence[list[str]]) -> list[int]:
    """The positions of the rows that `under_headings` added."""
    indents = pairwise(row[0].startswith("  ") for row in rows)
    return [index for index, pair in enumerate(indents) if pair == (False, True) and not any(rows[index][1:])]
