"""Paired comparisons. Each has one interval, which allows for its table and the looks, and gives its verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from selfinstruct.analysis.intervals import ALPHA, Draws, Scores, Spread, paired_difference, pool_is_small
from selfinstruct.analysis.looks import ONE_LOOK, Look
from selfinstruct.analysis.macro_f1 import NO_CLASS, Classes, macro_f1_scores

Verdict = Literal["better", "worse", "equivalent", "undecided"]
Key = TypeVar("Key")

_FEWEST_ANSWERED = 0.1
_ADVISED_WIDTH = 0.9  # of the margin, which leaves room for a variance that was underestimated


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
        if self.classes is not None:
            return replace(self, draws=self.draws[cells]).as_macro_f1(self.classes[cells])
        cut_off = np.broadcast_to(self.cut_off, self.headline.shape)[cells]
        return replace(
            self, headline=self.headline[cells], other=self.other[cells], draws=self.draws[cells], cut_off=cut_off
        )


@dataclass(frozen=True, slots=True)
class Comparison:
    """One side's measure minus the other's, on the responses that both have. The fields are JSON columns."""

    delta: float
    delta_low: float
    delta_high: float
    p_value: float
    p_uncorrected: float  # as if the table held no other comparison
    n_paired: int
    accuracy_paired: float
    baseline_accuracy_paired: float
    delta_from_scoring: float
    verdict: Verdict
    within_margin: bool
    ruled_out_below: float
    ruled_out_above: float
    stopped_early: bool
    about_these_demos: bool  # it rests on one draw, on fixed demonstrations or on a small pool
    cap_may_decide: bool  # the verdict could change with the responses that were cut off
    more_items: int | None  # that would almost certainly settle it, where a higher limit can go on
    items_left: int | None  # that the plan still has, beside that advice
    more_seeds: None  # never advised, since no plan allows for them


@dataclass(frozen=True, slots=True)
class Contrast:
    target: str
    condition: str
    baseline: str
    comparison: Comparison


@dataclass(frozen=True)
class Difference:
    """A paired difference, before it is put in a table of so many `comparisons`."""

    spread: Spread
    baseline_accuracy: float
    from_scoring: float  # the part that comes from scoring under one rule and not the other
    looks: tuple[Look, ...] = (ONE_LOOK,)  # one for each side
    stopped_early: bool = False
    about_these_demos: bool = False
    if_uncut: tuple[Spread, ...] = ()  # had one side's cut-off responses all been right

    @classmethod
    def of(cls, first: Tally, second: Tally, clusters: Sequence[int]) -> "Difference | None":
        """None where the two share no item, or give too few answers for accuracy to mean anything."""
        if lacks_answers(first, second):
            return None
        first, second = Tally.shared([first, second])
        paired = ~np.isnan(first.headline)
        drawn_alike = np.array_equal(first.draws[paired], second.draws[paired])
        drawings = [first.draws] if drawn_alike else [first.draws, second.draws]
        spread = paired_difference(first.headline, second.headline, clusters, drawings)
        if spread is None:
            return None
        from_scoring = spread.mean - float((first.other - second.other)[paired].mean())
        if_uncut = []
        if np.any(first.cut_off):
            if_uncut.append(paired_difference(first.headline + first.cut_off, second.headline, clusters, drawings))
        if np.any(second.cut_off):
            if_uncut.append(paired_difference(first.headline, second.headline + second.cut_off, clusters, drawings))
        pool_draws = min(first.pool_draws, second.pool_draws)
        has_one_draw = pool_draws < math.inf and not spread.by_draw
        return cls(
            spread,
            float(second.headline[paired].mean()),
            from_scoring,
            (first.look, second.look),
            stopped_early=first.stopped_early or second.stopped_early,
            about_these_demos=has_one_draw or pool_is_small(pool_draws, spread.items),
            if_uncut=tuple(filter(None, if_uncut)),
        )

    def level(self, comparisons: int) -> float:
        return min(look.level(comparisons) for look in self.looks)

    def comparison(self, comparisons: int, margin: float) -> Comparison:
        low, high = self.spread.interval(self.level(comparisons))
        verdict = verdict_of(low, high, margin)
        if_uncut = {verdict_of(*spread.interval(self.level(comparisons)), margin) for spread in self.if_uncut}
        p_value = self.spread.p_value()
        return Comparison(
            delta=self.spread.mean,
            delta_low=low,
            delta_high=high,
            p_value=min(1.0, p_value * (ALPHA / self.level(comparisons))),
            p_uncorrected=min(1.0, p_value * (ALPHA / self.level(1))),
            n_paired=self.spread.items,
            accuracy_paired=self.baseline_accuracy + self.spread.mean,
            baseline_accuracy_paired=self.baseline_accuracy,
            delta_from_scoring=self.from_scoring,
            verdict=verdict,
            within_margin=-margin < low and high < margin,
            ruled_out_below=low,
            ruled_out_above=high,
            stopped_early=self.stopped_early,
            about_these_demos=self.about_these_demos,
            cap_may_decide=bool(if_uncut - {verdict}),
            more_items=None,
            items_left=None,
            more_seeds=None,
        )


def lacks_answers(first: Tally, second: Tally) -> bool:
    return min(first.answered, second.answered) == 0 or max(first.answered, second.answered) < _FEWEST_ANSWERED


def verdict_of(low: float, high: float, margin: float) -> Verdict:
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "equivalent" if -margin < low and high < margin else "undecided"


def compare_together(
    pairs: Mapping[Key, tuple[Tally, Tally]], clusters: Sequence[int], margin: float, advise: bool = False
) -> dict[Key, Comparison]:
    """A comparison for each pair that shares any answer, corrected as one table. `margin` is a share, like 0.05.

    `advise` is for a run's own table, since only its pairs are sure to go on when the limit is raised.
    """
    comparisons = {}
    for key, (first, second) in pairs.items():
        if difference := Difference.of(first, second, clusters):
            comparison = difference.comparison(len(pairs), margin)
            if advise and comparison.verdict == "undecided":
                look = min(difference.looks, key=lambda look: look.items)
                more_items = _items_to_settle(difference.spread, look, len(pairs), margin)
                comparison = replace(comparison, more_items=more_items, items_left=look.items_left)
            comparisons[key] = comparison
    return comparisons


def next_looks(
    tallies: Mapping[Key, Tally],
    pairs: Sequence[tuple[Key, Key]],
    clusters: Sequence[int],
    margin: float,
    limit: int,
    table_size: int | None = None,
) -> dict[Key, int]:
    """Early stopping: who goes on, and to how many items. Each undecided pair gets one more look, within `limit`.

    The tallies are all the state, so a resumed run decides as an unbroken one does.
    """
    wanted: dict[Key, int] = {}
    for first, second in pairs:
        look = min(tallies[first].look, tallies[second].look, key=lambda look: look.items)
        if not look.items_left or look.items >= limit:
            continue
        if lacks_answers(tallies[first], tallies[second]):
            continue
        difference = Difference.of(tallies[first], tallies[second], clusters)  # None until a recall's class comes up
        level = look.level(table_size or len(pairs))
        if not difference or verdict_of(*difference.spread.interval(level), margin) == "undecided":
            items = min(look.next().items, limit)
            for side in (first, second):
                if items > wanted.get(side, tallies[side].look.items):
                    wanted[side] = items
    return wanted


def _items_to_settle(spread: Spread, look: Look, comparisons: int, margin: float) -> int | None:
    """The items until the first look whose interval is narrower than the margin. Such an interval has a verdict."""
    if not look.items_left or spread.clusters < 2:
        return None
    later = look.next()
    while spread.scaled(later.items / look.items).half_width(later.level(comparisons)) > _ADVISED_WIDTH * margin / 2:
        later = later.next()
    return later.items - look.items
