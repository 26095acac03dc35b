"""A run's report, whole or short, and the lines that lead it in the terminal and in the forest plot."""

from dataclasses import dataclass

from selfinstruct.analysis.comparisons import Comparison
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.core.errors import counted
from selfinstruct.reports.findings import lever_findings, run_findings, search_finding
from selfinstruct.reports.headlines import best_headlines, contested, standing_words
from selfinstruct.reports.notes import run_warnings
from selfinstruct.reports.numbers import CONDITION, DIFFERENCE, measure_heading, measure_name, named, number, percent
from selfinstruct.reports.run_tables import accuracy_title, run_tables, search_tables
from selfinstruct.reports.tables import Column, Document, Headline, TextTable, table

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
    standing: str = ""


def run_document(results: Results, factor_columns: bool = True, with_faithfulness: bool = True) -> Document:
    """The page gives faithfulness a section of its own."""
    document = _with_headlines(results, run_tables(results, factor_columns), run_findings(results))
    document.notes = list(results.about.notes)
    document.setup = list(results.about.setup)
    if results.probes and with_faithfulness:
        from selfinstruct.reports.faithfulness import faithfulness_document

        part = faithfulness_document(results)
        document.tables += part.tables
        document.findings += part.findings
        document.notes += part.notes
    return document


def short_document(results: Results) -> Document:
    """The best, one table of the leading comparisons, their verdicts, and the warnings."""
    tables = search_tables(results)
    if results.summary:
        tables.append(_overview(results))
    return _with_headlines(results, tables, run_findings(results, brief=True))


def _with_headlines(results: Results, tables: list[TextTable], findings: list[str]) -> Document:
    """Where nothing competes, a report opens with its first finding, or else with its one figure."""
    headlines = [Headline(search_finding(results), lever_findings(results))] if results.about.search else []
    headlines += best_headlines(results)
    if not headlines and findings and (results.comparisons or results.effects):
        headlines = [Headline(findings.pop(0))]
    row = next((row for row in results.summary if row.value is not None), None)
    if not headlines and row:
        value = f"{percent(row.value)}% {measure_name(row.measure)} on {counted(row.items, 'item')}"
        headlines = [Headline(f"{named(row.condition)} has {value}, and no comparison has a verdict.")]
    name = results.about.name
    return Document(name, tables, findings=findings, warnings=run_warnings(results), headlines=headlines)


def _overview(results: Results) -> TextTable:
    plan = results.plan
    lines, folded = condition_lines(results)
    baselines = {line.baseline for line in lines if line.comparison}
    has_one_target = len(plan.targets) == 1
    columns: list[Column[Line]] = [
        CONDITION,
        ("standing", lambda line: line.standing.replace("within the margin", "in margin")),
        ("against", lambda line: (line.baseline or "") if len(baselines) > 1 else ""),
        ("items", lambda line: number(line.row.items) if line.row and results.stopped_apart else ""),
        (measure_heading(results.measure), lambda line: percent(line.row.value) if line.row else ""),
        *DIFFERENCE,
    ]
    title = f"{plan.targets[0] if has_one_target else plan.about.name}: "
    title += accuracy_title(results, results.summary)
    overview = table(f"Test. {title}" if plan.about.search else title, lines, columns, 3)
    if not has_one_target:
        overview.rows = _under_targets(lines, overview.rows)
    legend = []
    if baselines:
        against = f" against {baselines.pop()}" if len(baselines) == 1 else ""
        legend.append(f"Diff. is in points{against}; the margin is {number(plan.margin)}.")
    if results.stopped_apart:
        legend.append("A difference uses only the items that both sides have.")
    if folded:
        legend.append(f"`selfinstruct report` has {counted(len(folded), 'more row')}.")
    overview.legend = " ".join(legend)
    return overview


def _under_targets(lines: list[Line], rows: list[list[str]]) -> list[list[str]]:
    """The rows, indented under a row for each target."""
    grouped = []
    target = None
    for line, row in zip(lines, rows, strict=True):
        if line.target != target:
            target = line.target
            grouped.append([target, *[""] * (len(row) - 1)])
        grouped.append([f"  {row[0]}", *row[1:]])
    return grouped


def condition_lines(results: Results) -> tuple[list[Line], list[Line]]:
    """Each target's conditions, the best first. A large grid's lesser members are in the second list."""
    bests = contested(results)
    leading: list[Line] = []
    folded: list[Line] = []
    for target in results.plan.targets:
        standings = standing_words(bests[target]) if target in bests else {}
        rows = {row.condition: row for row in results.summary if row.target == target}
        order = [name for name in standings | rows if name in rows]
        for place, name in enumerate(order):
            row = rows[name]
            words = results.about.conditions[name]
            line = Line(target, name, words, row.baseline, row.comparison, row, standings.get(name, ""))
            is_folded = row.factors and row.baseline and len(rows) > _MOST_UNFOLDED and place >= _LEADING_MEMBERS
            (folded if is_folded else leading).append(line)
    return leading, folded


def target_lines(results: Results) -> list[Line]:
    rows = [row for row in results.effects if row.target == ALL_TARGETS]
    return [Line(row.target, row.condition, "Over all conditions", row.baseline, row.comparison) for row in rows]


def factor_lines(results: Results) -> list[Line]:
    """Where a grid has several factors, each level against its factor's first. It is named like `grid[shots=2]`."""
    conditions = results.plan.conditions
    whole = {*conditions, *(condition.group for condition in conditions.values())}
    effects = [row for row in results.effects if row.target != ALL_TARGETS and row.condition not in whole]
    later = {row.condition for row in effects}
    lines = []
    for row in effects:
        if row.baseline not in later:
            grid, _, level = row.condition.removesuffix("]").rpartition("[")
            first_level = row.baseline.removeprefix(f"{grid}[").removesuffix("]")
            name = f"{grid}, {level.replace('=', ' ', 1)}"
            lines.append(Line(row.target, name, "", first_level.replace("=", " ", 1), row.comparison))
    return lines
