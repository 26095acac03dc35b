"""Which answers a condition confuses, and the items whose label is the likeliest to be wrong."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from selfinstruct.analysis.scoring import CORRECT
from selfinstruct.core.types import Example, Place, Trial


class LabelError(NamedTuple):
    item: Example
    answer: str  # that every condition gave


def confusions(trials: Sequence[Trial]) -> Counter[tuple[str, str | None]]:
    """The wrong answers, by the label and the answer, which is None if there was none."""
    return Counter((trial.item.label, trial.predicted) for trial in trials if trial.scores[CORRECT] < 1)


def likely_label_errors(scored: Mapping[Place, Sequence[Trial]], suspects: Sequence[Example]) -> list[LabelError]:
    """Of the `suspects`, which at least two conditions met and none got right, those that always got one answer."""
    answers: dict[str, set[str | None]] = {item.id: set() for item in suspects}
    for trials in scored.values() if suspects else ():
        for trial in trials:
            if trial.item.id in answers:
                answers[trial.item.id].add(trial.predicted)
    errors = []
    for item in suspects:
        answer, *others = answers[item.id]
        if answer is not None and answer != item.label and not others:
            errors.append(LabelError(item, answer))
    return errors
