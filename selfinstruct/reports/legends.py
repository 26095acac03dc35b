"""What the numbers of a comparison mean, for the foot of a table."""

from collections import defaultdict
from collections.abc import Sequence

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.core.errors import counted, listed
from selfinstruct.reports.tables import number

RULES = "The stated rule takes the answer that a response states, and the last-word rule takes its last word."
SHARED_ITEMS = "A difference uses only the items that both sides have, so it may not be the gap between two accuracies."


def accuracy(results: Results, rows: Sequence[SummaryRow]) -> str:
    sentences = []
    if any(row.comparison for row in rows):
        sentences.append(f"Diff. is in points, against {baselines(results, rows)}.")
        sentences.append(_correction(results, family_size(results), "comparison"))
        if results.stopped_apart:
            sentences.append(SHARED_ITEMS)
    if results.manifest.labels and any("shots" in row.factors for row in rows):
        sentences.append("Shots count for each class.")
    if any(row.published is not None for row in rows):
        sentences.append("Publ. is the published accuracy.")
    return " ".join(sentences)


def contrasts(results: Results) -> str:
    return f"Diff. is in points of accuracy. {_correction(results, family_size(results), 'comparison')}"


def effects(results: Results) -> str:
    return (
        "Diff. is in points of accuracy, averaged over all the pairs of conditions that differ in this way. "
        + _correction(results, len(results.effects), "pooled effect")
    )


def slices(results: Results, rows: Sequence[SummaryRow]) -> str:
    family = sum(row.comparison is not None for row in results.slices)
    if not family:
        return ""
    correction = _correction(results, family, "sliced comparison")
    return f"Diff. is in points, against {baselines(results, rows)} on the same items. {correction}"


def baselines(results: Results, rows: Sequence[SummaryRow]) -> str:
    """What these rows' differences are from, to follow the word "against"."""
    conditions = results.manifest.conditions
    by_group: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        if row.baseline:
            by_group[conditions[row.condition].group].append(row.baseline)
    groups_of: dict[str, list[str]] = defaultdict(list)
    for group, names in by_group.items():
        their_groups = listed(dict.fromkeys(conditions[name].group for name in names))
        groups_of[names[0] if len(set(names)) == 1 else f"the matching member of {their_groups}"].append(group)
    if len(groups_of) == 1:
        return next(iter(groups_of))
    return "; ".join(f"{baseline} for {listed(groups)}" for baseline, groups in groups_of.items())


def family_size(results: Results) -> int:
    return sum(row.comparison is not None for row in results.summary) + len(results.contrasts)


def _correction(results: Results, family: int, noun: str) -> str:
    margin = f"Equivalent means shown to lie within {number(results.manifest.experiment.margin)} points."
    if family == 1:
        return f"With one {noun}, p needs no correction. {margin}"
    return (
        f"Each 95% interval stands alone, while p and the verdict are corrected for the run's {counted(family, noun)}, "
        f"so p can be far larger than its interval suggests. {margin}"
    )
