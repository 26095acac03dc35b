"""Answers by probability: removing a prompt's bias, and whether confidence can be trusted."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from selfinstruct.core.rows import Response

ByLabel = Mapping[str, float]

FEWEST_TO_CALIBRATE = 4  # the mean of fewer items says more of them than of their prompt
_BINS = 10
_LEAST_LIKELY = 1e-15


class Forecast(NamedTuple):
    confidence: float  # the probability of the answer that was given
    right: bool
    gold: float  # the probability of a right answer


@dataclass(frozen=True, slots=True)
class ProbabilityMeasures:
    mean_confidence: float
    log_loss: float
    calibration_error: float


def label_bias(responses: Iterable[Response]) -> dict[str, float]:
    """How much one prompt favours each label, from the responses to it and no gold label.

    This is batch calibration (Zhou et al. 2023). Each item is centred first, since items may differ in their options.
    """
    centred = defaultdict(list)
    for response in responses:
        scores = response.completion.log_probabilities or {}
        centre = fmean(scores.values() or [0])
        for label, score in scores.items():
            centred[label].append(score - centre)
    return {label: fmean(values) for label, values in centred.items() if len(values) >= FEWEST_TO_CALIBRATE}


def normalised(scores: ByLabel, bias: ByLabel) -> dict[str, float]:
    """Probabilities that add up to 1, from log-probabilities less their bias."""
    adjusted = {label: score - bias.get(label, 0) for label, score in scores.items()}
    highest = max(adjusted.values())
    weights = {label: math.exp(score - highest) for label, score in adjusted.items()}
    total = sum(weights.values())
    return {label: weight / total for label, weight in weights.items()}


def probability_measures(forecasts: Sequence[Forecast]) -> ProbabilityMeasures | None:
    """Log-loss is in nats. Calibration error is the mean gap between confidence and accuracy, in ten equal bins."""
    if not forecasts:
        return None
    gaps: dict[int, float] = defaultdict(float)
    for forecast in forecasts:
        gaps[min(int(forecast.confidence * _BINS), _BINS - 1)] += forecast.confidence - forecast.right
    return ProbabilityMeasures(
        mean_confidence=fmean(forecast.confidence for forecast in forecasts),
        log_loss=fmean(-math.log(max(forecast.gold, _LEAST_LIKELY)) for forecast in forecasts),
        calibration_error=sum(map(abs, gaps.values())) / len(forecasts),
    )
