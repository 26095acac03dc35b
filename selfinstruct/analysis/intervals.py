"""Intervals for a mean score, which would come out differently with other items and with other demonstrations.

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

ALPHA = 0.05
_SMALLEST_P = 1e-16
# As if a couple more items had disagreed. With few disagreements this follows the exact sign test closely.
_PSEUDO_ITEMS = 1.5

# What is assumed before there are any responses.
DISAGREEMENT = 0.25  # the share of items on which two conditions differ
DRAW_DEVIATION = 0.05  # of their difference, from one draw of demonstrations to another
_CLUSTER_CORRELATION = 0.1
_FRESH_SHARE = 0.5  # of the disagreement, which falls on other items under another draw
_POOL_SHARE = 0.1  # of a difference's variance, which the luck of the pool may add unnoticed


def t_quantile(groups: float, alpha: float) -> float:
    return float(-special.stdtrit(groups - 1, alpha / 2))


@dataclass(frozen=True)
class BetweenDraws:
    """The mean's variance as seen between the draws' totals. It includes their `interaction` with the clusters."""

    count: float
    variance: float
    interaction: float
    weight: float = 0.0  # the share of one draw's own variance that reaches the mean

    def deviation(self, alpha: float) -> tuple[float, float, float]:
        """The standard deviation of the draws' true scores, between the ends of its interval."""
        freedom = self.count - 1
        lowest = self.variance * freedom / special.chdtri(freedom, alpha / 2)
        # Totals that agree more than the items allow do so by chance, which must not shrink the interval to nothing.
        highest = max(self.variance, self.interaction) * freedom / special.chdtri(freedom, 1 - alpha / 2)
        variances = [max(0.0, total - self.interaction) / self.weight for total in (lowest, self.variance, highest)]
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
        items = int(np.count_nonzero(np.bincount(rows)))
        if count < 2:
            return cls(mean, items, count)
        by_cluster = _squared_totals(cluster_of, residuals) * count / (count - 1)
        groupings = [_numbered(draws[rows, columns]) for draws in drawings] or [_numbered(columns)]
        by_draw = tuple(_between(draw_of, cluster_of, residuals) for draw_of in groupings if draw_of.any())
        return cls(mean, items, count, by_cluster, by_draw)

    def half_width(self, alpha: float) -> float:
        """Each source of variance has its own t quantile, as three draws say little about all."""
        if self.clusters < 2:
            return math.inf
        t_cluster = t_quantile(self.clusters, alpha)
        square = t_cluster**2 * self.by_cluster
        for part in self.by_draw:
            t_draw = t_quantile(part.count, alpha)
            # The interaction is in both variances, so it is taken out of one.
            square += t_draw * max(0.0, t_draw * part.variance - min(t_draw, t_cluster) * part.interaction)
        return math.sqrt(square)

    def interval(self, alpha: float, bound: float = 1.0) -> tuple[float, float]:
        """The interval of a difference, which cannot be larger than `bound`."""
        half_width = self.half_width(alpha)
        return max(-bound, self.mean - half_width), min(bound, self.mean + half_width)

    def p_value(self) -> float:
        """The level at which the interval just reaches zero, so that the two always agree."""
        from scipy.optimize import brentq

        def excess(log_alpha: float) -> float:
            return self.half_width(math.exp(log_alpha)) - abs(self.mean)

        if excess(-1e-9) >= 0:
            return 1.0
        lowest = math.log(_SMALLEST_P)
        return _SMALLEST_P if excess(lowest) <= 0 else math.exp(brentq(excess, lowest, -1e-9, xtol=1e-8))

    def scaled(self, factor: float) -> "Spread":
        """What to expect of this many times the items and the draws."""
        by_draw = [BetweenDraws(p.count * factor, p.variance / factor, p.interaction / factor) for p in self.by_draw]
        return Spread(self.mean, self.items, self.clusters * factor, self.by_cluster / factor, tuple(by_draw))


