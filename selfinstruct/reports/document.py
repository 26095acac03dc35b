"""A run's report: its tables and sentences, in order."""

from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results
from selfinstruct.reports.findings import run_findings
from selfinstruct.reports.judge import judge_notes, judge_tables
from selfinstruct.reports.notes import run_notes
from selfinstruct.reports.run_tables import contrast_table, target_tables
from selfinstruct.reports.search import search_finding, search_notes, search_table
from selfinstruct.reports.tables import Document


def run_document(results: Results, factor_columns: bool = True) -> Document:
    manifest = results.manifest
    tables = []
    for target in manifest.targets:
        rows = [row for row in results.summary if row.target == target]
        if rows:
            tables += target_tables(results, target, rows, factor_columns) + judge_tables(rows)
    between_targets = [row for row in results.effects if row.target == ALL_TARGETS]
    if between_targets:
        tables.append(contrast_table("Target against target, over all conditions", between_targets, "target"))
    notes = [*judge_notes(results), *run_notes(results)]
    findings = run_findings(results)
    if manifest.search:
        for table in tables:
            if table.is_main:
                table.title = f"Test. {table.title}"
        tables = [search_table(manifest.search), *tables]
        notes = [*search_notes(manifest.search), *notes]
        findings = [search_finding(manifest.search, results), *findings]
    return Document(manifest.experiment.name, tables, notes, findings)
