"""Rank a target's contenders: one that another beats is ruled out, and the leader is settled within the margin."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from selfinstruct.analysis.comparisons import Comparison, Difference, Tally, next_looks
from selfinstruct.core.rows import Json, grouped
from selfinstruct.core.types import Place

Standing = Literal["best", "within the margin", "open", "ruled out", "no answers"]
Pairs = Collection[tuple[Place, Place]]

_MOST_CHALLENGERS = 8  # in a larger field, each is set against the strongest only


@dataclass(frozen=True, slots=True)
class Ranked:
    condition: str
    standing: Standing
    against: str | None  # the one that ruled it out, or else the leader
    comparison: Comparison | None


@dataclass(frozen=True, slots=True)
class Best:
    target: str
    condition: str  # the leader
    settled: bool  # it is shown to be within the margin of the best
    ruled_out: list[str]
    about_these_demos: bool
    cap_may_decide: bool
    ranking: list[Ranked]  # the leader first

    def json(self) -> Json:
        return {name: getattr(self, name) for name in self.__slots__ if name != "ranking"}


class Contest:
    """One target's contenders. The tallies are all the state, so a resumed run decides as an unbroken one does."""

    def __init__(
        self, tallies: Mapping[Place, Tally], pairs: Pairs, targets: int, clusters: Sequence[int], margin: float
    ) -> None:
        """`pairs` are those of the run's table. `margin` is a share, like 0.05."""
        self.tallies = tallies
        self.clusters = clusters
        self.margin = margin
        self._in_table = set(map(frozenset, pairs))
        self._table_size = len(pairs)
        self._all_pairs = max(len(pairs), targets * math.comb(len(tallies), 2))
        self._differences: dict[tuple[Place, Place], Difference | None] = {}
        answering = [place for place, tally in tallies.items() if tally.answered and tally.value is not None]
        # Those that went furthest come first, since a value on fewer items is more often high by luck.
        self.field = sorted(answering, key=lambda place: (-tallies[place].look.items, -(tallies[place].value or 0)))

    @cached_property
    def beaten_by(self) -> dict[Place, Place]:
        beaten = {}
        for place in self.field:
            partners = [other for other in self.field if frozenset((place, other)) in self._in_table]
            challengers = dict.fromkeys([*self.field[:_MOST_CHALLENGERS], *partners])
            winner = next((other for other in challengers if other != place and self._beats(other, place)), None)
            if winner:
                beaten[place] = winner
        return beaten

    @cached_property
    def survivors(self) -> list[Place]:
        """The leader first. On different items each may be beaten by another, and then all are still open."""
        survivors = [place for place in self.field if place not in self.beaten_by] or self.field
        strongest = survivors[:_MOST_CHALLENGERS]
        worst_lead = {place: min(self._lead(place, other) for other in strongest) for place in strongest}
        return sorted(survivors, key=lambda place: -worst_lead.get(place, -1))

    @property
    def is_open(self) -> bool:
        """Whether more items could help. They do not where the contenders give too few answers to be compared."""
        if not self.survivors:
            return all(tally.answered for tally in self.tallies.values())  # as when no item had the class yet
        leader, *rivals = self.survivors
        return any(self._difference(leader, rival) and not self._is_near(leader, rival) for rival in rivals)

    def best(self) -> Best | None:
        if not self.survivors:
            return None
        leader = self.survivors[0]
        silent = [place for place in self.tallies if place not in self.field]
        out = [place for place in self.field if place not in self.survivors]
        near = [] if silent else [place for place in self.survivors[:_MOST_CHALLENGERS] if self._is_near_all(place)]
        ranking = [Ranked(leader[1], "best" if leader in near else "open", None, None)]
        for place in self.survivors[1:]:
            ranking.append(self._ranked(place, "within the margin" if place in near else "open", leader))
        for place in sorted(out, key=lambda place: self._lead(leader, place)):
            winner = leader if self._beats(leader, place) else self.beaten_by[place]
            ranking.append(self._ranked(place, "ruled out", winner))
        ranking += [Ranked(name, "no answers", None, None) for _, name in silent]
        comparisons = [row.comparison for row in ranking if row.comparison]
        return Best(
            *leader,
            settled=leader in near,
            ruled_out=[row.condition for row in ranking if row.standing == "ruled out"],
            about_these_demos=any(found.about_these_demos for found in comparisons),
            cap_may_decide=leader in near and any(self._may_lead_uncut(place, leader) for place in self.field),
            ranking=ranking,
        )

    def _ranked(self, place: Place, standing: Standing, against: Place) -> Ranked:
        difference = self._difference(place, against)
        comparison = difference.comparison(self._family(place, against), self.margin) if difference else None
        return Ranked(place[1], standing, against[1], comparison)

    def _family(self, first: Place, second: Place) -> int:
        """A pair of the table keeps its interval. Any other could be the one that errs, so it allows for all pairs."""
        return self._table_size if frozenset((first, second)) in self._in_table else self._all_pairs

    def _difference(self, first: Place, second: Place) -> Difference | None:
        if (first, second) not in self._differences:
            self._differences[first, second] = Difference.of(self.tallies[first], self.tallies[second], self.clusters)
        return self._differences[first, second]

    def _lead(self, first: Place, second: Place) -> float:
        """On the responses that both have."""
        own, other = Tally.shared([self.tallies[first], self.tallies[second]])
        return 0.0 if own.value is None else float(np.nanmean(own.headline - other.headline))

    def _low(self, first: Place, second: Place) -> float:
        difference = self._difference(first, second)
        return difference.spread.interval(difference.level(self._family(first, second)))[0] if difference else -math.inf

    def _beats(self, first: Place, second: Place) -> bool:
        return self._lead(first, second) > 0 and self._low(first, second) > 0

    def _is_near(self, place: Place, rival: Place) -> bool:
        return self._low(place, rival) > -self.margin

    def _is_near_all(self, place: Place) -> bool:
        return all(self._is_near(place, rival) for rival in self.survivors if rival != place)

    def _may_lead_uncut(self, place: Place, leader: Place) -> bool:
        """Whether it might be ahead by more than the margin, had its cut-off responses all been right."""
        difference = self._difference(place, leader) if place != leader else None
        if not difference:
            return False
        level = difference.level(self._family(place, leader))
        return any(spread.interval(level)[1] >= self.margin for spread in difference.if_uncut)


