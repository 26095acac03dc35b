"""Balanced, nested draws that depend on the pool and a seed alone."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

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

    def shuffled(self, seed: int) -> Iterator[Example]:
        """A lazy Fisher-Yates shuffle, so that the cost of a draw does not grow with the pool."""
        swapped: dict[int, int] = {}
        for rank in range(len(self.rows)):
            end = self.with_rationale if rank < self.with_rationale else len(self.rows)
            position = rank + stable_hash("pick", seed, self.label, rank) % (end - rank)
            yield self.rows[swapped.get(position, position)]
            swapped[position] = swapped.get(rank, rank)

    def preferring(self, seed: int, without: Collection[str]) -> Iterator[Example]:
        yield from (row for row in self.shuffled(seed) if row.key not in without)
        yield from (row for row in self.shuffled(seed) if row.key in without)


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
        """A condition's demonstrations. A row with a key in `without` gives way while its class has others."""
        labels = self._label_order(condition, seed)
        rows = {label: self._classes[label].preferring(seed, without) for label in set(labels)}
        return [next(rows[label]) for label in labels]

    def capped(self, size: int) -> "Pool":
        """A pool of this many of the rows, spread over the classes.

        It keeps the rows with the lowest hashes, so adding rows changes few of them, and cached rationales still serve.
        """
        labels = self._label_order(Condition(examples=min(size, len(self.examples))), seed=0)
        salt = stable_hash(0)

        def rank(row: Example) -> tuple[bool, int]:
            return not row.rationale, _splitmix64(int(row.key, 16) ^ salt)

        kept = []
        for label, count in Counter(labels).items():
            kept += heapq.nsmallest(count, self._classes[label].rows, key=rank)
        return Pool(kept, self.labels)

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


def _splitmix64(bits: int) -> int:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * factor % 2**64
    return bits ^ (bits >> 31)
