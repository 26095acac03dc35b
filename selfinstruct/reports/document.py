"""A run's report: its tables and sentences, in order."""

from selfinstruct.analysis.results import Results
from selfinstruct.reports.judge import judge_notes, judge_tables
from selfinstruct.reports.search import search_notes, search_table, search_verdict
from selfinstruct.reports.sentences import findings, run_notes
from selfinstruct.reports.tables import Document, target_tables


def run_document(results: Results, factor_columns: bool = True) -> Document:
    manifest, tables = results.manifest, []
    for target in manifest["targets"]:
        if rows := [row for row in results.summary if row["target"] == target]:
            tables += target_tables(results, target, rows, factor_columns)
            tables += judge_tables(rows) if "judge" in manifest else []
    found = findings([*results.summary, *results.contrasts], len(manifest["targets"]) > 1)
    if found and len(results.seeds) == 1:
        found.append("With one seed, this holds for these demonstrations only.")
    if "search" in manifest:
        for table in (table for table in tables if table.is_main):
            table.title = f"Test. {table.title}"
        tables, found = [search_table(results), *tables], [search_verdict(results), *found]
    notes = [*search_notes(results), *judge_notes(results), *run_notes(results)]
    return Document(manifest["experiment"]["name"], tables, notes, found)
