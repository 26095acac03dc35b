"""A run's report, whole or short, and the comparisons that lead it in the terminal and in the forest plot."""

from dataclasses import dataclass

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.reports.descriptions import condition_words, group_words, run_setup
from selfinstruct.reports.findings import folded_members, run_findings
from selfinstruct.reports.notes import run_notes, run_warnings
from selfinstruct.reports.numbers import CONDITION, DIFFERENCE, PAIRED, SHARED_ITEMS, number, percent
from selfinstruct.reports.run_tables import accuracy_title, run_tables, search_tables
from selfinstruct.reports.tables import Column, Document, TextTable, table


@dataclass(frozen=True)
class Line:
    """A condition against its baseline, or else a pooled effect, which has no row of the summary."""

    target: str
    condition: str
    description: str
    baseline: str | None
    comparison: Comparison | None
    row: SummaryRow | None = None


def run_document(results: Results, factor_columns: bool = True) -> Document:
    name = results.manifest.experiment.name
    tables = run_tables(results, factor_columns)
    return Document(name, tables, run_notes(results), run_findings(results), run_warnings(results), run_setup(results))


def short_document(results: Results) -> Document:
    """One table of the leading comparisons, their verdicts, and the warnings."""
    name = results.manifest.experiment.name
    tables = search_tables(results)
    if results.summary:
        tables.append(_overview(results))
    return Document(name, tables, findings=run_findings(results, brief=True), warnings=run_warnings(results))


def _overview(results: Results) -> TextTable:
    manifest = results.manifest
    lines = leading_lines(results)
    baselines = {line.baseline for line in lines if line.comparison}
    has_one_target = len(manifest.targets) == 1
    columns: list[Column[Line]] = [
        CONDITION,
        ("against", lambda line: (line.baseline or "") if len(baselines) > 1 else ""),
        ("items", lambda line: number(line.row.n) if line.row and results.stopped_apart else ""),
        ("acc.", lambda line: percent(line.row.accuracy) if line.row else "pooled"),
        *([PAIRED] if results.stopped_apart else []),
        *DIFFERENCE,
    ]
    title = f"{manifest.targets[0] if has_one_target else manifest.experiment.name}: "
    title += accuracy_title(results, results.summary)
    overview = table(f"Test. {title}" if manifest.search else title, lines, columns, 1 + (len(baselines) > 1))
    if not has_one_target:
        overview.rows = _under_targets(lines, overview.rows)
    if baselines:
        against = f" against {baselines.pop()}" if len(baselines) == 1 else ""
        overview.legend = f"Diff. is in points{against}; the margin is {number(manifest.experiment.margin)}."
        if results.stopped_apart:
            overview.legend += f" {SHARED_ITEMS}"
    return overview


def _under_targets(lines: list[Line], rows: list[list[str]]) -> list[list[str]]:
    """The rows, indented under a row for each target."""
    grouped = []
    target = None
    for line, row in zip(lines, rows, strict=True):
        if line.target != target:
            target = line.target
            grouped.append(["targets" if target == ALL_TARGETS else target, *[""] * (len(row) - 1)])
        grouped.append([f"  {row[0]}", *row[1:]])
    return grouped


def leading_lines(results: Results) -> list[Line]:
    """For each target its grids and its other conditions; then target against target."""
    folded = folded_members(results)
    grids = _grids(results)
    lines = []
    for target in results.manifest.targets:
        effects = [row for row in results.effects if row.target == target]
        rows = [row for row in results.summary if row.target == target and row.condition not in folded]
        lines += [_pooled(row, _grid_words(results, row)) for row in effects if row.condition in grids]
        lines += [_line(results, row) for row in rows]
        if not _pools_against_a_baseline(results):
            lines += [line for line in _levels(results) if line.target == target]
    return lines + [_pooled(row, "Over all conditions") for row in results.effects if row.target == ALL_TARGETS]


def factor_lines(results: Results) -> list[Line]:
    """The effects of a large grid's factors, unless they lead."""
    return _levels(results) if _pools_against_a_baseline(results) else []


def member_lines(results: Results) -> list[Line]:
    """The conditions that the leading lines leave out."""
    folded = folded_members(results)
    return [_line(results, row) for row in results.summary if row.condition in folded]


def _line(results: Results, row: SummaryRow) -> Line:
    words = condition_words(results.manifest, row.condition)
    return Line(row.target, row.condition, words, row.baseline, row.comparison, row)


def _pooled(row: Contrast, words: str) -> Line:
    return Line(row.target, row.condition, words, row.baseline, row.comparison)


def _grids(results: Results) -> set[str]:
    return {condition.group for condition in results.manifest.conditions.values() if condition.factors}


def _pools_against_a_baseline(results: Results) -> bool:
    return bool(_grids(results) & {row.condition for row in results.effects})


def _grid_words(results: Results, row: Contrast) -> str:
    """A baseline that is a grid has no line of its own, so it is described here."""
    words = group_words(results.manifest, row.condition)
    if row.baseline in _grids(results) - {row.condition}:
        words += f". Its baseline, {row.baseline}: {group_words(results.manifest, row.baseline)}"
    return words


def _levels(results: Results) -> list[Line]:
    """In a large grid, each level against its factor's first. A level is named like `grid[shots=2]`."""
    if not folded_members(results):
        return []
    grids = _grids(results)
    effects = [row for row in results.effects if row.target != ALL_TARGETS and row.condition not in grids]
    later = {row.condition for row in effects}
    lines = []
    for row in effects:
        if row.baseline not in later:
            grid, _, level = row.condition.removesuffix("]").rpartition("[")
            first_level = row.baseline.removeprefix(f"{grid}[").removesuffix("]")
            name = f"{grid}, {level.replace('=', ' ', 1)}"
            lines.append(Line(row.target, name, "", first_level.replace("=", " ", 1), row.comparison))
    return lines
