"""Intervals and paired tests for scores that vary with both the item's cluster and the seed.

A score matrix has a row for each item and a column for each seed, with NaN where there is no response.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

ALPHA = 0.05
_SMALLEST_P = 1e-16
# As if a couple more items had disagreed. With few disagreements this follows the exact sign test closely.
_PSEUDO_ITEMS = 1.5

Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Difference:
    delta: float
    low: float
    high: float
    p_value: float
    items: int


def _t(groups: int, alpha: float) -> float:
    return float(-special.stdtrit(groups - 1, alpha / 2))


@dataclass
class _Spread:
    """The mean, and its variance as seen between clusters, between seeds, and in their interplay."""

    mean: float
    items: int
    clusters: int
    seeds: int
    by_cluster: float = 0.0
    by_seed: float = 0.0
    interplay: float = 0.0

    @classmethod
    def of(cls, scores: Scores, clusters: Sequence[int]) -> "_Spread":
        seen = ~np.isnan(scores)
        rows, columns = seen.any(axis=1), seen.any(axis=0)
        scores = scores[rows][:, columns]
        names, cluster_of = np.unique(np.asarray(clusters)[rows], return_inverse=True)
        spread = cls(float(np.nanmean(scores)), len(scores), len(names), scores.shape[1])
        c, s = spread.clusters, spread.seeds
        totals = np.zeros((c, s))
        np.add.at(totals, cluster_of, np.nan_to_num(scores - spread.mean) / seen.sum())
        if c > 1:
            spread.by_cluster = float((totals.sum(axis=1) ** 2).sum() * c / (c - 1))
        if c > 1 and s > 1:
            spread.by_seed = float((totals.sum(axis=0) ** 2).sum() * s / (s - 1))
            rest = totals - totals.mean(axis=0) - totals.mean(axis=1, keepdims=True)
            spread.interplay = float((rest**2).sum() * c * s / ((c - 1) * (s - 1)))
        return spread

    def margin(self, alpha: float) -> float:
        """Each source is weighted by its own t quantile, since three seeds say little about all seeds."""
        t_cluster = _t(self.clusters, alpha)
        square = t_cluster**2 * self.by_cluster
        if self.seeds > 1:
            t_seed = _t(self.seeds, alpha)
            # The interplay is in both variances, so it is taken out of one.
            square += t_seed * max(0.0, t_seed * self.by_seed - min(t_seed, t_cluster) * self.interplay)
        return math.sqrt(square)


def accuracy_interval(scores: Scores, clusters: Sequence[int]) -> tuple[float, float]:
    """Jeffreys' interval, for the number of independent items that would give this margin."""
    spread = _Spread.of(scores, clusters)
    if spread.clusters < 2:
        return 0.0, 1.0
    p, margin = spread.mean, spread.margin(ALPHA)
    size = float(spread.clusters)
    if margin > 1e-12:
        size = min(int(np.isfinite(scores).sum()), p * (1 - p) * (special.ndtri(ALPHA / 2) / margin) ** 2)
    if p in (0, 1):  # the exact bound, since nothing shows how alike a cluster's items are
        reach = (ALPHA / 2) ** (1 / size)
        return (reach, 1.0) if p else (0.0, 1 - reach)
    low, high = special.betaincinv(p * size + 0.5, (1 - p) * size + 0.5, [ALPHA / 2, 1 - ALPHA / 2])
    return min(p, float(low)), max(p, float(high))


def paired_difference(first: Scores, second: Scores, clusters: Sequence[int]) -> Difference | None:
    """`first` minus `second`, on the responses that both have."""
    differences = first - second
    if np.isnan(differences).all():
        return None
    spread = _Spread.of(differences, clusters)
    delta = spread.mean
    if spread.clusters < 2:
        return Difference(delta, -1.0, 1.0, 1.0, spread.items)
    units = spread.items if spread.by_cluster > 1e-20 else spread.clusters
    gaps = np.abs(np.nanmean(differences[~np.isnan(differences).all(axis=1)], axis=1))
    usual_gap = float((gaps**2).sum() / gaps.sum()) if gaps.any() else 1.0  # of an item on which the two differ
    spread.by_cluster += (_PSEUDO_ITEMS * usual_gap / units) ** 2
    margin = spread.margin(ALPHA)
    return Difference(delta, max(-1.0, delta - margin), min(1.0, delta + margin), _p_value(spread), spread.items)


def _p_value(spread: _Spread) -> float:
    """The level at which the interval just reaches zero, so that the two always agree."""
    from scipy.optimize import brentq

    def excess(log_alpha: float) -> float:
        return spread.margin(math.exp(log_alpha)) - abs(spread.mean)

    if excess(-1e-9) >= 0:
        return 1.0
    lowest = math.log(_SMALLEST_P)
    return _SMALLEST_P if excess(lowest) <= 0 else math.exp(brentq(excess, lowest, -1e-9, xtol=1e-8))


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]


DISAGREEMENT = 0.25
CLUSTER_CORRELATION = 0.1


def detectable_difference(items: int, clusters: int, comparisons: int) -> float:
    """The smallest difference found four times in five, if seeds do not differ; see the constants above."""
    if clusters < 2:
        return 1.0
    variance = DISAGREEMENT / items * (1 + CLUSTER_CORRELATION * (items / clusters - 1)) + (_PSEUDO_ITEMS / items) ** 2
    return min(1.0, (_t(clusters, ALPHA / max(1, comparisons)) + _t(clusters, 0.4)) * math.sqrt(variance))
