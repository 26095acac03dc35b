"""Paired comparisons. Each has one interval, which allows for its family and the interim analyses."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from selfinstruct.analysis.intervals import ALPHA, Draws, Scores, Spread, paired_difference, pool_is_small
from selfinstruct.analysis.looks import ONE_LOOK, Look, growing
from selfinstruct.analysis.macro_f1 import NO_CLASS, Classes, macro_f1_scores, rarest_item_weight

Verdict = Literal["better", "worse", "equivalent", "undecided"]
Key = TypeVar("Key")

_FEWEST_ANSWERED = 0.1
_LIKELY = 0.6  # the chance of a verdict that an advised number of items is to give
_USUAL_DIFFERENCE = 0.1  # the standard deviation of true differences that the advice assumes
_MOST_ADVISED = 1_000_000


@dataclass(frozen=True)
class Tally:
    """One target and condition's scores, whose mean is its measure: under the headline rule, and under the other."""

    headline: Scores
    other: Scores
    draws: Draws
    look: Look = ONE_LOOK
    cut_off: Scores | float = 0.0  # the wrong answers that more tokens might have put right
    answered: float = 1.0  # the share of responses that hold an answer
    pool_draws: float = math.inf  # how many draws its pool would fill: 0 for fixed demonstrations, inf for none
    stopped_early: bool = False
    classes: Classes | None = None  # for macro F1, each cell's gold class, its answer under each rule, and if uncut
    class_count: int = 0  # for macro F1, the gold classes among all of the run's items, asked yet or not
    is_drawn: bool = True  # whether its prompt changes from draw to draw

    @property
    def drawings(self) -> list[Draws]:
        """What its intervals take as its draws. A prompt that never changes has one, however many blocks it met."""
        return [self.draws if self.is_drawn else np.zeros_like(self.draws)]

    @property
    def value(self) -> float | None:
        return None if np.isnan(self.headline).all() else float(np.nanmean(self.headline))

    @property
    def items(self) -> int:
        return int((~np.isnan(self.headline)).any(axis=1).sum())

    @property
    def responses(self) -> int:
        return int((~np.isnan(self.headline)).sum())

    @staticmethod
    def shared(tallies: Sequence["Tally"]) -> list["Tally"]:
        """Each on the answers that all of them have."""
        in_all = ~np.isnan(np.sum([tally.headline for tally in tallies], axis=0))
        return [tally.within(in_all) for tally in tallies]

    @classmethod
    def mean(cls, tallies: Sequence["Tally"]) -> "Tally":
        """Several of one run as one, on the answers that all of them have."""
        tallies = cls.shared(tallies)
        headline = np.mean([tally.headline for tally in tallies], axis=0)
        other = np.mean([tally.other for tally in tallies], axis=0)
        earliest = min((tally.look for tally in tallies), key=lambda look: look.items)
        return cls(
            headline,
            other,
            tallies[0].draws,
            earliest,
            cut_off=sum(tally.cut_off for tally in tallies) / len(tallies),
            answered=max(tally.answered for tally in tallies),
            pool_draws=min(tally.pool_draws for tally in tallies),
            stopped_early=any(tally.stopped_early for tally in tallies),
            is_drawn=any(tally.is_drawn for tally in tallies),
        )

    def only(self, rows: Sequence[int]) -> "Tally":
        """The tally as if no other items had been answered."""
        kept = np.zeros(self.headline.shape, dtype=bool)
        kept[rows] = True
        return self.within(kept)

    def within(self, kept: NDArray[np.bool_]) -> "Tally":
        if self.classes is not None:
            return self.as_macro_f1(np.where(kept[..., None], self.classes, NO_CLASS))
        return replace(self, headline=np.where(kept, self.headline, np.nan), other=np.where(kept, self.other, np.nan))

    def as_macro_f1(self, classes: Classes) -> "Tally":
        """A response's share in macro F1 depends on the others, so it is worked out anew for each set of them."""
        gold, *answers = np.moveaxis(classes, -1, 0)
        headline, other, uncut = (macro_f1_scores(gold, given) for given in answers)
        return replace(self, headline=headline, other=other, cut_off=np.nan_to_num(uncut - headline), classes=classes)

    def part(self, rows: Sequence[int], columns: Sequence[int]) -> "Tally":
        """The tally of these items and seeds, in this order."""
        cells = np.ix_(rows, columns)
        # In another order, the first rows are no longer those of an earlier limit.
        look = Look(self.look.plan.model_copy(update={"reported": ()}), self.look.items)
        part = replace(self, draws=self.draws[cells], look=look)
        if self.classes is not None:
            return part.as_macro_f1(self.classes[cells])
        cut_off = np.broadcast_to(self.cut_off, self.headline.shape)[cells]
        return replace(part, headline=self.headline[cells], other=self.other[cells], cut_off=cut_off)


