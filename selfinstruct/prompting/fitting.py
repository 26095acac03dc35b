"""`decide: fitted`: a logistic regression from the labels' log-probabilities to the right label."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from selfinstruct.core.rows import Stored
from selfinstruct.core.types import Trial

_PRIOR_DEVIATION = 2.0  # of each weight from the model's own decision, so that a few rows change little
_LEAST_SCALE = 0.01
_NOT_OFFERED = -1e6  # the log-probability of an option that an item lacks


class Fit(Stored):
    """One slope for all labels and an intercept for each, which a few dozen rows are enough to learn."""

    scale: float
    intercepts: dict[str, float]

    def applied(self, log_probabilities: Mapping[str, float]) -> dict[str, float]:
        return {label: self.scale * own + self.intercepts.get(label, 0) for label, own in log_probabilities.items()}

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> Self:
        """The likeliest fit, given these trials' gold labels. They must be development rows."""
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        rows = [(trial.item.label, trial.response.completion.log_probabilities or {}) for trial in trials]
        rows = [(gold, scores) for gold, scores in rows if gold in scores]
        if not rows:
            return cls(scale=1, intercepts={})
        labels = sorted({label for _, scores in rows for label in scores})
        features = np.array([[scores.get(label, _NOT_OFFERED) for label in labels] for _, scores in rows])
        is_gold = np.array([[label == gold for label in labels] for gold, _ in rows])
        unchanged = np.array([1.0] + [0.0] * len(labels))

        def loss_and_gradient(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            fitted = log_softmax(weights[0] * features + weights[1:], axis=1)
            errors = np.exp(fitted) - is_gold
            shift = (weights - unchanged) / _PRIOR_DEVIATION
            gradient = np.array([(errors * features).sum(), *errors.sum(axis=0)])
            return shift @ shift / 2 - fitted[is_gold].sum(), gradient + shift / _PRIOR_DEVIATION

        bounds = [(_LEAST_SCALE, None), *[(None, None)] * len(labels)]
        scale, *intercepts = minimize(loss_and_gradient, unchanged, jac=True, bounds=bounds).x.round(6).tolist()
        return cls(scale=scale, intercepts=dict(zip(labels, intercepts, strict=True)))
