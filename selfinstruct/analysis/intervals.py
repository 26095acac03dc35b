"""Intervals and paired tests for scores that vary with both the item's cluster and the draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from selfinstruct.analysis.spread import Draws, Scores, Spread

ALPHA = 0.05
_SMALLEST_P = 1e-16
# As if a couple more items had disagreed. With few disagreements this follows the exact sign test closely.
PSEUDO_ITEMS = 1.5


def accuracy_interval(
    scores: Scores, clusters: Sequence[int], drawings: Sequence[Draws] = (), alpha: float = ALPHA
) -> tuple[float, float]:
    """Jeffreys' interval, for the number of independent items that would give this spread."""
    spread = Spread.of(scores, clusters, drawings)
    if spread.clusters < 2:
        return 0.0, 1.0
    p = spread.mean
    reach = spread.reach(alpha)
    size = float(spread.clusters)
    if reach > 1e-12:
        size = min(int(np.isfinite(scores).sum()), p * (1 - p) * (special.ndtri(alpha / 2) / reach) ** 2)
    if p in (0, 1):  # the exact bound, since nothing shows how alike a cluster's items are
        bound = (alpha / 2) ** (1 / size)
        return (bound, 1.0) if p else (0.0, 1 - bound)
    low, high = special.betaincinv(p * size + 0.5, (1 - p) * size + 0.5, [alpha / 2, 1 - alpha / 2])
    return min(p, float(low)), max(p, float(high))


@dataclass(frozen=True)
class Difference:
    """A paired difference. `share` is the part of the error that this look at the data may spend."""

    spread: Spread
    share: float = 1.0

    @property
    def delta(self) -> float:
        return self.spread.mean

    @property
    def low(self) -> float:
        return self.interval(ALPHA)[0]

    @property
    def high(self) -> float:
        return self.interval(ALPHA)[1]

    @property
    def p_value(self) -> float:
        """The level at which the interval just reaches zero, so that the two always agree."""
        return self._level_at(abs(self.delta))

    def p_within(self, margin: float) -> float:
        """The level at which the interval just fits within ± `margin`."""
        return self._level_at(margin - abs(self.delta))

    def interval(self, alpha: float) -> tuple[float, float]:
        if self.spread.clusters < 2:
            return -1.0, 1.0
        reach = self.spread.reach(alpha * self.share)
        return max(-1.0, self.delta - reach), min(1.0, self.delta + reach)

    def _level_at(self, distance: float) -> float:
        from scipy.optimize import brentq

        def excess(log_alpha: float) -> float:
            return self.spread.reach(math.exp(log_alpha) * self.share) - distance

        if self.spread.clusters < 2 or excess(-1e-9) >= 0:
            return 1.0
        lowest = math.log(_SMALLEST_P)
        return _SMALLEST_P if excess(lowest) <= 0 else math.exp(brentq(excess, lowest, -1e-9, xtol=1e-8))


def paired_difference(
    first: Scores, second: Scores, clusters: Sequence[int], drawings: Sequence[Draws] = (), share: float = 1.0
) -> Difference | None:
    """`first` minus `second`, on the responses that both have."""
    differences = first - second
    if np.isnan(differences).all():
        return None
    spread = Spread.of(differences, clusters, drawings)
    units = spread.items if spread.by_cluster > 1e-20 else spread.clusters
    gaps = np.abs(np.nanmean(differences[~np.isnan(differences).all(axis=1)], axis=1))
    usual_gap = float((gaps**2).sum() / gaps.sum()) if gaps.any() else 1.0  # of an item on which the two differ
    by_cluster = spread.by_cluster + (PSEUDO_ITEMS * usual_gap / units) ** 2
    return Difference(replace(spread, by_cluster=by_cluster), share)


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]
