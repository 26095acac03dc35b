"""How far a mean score would move with other items, and with other demonstrations.

Scores have a row for each item and a column for each seed, with NaN where there is no response. `Draws` has the same
shape, and says under which draw of demonstrations each was made. So a thousand draws take no more room than one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

Scores = NDArray[np.float64]
Draws = NDArray[np.int64]


def t_quantile(groups: float, alpha: float) -> float:
    return float(-special.stdtrit(groups - 1, alpha / 2))


@dataclass(frozen=True)
class BetweenDraws:
    """The mean's variance as seen between the draws' totals. It holds the `interplay` of draws and clusters."""

    count: float
    variance: float
    interplay: float
    weight: float = 0.0  # the share of one draw's own variance that reaches the mean

    def deviation(self, alpha: float) -> tuple[float, float, float]:
        """The standard deviation of the draws' true scores, between the ends of its interval."""
        freedom = self.count - 1
        lowest = self.variance * freedom / special.chdtri(freedom, alpha / 2)
        # Totals that agree more than the items allow do so by chance, which must not shrink the interval to nothing.
        highest = max(self.variance, self.interplay) * freedom / special.chdtri(freedom, 1 - alpha / 2)
        variances = [max(0.0, total - self.interplay) / self.weight for total in (lowest, self.variance, highest)]
        low, middle, high = (min(0.5, math.sqrt(variance)) for variance in variances)
        return low, middle, high


@dataclass(frozen=True)
class Spread:
    """A mean, and its variance as seen between clusters and between draws."""

    mean: float
    items: int
    clusters: float
    by_cluster: float = 0.0
    by_draw: tuple[BetweenDraws, ...] = ()  # two where runs that drew differently are compared

    @classmethod
    def of(cls, scores: Scores, clusters: Sequence[int], drawings: Sequence[Draws] = ()) -> "Spread":
        """Without `drawings`, each seed is one draw."""
        rows, columns = np.nonzero(~np.isnan(scores))
        values = scores[rows, columns]
        mean = float(values.mean())
        residuals = (values - mean) / len(values)
        cluster_of = _numbered(np.asarray(clusters)[rows])
        count = int(cluster_of.max()) + 1
        items = len(np.unique(rows))
        if count < 2:
            return cls(mean, items, count)
        by_cluster = _squared_totals(cluster_of, residuals) * count / (count - 1)
        groupings = [_numbered(draws[rows, columns]) for draws in drawings] or [_numbered(columns)]
        by_draw = tuple(_between(draw_of, cluster_of, residuals) for draw_of in groupings if draw_of.any())
        return cls(mean, items, count, by_cluster, by_draw)

    def reach(self, alpha: float) -> float:
        """Half an interval's width. Each source has its own t quantile, as three draws say little about all."""
        t_cluster = t_quantile(self.clusters, alpha)
        square = t_cluster**2 * self.by_cluster
        for part in self.by_draw:
            t_draw = t_quantile(part.count, alpha)
            # The interplay is in both variances, so it is taken out of one.
            square += t_draw * max(0.0, t_draw * part.variance - min(t_draw, t_cluster) * part.interplay)
        return math.sqrt(square)

    def with_more_items(self, factor: float) -> "Spread":
        """What to expect of this many times the items, under the same draws."""
        by_draw = []
        for part in self.by_draw:
            own = max(0.0, part.variance - part.interplay)
            by_draw.append(BetweenDraws(part.count, own + part.interplay / factor, part.interplay / factor))
        return replace(self.with_more_of_both(factor), by_draw=tuple(by_draw))

    def with_more_of_both(self, factor: float) -> "Spread":
        """What to expect of this many times the items and the draws."""
        by_draw = [BetweenDraws(p.count * factor, p.variance / factor, p.interplay / factor) for p in self.by_draw]
        return Spread(self.mean, self.items, self.clusters * factor, self.by_cluster / factor, tuple(by_draw))


def _between(draw_of: NDArray[np.intp], cluster_of: NDArray[np.intp], residuals: Scores) -> BetweenDraws:
    draws = int(draw_of.max()) + 1
    clusters = int(cluster_of.max()) + 1
    pair_of = _numbered(cluster_of * draws + draw_of)
    by_draw = _squared_totals(draw_of, residuals)
    by_cluster = _squared_totals(cluster_of, residuals)
    rest = _squared_totals(pair_of, residuals) - by_cluster / draws - by_draw / clusters
    shares = np.full(len(residuals), 1 / len(residuals))
    return BetweenDraws(
        count=draws,
        variance=by_draw * draws / (draws - 1),
        interplay=max(0.0, rest) * clusters * draws / ((clusters - 1) * (draws - 1)),
        weight=_squared_totals(draw_of, shares) - _squared_totals(pair_of, shares),
    )


def _numbered(groups: NDArray[np.intp] | Draws) -> NDArray[np.intp]:
    """The same groups, numbered from 0 without gaps."""
    return np.unique(groups, return_inverse=True)[1]


def _squared_totals(group_of: NDArray[np.intp], values: Scores) -> float:
    return float((np.bincount(group_of, values) ** 2).sum())
