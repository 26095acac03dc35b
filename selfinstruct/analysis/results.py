"""Estimate a run's table from its record. It needs no model and no data set, and changes nothing."""

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Self

from selfinstruct.analysis import measures
from selfinstruct.analysis.best import Best, contests
from selfinstruct.analysis.comparisons import Comparison, Contrast, Difference, Tally, compare_together
from selfinstruct.analysis.effects import (
    Interaction,
    RunDifferences,
    SliceRow,
    interactions,
    pooled_effects,
    slice_rows,
)
from selfinstruct.analysis.intervals import ALPHA, Spread, accuracy_interval
from selfinstruct.analysis.looks import Look
from selfinstruct.analysis.measure_rows import MeasureRow, measure_rows
from selfinstruct.analysis.measures import CompressionMeasures, Recall
from selfinstruct.analysis.reasoning import ReasoningRow, reasoning_rows
from selfinstruct.analysis.scoreboard import Scoreboard
from selfinstruct.analysis.scoring import Scorer
from selfinstruct.core.errors import log
from selfinstruct.core.manifest import Coverage, Level, Rule
from selfinstruct.core.rows import DemoRow, Json, RunRecord, as_json
from selfinstruct.core.types import Place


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
    measure: str
    items: int = dataclasses.field(metadata={"derived": True})  # that the value rests on: for a recall, its class's
    value: float | None
    value_low: float | None
    value_high: float | None
    baseline: str | None
    comparison: Comparison | None
    published: float | None
    answers: measures.AnswerMeasures
    texts: measures.TextMeasures
    errors: int
    missing: int
    rationale_length: float
    costs: measures.Costs
    between_draws: DrawSpread | None = None
    compressed: CompressionMeasures | None = None
    votes: measures.VoteMeasures | None = None
    probabilities: measures.ProbabilityMeasures | None = None
    judged: measures.JudgedMeasures | None = None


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


def draw_spread(tally: Tally, clusters: list[int]) -> DrawSpread | None:
    """It is known only from several draws that each met several clusters."""
    by_draw = Spread.of(tally.headline, clusters, [tally.draws]).by_draw
    if not by_draw or by_draw[0].weight < 1e-12:
        return None
    return DrawSpread(*by_draw[0].deviation(ALPHA))


