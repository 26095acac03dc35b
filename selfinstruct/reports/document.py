"""A run's report, whole or short, and the lines that lead it in the terminal and in the forest plot."""

import math
from dataclasses import dataclass

from selfinstruct.analysis.comparisons import Comparison
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.core.errors import counted
from selfinstruct.core.rows import grouped
from selfinstruct.reports.findings import run_findings
from selfinstruct.reports.headlines import closing_headlines, run_headlines
from selfinstruct.reports.methods import methods_paragraph
from selfinstruct.reports.mistakes import label_error_finding, listings
from selfinstruct.reports.notes import run_warnings
from selfinstruct.reports.numbers import (
    DIFFERENCE,
    SIGNIFICANCE,
    UNEQUAL_ITEMS,
    in_words,
    measure_heading,
    measure_name,
    named,
    number,
    percent,
)
from selfinstruct.reports.run_tables import accuracy_title, run_tables, search_tables
from selfinstruct.reports.tables import Column, Document, Headline, TextTable, table, under_headings

_MOST_UNFOLDED = 8  # conditions of one target
_LEADING_MEMBERS = 5


@dataclass(frozen=True)
class Line:
    """A condition against its baseline, or else a pooled effect, which has no row of the summary."""

    target: str
    condition: str
    description: str
    baseline: str | None
    comparison: Comparison | None
    row: SummaryRow | None = None
    heading: str = ""  # lines under one heading have the same target and baseline, so they can be ranked


def run_document(results: Results, factor_columns: bool = True, with_faithfulness: bool = True) -> Document:
    """The page gives faithfulness a section of its own."""
    document = _with_headlines(results, run_tables(results, factor_columns), run_findings(results))
    document.findings += label_error_finding(results)
    document.notes = list(results.about.notes)
    document.setup = list(results.about.setup)
    document.listings = listings(results)
    document.methods = [methods_paragraph(results)]
    document.has_sections = True
    if results.probes and with_faithfulness:
        from selfinstruct.reports.faithfulness import faithfulness_document

        part = faithfulness_document(results)
        document.tables += part.tables
        document.findings += part.findings
        document.notes += part.notes
    return document


def short_document(results: Results) -> Document:
    """The headlines, one table of the conditions, and the warnings."""
    tables = search_tables(results)
    if results.summary:
        tables.append(_overview(results))
    return _with_headlines(results, tables, run_findings(results, brief=True))


def _with_headlines(results: Results, tables: list[TextTable], findings: list[str]) -> Document:
    """Where nothing competes, a report opens with its first finding, or else with its one figure."""
    headlines = run_headlines(results)
    if not headlines and (results.comparisons or results.effects):
        headlines = [Headline(first) for first in run_findings(results)[:1]]
    row = next((row for row in results.summary if row.value is not None), None)
    if not headlines and row:
        value = f"{percent(row.value)}% {measure_name(row.measure)} on {counted(row.items, 'item')}"
        headlines = [Headline(f"{named(row.condition)} has {value}, and no comparison has a verdict.")]
    headlines += closing_headlines(results)
    findings = [finding for finding in findings if Headline(finding) not in headlines]
    name = results.about.name
    return Document(name, tables, findings=findings, warnings=run_warnings(results), headlines=headlines)


def _overview(results: Results) -> TextTable:
    plan = results.plan
    lines, folded = condition_lines(results)
    baselines = {line.baseline or "" for line in lines if line.comparison}
    has_one_target = len(plan.targets) == 1
    columns: list[Column[Line]] = [
        ("condition", lambda line: in_words(line.condition)),
        ("items", lambda line: number(line.row.items) if line.row and results.stopped_apart else ""),
        (measure_heading(results.measure), lambda line: percent(line.row.value) if line.row else ""),
        *DIFFERENCE,
    ]
    title = f"{plan.targets[0] if has_one_target else plan.about.name}: "
    title += accuracy_title(results, results.summary)
    overview = table(f"Test. {title}" if plan.about.search else title, lines, columns)
    overview.rows = under_headings(overview.rows, [line.heading for line in lines])
    legend = []
    if baselines:
        against = f" against {named(baselines.pop())}" if len(baselines) == 1 else ""
        legend.append(f"Diff. is in points{against}. {SIGNIFICANCE}")
    if any(line.comparison and line.comparison.verdict == "equivalent" for line in lines):
        legend.append(f"Equivalent means that the 95% CI lies within ±{number(plan.margin)} points.")
    if results.stopped_apart:
        legend.append(UNEQUAL_ITEMS)
    if folded:
        legend.append(f"`selfinstruct report` has {counted(len(folded), 'more row')}.")
    overview.legend = " ".join(legend)
    return overview