@dataclass(frozen=True, slots=True)
class Comparison:
    """One side's measure minus the other's, on the responses that both have. The fields are JSON columns."""

    delta: float
    delta_low: float
    delta_high: float
    p_value: float
    p_uncorrected: float  # as if there were no other comparison and no other look
    n_paired: int
    accuracy_paired: float
    baseline_accuracy_paired: float
    delta_from_scoring: float
    verdict: Verdict
    within_margin: bool
    stopped_early: bool
    about_these_demos: bool  # it rests on one draw, on fixed demonstrations or on a small pool
    cap_may_decide: bool  # the verdict could change with the responses that were cut off
    more_items: int | None  # that would probably give a verdict, if the test file has so many left
    items_left: int | None  # that the plan still has, beside that advice

    @property
    def is_significant(self) -> bool:
        return self.verdict in ("better", "worse")


@dataclass(frozen=True, slots=True)
class Contrast:
    target: str
    condition: str
    baseline: str
    comparison: Comparison
    baseline_target: str | None = None  # where it is not `target`

    @property
    def against(self) -> str:
        """The baseline as a table names it, such as "production on big"."""
        return f"{self.baseline} on {self.baseline_target}" if self.baseline_target else self.baseline


@dataclass(frozen=True)
class Difference:
    """A paired difference, before it is put in a family of so many `comparisons`."""

    spread: Spread
    baseline_accuracy: float
    from_scoring: float  # the part that comes from scoring under one rule and not the other
    looks: tuple[Look, ...] = (ONE_LOOK,)  # one for each side
    stopped_early: bool = False
    about_these_demos: bool = False
    if_uncut: tuple[Spread | None, Spread | None] = (None, None)  # for each side that has cut-off responses
    earlier: tuple["Difference", ...] = ()  # as it was reported at each earlier limit

    @classmethod
    def of(cls, first: Tally, second: Tally, clusters: Sequence[int]) -> "Difference | None":
        """None where the two share no item, or give too few answers for accuracy to mean anything."""
        if lacks_answers(first, second):
            return None
        difference = cls._at_one_look(first, second, clusters)
        if difference is None:
            return None
        behind, ahead = sorted((first.look.items, second.look.items))
        earlier = []
        for limit in first.look.plan.reported:
            if limit <= behind and limit < ahead:
                rows = range(min(limit, len(first.headline)))
                sides = [replace(side.only(rows), look=Look(side.look.plan, limit)) for side in (first, second)]
                earlier.append(cls._at_one_look(sides[0], sides[1], clusters))
        return replace(difference, earlier=tuple(filter(None, earlier)))

    @classmethod
    def _at_one_look(cls, first: Tally, second: Tally, clusters: Sequence[int]) -> "Difference | None":
        first, second = Tally.shared([first, second])
        paired = ~np.isnan(first.headline)
        if not paired.any():
            return None
        drawings = [*first.drawings, *second.drawings]
        if np.array_equal(drawings[0][paired], drawings[1][paired]):
            drawings.pop()
        weight = 0.0 if first.classes is None else rarest_item_weight(first.classes[..., 0], first.class_count)

        def between(own: Scores, other: Scores) -> Spread:
            spread = paired_difference(own, other, clusters, drawings, weight)
            assert spread  # some responses are paired
            return spread

        spread = between(first.headline, second.headline)
        first_uncut = between(first.headline + first.cut_off, second.headline) if np.any(first.cut_off) else None
        second_uncut = between(first.headline, second.headline + second.cut_off) if np.any(second.cut_off) else None
        has_one_draw = not spread.by_draw and any(
            side.is_drawn and side.pool_draws < math.inf for side in (first, second)
        )
        return cls(
            spread,
            float(second.headline[paired].mean()),
            spread.mean - float((first.other - second.other)[paired].mean()),
            (first.look, second.look),
            stopped_early=first.stopped_early or second.stopped_early,
            about_these_demos=has_one_draw or pool_is_small(min(first.pool_draws, second.pool_draws), spread.items),
            if_uncut=(first_uncut, second_uncut),
        )

    @property
    def look(self) -> Look:
        """That of the side that has been asked the fewer items."""
        return min(self.looks, key=lambda look: look.items)

    @property
    def both_score_zero(self) -> bool:
        """Such prompts are broken, or their answers are misread, and that is no evidence that they are alike."""
        return abs(self.baseline_accuracy) + abs(self.spread.mean) < 1e-12

    def level(self, comparisons: int) -> float:
        return min(look.level(comparisons) for look in self.looks)

    def interval(self, comparisons: int, bound: float = 1.0) -> tuple[float, float]:
        """The part that it shares with the intervals at earlier limits, so that a higher limit withdraws no verdict.

        All of them hold together, so that part holds too. It is widened, if need be, to take in the estimate.
        """
        intervals = [each.spread.interval(each.level(comparisons), bound) for each in (self, *self.earlier)]
        lows, highs = zip(*intervals, strict=True)
        return min(max(lows), self.spread.mean), max(min(highs), self.spread.mean)

    def uncut(self) -> list["Difference"]:
        """The difference had all of the first side's cut-off responses been right, and had the second side's."""
        return [self._uncut(side) for side, spread in enumerate(self.if_uncut) if spread]

    def _uncut(self, side: int) -> "Difference":
        earlier = tuple(each._uncut(side) for each in self.earlier)
        return replace(self, spread=self.if_uncut[side] or self.spread, earlier=earlier)

    def comparison(self, comparisons: int, margin: float) -> Comparison:
        low, high = self.interval(comparisons)
        verdict = verdict_of(low, high, margin)
        if_uncut = {verdict_of(*each.interval(comparisons), margin) for each in self.uncut()}
        agreeing = [self, *(each for each in self.earlier if each.spread.mean * self.spread.mean > 0)]
        p_values = [each.spread.p_value() * ALPHA / each.level(comparisons) for each in agreeing]
        return Comparison(
            delta=self.spread.mean,
            delta_low=low,
            delta_high=high,
            p_value=min(1.0, *p_values),
            p_uncorrected=self.spread.p_value(),
            n_paired=self.spread.items,
            accuracy_paired=self.baseline_accuracy + self.spread.mean,
            baseline_accuracy_paired=self.baseline_accuracy,
            delta_from_scoring=self.from_scoring,
            verdict=verdict,
            within_margin=-margin < low and high < margin,
            stopped_early=self.stopped_early,
            about_these_demos=self.about_these_demos,
            cap_may_decide=bool(if_uncut - {verdict}),
            more_items=None,
            items_left=None,
        )

    def more_items(self, comparisons: int, margin: float) -> int | None:
        """How many of the items that the test file has left would probably give a verdict. None if too few are."""
        total = self._first_likely(self.look.later(), self.look.items, comparisons, margin)
        return total - self.look.items if total else None

    def larger_test_set(self, comparisons: int, margin: float, items: int) -> int | None:
        """How large a test set would probably give a verdict, where this one of so many `items` cannot."""
        plan = self.look.plan if self.look.items_left else ONE_LOOK.plan  # a run that has ended is begun anew
        sizes = itertools.takewhile(lambda size: size < _MOST_ADVISED, growing(items + self.look.items_left + 1))
        return self._first_likely((Look(plan, size) for size in sizes), items, comparisons, margin)

    def _first_likely(self, looks: Iterable[Look], items: int, comparisons: int, margin: float) -> int | None:
        """The items of the first of these looks at which a verdict is likely."""
        if self.spread.clusters < 2:
            return None
        chances = (
            (look, _verdict_chance(self.spread, look.items / items, look.level(comparisons), margin)) for look in looks
        )
        return next((look.items for look, chance in chances if chance >= _LIKELY), None)


