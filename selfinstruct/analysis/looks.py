"""A run's interim analyses ("looks"), and the significance level that each one gets.

Most of the error goes to the primary analysis, where the user means to stop. The other looks share the rest at one
common level, as repeated confidence intervals (Jennison and Turnbull 1989). The intervals hold whichever looks are
taken, and whatever the reason to stop or go on. So early stopping and raising `limit` are both safe.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy import special

from selfinstruct.analysis.intervals import ALPHA, DISAGREEMENT

FEWEST_ITEMS = 64  # a lower limit makes a trial run, and no run stops early on fewer
_GROWTH = 1.1  # of the items, from one look to the next
_FIRST_BLOCKS = 8
_HORIZON = 36  # over the margin squared: so many items settle even conditions that disagree on every one
_LIMIT_RESERVE = 0.9
_END_RESERVE = 0.5
_TRIAL_SHARE = 0.02  # Haybittle and Peto's level of 0.001, which is small enough to leave out of the plan
_EXTENSION_SHARE = 0.25  # so that all extensions together add at most a third to the error
_GRID_CELLS = 128


class LookPlan(BaseModel):
    """A run's interim analyses, which are fixed at its start. With no `looks`, there is one analysis, at the end."""

    model_config = ConfigDict(frozen=True)

    looks: tuple[int, ...] = ()  # each is a number of items, from the head of the shuffled file, under every seed
    primary: int | None = None  # the look at which the run is meant to end. Older plans have None, for the last
    reserve: float = 0.0  # the primary look's level is at least this share of the error
    reported: tuple[int, ...] = ()  # the earlier limits, whose intervals the user has seen
    extensions: int = 0  # how often the run has gone beyond a plan, as by adding seeds


@dataclass(frozen=True)
class Look:
    """Where a condition stands in its run's plan: it has been asked so many `items`."""

    plan: LookPlan
    items: int

    @property
    def items_left(self) -> int:
        return max(0, max(self.plan.looks, default=0) - self.items)

    @property
    def is_trial(self) -> bool:
        """Whether it comes before the plan's first look. The plan is then not fixed yet."""
        return self.plan.primary is not None and self.items < min(FEWEST_ITEMS, self.plan.looks[0])

    def level(self, comparisons: int = 1) -> float:
        """The significance level of one interval here, in a family of so many comparisons."""
        plan = self.plan
        alpha = ALPHA / max(1, comparisons) * _EXTENSION_SHARE**plan.extensions
        if self.is_trial:
            return _TRIAL_SHARE * alpha
        primary = plan.primary or max(plan.looks, default=0)
        level = _common_level(plan.looks, primary, plan.reserve, alpha)
        is_primary = self.items == plan.primary if plan.primary else not self.items_left
        return max(level, plan.reserve * alpha) if is_primary else level

    def next(self) -> "Look":
        """The next planned look, which must exist."""
        return Look(self.plan, next(items for items in self.plan.looks if items > self.items))

    def later(self) -> Iterator["Look"]:
        """The looks that a higher limit could reach."""
        if not self.is_trial:
            yield from (Look(self.plan, items) for items in self.plan.looks if items > self.items)
            return
        # After a trial run, the next limit will be the primary analysis of a new plan.
        end = self.plan.looks[-1]
        for limit in itertools.takewhile(lambda items: items < end, growing(FEWEST_ITEMS)):
            yield Look(LookPlan(looks=(limit, end), primary=limit, reserve=_LIMIT_RESERVE), limit)
        yield Look(LookPlan(), end)


ONE_LOOK = Look(LookPlan(), 0)


def growing(items: int) -> Iterator[int]:
    """Round numbers without end, from `items` up, each about a tenth above the last."""
    while True:
        step = 10 ** max(0, len(str(items)) - 2)
        items = math.ceil(items / step) * step
        yield items
        items = math.ceil(_GROWTH * items)


def plan_looks(
    blocks: Iterable[int], margin: float, limit: int | None = None, stops_early: bool = False, extensions: int = 0
) -> LookPlan:
    """The plan for a test file whose blocks have these sizes, in one pass. `margin` is a share, like 0.05."""
    totals = list(itertools.accumulate(blocks))
    horizon = next((total for total in totals if total >= _HORIZON / margin**2), totals[-1])
    end = horizon if stops_early else totals[-1]
    primary = min(limit, end) if limit and limit >= FEWEST_ITEMS else end

    # A run that does not stop early sees nothing before its limit, so it spends no error there.
    first = primary
    if stops_early:
        first = next((total for total in totals[_FIRST_BLOCKS - 1 :] if total >= FEWEST_ITEMS), end)
    looks = [min(first, end)]
    for total in totals:
        if _GROWTH * looks[-1] <= total <= horizon:
            looks.append(total)

    reserve = _LIMIT_RESERVE if primary < end else _END_RESERVE
    if stops_early and primary >= DISAGREEMENT * _HORIZON / margin**2:
        reserve = 0.0  # nearly every comparison has a verdict before so many items
    return LookPlan(
        looks=tuple(sorted({*looks, primary, end})), primary=primary, reserve=reserve, extensions=extensions
    )


def resumed_plan(stored: LookPlan, items_before: int, fresh: LookPlan, items: int) -> LookPlan:
    """The plan of a run that had `items_before` and now has `items`. `fresh` is what a new run would get."""
    if Look(stored, items_before).is_trial:
        return stored if stored.reported else fresh.model_copy(update={"extensions": stored.extensions})
    if items != items_before:
        return stored.model_copy(update={"reported": tuple(sorted({*stored.reported, items_before}))})
    return stored


@cache
def _common_level(looks: tuple[int, ...], primary: int, reserve: float, alpha: float) -> float:
    """The level for the looks beside the primary, at which an interval misses at any look with a chance of `alpha`."""
    if len(looks) < 2:
        return alpha
    from scipy.optimize import brentq

    def excess(share: float) -> float:
        shares = [max(share, reserve) if items == primary else share for items in looks]
        return _crossing_chance(looks, [alpha * each for each in shares]) - alpha

    return alpha * float(brentq(excess, 0.01 / len(looks), 1.1, rtol=1e-5))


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
