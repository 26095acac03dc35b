"""Successive halving: a few items for every entrant, then more and more for the better half."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Example

UNSEARCHED = 0


@dataclass(frozen=True)
class Round:
    """A round's size. `entrants` counts the unsearched prompt, and `items` those of earlier rounds."""

    entrants: int
    items: int


class Race:
    """Who is still in. The unsearched prompt is never dropped and wins ties, so a winner must have beaten it."""

    def __init__(self, rounds: Sequence[Round]) -> None:
        self.rounds = rounds
        self.standings: list[dict[int, float]] = []  # each round's entrants, best first, with their scores

    @property
    def is_over(self) -> bool:
        return len(self.standings) == len(self.rounds)

    @property
    def round(self) -> Round:
        return self.rounds[len(self.standings)]

    @property
    def items_seen(self) -> int:
        return self.rounds[len(self.standings) - 1].items if self.standings else 0

    def field(self) -> list[int]:
        """The entrants of the coming round."""
        ranked = self.standings[-1] if self.standings else range(self.round.entrants)
        challengers = [entrant for entrant in ranked if entrant != UNSEARCHED]
        return [UNSEARCHED, *challengers[: self.round.entrants - 1]]

    def finish_round(self, scores: Mapping[int, float]) -> None:
        """`scores` has each entrant's measure on all the items that it has seen."""
        self.standings.append(dict(sorted(scores.items(), key=lambda score: (-score[1], score[0]))))


def smallest_budget(entrants: int) -> int:
    """The budget that gives the first round one item."""
    return entrants * len(_field_sizes(entrants))


def schedule(entrants: int, items: int, budget: int) -> list[Round]:
    """The rounds. Each gets an equal share of what is left of the budget, until the items run out."""
    sizes = _field_sizes(entrants)
    rounds = []
    seen = 0
    for position, size in enumerate(sizes):
        new = min(items - seen, budget // (len(sizes) - position) // size)
        budget -= new * size
        seen += new
        if new:
            rounds.append(Round(size, seen))
    return rounds


def in_fair_order(items: Sequence[Example], has_classes: bool) -> list[Example]:
    """The items shuffled so that the first few, which decide the first round, have the classes in proportion."""
    classes = defaultdict(list)
    for item in sorted(items, key=lambda item: stable_hash("dev", item.key)):
        classes[item.label if has_classes else ""].append(item)
    spread = [((rank + 0.5) / len(own), item) for own in classes.values() for rank, item in enumerate(own)]
    return [item for _, item in sorted(spread, key=lambda pair: pair[0])]


def _field_sizes(entrants: int) -> list[int]:
    challengers = [entrants - 1]
    while challengers[-1] > 2:
        challengers.append((challengers[-1] + 1) // 2)
    return [count + 1 for count in challengers]