def _verdict_chance(spread: Spread, growth: float, level: float, margin: float) -> float:
    """Predictive power: the chance of a verdict with `growth` times the items, given the difference so far."""
    later = spread.scaled(growth)
    variance = growth * later.half_width(2 * special.ndtr(-1)) ** 2  # of today's estimate
    trust = _USUAL_DIFFERENCE**2 / (_USUAL_DIFFERENCE**2 + variance)  # a large estimate on few items is mostly luck
    new = 1 - 1 / growth  # the share of the later estimate that new items decide
    mean = (1 - new + new * trust) * spread.mean
    deviation = math.sqrt(new * variance * (new * trust + 1 - new))

    def chance_within(size: float) -> float:
        return float(special.ndtr((size - mean) / deviation) - special.ndtr((-size - mean) / deviation))

    half_width = later.half_width(level)
    equivalent = chance_within(min(half_width, max(0.0, margin - half_width)))
    return 1 - chance_within(half_width) + equivalent


def lacks_answers(first: Tally, second: Tally) -> bool:
    return min(first.answered, second.answered) == 0 or max(first.answered, second.answered) < _FEWEST_ANSWERED


def disagree(found: Sequence[Comparison]) -> bool:
    """Whether two of the intervals do not overlap."""
    return max(each.delta_low for each in found) > min(each.delta_high for each in found)


def verdict_of(low: float, high: float, margin: float) -> Verdict:
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "equivalent" if -margin < low and high < margin else "undecided"


def compare_together(
    pairs: Mapping[Key, tuple[Tally, Tally]], clusters: Sequence[int], margin: float, advise: bool = False
) -> dict[Key, Comparison]:
    """A comparison for each pair that has one, corrected as one family. `margin` is a share, like 0.05.

    `advise` is for a run's own table, since only its pairs are sure to go on when the limit is raised.
    """
    comparisons = {}
    for key, (first, second) in pairs.items():
        difference = Difference.of(first, second, clusters)
        if difference and not difference.both_score_zero:
            comparison = difference.comparison(len(pairs), margin)
            if advise and comparison.verdict == "undecided":
                more_items = difference.more_items(len(pairs), margin)
                comparison = replace(comparison, more_items=more_items, items_left=difference.look.items_left)
            comparisons[key] = comparison
    return comparisons
