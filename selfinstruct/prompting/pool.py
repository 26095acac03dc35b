"""Balanced, nested draws that depend on the pool and a seed alone."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from selfinstruct.core.errors import InputError, counted
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Condition


class _Class:
    """One class's rows. Those with a rationale are drawn first, so that `rationale: dataset` can serve any draw."""

    def __init__(self, label: str, rows: Sequence[Example]) -> None:
        self.label = label
        self.rows = sorted(rows, key=lambda row: (not row.rationale, row.key))
        self.with_rationale = sum(bool(row.rationale) for row in rows)

    @cached_property
    def _keys(self) -> NDArray[np.uint64]:
        return np.array([int(row.key, 16) for row in self.rows], dtype=np.uint64)

    def ranked(self, seed: int, count: int) -> list[Example]:
        """The first rows when all are ranked by a hash of their text and the seed."""
        hashes = _mixed(self._keys ^ np.uint64(stable_hash(seed)))
        first = _smallest(hashes[: self.with_rationale], count)
        rest = _smallest(hashes[self.with_rationale :], count - len(first)) + self.with_rationale
        return [self.rows[position] for position in (*first, *rest)]

    def picked(self, seed: int, count: int) -> list[Example]:
        """The first rows of a Fisher-Yates shuffle, which is carried no further."""
        swapped: dict[int, int] = {}
        rows = []
        for rank in range(count):
            end = self.with_rationale if rank < self.with_rationale else len(self.rows)
            position = rank + stable_hash("pick", seed, self.label, rank) % (end - rank)
            rows.append(self.rows[swapped.get(position, position)])
            swapped[position] = swapped.get(rank, rank)
        return rows


_Take = Callable[[_Class, int, int], list[Example]]


class Pool:
    """The rows that demonstrations are drawn from. Shot k takes the k-th row of every class."""

    def __init__(self, examples: Sequence[Example], labels: Sequence[str]) -> None:
        self.labels = tuple(labels)
        distinct: dict[str, Example] = {}
        for example in examples:
            twin = distinct.setdefault(example.key, example)
            if twin is not example and _preference(example) < _preference(twin):
                distinct[example.key] = example
        self.examples = list(distinct.values())
        by_label = defaultdict(list)
        for example in self.examples:
            by_label[example.label if labels else ""].append(example)
        self._classes = {label: _Class(label, by_label[label]) for label in self.labels or ("",)}

    def draw(self, condition: Condition, seed: int, without: Collection[str] = ()) -> list[Example]:
        """A crossed run's draw. It hashes the whole pool, and hardly changes when rows are added."""
        return self._deal(condition, seed, _Class.ranked, without)

    def sample(self, condition: Condition, seed: int, without: Collection[str] = ()) -> list[Example]:
        """A block's draw, whose cost follows its own size and not the pool's."""
        return self._deal(condition, seed, _Class.picked, without)

    def capped(self, size: int) -> "Pool":
        """A pool of this many of the rows, spread over the classes."""
        return Pool(self.draw(Condition(examples=min(size, len(self.examples))), seed=0), self.labels)

    def _deal(self, condition: Condition, seed: int, take: _Take, without: Collection[str]) -> list[Example]:
        """Rows with a key in `without` give way to the next of their class, while it has others."""
        labels = self._label_order(condition, seed)
        rows = {}
        for label, count in Counter(labels).items():
            own = self._classes[label]
            taken = take(own, seed, min(len(own.rows), count + len(without)))
            rows[label] = iter(sorted(taken, key=lambda row: row.key in without))
        return [next(rows[label]) for label in labels]

    def _label_order(self, condition: Condition, seed: int) -> list[str]:
        """The class of each demonstration."""
        total = self.total(condition)
        order_seed = seed if condition.order_seed is None else condition.order_seed
        labels: list[str] = []
        shots = itertools.count()
        while len(labels) < total:
            shot = next(shots)
            available = [label for label, own in self._classes.items() if shot < len(own.rows)]
            chosen = _shuffled(available, seed, shot)[: total - len(labels)]
            labels += _shuffled(chosen, order_seed, shot)
        return labels

    def total(self, condition: Condition) -> int:
        """How many demonstrations a condition shows, if the pool has enough."""
        if condition.examples is not None or not self.labels:
            if condition.size > len(self.examples):
                needed = counted(condition.size, "example")
                raise InputError(f"it needs {needed}, and the pool has {len(self.examples):,}.")
            return condition.size
        for label, own in self._classes.items():
            if len(own.rows) < condition.size:
                raise InputError(
                    f"the class {label!r} has {counted(len(own.rows), 'row')} in the pool, too few for "
                    f"{counted(condition.size, 'shot')}. Lower `shots`, or use `examples: N` for a total."
                )
        return condition.size * len(self.labels)


def _preference(example: Example) -> tuple[bool, str, str]:
    return not example.rationale, example.label, example.rationale or ""


def _shuffled(labels: Sequence[str], seed: int, shot: int) -> list[str]:
    return sorted(labels, key=lambda label: stable_hash("order", seed, shot, label))


def _smallest(values: NDArray[np.uint64], count: int) -> NDArray[np.intp]:
    """The positions of the smallest values, in their order."""
    positions = np.argpartition(values, count)[:count] if count < len(values) else np.arange(len(values))
    return positions[np.argsort(values[positions])]


def _mixed(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser: a hash for half a million rows at once."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
