"""The `quality` score, fit × merit. Fit tells a rationale from its controls; merit is whether people would accept it.

Each is a logistic regression, stored as plain numbers so that opening a judge runs no code. A stored judge holds
only while every feature keeps its place and its definition.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from selfinstruct.core.text import folded
from selfinstruct.methods.judge.cases import Case
from selfinstruct.methods.judge.reader import ReaderOutput
from selfinstruct.tasks.answers.labels import LETTER

_WORD = re.compile(rf"{LETTER}+|\w")  # in a script without spaces, each character
_STEM_LETTERS = 4
_MOST_WORDS = 1000
_KINDS = ("own", "dummy", "moved")  # in the order of a stored head's rows
_MOST_LABELS_APART = 8
# Feature scales, chosen by cross-validation within the 70% of Wiegreffe et al.'s ratings that are trained on.
_SIGNAL_SCALE = 0.3
_STATE_SCALE = 0.03

Features = NDArray[np.float64]
Probabilities = NDArray[np.float64]
Commonness = Mapping[str, float]


class Regression(TypedDict):
    weights: list[list[float]]
    biases: list[float]


def _train_regression(features: Features, classes: Sequence[int], scales: ArrayLike = 1.0) -> Regression:
    """`scales` multiplies each standardised feature, so that the penalty holds a small one closer to zero."""
    scaler = StandardScaler().fit(features)
    scale = np.asarray(scales) / scaler.scale_
    model = LogisticRegression(max_iter=2000).fit((features - scaler.mean_) * scale, classes)
    weights = model.coef_ * scale
    biases = model.intercept_ - weights @ scaler.mean_
    if len(weights) == 1:  # two classes share one row
        weights, biases = np.vstack([0 * weights, weights]), np.append(0, biases)
    return Regression(weights=weights.tolist(), biases=biases.tolist())


def _probability(head: Regression, features: Features, of: int) -> NDArray[np.float64]:
    return np.asarray(softmax(features @ np.array(head["weights"]).T + head["biases"], axis=1)[:, of])


def _words(text: str) -> list[str]:
    return [word[:_STEM_LETTERS] for word in _WORD.findall(folded(text))[:_MOST_WORDS]]


def commonness(cases: Sequence[Case]) -> dict[str, float]:
    """For each word that recurs, the share of cases that have it."""
    counts = Counter(word for c in cases for word in set(_words(" ".join([*c.example.inputs.values(), c.rationale]))))
    return {word: round(count / len(cases), 5) for word, count in sorted(counts.items()) if count > 1}


def _overlaps(cases: Sequence[Case], common: Commonness) -> Features:
    """How far rationales share their items' words. One about another item shares few, and a dummy copies them all."""
    return np.array([_overlap(case, common) for case in cases])


def _overlap(case: Case, common: Commonness) -> list[float]:
    def weight(words: Iterable[str]) -> float:
        return math.fsum(-math.log(max(common.get(word, 0), 0.002)) for word in words)

    def share(words: set[str], within: set[str]) -> float:
        return weight(words & within) / (weight(words) or 1)

    said = _words(case.rationale)
    fields = list(filter(None, map(_words, case.example.inputs.values()))) or [[""]]
    own = set(said)
    given = {word for field in fields for word in field}
    covered = [share(set(field), own) for field in fields]
    copied = [SequenceMatcher(None, f, said, autojunk=False).find_longest_match().size / len(f) for f in fields]
    sizes = weight(own & given), weight(own - given), len(said)
    return [share(own, given), min(covered), max(covered), min(copied), max(copied), *map(math.log1p, sizes)]


def learn_fit(kinds: Mapping[str, Sequence[Case]], common: Commonness) -> Regression:
    features = _overlaps([case for kind in _KINDS for case in kinds[kind]], common)
    return _train_regression(features, [number for number, kind in enumerate(_KINDS) for _ in kinds[kind]])


def fit(head: Regression, cases: Sequence[Case], common: Commonness) -> Probabilities:
    return _probability(head, _overlaps(cases, common), _KINDS.index("own"))


class Evidence(NamedTuple):
    """The features from which merit is predicted."""

    signals: Features  # masked, the label, overlaps and surprisal
    states: Features  # the reader's hidden states


def evidence(
    cases: Sequence[Case],
    masked: Probabilities,
    readings: Sequence[ReaderOutput],
    labels: Sequence[str],
    common: Commonness,
) -> Evidence:
    has_label = np.array([[case.example.label == label for label in labels] for case in cases])
    surprisals = [_surprisal_features(reading.surprisal) for reading in readings]
    states = np.array([reading.state for reading in readings])
    # What makes a rationale good differs between labels, so each also gets weights of its own.
    by_label = [states * column[:, None] for column in has_label.T] if len(labels) <= _MOST_LABELS_APART else []
    signals = np.column_stack([masked, np.log(masked + 1e-3), has_label, _overlaps(cases, common), surprisals])
    return Evidence(signals, np.hstack([states, *by_label]))


def _surprisal_features(surprisal: NDArray[np.float32]) -> list[float]:
    """The mean, the total, the largest, and that of the full stop, which is high after an unfinished sentence."""
    return [float(value) for value in (surprisal.mean(), np.log1p(surprisal.sum()), surprisal.max(), surprisal[-1])]


def learn_merit(seen: Evidence, accepted: Sequence[bool]) -> Regression:
    scales = np.repeat([_SIGNAL_SCALE, _STATE_SCALE], [part.shape[1] for part in seen])
    return _train_regression(np.hstack(seen), [int(verdict) for verdict in accepted], scales)


def merit(head: Regression, seen: Evidence) -> Probabilities:
    return _probability(head, np.hstack(seen), 1)
