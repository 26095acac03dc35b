"""When a run may look at its results, and the level at which its intervals hold over all of those looks.

These are Pocock's repeated confidence intervals (Jennison and Turnbull 1989). They hold whichever of the planned
looks are taken, and whatever the reason to stop or go on. So early stopping and raising `limit` are both safe.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy import special

from selfinstruct.analysis.intervals import ALPHA, DISAGREEMENT

_GROWTH = 1.1  # of the items, from one look to the next
_FIRST_BLOCKS = 8
_FIRST_ITEMS = 64
_HORIZON = 36  # over the margin squared: so many items settle even conditions that disagree on every one
_RESERVE = 0.5
_EXTENSION_SHARE = 0.25  # so that all extensions together add at most a third to the error
_GRID_CELLS = 128


class LookPlan(BaseModel):
    """When a run may look at its results. It is fixed at the start. With no `looks`, there is one, at the end."""

    model_config = ConfigDict(frozen=True)

    looks: tuple[int, ...] = ()  # each is a number of items, from the head of the shuffled file, under every seed
    reserve: float = 0.0  # the last look's level is at least this share of the error
    extensions: int = 0  # how often the run has gone beyond a plan, as by adding seeds


@dataclass(frozen=True)
class Look:
    """Where a condition stands in its run's plan: it has been asked so many `items`."""

    plan: LookPlan
    items: int

    @property
    def items_left(self) -> int:
        return max(0, max(self.plan.looks, default=0) - self.items)

    def level(self, comparisons: int = 1) -> float:
        """The significance level of one interval here, in a table of so many comparisons."""
        alpha = ALPHA / max(1, comparisons) * _EXTENSION_SHARE**self.plan.extensions
        level = _pocock_level(self.plan, alpha)
        return level if self.items_left else max(level, self.plan.reserve * alpha)

    def next(self) -> "Look":
        """The next planned look. Beyond the plan, the one that a longer file would have."""
        later = (items for items in self.plan.looks if items > self.items)
        return Look(self.plan, next(later, math.ceil(_GROWTH * self.items)))


ONE_LOOK = Look(LookPlan(), 0)


def plan_looks(
    blocks: Iterable[int], margin: float, limit: int | None = None, stops_early: bool = False, extensions: int = 0
) -> LookPlan:
    """The plan for a test file whose blocks have these sizes, in one pass. `margin` is a share, like 0.05."""
    totals = list(itertools.accumulate(blocks))
    horizon = next((total for total in totals if total >= _HORIZON / margin**2), totals[-1])
    end = horizon if stops_early else totals[-1]
    pause = min(limit or end, end)

    # A run that does not stop early sees nothing before its limit, so it spends no error there.
    first = pause
    if stops_early:
        first = next((total for total in totals[_FIRST_BLOCKS - 1 :] if total >= _FIRST_ITEMS), end)
    looks = [min(first, end)]
    for total in totals:
        if _GROWTH * looks[-1] <= total <= horizon:
            looks.append(total)

    # Where the items are likely to run out, most comparisons end at the last look, so it keeps a narrower interval.
    may_run_out = end < DISAGREEMENT * _HORIZON / margin**2
    reserve = _RESERVE if may_run_out else 0.0
    return LookPlan(looks=tuple(sorted({*looks, pause, end})), reserve=reserve, extensions=extensions)


@cache
def _pocock_level(plan: LookPlan, alpha: float) -> float:
    """The level for each look at which an interval misses at any of them with a chance of `alpha`."""
    from scipy.optimize import brentq

    def excess(share: float) -> float:
        shares = [share] * (len(plan.looks) - 1) + [max(share, plan.reserve)]
        return _crossing_chance(plan.looks, [alpha * each for each in shares]) - alpha

    if len(plan.looks) < 2:
        return alpha
    return alpha * float(brentq(excess, 0.1 / len(plan.looks), 1.1, rtol=1e-5))


def _crossing_chance(looks: Sequence[int], levels: Sequence[float]) -> float:
    """The chance that a z-score is significant at any look, by the recursion of Armitage, McPherson and Rowe."""
    scores, chances = np.zeros(1), np.ones(1)  # of the paths that have not crossed yet
    for before, items, level in zip([0, *looks], looks, levels, strict=False):
        bound = -special.ndtri(level / 2)
        edges = np.linspace(-bound, bound, _GRID_CELLS + 1)
        kept = before / items
        below = special.ndtr((edges[:, None] - math.sqrt(kept) * scores) / math.sqrt(1 - kept))
        chances = np.diff(below, axis=0) @ chances
        scores = (edges[:-1] + edges[1:]) / 2
    return 1 - float(chances.sum())
