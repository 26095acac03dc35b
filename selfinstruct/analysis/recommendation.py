"""The one recommendation, which the headline, best.json, `predict`, `load` and `export` all take.

A change from the baseline needs evidence: it is shown to be better, or it is cheaper and shown not to be much worse.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from selfinstruct.analysis.best import Contest
from selfinstruct.core.types import Place

Reason = Literal["better", "cheaper", "baseline"]

_CLEARLY_CHEAPER = 0.8  # of the other's cost. A smaller saving is not worth the risk of a small loss


@dataclass(frozen=True, slots=True)
class Expense:
    """What one item takes under a condition."""

    target: str
    size: float  # of the prompt and its responses, in a unit that holds for one target
    money: float | None = None  # where the target has a price

    def share_of(self, other: "Expense") -> float | None:
        """None for two targets without prices, since nothing says which model is the dearer."""
        if self.money is not None and other.money:
            return self.money / other.money
        return self.size / other.size if self.target == other.target and other.size else None

    def is_clearly_below(self, other: "Expense") -> bool:
        share = self.share_of(other)
        return share is not None and share <= _CLEARLY_CHEAPER


@dataclass(frozen=True, slots=True)
class Recommendation:
    place: Place
    reason: Reason
    baseline: Place  # what it was set against


def recommend(
    contest: Contest, baseline: Place, expenses: Mapping[Place, Expense], usable: Collection[Place]
) -> Recommendation:
    """Which candidate to use, of one target's or of several targets'. At least one of them must have answered.

    Of several that have earned a change, it is the cheapest within the margin of the best, or else the leader.
    """
    eligible = [place for place in contest.order if place in usable] or contest.order
    earned = {place: reason for place in eligible if (reason := _reason(contest, place, baseline, expenses))}
    if not earned and baseline not in eligible:
        # A baseline that is not ranked, or gave no answers, cannot be kept. The first candidate takes its place.
        return recommend(contest, min(eligible, key=contest.candidates.index), expenses, usable)
    if not earned:
        return Recommendation(baseline, "baseline", baseline)
    choice, *others = [place for place in earned if contest.is_near_best(place)] or list(earned)[:1]
    for place in others:
        if expenses[place].is_clearly_below(expenses[choice]):
            choice = place
    return Recommendation(choice, earned[choice], baseline)


def unproven(contest: Contest, baseline: Place, expenses: Mapping[Place, Expense]) -> list[Place]:
    """The candidates that more items might yet show to have earned a change from the baseline."""
    leader = contest.survivors[0]
    if _reason(contest, leader, baseline, expenses):
        return []
    waiting = []
    for place in contest.survivors:
        if place == baseline or not contest.difference(place, baseline) or contest.beats(baseline, place):
            continue
        may_be_better = place == leader and not contest.is_near(baseline, leader)
        is_cheaper = expenses[place].is_clearly_below(expenses[baseline])
        if may_be_better or (is_cheaper and contest.lower_bound(place, baseline) <= -contest.margin):
            waiting.append(place)
    return waiting


def _reason(contest: Contest, place: Place, baseline: Place, expenses: Mapping[Place, Expense]) -> Reason | None:
    difference = contest.difference(place, baseline) if place != baseline else None
    if not difference or difference.both_score_zero:
        return None
    low = contest.lower_bound(place, baseline)
    if low > 0:
        return "better"
    return "cheaper" if low > -contest.margin and expenses[place].is_clearly_below(expenses[baseline]) else None
