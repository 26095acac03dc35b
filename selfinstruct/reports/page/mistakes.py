"""A card for each condition: which answers it confuses, and how long its responses are."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from selfinstruct.analysis.results import Results
from selfinstruct.core.rows import Place

_MOST_CLASSES_IN_A_MATRIX = 8
_MOST_CONFUSIONS = 6
_BINS = 24


@dataclass(frozen=True)
class Card:
    target: str
    condition: str
    answers: int
    wrong: int
    matrix: dict[str, list[int]]  # by gold label: a count for each answer, and last the unanswered
    confusions: list[tuple[str, str | None, int]]  # the commonest, where the classes are too many for a matrix
    lengths: list[int]
    longest: int  # the last bar holds this length and more


def mistakes(results: Results) -> list[Card]:
    lengths = [len(row.completion.text) for row in results.record.responses] or [0]
    longest = max(_BINS, int(np.percentile(lengths, 99)))
    return [_card(results, place, longest) for place in results.places if results.board.answers.get(place)]


def _card(results: Results, place: Place, longest: int) -> Card:
    answers = results.board.answers[place]
    lengths = [min(len(answer.response.completion.text), longest) for answer in answers]
    bars, _ = np.histogram(lengths, bins=_BINS, range=(0, longest))
    pairs = Counter((answer.grade.label, answer.grade.predicted) for answer in answers)
    wrong = Counter((answer.grade.label, answer.grade.predicted) for answer in answers if not answer.grade.right)
    labels = results.manifest.labels if len(results.manifest.labels) <= _MOST_CLASSES_IN_A_MATRIX else []
    return Card(
        *place,
        answers=len(answers),
        wrong=wrong.total(),
        matrix={gold: [pairs[gold, answer] for answer in (*labels, None)] for gold in labels},
        confusions=[(*pair, count) for pair, count in wrong.most_common(_MOST_CONFUSIONS)],
        lengths=bars.tolist(),
        longest=longest,
    )
