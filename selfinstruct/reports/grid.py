"""A grid's accuracies pivoted, as a paper would show them: one factor's levels become the columns."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.reports import legends
from selfinstruct.reports.tables import TextTable, number, percent, points

_MARKS = {"better": "*", "worse": "*", "equivalent": "=", "undecided": ""}


def grid_tables(results: Results, rows: Sequence[SummaryRow]) -> list[TextTable]:
    uses = Counter(factor for row in rows for factor in row.factors)
    if not uses:
        return []
    across = max(uses, key=lambda factor: (uses[factor], factor in ("shots", "examples")))
    members = [row for row in rows if across in row.factors]
    down = list(dict.fromkeys(factor for row in members for factor in row.factors if factor != across))
    levels = list(dict.fromkeys(row.factors[across] for row in members))

    cells: dict[tuple[str, ...], dict[object, str]] = defaultdict(dict)
    for row in members:
        group = results.manifest.conditions[row.condition].group
        names = (group, *(str(row.factors.get(factor, "")) for factor in down))
        cells[names][row.factors[across]] = _cell(row)
    header = ["condition", *down, *(f"{across} {level}" for level in levels)]
    body = [[*names, *(by_level.get(level, "") for level in levels)] for names, by_level in cells.items()]
    legend = _legend(results, members, [row for row in rows if not row.factors])
    return [TextTable(f"Accuracy in %, by {across}", header, body, 1 + len(down), True).explained("grid", legend)]


def _cell(row: SummaryRow) -> str:
    found = row.comparison
    difference = f" ({points(found.delta)}{_MARKS[found.verdict]})" if found else ""
    return percent(row.accuracy) + difference


def _legend(results: Results, members: Sequence[SummaryRow], others: Sequence[SummaryRow]) -> str:
    sentences = []
    if any(row.comparison for row in members):
        sentences.append(
            f"In brackets is the difference in points against {legends.baselines(results, members)}: * marks one that "
            f"is real (corrected p under .05), and = one shown to lie within "
            f"{number(results.manifest.experiment.margin)} points. The rest are undecided."
        )
    if results.manifest.labels and any("shots" in row.factors for row in members):
        sentences.append("Shots count for each class.")
    if others:
        accuracies = ", ".join(f"{row.condition} {percent(row.accuracy)}" for row in others)
        sentences.append(f"Outside the grid: {accuracies}.")
    return " ".join(sentences)