class Results:
    def __init__(self, record: RunRecord, scorer: Scorer, measure: str | None = None) -> None:
        """The record's responses have this scorer's scores. `measure` takes the place of the run's own."""
        self.record = record
        self.manifest = manifest = record.manifest
        self.rule = scorer.rule
        self.task = scorer.task
        self.measure = measure or manifest.experiment.measure
        self.margin = manifest.experiment.margin / 100
        self.seeds = manifest.experiment.seeds
        self.board = Scoreboard(record.responses, record.items, self.seeds, self.rule)
        self._tallies: dict[tuple[Place, str], Tally] = {}
        self._errors = Counter(error.place for error in record.errors)
        self._demos: dict[str, list[DemoRow]] = defaultdict(list)
        for demo in record.demos:
            self._demos[demo.condition].append(demo)

        tried = self.board.answers.keys() | self._errors.keys()
        self.places = [place for place in itertools.product(manifest.targets, manifest.conditions) if place in tried]
        comparisons = compare_together(self.pairs, self.board.clusters, self.margin, advise=True)
        self.comparisons = dict(comparisons)
        self.summary = []
        for target, name in self.places:
            against_baseline = comparisons.pop((target, name, manifest.conditions[name].baseline or ""), None)
            self.summary.append(self._row((target, name), against_baseline))
        self.contrasts = [Contrast(*names, comparison) for names, comparison in comparisons.items()]

    @classmethod
    def rescored(cls, record: RunRecord, rule: Rule | None = None, measure: str | None = None) -> Self:
        """The results of a stored run, by today's scorer."""
        if measure is not None:
            measures.check_measure(measure, record.manifest.labels, record.items, "--measure")
        scorer = Scorer.of(record.manifest, rule)
        if scorer.task is None:
            kind = record.manifest.task["kind"]
            log.warning("The task %r is not registered here, so its stored predictions are used.", kind)
        responses = scorer.scored(record.responses, record.items, record.prefixes)
        return cls(replace(record, responses=responses), scorer, measure)

    @cached_property
    def stopped_apart(self) -> bool:
        """Whether conditions rest on different items, so that their accuracies cannot be subtracted."""
        return len({row.n for row in self.summary}) > 1

    @cached_property
    def effects(self) -> list[Contrast]:
        return pooled_effects(self.manifest, self._answered_tallies(), self.board.clusters)

    @cached_property
    def interactions(self) -> list[Interaction]:
        return interactions(self.manifest, self._answered_tallies(), self.board.clusters)

    @cached_property
    def best(self) -> list[Best]:
        """One for each target on which any contender has answered."""
        conditions = self.manifest.conditions
        names = [name for name in conditions if conditions[name].competes and name not in self.manifest.skipped]
        tallies = {place: self.tally(place) for place in itertools.product(self.manifest.targets, names)}
        pairs = [((target, first), (target, second)) for target, first, second in self.pairs]
        found = (contest.best() for contest in contests(tallies, pairs, self.board.clusters, self.margin))
        return list(filter(None, found))

    @cached_property
    def measures(self) -> list[MeasureRow]:
        names = [self.measure, "accuracy", *(["macro-f1"] if self.manifest.labels else []), *measures.OF_TEXTS]
        baselines = {(row.target, row.condition): row.baseline for row in self.summary}
        headline = {(row.target, row.condition): row.comparison for row in self.summary}
        unique = list(dict.fromkeys(names))
        return list(measure_rows(self.tally, unique, baselines, headline, self.board.clusters, self.margin))

    @cached_property
    def recalls(self) -> list[Recall]:
        places = self.places if self.manifest.labels else []
        return [row for place in places for row in measures.recalls(self.board.answers.get(place, []))]

    @cached_property
    def reasoning(self) -> list[ReasoningRow]:
        samples = {place: self.board.samples[place] for place in self.places if self.board.samples.get(place)}
        return list(reasoning_rows(self.record, samples, self.task)) if self.task else []

    @cached_property
    def beyond_asking(self) -> list[Contrast]:
        """Each condition that shows rationales, against the control that shows nothing and asks for reasoning."""
        conditions = self.manifest.conditions
        settings = self.manifest.settings.conditions
        competing = [name for name in conditions if conditions[name].competes]
        asked = [name for name in conditions if settings[name].asks and not conditions[name].size][:1]
        showing = [name for name in competing if settings[name].rationale and conditions[name].size]
        pairs = self._sides(list(itertools.product(showing, asked)))
        found = compare_together(pairs, self.board.clusters, self.margin)
        # A pair that the run's table has keeps its interval.
        return [Contrast(*key, self.comparisons.get(key, comparison)) for key, comparison in found.items()]

    @cached_property
    def slices(self) -> list[SliceRow]:
        return slice_rows(self.record, self._answered_tallies("accuracy"), self.board.clusters)

    def tally(self, place: Place, measure: str | None = None) -> Tally:
        """A place's scores, by default on the headline measure, with the look that it reached."""
        key = place, measure or self.measure
        if key not in self._tallies:
            coverage = self.coverage(place)
            look = Look(self.manifest.plan, coverage.look if coverage else 0)
            stops_early = bool(self.manifest.design and self.manifest.design.stops_early and coverage)
            stopped_early = stops_early and look.items < len(self.record.items) and look.items_left > 0
            tally = self.board.tally(place, look, key[1])
            self._tallies[key] = replace(tally, pool_draws=self._pool_draws(place[1]), stopped_early=stopped_early)
        return self._tallies[key]

    def differences(self) -> RunDifferences:
        """Each condition against its baseline, and the contrasts, for a joint report."""
        found = {names: Difference.of(*sides, self.board.clusters) for names, sides in self.pairs.items()}
        differences = {names: difference for names, difference in found.items() if difference}
        data = frozenset({self.manifest.data.demos.sha256, *(item.key for item in self.record.items)})
        return RunDifferences(differences, data)

    def _pool_draws(self, condition: str) -> float:
        demos = self._demos.get(condition)
        if not demos:
            return math.inf
        is_searched = self.manifest.search and condition == "searched"
        if is_searched or not (self.manifest.conditions[condition].is_drawn or demos[0].item):
            return 0
        pool = (self.manifest.design and self.manifest.design.pool) or self.manifest.data.demos.rows
        return pool / (1 + max(demo.position for demo in demos))

    def coverage(self, place: Place) -> Coverage | None:
        """How far a place got, in a run in blocks."""
        design = self.manifest.design
        return design.reached.get(place[0], {}).get(place[1]) if design else None

    def _answered_tallies(self, measure: str | None = None) -> dict[Place, Tally]:
        return {place: self.tally(place, measure) for place in self.places if self.board.answers.get(place)}

    @cached_property
    def pairs(self) -> dict[tuple[str, str, str], tuple[Tally, Tally]]:
        """The sides of every target's baselines and contrasts, by the target and the two conditions."""
        return self._sides(self.manifest.compared)

    def _sides(self, names: list[tuple[str, str]]) -> dict[tuple[str, str, str], tuple[Tally, Tally]]:
        return {
            (target, first, second): (self.tally((target, first)), self.tally((target, second)))
            for target in self.manifest.targets
            for first, second in names
        }

    def _row(self, place: Place, comparison: Comparison | None) -> SummaryRow:
        target, name = place
        condition = self.manifest.conditions[name]
        model = self.manifest.experiment.target[self.manifest.targets.index(target)]
        answers = self.board.answers.get(place, [])
        samples = self.board.samples.get(place, [])
        demos = self._demos[name]
        seeds = len({answer.seed for answer in answers})
        coverage = self.coverage(place)
        asked = (coverage.items if coverage else len(self.record.items) * len(self.seeds)) * condition.samples
        answered = measures.answer_measures(answers, bool(self.manifest.labels), seeds)
        tally = self.tally(place, "accuracy")
        clusters = self.board.clusters
        low, high = self._interval(tally)
        headline = self.tally(place)
        value_low, value_high = (low, high) if headline is tally else self._interval(headline)
        return SummaryRow(
            target=target,
            condition=name,
            factors=condition.factors,
            n=len({answer.id for answer in answers}),
            seeds=seeds,
            draws=len({answer.draw for answer in answers}),
            accuracy=answered.accuracy,
            ci_low=low,
            ci_high=high,
            measure=self.measure,
            items=headline.items,
            value=headline.value,
            value_low=value_low,
            value_high=value_high,
            baseline=condition.baseline,
            comparison=comparison,
            published=(condition.published or {}).get("accuracy"),
            answers=answered,
            texts=measures.text_measures(samples, seeds * condition.samples),
            errors=self._errors[place],
            missing=asked - len(samples) - self._errors[place],
            rationale_length=fmean([demo.shown_length for demo in demos] or [0]),
            costs=measures.costs_of(samples, condition.samples, model),
            between_draws=draw_spread(tally, clusters) if answers and condition.size and condition.is_drawn else None,
            compressed=self._compressed(place),
            votes=measures.vote_measures(answers, samples) if condition.samples > 1 else None,
            probabilities=measures.probability_measures(answers),
            judged=measures.judged_measures(self.record, samples, demos) if self.manifest.judge else None,
        )

    def _interval(self, tally: Tally) -> tuple[float, float] | tuple[None, None]:
        if tally.value is None:
            return None, None
        return accuracy_interval(tally.headline, self.board.clusters, [tally.draws], tally.look.level())

    def _compressed(self, place: Place) -> CompressionMeasures | None:
        """Only a run that compresses some prefix has these."""
        target, name = place
        costs = self.manifest.costs.get(target, {}).get(name)
        if not costs:
            return None
        full = self.board.answers.get((target, self.manifest.conditions[name].full or ""), [])
        return measures.compression_measures(costs, self.board.answers.get(place, []), full)
