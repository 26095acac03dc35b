"""Paired comparisons, corrected together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from selfinstruct.analysis.intervals import holm, paired_difference
from selfinstruct.analysis.scoreboard import Tally

Key = TypeVar("Key")


@dataclass(frozen=True, slots=True)
class Comparison:
    """One side's accuracy minus the other's. `p_value` is corrected for its whole family."""

    delta: float
    delta_low: float
    delta_high: float
    p_value: float
    p_uncorrected: float
    n_paired: int
    delta_from_scoring: float


@dataclass(frozen=True, slots=True)
class Contrast:
    target: str
    condition: str
    baseline: str
    comparison: Comparison


def compare_together(pairs: Mapping[Key, tuple[Tally, Tally]], clusters: Sequence[int]) -> dict[Key, Comparison]:
    """A comparison for each pair that shares any answer, as one family of tests."""
    found = {
        key: paired_difference(first.headline, second.headline, clusters) for key, (first, second) in pairs.items()
    }
    differences = {key: difference for key, difference in found.items() if difference}
    corrected = holm([difference.p_value for difference in differences.values()])
    comparisons = {}
    for (key, difference), p_value in zip(differences.items(), corrected, strict=True):
        first, second = pairs[key]
        comparisons[key] = Comparison(
            delta=difference.delta,
            delta_low=difference.low,
            delta_high=difference.high,
            p_value=p_value,
            p_uncorrected=difference.p_value,
            n_paired=difference.items,
            delta_from_scoring=difference.delta - float(np.nanmean(first.other - second.other)),
        )
    return comparisons
