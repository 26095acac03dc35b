"""Rank the candidates: one that another beats is ruled out, and the leader is settled once none can be far ahead."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import special

from selfinstruct.analysis.comparisons import Comparison, Difference, Tally
from selfinstruct.analysis.intervals import ALPHA
from selfinstruct.core.types import Place

Standing = Literal["best", "within the margin", "open", "ruled out", "no answers"]
Pairs = Collection[tuple[Place, Place]]

MOST_CHALLENGERS = 8  # among more candidates, each is set against the strongest only


@dataclass(frozen=True, slots=True)
class Ranked:
    condition: str
    standing: Standing
    against: str | None  # the one that ruled it out, or else the leader
    comparison: Comparison | None


class Contest:
    """Candidates, of one target or of several. The tallies are all the state, so a resumed run decides alike."""

    def __init__(
        self,
        tallies: Mapping[Place, Tally],
        candidates: Sequence[Place],
        pairs: Pairs,
        clusters: Sequence[int],
        margin: float,
    ) -> None:
        """`tallies` and `pairs` are those of the whole run and its table. `margin` is a share, like 0.05."""
        self.tallies = tallies
        self.candidates = candidates
        self.clusters = clusters
        self.margin = margin
        self._in_table = set(map(frozenset, pairs))
        self._table_size = len(pairs)
        contests = len({target for target, _ in tallies}) // max(1, len({target for target, _ in candidates}))
        self._all_pairs = max(len(pairs), contests * math.comb(len(candidates), 2))
        self._differences: dict[tuple[Place, Place], Difference | None] = {}
        self._leads: dict[tuple[Place, Place], float] = {}
        answering = [place for place in candidates if tallies[place].answered and tallies[place].value is not None]
        # Those that went furthest come first, since a value on fewer items is more often high by luck.
        self.field = sorted(answering, key=lambda place: (-tallies[place].look.items, -(tallies[place].value or 0)))

    @cached_property
    def beaten_by(self) -> dict[Place, Place]:
        beaten = {}
        for place in self.field:
            partners = [other for other in self.field if frozenset((place, other)) in self._in_table]
            challengers = dict.fromkeys([*self.field[:MOST_CHALLENGERS], *partners])
            winner = next((other for other in challengers if other != place and self.beats(other, place)), None)
            if winner:
                beaten[place] = winner
        return beaten

    @cached_property
    def survivors(self) -> list[Place]:
        """The leader first. On different items each may be beaten by another, and then all are still open."""
        survivors = [place for place in self.field if place not in self.beaten_by] or self.field
        strongest = survivors[:MOST_CHALLENGERS]
        worst_lead = {place: min(self._lead(place, other) for other in strongest) for place in strongest}
        return sorted(survivors, key=lambda place: -worst_lead.get(place, -1))

    @cached_property
    def order(self) -> list[Place]:
        """All that have answered, from the leader down."""
        out = [place for place in self.field if place not in self.survivors]
        return [*self.survivors, *sorted(out, key=lambda place: self._lead(self.survivors[0], place))]

    def rivals(self) -> list[Place]:
        """The candidates that may still be more than the margin ahead of the leader."""
        leader, *others = self.survivors
        return [other for other in others if self.difference(leader, other) and not self.is_near(leader, other)]

    @property
    def scores_nothing(self) -> bool:
        return not any(self.tallies[place].value for place in self.field)

    @property
    def is_settled(self) -> bool:
        """Whether the leader is shown to be within the margin of the best. A silent candidate might be the best."""
        leader = self.survivors[0]
        is_working = len(self.candidates) == 1 or not self.scores_nothing
        return len(self.field) == len(self.candidates) and is_working and self.is_near_best(leader)

    @property
    def cap_may_decide(self) -> bool:
        """Whether another might lead by more than the margin, had its cut-off responses all been right."""
        leader = self.survivors[0]
        for place in self.field:
            difference = self.difference(leader, place) if place != leader else None
            for uncut in difference.uncut() if difference else []:
                if not self._is_near(uncut, self.family(leader, place)):
                    return True
        return False

    def ranking(self) -> list[Ranked]:
        """The leader first. It is called the best only where it is shown to beat every other."""
        leader, *others = self.order
        near = list(filter(self.is_near_best, self.survivors[:MOST_CHALLENGERS])) if self.is_settled else []
        standing: Standing = "within the margin" if near else "open"
        if near and self.beats_all(leader):
            standing = "best"
        ranking = [Ranked(leader[1], standing, None, None)]
        for place in others:
            standing = "within the margin" if place in near else "open" if place in self.survivors else "ruled out"
            against = leader if standing != "ruled out" or self.beats(leader, place) else self.beaten_by[place]
            ranking.append(Ranked(place[1], standing, against[1], self.comparison(place, against)))
        silent = [place for place in self.candidates if place not in self.field]
        return ranking + [Ranked(name, "no answers", None, None) for _, name in silent]

    def covers(self, first: Place, second: Place) -> bool:
        """Whether this pair's interval is corrected: it is in the table, or both sides are candidates."""
        return frozenset((first, second)) in self._in_table or {first, second} <= set(self.candidates)

    def family(self, first: Place, second: Place) -> int:
        """A pair of the table keeps its interval. Any other could be the one that errs, so it allows for all pairs."""
        return self._table_size if frozenset((first, second)) in self._in_table else self._all_pairs

    def difference(self, first: Place, second: Place) -> Difference | None:
        if (first, second) not in self._differences:
            self._differences[first, second] = Difference.of(self.tallies[first], self.tallies[second], self.clusters)
        return self._differences[first, second]

    def comparison(self, first: Place, second: Place) -> Comparison | None:
        difference = self.difference(first, second)
        if not difference or difference.both_score_zero:
            return None
        return difference.comparison(self.family(first, second), self.margin)

    def lower_bound(self, first: Place, second: Place) -> float:
        difference = self.difference(first, second)
        return difference.interval(self.family(first, second))[0] if difference else -math.inf

    def beats(self, first: Place, second: Place) -> bool:
        return self._lead(first, second) > 0 and self.lower_bound(first, second) > 0

    def beats_all(self, place: Place) -> bool:
        return all(self.beats(place, other) for other in self.candidates if other != place)

    def is_near(self, place: Place, rival: Place) -> bool:
        """Whether `rival` is shown to be less than the margin ahead of `place`, if at all."""
        difference = self.difference(place, rival)
        return bool(difference and self._is_near(difference, self.family(place, rival)))

    def is_near_best(self, place: Place) -> bool:
        return all(self.is_near(place, rival) for rival in self.survivors if rival != place)

    def _is_near(self, difference: Difference, family: int) -> bool:
        """By its interval, or by Wald's sequential test of "a margin behind" against "half a margin ahead".

        For two candidates, odds of 20 to 1 are Wald's bound for 5%. Those for more were chosen by simulation.
        """
        if difference.interval(family)[0] > -self.margin:
            return True
        if difference.look.is_trial:
            return False
        count = max(2, len(self.candidates))
        alpha = ALPHA / (count - 1)
        variance = (difference.spread.half_width(2 * alpha) / special.ndtri(alpha)) ** 2
        log_odds = 1.5 * self.margin * (difference.spread.mean + self.margin / 4) / variance
        return bool(log_odds > math.log(10 * count))

    def _lead(self, first: Place, second: Place) -> float:
        """On the responses that both have."""
        if (first, second) not in self._leads:
            own, other = Tally.shared([self.tallies[first], self.tallies[second]])
            lead = 0.0 if own.value is None else float(np.nanmean(own.headline - other.headline))
            self._leads |= {(first, second): lead, (second, first): -lead}
        return self._leads[first, second]