def condition_lines(results: Results) -> tuple[list[Line], list[Line]]:
    """Each baseline, followed by the conditions that are compared with it, from the largest gain down.

    A large grid's lesser members are in the second list, unless they are recommended.
    """
    recommended = {(best.target, best.recommended) for best in results.best}
    leading: list[Line] = []
    folded: list[Line] = []
    for target in results.plan.targets:
        lines = _ordered_lines(results, [row for row in results.summary if row.target == target])
        members = sorted((line for line in lines if line.row and line.row.factors and line.baseline), key=_loss)
        lesser = {line.condition for line in members[_LEADING_MEMBERS:]} if len(lines) > _MOST_UNFOLDED else set()
        for line in lines:
            is_folded = line.condition in lesser and (target, line.condition) not in recommended
            (folded if is_folded else leading).append(line)
    return leading, folded


def _ordered_lines(results: Results, rows: list[SummaryRow]) -> list[Line]:
    """A comparison that stopped early rests on other items than the rest, so it gets a heading of its own."""
    baselines = {row.baseline for row in rows if row.baseline}
    by_baseline = grouped(rows, lambda row: row.baseline or (row.condition if row.condition in baselines else ""))
    lines = []
    for baseline, own in sorted(by_baseline.items(), key=lambda pair: bool(pair[0])):
        against = f"against {in_words(baseline)}" if baseline and len(baselines) > 1 else ""
        most_items = max((row.comparison.n_paired for row in own if row.comparison), default=0)
        for has_fewer, note in ((False, ""), (True, "on fewer items")):
            heading = _heading(results, own[0].target, against, note)
            part = [_line(results, row, heading) for row in own if _stopped_before(row, most_items) == has_fewer]
            lines += sorted(part, key=_loss)
    return lines


def _line(results: Results, row: SummaryRow, heading: str) -> Line:
    description = results.about.conditions[row.condition]
    return Line(row.target, row.condition, description, row.baseline, row.comparison, row, heading)


def _stopped_before(row: SummaryRow, items: int) -> bool:
    return bool(row.comparison and row.comparison.stopped_early and row.comparison.n_paired < items)


def _loss(line: Line) -> float:
    """Sorts a baseline first, and a condition without a verdict last."""
    if line.comparison:
        return -line.comparison.delta
    return math.inf if line.baseline else -math.inf


def _heading(results: Results, target: str, *further: str) -> str:
    parts = [f"on {target}" if len(results.plan.targets) > 1 else "", *further]
    text = ", ".join(filter(None, parts))
    return text[:1].upper() + text[1:]


def target_lines(results: Results) -> list[Line]:
    rows = [row for row in results.effects if row.target == ALL_TARGETS]
    return [Line(row.target, row.condition, "Over all conditions", row.baseline, row.comparison) for row in rows]


def factor_lines(results: Results) -> list[Line]:
    """Where a grid has several factors, each level against its factor's first. It is named like `grid[shots=2]`."""
    conditions = results.plan.conditions
    whole = {*conditions, *(condition.group for condition in conditions.values())}
    effects = [row for row in results.effects if row.target != ALL_TARGETS and row.condition not in whole]
    later = {row.condition for row in effects}
    firsts = [row for row in effects if row.baseline not in later]
    return [
        Line(row.target, row.condition, "", row.baseline, row.comparison, heading=_heading(results, row.target))
        for row in firsts
    ]
