"""Logistic regression, stored as plain numbers so that opening a judge runs no code."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

Features = NDArray[np.float64]


class Regression(TypedDict):
    weights: list[list[float]]
    biases: list[float]


def fitted(features: Features, classes: Sequence[int], trust: ArrayLike = 1.0) -> Regression:
    """`trust` scales each standardised feature, so that the penalty holds a little-trusted one closer to zero."""
    scaler = StandardScaler().fit(features)
    scale = np.asarray(trust) / scaler.scale_
    model = LogisticRegression(max_iter=2000).fit((features - scaler.mean_) * scale, classes)
    weights = model.coef_ * scale
    biases = model.intercept_ - weights @ scaler.mean_
    if len(weights) == 1:  # two classes share one row
        weights, biases = np.vstack([0 * weights, weights]), np.append(0, biases)
    return Regression(weights=weights.tolist(), biases=biases.tolist())


def probability(head: Regression, features: Features, of: int) -> NDArray[np.float64]:
    return np.asarray(softmax(features @ np.array(head["weights"]).T + head["biases"], axis=1)[:, of])
