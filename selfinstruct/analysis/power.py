"""How many items and draws a comparison needs: before a run, and after one that did not settle it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from selfinstruct.analysis.intervals import ALPHA, PSEUDO_ITEMS
from selfinstruct.analysis.spread import BetweenDraws, Spread

# What a plan assumes.
DISAGREEMENT = 0.25  # the share of items on which two conditions differ
DRAW_DEVIATION = 0.05  # of their difference, from one draw of demonstrations to another
_CLUSTER_CORRELATION = 0.1
_FRESH_SHARE = 0.5  # of the disagreement, which falls on other items under another draw

_GROWTH_FACTORS = [1.1**step for step in range(1, 98)]  # up to 10,000 times
_MOST_ITEMS_ALONE = 100  # times


def detectable_difference(
    items: int, clusters: int, comparisons: int, seeds: int = 1, draws: int = 1, share: float = 1.0
) -> float:
    """The smallest difference that is found four times in five. With one draw, it is about that draw alone."""
    if clusters < 2:
        return 1.0
    one_pass = DISAGREEMENT / items * (1 + _CLUSTER_CORRELATION * (items / clusters - 1))
    fresh = one_pass * _FRESH_SHARE / seeds
    lasting = one_pass * (1 - _FRESH_SHARE)
    # Blocks meet other items, so their totals hold the lasting part too.
    interplay = fresh + (lasting / seeds if draws > seeds else 0)
    by_draw = (BetweenDraws(draws, interplay + DRAW_DEVIATION**2 / draws, interplay),) if draws > 1 else ()
    spread = Spread(0.0, items, clusters, lasting + fresh + (PSEUDO_ITEMS / items) ** 2, by_draw)
    return min(1.0, spread.reach(ALPHA * share / max(1, comparisons)) + spread.reach(0.4))


@dataclass(frozen=True)
class Shortfall:
    """What would settle a comparison, if its estimate stays. Seeds are named only where items alone will not do."""

    items: int | None = None
    seeds: int | None = None


def shortfall(spread: Spread, margin: float, alpha: float, is_crossed: bool) -> Shortfall:
    if spread.clusters < 2:
        return Shortfall()
    needed = max(abs(spread.mean), margin - abs(spread.mean))

    def growth(grown: Callable[[float], Spread]) -> float | None:
        return next((factor for factor in _GROWTH_FACTORS if grown(factor).reach(alpha) <= needed), None)

    of_both = growth(spread.with_more_of_both)
    if of_both is None:
        return Shortfall()
    if not (is_crossed and spread.by_draw):
        return Shortfall(items=_rounded_up(spread.items * (of_both - 1)))
    of_items = growth(spread.with_more_items)
    if of_items and of_items <= min(2 * of_both, _MOST_ITEMS_ALONE):
        return Shortfall(items=_rounded_up(spread.items * (of_items - 1)))
    more_seeds = math.ceil(spread.by_draw[0].count * (of_both - 1))
    return Shortfall(_rounded_up(spread.items * (of_both - 1)), more_seeds)


def _rounded_up(count: float) -> int:
    """To two significant digits, since it is a rough figure."""
    step = int(10 ** max(0, int(math.log10(max(count, 1))) - 1))
    return step * math.ceil(count / step)
