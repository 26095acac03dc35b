"""Accuracy and its differences on each slice of the items, such as each genre."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from selfinstruct.analysis.comparisons import Comparison, Tally, compare_together
from selfinstruct.analysis.intervals import accuracy_interval
from selfinstruct.analysis.plan import Plan
from selfinstruct.core.types import Place


@dataclass(frozen=True, slots=True)
class SliceRow:
    column: str
    value: str
    target: str
    condition: str
    n: int
    accuracy: float
    ci_low: float
    ci_high: float
    baseline: str | None
    comparison: Comparison | None


def slice_rows(plan: Plan, tallies: Mapping[Place, Tally], clusters: Sequence[int]) -> list[SliceRow]:
    """A row for each slice, target and condition. All of their comparisons are corrected together."""
    members: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, item in enumerate(plan.items):
        for column_and_value in (item.columns or {}).items():
            members[column_and_value].append(row)
    parts = {(name, place): tally.only(members[name]) for name in sorted(members) for place, tally in tallies.items()}
    baselines = {name: condition.baseline for name, condition in plan.conditions.items()}
    pairs = {}
    for (name, (target, condition)), part in parts.items():
        baseline = parts.get((name, (target, baselines[condition] or "")))
        if baseline:
            pairs[name, (target, condition)] = part, baseline
    comparisons = compare_together(pairs, clusters, plan.margin / 100)

    rows = []
    for (name, place), part in parts.items():
        if part.value is not None:
            interval = accuracy_interval(part.headline, clusters, part.drawings, part.look.level())
            against = baselines[place[1]], comparisons.get((name, place))
            rows.append(SliceRow(*name, *place, part.items, part.value, *interval, *against))
    return rows
