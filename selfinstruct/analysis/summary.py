"""A row of the table: all that is known of one target under one condition."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from selfinstruct.analysis.comparisons import Comparison
from selfinstruct.analysis.costs import Costs
from selfinstruct.analysis.grading import Graded
from selfinstruct.analysis.intervals import ALPHA
from selfinstruct.analysis.judged import JudgedMeasures
from selfinstruct.analysis.measures import AnswerMeasures, TextMeasures, mean
from selfinstruct.analysis.probabilities import ProbabilityMeasures
from selfinstruct.analysis.scoreboard import Tally
from selfinstruct.analysis.slices import SliceRow
from selfinstruct.analysis.spread import Spread
from selfinstruct.analysis.voting import VoteMeasures
from selfinstruct.core.manifest import Level, PrefixCosts
from selfinstruct.core.rows import Json, as_json


@dataclass(frozen=True, slots=True)
class CompressionMeasures:
    prefix_tokens: float
    compression: float | None
    cache_bytes: float
    agreement: float | None
    seconds_per_item: float | None


@dataclass(frozen=True, slots=True)
class DrawSpread:
    """The standard deviation of one draw's true accuracy, with its interval."""

    draw_spread_low: float
    draw_spread: float
    draw_spread_high: float


@dataclass(frozen=True, slots=True)
class SummaryRow:
    target: str
    condition: str
    factors: dict[str, Level]
    n: int
    seeds: int
    draws: int
    accuracy: float | None
    ci_low: float | None
    ci_high: float | None
    baseline: str | None
    comparison: Comparison | None
    published: float | None
    answers: AnswerMeasures
    texts: TextMeasures
    errors: int
    missing: int
    rationale_length: float
    costs: Costs
    between_draws: DrawSpread | None = None
    compressed: CompressionMeasures | None = None
    votes: VoteMeasures | None = None
    probabilities: ProbabilityMeasures | None = None
    judged: JudgedMeasures | None = None


def summary_json(row: SummaryRow | SliceRow) -> Json:
    """The row as summary.json has it: factors are columns, and a comparison's keys are there even without one."""
    flat: Json = {}
    for key, value in as_json(row).items():
        if key == "factors":
            flat |= value
        elif key == "comparison":
            flat |= dict.fromkeys(field.name for field in dataclasses.fields(Comparison))
        else:
            flat[key] = value
    return flat


def draw_spread(tally: Tally, clusters: Sequence[int]) -> DrawSpread | None:
    """It is known only from several draws that each met several clusters."""
    by_draw = Spread.of(tally.headline, clusters, [tally.draws]).by_draw
    if not by_draw or by_draw[0].weight < 1e-12:
        return None
    return DrawSpread(*by_draw[0].deviation(ALPHA))


def compression_measures(costs: PrefixCosts, answers: Sequence[Graded], full: Sequence[Graded]) -> CompressionMeasures:
    """What a prefix costs, and how often its `answers` agree with those to the `full` prompt."""
    expected = {(each.response.seed, each.response.id): each.grade.predicted for each in full}
    given = {(each.response.seed, each.response.id): each.grade.predicted for each in answers}
    return CompressionMeasures(
        prefix_tokens=costs.kept_tokens,
        compression=costs.prefix_tokens / costs.kept_tokens if costs.kept_tokens else None,
        cache_bytes=costs.cache_bytes,
        agreement=mean(given[key] == expected[key] for key in given.keys() & expected.keys()),
        seconds_per_item=costs.seconds / costs.timed if costs.timed else None,
    )