def accuracy_interval(
    scores: Scores, clusters: Sequence[int], drawings: Sequence[Draws] = (), alpha: float = ALPHA
) -> tuple[float, float]:
    """Jeffreys' interval, for the number of independent items that would give this spread."""
    spread = Spread.of(scores, clusters, drawings)
    if spread.clusters < 2:
        return 0.0, 1.0
    p = round(spread.mean, 12)  # the jackknife's rounding must not take it beyond 0 or 1
    half_width = spread.half_width(alpha)
    size = float(spread.clusters)
    if half_width > 1e-12:
        size = min(int(np.isfinite(scores).sum()), p * (1 - p) * (special.ndtri(alpha / 2) / half_width) ** 2)
    if p in (0, 1):  # the exact bound, since nothing shows how alike a cluster's items are
        bound = (alpha / 2) ** (1 / size)
        return (bound, 1.0) if p else (0.0, 1 - bound)
    low, high = special.betaincinv(p * size + 0.5, (1 - p) * size + 0.5, [alpha / 2, 1 - alpha / 2])
    return min(p, float(low)), max(p, float(high))


def paired_difference(
    first: Scores, second: Scores, clusters: Sequence[int], drawings: Sequence[Draws] = (), item_weight: float = 0.0
) -> Spread | None:
    """`first` minus `second`, on the responses that both have.

    `item_weight` is how far one item can move the mean, where some items count for more than others.
    """
    differences = first - second
    if np.isnan(differences).all():
        return None
    spread = Spread.of(differences, clusters, drawings)
    units = spread.items if spread.by_cluster > 1e-20 else spread.clusters
    gaps = np.abs(differences[~np.isnan(differences)])
    gap = float((gaps**2).sum() / gaps.sum()) if gaps.any() else 1.0  # of a response on which the two differ
    # Passes average an item's gap down. But an item that was not sampled may differ on every pass, which sets a floor.
    item_gap = np.abs(np.nanmean(differences[~np.isnan(differences).all(axis=1)], axis=1)).max()
    small_sample = _PSEUDO_ITEMS * max(min(gap, float(item_gap)) / units, item_weight)
    return replace(spread, by_cluster=max(spread.by_cluster + small_sample**2, (_PSEUDO_ITEMS * gap / units) ** 2))


def detectable_difference(items: int, clusters: int, alpha: float, seeds: int = 1, draws: int = 1) -> float:
    """The smallest difference that is found four times in five. With one draw, it is about that draw alone."""
    one_pass = DISAGREEMENT / items * (1 + _CLUSTER_CORRELATION * (items / clusters - 1))
    fresh = one_pass * _FRESH_SHARE / seeds
    lasting = one_pass * (1 - _FRESH_SHARE)
    # Blocks meet other items, so their totals hold the lasting part too.
    interaction = fresh + (lasting / seeds if draws > seeds else 0)
    by_draw = (BetweenDraws(draws, interaction + DRAW_DEVIATION**2 / draws, interaction),) if draws > 1 else ()
    spread = Spread(0.0, items, clusters, lasting + fresh + (_PSEUDO_ITEMS / items) ** 2, by_draw)
    return min(1.0, spread.half_width(alpha) + spread.half_width(0.4))


def pool_is_small(pool_draws: float, items: int) -> bool:
    """Whether a difference on so many items is about this pool's rows, and not about the kind of prompt.

    A pool is worth only the `pool_draws` that it would fill, however often it is drawn from. No interval sees
    their luck, so it must be small beside the variance from the items.
    """
    return pool_draws * _POOL_SHARE * DISAGREEMENT / items < DRAW_DEVIATION**2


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
        interaction=max(0.0, rest) * clusters * draws / ((clusters - 1) * (draws - 1)),
        weight=_squared_totals(draw_of, shares) - _squared_totals(pair_of, shares),
    )


def _numbered(groups: NDArray[np.intp] | Draws) -> NDArray[np.intp]:
    """The same groups, numbered from 0 without gaps."""
    return np.unique(groups, return_inverse=True)[1]


def _squared_totals(group_of: NDArray[np.intp], values: Scores) -> float:
    return float((np.bincount(group_of, values) ** 2).sum())
