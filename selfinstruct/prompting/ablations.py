"""The ablations, which make demonstrations wrong on purpose."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from selfinstruct.core.errors import InputError
from selfinstruct.core.hashing import shuffle, stable_hash
from selfinstruct.core.types import Demonstration
from selfinstruct.experiment.condition import ABLATIONS
from selfinstruct.tasks.base import Task

Ablation = Callable[[list[Demonstration], Task, int], list[Demonstration]]


def register_ablation(name: str, ablation: Ablation) -> None:
    """Register a function of a draw's demonstrations, the task and a seed as the ablation `corrupt: NAME`."""
    ABLATIONS[name] = ablation


def corrupted(demos: list[Demonstration], how: str, task: Task, seed: int) -> list[Demonstration]:
    ablation: Ablation = ABLATIONS.resolve(how)
    return ablation(demos, task, seed) if demos else demos


def unchanged(demos: list[Demonstration], task: Task, seed: int) -> list[Demonstration]:
    return demos


def wrong_labels(demos: list[Demonstration], task: Task, seed: int) -> list[Demonstration]:
    """Make every label wrong.

    Labels are permuted, so class counts stay the same unless one class is over half the draw.
    """
    waiting = Counter(demo.shown_label for demo in demos if task.labels or demo.example.options)
    spare = waiting.copy()
    changed = list(demos)
    for dealt, position in enumerate(shuffle(len(demos), "wrong", seed)):
        demo = demos[position]
        wrong = task.wrong_labels(demo.example) or _others_labels(demo, demos, task)
        free = [label for label in wrong for _ in range(spare[label])]
        # These labels must be assigned now, or only their own demonstrations would be left for them.
        urgent = [label for label in free if spare[label] + waiting[label] >= len(demos) - dealt]
        choices = urgent or free or wrong
        label = choices[stable_hash("wrong", seed, demo.example.key) % len(choices)]
        spare[label] -= 1
        waiting[demo.shown_label] -= 1
        changed[position] = replace(demo, shown_label=label)
    return changed


def moved_rationales(demos: list[Demonstration], task: Task, seed: int) -> list[Demonstration]:
    def moves_all(order: list[int]) -> bool:
        return all(position != source for position, source in enumerate(order))

    _require_two(demos, "random-rationale")
    return _with_rationales_from(demos, _permutation(len(demos), seed, "rationale", moves_all))


def shuffled_rationales_and_labels(demos: list[Demonstration], task: Task, seed: int) -> list[Demonstration]:
    labels = [demo.shown_label for demo in demos]

    def moves_any(order: list[int]) -> bool:
        return order != sorted(order)

    def changes_labels(order: list[int]) -> bool:
        return len(set(labels)) == 1 or [labels[source] for source in order] != labels

    _require_two(demos, "random-rationale-and-label")
    if len({len(demo.example.options) for demo in demos}) > 1:
        raise InputError(
            "random-rationale-and-label cannot swap letters between items with different numbers of options."
        )
    demos = _with_rationales_from(demos, _permutation(len(demos), seed, "rationale", moves_any))
    order = _permutation(len(demos), seed, "label", changes_labels)
    return [replace(demo, shown_label=labels[source]) for demo, source in zip(demos, order, strict=True)]


def scrambled_words(demos: list[Demonstration], task: Task, seed: int) -> list[Demonstration]:
    """Each rationale's words in another order, as in Lampinen et al. 2022."""

    def scrambled(words: list[str], key: str) -> list[str]:
        def changes_words(order: list[int]) -> bool:
            return len(set(words)) < 2 or [words[source] for source in order] != words

        return [words[source] for source in _permutation(len(words), seed, f"words of {key}", changes_words)]

    return [_with_words(demo, scrambled(_words(demo), demo.example.key)) for demo in demos]


def first_half(demos: list[Demonstration], task: Task, seed: int) -> list[Demonstration]:
    """Each rationale cut to the first half of its words."""
    return [_with_words(demo, _words(demo)[: math.ceil(len(_words(demo)) / 2)]) for demo in demos]


def _words(demo: Demonstration) -> list[str]:
    return (demo.rationale or "").split()


def _with_words(demo: Demonstration, words: Sequence[str]) -> Demonstration:
    return replace(demo, rationale=" ".join(words) or None, intact=demo.rationale)


def _others_labels(demo: Demonstration, demos: Sequence[Demonstration], task: Task) -> list[str]:
    """Wrong labels for a task with open answers: those of the other demonstrations."""
    labels = [other.shown_label for other in demos if task.is_right(other.shown_label, demo.example.label) < 1]
    if not labels:
        raise InputError(
            "random-label takes wrong answers from other demonstrations here, so it needs more demonstrations."
        )
    return labels


def _require_two(demos: Sequence[Demonstration], name: str) -> None:
    if len(demos) < 2:
        raise InputError(f"{name} swaps labels or rationales between demonstrations, so it needs at least two.")


def _with_rationales_from(demos: list[Demonstration], order: Sequence[int]) -> list[Demonstration]:
    changed = []
    for demo, position in zip(demos, order, strict=True):
        lender = demos[position]
        if lender is not demo and demo.rationale is not None:
            demo = replace(demo, rationale=lender.rationale, source=f"{demo.source}, from {lender.example.id}")
        changed.append(demo)
    return changed


def _permutation(size: int, seed: int, purpose: str, acceptable: Callable[[list[int]], bool]) -> list[int]:
    """The first acceptable shuffle: one that changes nothing would be no ablation."""
    shuffles = (shuffle(size, purpose, seed, attempt) for attempt in itertools.count())
    return next(filter(acceptable, shuffles))
