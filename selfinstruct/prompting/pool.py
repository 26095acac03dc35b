"""Balanced, nested draws that depend on the pool and a seed alone. An edit changes the draws that show its row."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from selfinstruct.core.errors import InputError, counted
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Condition

_WINDOW = 256  # rows that are ranked at a time, so that the cost of a draw does not grow with the pool


class _Ring:
    """Rows that each seed puts in another order, by rendezvous hashing: a row's rank is a hash of its key and the seed.

    The rows stand in a ring, by key. A seed ranks the window of them that follows a point of its own, then the next.
    """

    def __init__(self, rows: Iterable[Example]) -> None:
        self.rows = sorted(rows, key=lambda row: row.key)

    @cached_property
    def _keys(self) -> NDArray[np.uint64]:
        return np.fromiter((int(row.key, 16) for row in self.rows), np.uint64)

    def shuffled(self, salt: np.uint64, window: int) -> Iterator[Example]:
        size = len(self.rows)
        start = self._keys.searchsorted(salt)
        for offset in range(0, size, window):
            positions = np.arange(start + offset, start + min(size, offset + window)) % size
            ranks = _splitmix64(self._keys[positions] ^ salt)
            yield from map(self.rows.__getitem__, positions[ranks.argsort()])


class _Class:
    """One class's rows. Those with a rationale are drawn first, so that `rationale: dataset` can serve any draw."""

    def __init__(self, rows: Sequence[Example]) -> None:
        self.size = len(rows)
        self._rings = _Ring(row for row in rows if row.rationale), _Ring(row for row in rows if not row.rationale)

    def shuffled(self, salt: np.uint64, window: int = _WINDOW) -> Iterator[Example]:
        for ring in self._rings:
            yield from ring.shuffled(salt, window)

    def preferring(self, salt: np.uint64, first: Sequence[Example], without: Collection[str]) -> Iterator[Example]:
        taken = {row.key for row in first}
        for is_barred in (False, True):
            rows = itertools.chain(first, (row for row in self.shuffled(salt) if row.key not in taken))
            yield from (row for row in rows if (row.key in without) == is_barred)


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
        by_label = grouped(self.examples, self._class_of)
        self._classes = {label: _Class(by_label.get(label, ())) for label in self.labels or ("",)}

    def draw(
        self, condition: Condition, seed: int, without: Collection[str] = (), first: Sequence[Example] = ()
    ) -> list[Example]:
        """A condition's demonstrations. A row with a key in `without` is skipped while its class has others.

        The rows in `first` are drawn before any other of their class.
        """
        labels = self._label_order(condition, seed)
        # The classes share a salt, so that a row whose label is corrected comes early in the same draws as before.
        salt = np.uint64(stable_hash("draw", seed))
        leading = grouped(first, self._class_of)
        rows = {label: self._classes[label].preferring(salt, leading.get(label, ()), without) for label in set(labels)}
        return [next(rows[label]) for label in labels]

    def capped(self, size: int, first: Collection[str] = ()) -> "Pool":
        """A pool of this many of the rows, spread over the classes. Those with an id in `first` have priority.

        It keeps the rows with the lowest hashes, so adding rows changes few of them, and cached rationales still serve.
        """
        labels = self._label_order(Condition(examples=min(size, len(self.examples))), seed=0)
        salt = np.uint64(stable_hash(0))
        kept: list[Example] = []
        for label, count in Counter(labels).items():
            own = self._classes[label]
            kept += sorted(own.shuffled(salt, window=own.size), key=lambda row: row.id not in first)[:count]
        return Pool(kept, self.labels)

    def _class_of(self, example: Example) -> str:
        return example.label if self.labels else ""

    def _label_order(self, condition: Condition, seed: int) -> list[str]:
        """The class of each demonstration."""
        total = self.total(condition)
        order_seed = seed if condition.order_seed is None else condition.order_seed
        labels: list[str] = []
        shots = itertools.count()
        while len(labels) < total:
            shot = next(shots)
            available = [label for label, own in self._classes.items() if shot < own.size]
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
            if own.size < condition.size:
                raise InputError(
                    f"the class {label!r} has {counted(own.size, 'row')} in the pool, too few for "
                    f"{counted(condition.size, 'shot')}. Lower `shots`, or use `examples: N` for a total."
                )
        return condition.size * len(self.labels)


def _preference(example: Example) -> tuple[bool, str, str]:
    return not example.rationale, example.label, example.rationale or ""


def _shuffled(labels: Sequence[str], seed: int, shot: int) -> list[str]:
    return sorted(labels, key=lambda label: stable_hash("order", seed, shot, label))


def _splitmix64(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
