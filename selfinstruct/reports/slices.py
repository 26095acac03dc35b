"""A table for each column of `data.slices`."""

from collections import defaultdict
from collections.abc import Sequence

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.slices import SliceRow
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.reports import legends
from selfinstruct.reports.tables import CONDITION, DIFFERENCE, Column, TextTable, percent, table


def slice_tables(results: Results, target: str, rows: Sequence[SummaryRow]) -> list[TextTable]:
    by_column = defaultdict(list)
    for row in results.slices:
        if row.target == target:
            by_column[row.column].append(row)
    tables = []
    for column, own in by_column.items():
        columns: list[Column[SliceRow]] = [
            (column, lambda row: row.value or "(blank)"),
            CONDITION,
            ("items", lambda row: f"{row.n:,}"),
            ("acc.", lambda row: percent(row.accuracy)),
            *DIFFERENCE,
        ]
        sliced = table(f"Accuracy in %, for each {column}", own, columns, text_columns=2, is_main=True)
        tables.append(sliced.explained("slices", legends.slices(results, rows)))
    return tables
