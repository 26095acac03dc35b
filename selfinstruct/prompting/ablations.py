"""The ablations that make demonstrations wrong on purpose."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from selfinstruct.core.errors import InputError
from selfinstruct.core.hashing import shuffle, stable_hash
from selfinstruct.core.types import Demonstration
from selfinstruct.tasks.base import Task


def corrupted(demos: list[Demonstration], how: str, task: Task, seed: int) -> list[Demonstration]:
    if not demos or how == "none":
        return demos
    if how == "random-label":
        return [replace(demo, shown_label=_wrong_label(demo, task, seed)) for demo in demos]
    if len(demos) < 2:
        raise InputError(f"{how} moves things between demonstrations, so it needs at least two.")
    if how == "random-rationale":
        return _moved_rationales(demos, _permutation(len(demos), seed, "rationale", _moves_all))
    labels = [demo.shown_label for demo in demos]
    if any(demo.example.options and len(demo.example.options) != len(demos[0].example.options) for demo in demos):
        raise InputError(f"{how} cannot swap letters between items with different numbers of options.")
    demos = _moved_rationales(demos, _permutation(len(demos), seed, "rationale", lambda order: order != sorted(order)))
    order = _permutation(
        len(demos), seed, "label", lambda order: len(set(labels)) == 1 or [labels[i] for i in order] != labels
    )
    return [replace(demo, shown_label=labels[source]) for demo, source in zip(demos, order, strict=True)]


def _wrong_label(demo: Demonstration, task: Task, seed: int) -> str:
    choices = task.wrong_labels(demo.example)
    return choices[stable_hash("wrong", seed, demo.example.key) % len(choices)]


def _moves_all(order: Sequence[int]) -> bool:
    return all(position != source for position, source in enumerate(order))


def _moved_rationales(demos: list[Demonstration], order: Sequence[int]) -> list[Demonstration]:
    return [
        demo
        if demos[source] is demo or demo.rationale is None
        else replace(demo, rationale=demos[source].rationale, source=f"{demo.source}, from {demos[source].example.id}")
        for demo, source in zip(demos, order, strict=True)
    ]


def _permutation(size: int, seed: int, purpose: str, acceptable: Callable[[list[int]], bool]) -> list[int]:
    """The first acceptable shuffle: one that changes nothing would be no ablation."""
    shuffles = (shuffle(size, purpose, seed, attempt) for attempt in itertools.count())
    return next(filter(acceptable, shuffles))