def contests(tallies: Mapping[Place, Tally], pairs: Pairs, clusters: Sequence[int], margin: float) -> list[Contest]:
    """One for each target, from the tallies of its contenders."""
    fields = grouped(tallies, lambda place: place[0]).values()
    return [Contest({place: tallies[place] for place in own}, pairs, len(fields), clusters, margin) for own in fields]


def looks_toward_best(
    tallies: Mapping[Place, Tally],
    contenders: Collection[str],
    pairs: Sequence[tuple[Place, Place]],
    clusters: Sequence[int],
    margin: float,
    limit: int,
) -> dict[Place, int]:
    """Who goes on, and to how many items, while a target's best is open.

    One that does not compete, such as a control, goes along while it has an undecided comparison with one still in.
    """
    competing = {place: tally for place, tally in tallies.items() if place[1] in contenders}
    wanted: dict[Place, int] = {}
    for contest in contests(competing, pairs, clusters, margin):
        still_in = contest.survivors or list(contest.tallies)
        look = min((tallies[place].look for place in still_in), key=lambda look: look.items)
        if not look.items_left or look.items >= limit or not contest.is_open:
            continue
        items = min(look.next().items, limit)
        wanted |= {place: items for place in still_in if tallies[place].look.items < items}
        target = still_in[0][0]
        going = {*still_in, *(place for place in tallies if place[0] == target and place not in competing)}
        beside = [pair for pair in pairs if going.issuperset(pair) and not competing.keys() >= set(pair)]
        wanted = next_looks(tallies, beside, clusters, margin, items, len(pairs)) | wanted
    return wanted
