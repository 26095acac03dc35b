"""Who goes on after a look, in a run that stops when it is settled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from selfinstruct.analysis.comparisons import Comparison, compare_together
from selfinstruct.analysis.scoreboard import Tally
from selfinstruct.core.manifest import Look
from selfinstruct.core.types import Place

Pair = tuple[Place, Place]


@dataclass
class Stopping:
    """`reached` is each place's look. It is all the state, so a resumed run decides as an unbroken one does."""

    looks: Sequence[Look]
    pairs: Sequence[Pair]
    margin: float
    reached: dict[Place, int]

    def look_of(self, pair: Pair) -> int:
        return min(self.reached[place] for place in pair)

    def compare(self, tally: Callable[[Place, float], Tally], clusters: Sequence[int]) -> dict[Pair, Comparison]:
        """The comparisons as they stand. `tally` takes a place and its look's share of the error."""
        tallies = {place: tally(place, self.looks[look].share) for place, look in self.reached.items()}
        sides = {(first, second): (tallies[first], tallies[second]) for first, second in self.pairs}
        return compare_together(sides, clusters, self.margin)

    def still_open(self, comparisons: Mapping[Pair, Comparison]) -> list[Pair]:
        """The undecided pairs that have items left. One with no answers in common has no comparison, and stops."""
        undecided = [pair for pair, comparison in comparisons.items() if comparison.verdict == "undecided"]
        return [pair for pair in undecided if self.look_of(pair) < len(self.looks) - 1]

    def advance(self, pairs: Sequence[Pair]) -> dict[Place, int]:
        """Give each of these pairs one more look, and return the looks of the places that they hold."""
        wanted: dict[Place, int] = {}
        for pair in pairs:
            for place in pair:
                wanted[place] = max(self.look_of(pair) + 1, wanted.get(place, self.reached[place]))
        self.reached |= wanted
        return wanted
