"""Every measure and named score of every condition, each against its baseline: the rows of measures.json."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from selfinstruct.analysis.comparisons import Comparison, Difference, Tally, verdict_of
from selfinstruct.analysis.scoring import OF_TEXTS
from selfinstruct.core.types import Place

AMOUNTS = {"better": "more", "worse": "less"}


@dataclass(frozen=True, slots=True)
class MeasureRow:
    target: str
    condition: str
    measure: str
    n: int
    responses: int  # the denominator, which seeds make larger than `n`
    value: float
    baseline: str | None
    delta: float | None
    delta_low: float | None
    delta_high: float | None
    verdict: str | None


def measure_rows(
    tally: Callable[[Place, str], Tally],
    measures: Sequence[str],
    baselines: Mapping[Place, str | None],
    headline: Mapping[Place, Comparison | None],
    clusters: Sequence[int],
    margin: float,
) -> Iterator[MeasureRow]:
    """The first measure has the `headline` comparisons of the run's own table. The others are one further table."""
    table_size = (len(measures) - 1) * sum(map(bool, baselines.values()))
    for place, baseline in baselines.items():
        for measure in measures:
            own = tally(place, measure)
            if own.value is None:
                continue
            row = MeasureRow(*place, measure, own.items, own.responses, own.value, baseline, None, None, None, None)
            if measure == measures[0] and (found := headline[place]):
                row = _compared(row, found.delta, found.delta_low, found.delta_high, margin)
            elif measure != measures[0] and baseline:
                difference = Difference.of(own, tally((place[0], baseline), measure), clusters)
                if difference:
                    bound = np.inf if measure == "length" else 1
                    low, high = difference.interval(table_size, bound)
                    row = _compared(row, difference.spread.mean, low, high, margin)
            yield row


def _compared(row: MeasureRow, delta: float, low: float, high: float, margin: float) -> MeasureRow:
    verdict: str = verdict_of(low, high, margin)
    if row.measure in OF_TEXTS:
        verdict = AMOUNTS.get(verdict, "undecided")
    if not np.isfinite(high - low):  # a single cluster says nothing of the spread
        return replace(row, delta=delta, verdict=verdict)
    return replace(row, delta=delta, delta_low=low, delta_high=high, verdict=verdict)
