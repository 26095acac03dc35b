"""Balanced, nested draws that depend on the pool and the seed alone."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from selfinstruct.core.errors import InputError, counted
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Condition


class Pool:
    """The rows that demonstrations are drawn from.

    A seed ranks each class's rows by a hash of their text. Shot k takes the k-th row of every class.
    """

    def __init__(self, examples: Sequence[Example], labels: Sequence[str]) -> None:
        self.labels = tuple(labels) or ("",)
        distinct: dict[str, Example] = {}
        for example in examples:
            twin = distinct.setdefault(example.key, example)
            if twin is not example and _preference(example) < _preference(twin):
                distinct[example.key] = example
        self.rows: dict[str, list[Example]] = defaultdict(list)
        for example in distinct.values():
            self.rows[example.label if labels else ""].append(example)
        self.size = len(distinct)
        self._rankings: dict[tuple[str, int], NDArray[np.intp]] = {}

    def draw(self, condition: Condition, seed: int) -> list[Example]:
        total = self._total(condition)
        order_seed = seed if condition.order_seed is None else condition.order_seed
        drawn: list[Example] = []
        for shot in itertools.count():
            if len(drawn) == total:
                break
            available = [label for label in self.labels if shot < len(self.rows[label])]
            chosen = _shuffled(available, seed, shot)[: total - len(drawn)]
            drawn += (self._row(label, seed, shot) for label in _shuffled(chosen, order_seed, shot))
        return drawn

    def _total(self, condition: Condition) -> int:
        if condition.examples is not None or self.labels == ("",):
            if condition.size > self.size:
                raise InputError(f"it needs {counted(condition.size, 'example')}, and the pool has {self.size:,}.")
            return condition.size
        for label in self.labels:
            if len(self.rows[label]) < condition.size:
                raise InputError(
                    f"the class {label!r} has {counted(len(self.rows[label]), 'row')} in the pool, too few for "
                    f"{counted(condition.size, 'shot')}. Lower `shots`, or use `examples: N` for a total."
                )
        return condition.size * len(self.labels)

    def _row(self, label: str, seed: int, rank: int) -> Example:
        rows = self.rows[label]
        if (label, seed) not in self._rankings:
            keys = np.array([int(row.key, 16) for row in rows], dtype=np.uint64)
            # Rows with a rationale of their own come first, so that `rationale: dataset` can serve any draw.
            lacks_rationale = np.array([not row.rationale for row in rows])
            self._rankings[label, seed] = np.lexsort((_mixed(keys ^ np.uint64(stable_hash(seed))), lacks_rationale))
        return rows[int(self._rankings[label, seed][rank])]


def _preference(example: Example) -> tuple[bool, str, str]:
    return not example.rationale, example.label, example.rationale or ""


def _shuffled(labels: Sequence[str], seed: int, shot: int) -> list[str]:
    return sorted(labels, key=lambda label: stable_hash("order", seed, shot, label))


def _mixed(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser: a hash for half a million rows at once."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
