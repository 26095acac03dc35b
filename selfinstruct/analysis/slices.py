"""Accuracies and differences for each value of a column."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from selfinstruct.analysis.comparisons import Comparison, compare_together
from selfinstruct.analysis.intervals import ALPHA, accuracy_interval
from selfinstruct.analysis.scoreboard import Tally
from selfinstruct.core.rows import RunRecord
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


def slice_rows(record: RunRecord, tallies: Mapping[Place, Tally], clusters: Sequence[int]) -> list[SliceRow]:
    """A row for each slice, target and condition. All of their comparisons are one family."""
    members: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, item in enumerate(record.items):
        for column_and_value in (item.slices or {}).items():
            members[column_and_value].append(row)
    parts = {(name, place): tally.only(members[name]) for name in sorted(members) for place, tally in tallies.items()}
    baselines = {name: condition.baseline for name, condition in record.manifest.conditions.items()}
    pairs = {}
    for (name, (target, condition)), part in parts.items():
        baseline = parts.get((name, (target, baselines[condition] or "")))
        if baseline:
            pairs[name, (target, condition)] = part, baseline
    comparisons = compare_together(pairs, clusters, record.manifest.experiment.margin / 100)

    rows = []
    for (name, place), part in parts.items():
        items = int((~np.isnan(part.headline)).any(axis=1).sum())
        if items:
            accuracy = float(np.nanmean(part.headline))
            interval = accuracy_interval(part.headline, clusters, [part.draws], ALPHA * part.share)
            against = baselines[place[1]], comparisons.get((name, place))
            rows.append(SliceRow(*name, *place, items, accuracy, *interval, *against))
    return rows
