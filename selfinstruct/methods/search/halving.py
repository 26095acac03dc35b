"""Successive halving: a few items for every entrant, then more and more for the better half."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

UNSEARCHED = 0


@dataclass(frozen=True)
class Round:
    """`entrants` counts the unsearched prompt. `items` counts those of earlier rounds, which are not asked again."""

    entrants: int
    items: int


def _field_sizes(entrants: int) -> list[int]:
    challengers = [entrants - 1]
    while challengers[-1] > 2:
        challengers.append((challengers[-1] + 1) // 2)
    return [count + 1 for count in challengers]


def smallest_budget(entrants: int) -> int:
    """What gives the first round one item."""
    return entrants * len(_field_sizes(entrants))


def schedule(entrants: int, items: int, budget: int) -> list[Round]:
    """Each round gets an equal share of what is left of the budget, until the items run out."""
    sizes, rounds, seen = _field_sizes(entrants), list[Round](), 0
    for position, size in enumerate(sizes):
        new = min(items - seen, budget // (len(sizes) - position) // size)
        budget, seen = budget - new * size, seen + new
        rounds += [Round(size, seen)] if new else []
    return rounds


def race(rounds: Sequence[Round], grade: Callable[[list[int], int], list[int]]) -> list[dict[int, int]]:
    """Each round's entrants, best first, with their right answers on the first so many items.

    The unsearched prompt is never dropped, and ties go to the lower number, so a winner must have beaten it.
    """
    standings: list[dict[int, int]] = []
    ranked = list(range(rounds[0].entrants))
    for round in rounds:
        field = [UNSEARCHED, *[entrant for entrant in ranked if entrant != UNSEARCHED][: round.entrants - 1]]
        right = dict(zip(field, grade(field, round.items), strict=True))
        ranked = sorted(field, key=lambda entrant: (-right[entrant], entrant))
        standings.append({entrant: right[entrant] for entrant in ranked})
    return standings
