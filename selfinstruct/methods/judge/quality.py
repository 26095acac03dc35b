"""quality = fit × merit. Fit tells a rationale from its controls; merit is whether people would accept it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfinstruct.methods.judge.cases import Case
from selfinstruct.methods.judge.overlap import Commonness, overlaps
from selfinstruct.methods.judge.reader import Impression
from selfinstruct.methods.judge.regression import Features, Regression, fitted, probability

_KINDS = ("own", "dummy", "moved")  # in the order of a stored head's rows
# Chosen by cross-validation within the 70% of Wiegreffe et al.'s ratings that are trained on.
_TRUST_IN_SIGNALS, _TRUST_IN_STATES = 0.3, 0.03
_MOST_LABELS_APART = 8

Probabilities = NDArray[np.float64]


def learn_fit(kinds: Mapping[str, Sequence[Case]], common: Commonness) -> Regression:
    features = overlaps([case for kind in _KINDS for case in kinds[kind]], common)
    return fitted(features, [number for number, kind in enumerate(_KINDS) for _ in kinds[kind]])


def fit(head: Regression, cases: Sequence[Case], common: Commonness) -> Probabilities:
    return probability(head, overlaps(cases, common), _KINDS.index("own"))


class Evidence(NamedTuple):
    signals: Features  # a few, each with a meaning
    states: Features  # the reader's: hundreds


def evidence(
    cases: Sequence[Case],
    masked: Probabilities,
    impressions: Sequence[Impression],
    labels: Sequence[str],
    common: Commonness,
) -> Evidence:
    has_label = np.array([[case.example.label == label for label in labels] for case in cases])
    surprises = [_surprises(impression.surprise) for impression in impressions]
    states = np.array([impression.state for impression in impressions])
    # What makes a rationale good differs between labels, so each also gets weights of its own.
    by_label = [states * column[:, None] for column in has_label.T] if len(labels) <= _MOST_LABELS_APART else []
    signals = np.column_stack([masked, np.log(masked + 1e-3), has_label, overlaps(cases, common), surprises])
    return Evidence(signals, np.hstack([states, *by_label]))


def _surprises(surprise: NDArray[np.float32]) -> list[float]:
    """Overall, at its worst, and at the full stop, which is unlikely after a thought that is not finished."""
    return [float(value) for value in (surprise.mean(), np.log1p(surprise.sum()), surprise.max(), surprise[-1])]


def learn_merit(seen: Evidence, accepted: Sequence[bool]) -> Regression:
    trust = np.repeat([_TRUST_IN_SIGNALS, _TRUST_IN_STATES], [part.shape[1] for part in seen])
    return fitted(np.hstack(seen), [int(verdict) for verdict in accepted], trust)


def merit(head: Regression, seen: Evidence) -> Probabilities:
    return probability(head, np.hstack(seen), 1)
