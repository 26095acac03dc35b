"""The one recommendation, which the headline, best.json, `predict`, `load` and `export` all take.

A change from the baseline needs evidence: it is shown to be better, or it is cheaper and shown not to be much worse.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from selfinstruct.analysis.best import Contest, Ranked
from selfinstruct.core.rows import Json
from selfinstruct.core.types import Place

Reason = Literal["better", "cheaper", "baseline"]

_CLEARLY_CHEAPER = 0.8  # of the other's cost. A smaller saving is not worth the risk of a small loss


@dataclass(frozen=True, slots=True)
class Expense:
    """What one item takes under a condition, with its prompt and its responses. Each is None where it is not known."""

    target: str
    characters: float | None = None
    tokens: float | None = None
    money: float | None = None

    def share_of(self, other: "Expense") -> float | None:
        """In the best unit that both have. Between two targets, only prices say which is the dearer."""
        units = [(self.money, other.money)]
        if self.target == other.target:
            units += [(self.tokens, other.tokens), (self.characters, other.characters)]
        return next((own / others for own, others in units if own is not None and others), None)

    def is_clearly_below(self, other: "Expense") -> bool:
        share = self.share_of(other)
        return share is not None and share <= _CLEARLY_CHEAPER


@dataclass(frozen=True, slots=True)
class Recommendation:
    place: Place
    reason: Reason
    baseline: Place  # what it was set against


@dataclass(frozen=True, slots=True)
class Best:
    """One target's row of best.json, and its ranking."""

    target: str
    condition: str  # the leader
    settled: bool  # it is shown to be within the margin of the best
    ruled_out: list[str]
    about_these_demos: bool
    cap_may_decide: bool
    recommended: str
    reason: Reason
    ranking: list[Ranked]  # the leader first

    @classmethod
    def of(cls, contest: Contest, recommendation: Recommendation) -> "Best":
        ranking = contest.ranking()
        return cls(
            *contest.survivors[0],
            settled=contest.is_settled,
            ruled_out=[row.condition for row in ranking if row.standing == "ruled out"],
            about_these_demos=any(row.comparison.about_these_demos for row in ranking if row.comparison),
            cap_may_decide=contest.is_settled and contest.cap_may_decide,
            recommended=recommendation.place[1],
            reason=recommendation.reason,
            ranking=ranking,
        )

    def json(self) -> Json:
        return {name: getattr(self, name) for name in self.__slots__ if name != "ranking"}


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
    cheapest = None
    for place in earned:
        if (not cheapest or expenses[place].is_clearly_below(expenses[cheapest])) and contest.is_near_best(place):
            cheapest = place
    choice = cheapest or next(iter(earned))
    return Recommendation(choice, earned[choice], baseline)


def with_choice(
    found: Recommendation, place: Place, contest: Contest, expenses: Mapping[Place, Expense]
) -> Recommendation:
    """The recommendation with `place` as its choice, if that has earned a change too."""
    reason = _reason(contest, place, found.baseline, expenses)
    return Recommendation(place, reason, found.baseline) if reason else found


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
