"""A run's report, whole or short: its tables and sentences, in order."""

from collections.abc import Iterator
from dataclasses import replace

from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results
from selfinstruct.reports import legends
from selfinstruct.reports.conditions import group_words
from selfinstruct.reports.findings import headlines, run_findings
from selfinstruct.reports.notes import changed_requests, run_notes, run_warnings
from selfinstruct.reports.overview import Line, leading_lines
from selfinstruct.reports.run_tables import accuracy_title, contrast_table, target_tables
from selfinstruct.reports.search import search_notes, search_table
from selfinstruct.reports.setup import context, run_setup
from selfinstruct.reports.tables import CONDITION, DIFFERENCE, Column, Document, TextTable, number, percent, table

_MOST_CONDITIONS_IN_A_CAPTION = 8


def run_document(results: Results, factor_columns: bool = True) -> Document:
    manifest = results.manifest
    tables: list[TextTable] = []
    for target in manifest.targets:
        rows = [row for row in results.summary if row.target == target]
        if rows:
            tables += _placed(results, target_tables(results, target, rows, factor_columns), target)
    between_targets = [row for row in results.effects if row.target == ALL_TARGETS]
    if between_targets:
        between = contrast_table("Target against target, over all conditions", between_targets, "target")
        tables.append(replace(between.explained("targets", legends.effects(results)), context=context(results)))
    notes = run_notes(results)
    if manifest.search:
        tables = [replace(search_table(manifest.search), context=context(results)), *tables]
        notes = [*search_notes(manifest.search), *notes]
    findings = run_findings(results)
    return Document(manifest.experiment.name, tables, notes, findings, run_warnings(results), run_setup(results))


def short_document(results: Results) -> Document:
    """One table of the leading comparisons, their verdicts, and the warnings."""
    search = results.manifest.search
    tables = [search_table(search)] if search else []
    if results.summary:
        tables.append(_overview(results))
    name = results.manifest.experiment.name
    return Document(name, tables, findings=headlines(results), warnings=run_warnings(results))


def _placed(results: Results, tables: list[TextTable], target: str) -> Iterator[TextTable]:
    """A table may be quoted alone, so it says which target and which items it is about, and how they were asked."""
    manifest = results.manifest
    about = [context(results, target), *changed_requests(results)]
    if manifest.status != "complete":
        about.append("The run is incomplete.")
    groups = dict.fromkeys(condition.group for condition in manifest.conditions.values())
    conditions = []
    if len(groups) <= _MOST_CONDITIONS_IN_A_CAPTION:
        conditions = [f"{group}: {group_words(manifest, group)}." for group in groups]
    for each in tables:
        title = each.title
        if len(manifest.targets) > 1 and each.name != "accuracy":
            title = f"{target}: {title}"
        if manifest.search and each.is_main:
            title = f"Test. {title}"
        yield replace(each, title=title, context=" ".join([*about, *conditions] if each.is_main else about))


def _overview(results: Results) -> TextTable:
    manifest = results.manifest
    lines = leading_lines(results)
    baselines = {line.baseline for line in lines if line.comparison}
    has_one_target = len(manifest.targets) == 1
    columns: list[Column[Line]] = [
        CONDITION,
        ("against", lambda line: (line.baseline or "") if len(baselines) > 1 else ""),
        ("items", lambda line: number(line.items)),
        ("acc.", lambda line: "pooled" if line.is_pooled else percent(line.accuracy)),
        *DIFFERENCE,
    ]
    title = f"{manifest.targets[0] if has_one_target else manifest.experiment.name}: "
    title += accuracy_title(results, results.summary)
    overview = table(f"Test. {title}" if manifest.search else title, lines, columns, 1 + (len(baselines) > 1), True)
    if not has_one_target:
        overview.rows = _under_targets(lines, overview.rows)
    if baselines:
        against = f" against {baselines.pop()}" if len(baselines) == 1 else ""
        overview.legend = f"Diff. is in points{against}; the margin is {number(manifest.experiment.margin)}."
        if results.stopped_apart:
            overview.legend += f" {legends.SHARED_ITEMS}"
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
