"""Paired comparisons and their verdicts, corrected together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from selfinstruct.analysis.intervals import ALPHA, Difference, holm, paired_difference
from selfinstruct.analysis.looks import LAST_SHARE
from selfinstruct.analysis.power import Shortfall, shortfall
from selfinstruct.analysis.scoreboard import Tally

Verdict = Literal["better", "worse", "equivalent", "undecided"]
Key = TypeVar("Key")


@dataclass(frozen=True, slots=True)
class Comparison:
    """One side's accuracy minus the other's. All but `delta_low` to `delta_high` allow for its whole family."""

    delta: float
    delta_low: float
    delta_high: float
    p_value: float
    p_uncorrected: float
    n_paired: int
    delta_from_scoring: float
    verdict: Verdict
    within_margin: bool
    ruled_out_below: float
    ruled_out_above: float
    more_items: int | None
    more_seeds: int | None


@dataclass(frozen=True, slots=True)
class Contrast:
    target: str
    condition: str
    baseline: str
    comparison: Comparison


@dataclass(frozen=True)
class Paired:
    """A difference before its verdict. So much of it comes `from_scoring` under one rule and not the other."""

    difference: Difference
    from_scoring: float
    is_crossed: bool


def compare_together(
    pairs: Mapping[Key, tuple[Tally, Tally]], clusters: Sequence[int], margin: float
) -> dict[Key, Comparison]:
    """A comparison for each pair that shares any answer, as one family of tests. `margin` is a share, like 0.05."""
    paired = {}
    for key, (first, second) in pairs.items():
        difference = _difference(first, second, clusters)
        if difference:
            from_scoring = difference.delta - float(np.nanmean(first.other - second.other))
            paired[key] = Paired(difference, from_scoring, first.is_crossed)
    return verdicts_of(paired, margin, planned=len(pairs))


def verdicts_of(paired: Mapping[Key, Paired], margin: float, planned: int) -> dict[Key, Comparison]:
    """Test a family of differences, of which so many were `planned`."""
    differences = {key: each.difference for key, each in paired.items()}
    # Holm's steps would let one comparison's next look undo the verdict of another that has stopped.
    may_stop = any(difference.share < 1 for difference in differences.values())
    family = planned if may_stop else len(differences)

    def corrected(p_values: list[float]) -> list[float]:
        return [min(1.0, family * p) for p in p_values] if may_stop else holm(p_values)

    uncorrected = [difference.p_value for difference in differences.values()]
    p_values = corrected(uncorrected)
    p_within = corrected([difference.p_within(margin) for difference in differences.values()])
    comparisons = {}
    for position, (key, difference) in enumerate(differences.items()):
        within_margin = p_within[position] < ALPHA
        verdict = _verdict(difference.delta, p_values[position] < ALPHA, within_margin)
        lacking = Shortfall()
        if verdict == "undecided":
            final_level = ALPHA / family * (LAST_SHARE if may_stop else 1)
            lacking = shortfall(difference.spread, margin, final_level, paired[key].is_crossed)
        below, above = difference.interval(ALPHA / family)
        comparisons[key] = Comparison(
            delta=difference.delta,
            delta_low=difference.low,
            delta_high=difference.high,
            p_value=p_values[position],
            p_uncorrected=uncorrected[position],
            n_paired=difference.spread.items,
            delta_from_scoring=paired[key].from_scoring,
            verdict=verdict,
            within_margin=within_margin,
            ruled_out_below=below,
            ruled_out_above=above,
            more_items=lacking.items,
            more_seeds=lacking.seeds,
        )
    return comparisons


def _difference(first: Tally, second: Tally, clusters: Sequence[int]) -> Difference | None:
    paired = ~np.isnan(first.headline - second.headline)
    drawn_alike = np.array_equal(first.draws[paired], second.draws[paired])
    drawings = [first.draws] if drawn_alike else [first.draws, second.draws]
    return paired_difference(first.headline, second.headline, clusters, drawings, min(first.share, second.share))


def _verdict(delta: float, is_real: bool, within_margin: bool) -> Verdict:
    if is_real:
        return "better" if delta > 0 else "worse"
    return "equivalent" if within_margin else "undecided"
