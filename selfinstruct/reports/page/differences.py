"""The layout of the page's figure of differences. It is drawn in HTML, so that it reflows on a phone."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.reports.overview import Line

_STEPS = (1, 2, 5, 10, 20, 25, 50)
_MOST_STEPS = 6


@dataclass(frozen=True)
class Differences:
    """Lines under their targets, on one axis that runs from `low` to `high` points."""

    groups: dict[str, list[Line]]
    baselines: list[str]
    low: float
    high: float
    ticks: list[int]

    def at(self, points: float) -> str:
        """How far along the axis a difference lies, for CSS."""
        return f"{100 * (points - self.low) / (self.high - self.low):.2f}%"


def differences(lines: Sequence[Line], margin: float) -> Differences:
    groups = defaultdict(list)
    ends = [-margin, margin]
    for line in lines:
        groups["Model against model" if line.target == ALL_TARGETS else line.target].append(line)
        if line.comparison:
            ends += [100 * line.comparison.delta_low, 100 * line.comparison.delta_high]
    padding = max(0.07 * (max(ends) - min(ends)), 0.5)
    low = min(ends) - padding
    high = max(ends) + padding
    step = next((step for step in _STEPS if (high - low) / step <= _MOST_STEPS), _STEPS[-1])
    ticks = list(range(step * math.ceil(low / step), math.ceil(high), step))
    baselines = dict.fromkeys(line.baseline for line in lines if line.baseline and line.comparison)
    return Differences(dict(groups), list(baselines), low, high, ticks)
