"""Macro F1 is no mean over items. The jackknife makes it one, so that it gets the same interval as accuracy."""

import numpy as np
from numpy.typing import NDArray

from selfinstruct.analysis.intervals import Scores

Classes = NDArray[np.int64]  # each class has a number
NO_CLASS = -1
_FEWEST_MEMBERS = 2  # any lower, and the interval would be far wider than all that one class can contribute


def macro_f1_scores(gold: Classes, given: Classes) -> Scores:
    """A score for each response, whose mean is macro F1 over the classes in `gold`. NaN where `gold` has none."""
    scores = np.full(gold.shape, np.nan)
    asked = gold != NO_CLASS
    if asked.any():
        value, without = _left_out(gold[asked], given[asked])
        scores[asked] = value + (len(without) - 1) * (without.mean() - without)
    return scores


def rarest_item_weight(gold: Classes, class_count: int) -> float:
    """How far one item of the rarest class can move macro F1. `gold` has a row for each item.

    The jackknife sees no variance in a class that has hardly come up, or in one of the `class_count` that has not.
    """
    members = np.bincount(gold.max(axis=1) + 1, minlength=class_count + 1)[1:]
    members = members if class_count else members[members > 0]
    return 1 / (len(members) * max(_FEWEST_MEMBERS, int(members.min())))


def _left_out(gold: Classes, given: Classes) -> tuple[float, Scores]:
    """Macro F1, and what it would be without each response."""
    size = max(gold.max(), given.max()) + 2  # the spare last place is that of NO_CLASS
    is_right = gold == given
    members = np.bincount(gold, minlength=size)
    hits = np.bincount(gold[is_right], minlength=size)
    total = members + np.bincount(given % size, minlength=size)
    f1 = _f1(hits, total)
    classes = np.count_nonzero(members)

    own_change = _f1(hits[gold] - is_right, total[gold] - 1 - is_right) - f1[gold]
    given_change = np.where(is_right, 0, _f1(hits[given], total[given] - 1) - f1[given])
    classes_left = np.maximum(1, classes - (members[gold] == 1))
    return float(f1.sum() / classes), (f1.sum() + own_change + given_change) / classes_left


def _f1(hits: Classes, total: Classes) -> Scores:
    """`total` counts a class's members, and the answers that give it."""
    return 2 * hits / np.maximum(1, total)
