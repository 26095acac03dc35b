"""Estimate a run's table from its record. It needs no model and no data set, and changes nothing."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Self

from selfinstruct.analysis import measures
from selfinstruct.analysis.comparisons import Comparison, Contrast, compare_together
from selfinstruct.analysis.effects import pooled_effects
from selfinstruct.analysis.intervals import ALPHA, accuracy_interval
from selfinstruct.analysis.looks import look_at
from selfinstruct.analysis.scoreboard import Scoreboard, Tally
from selfinstruct.analysis.scoring import Scorer
from selfinstruct.analysis.slices import SliceRow, slice_rows
from selfinstruct.analysis.spread import Spread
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
    compressed: measures.CompressionMeasures | None = None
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


def _draw_spread(tally: Tally, clusters: list[int]) -> DrawSpread | None:
    """It is known only from several draws that each met several clusters."""
    by_draw = Spread.of(tally.headline, clusters, [tally.draws]).by_draw
    if not by_draw or by_draw[0].weight < 1e-12:
        return None
    return DrawSpread(*by_draw[0].deviation(ALPHA))


class Results:
    def __init__(self, record: RunRecord, scorer: Scorer) -> None:
        """The record's responses have this scorer's scores."""
        self.record = record
        self.manifest = manifest = record.manifest
        self.rule = scorer.rule
        self.task = scorer.task
        self.seeds = manifest.experiment.seeds
        self.board = Scoreboard(record.responses, record.items, self.seeds, self.rule)
        self._tallies: dict[Place, Tally] = {}
        self._errors = Counter(error.place for error in record.errors)
        self._demos: dict[str, list[DemoRow]] = defaultdict(list)
        for demo in record.demos:
            self._demos[demo.condition].append(demo)

        tried = self.board.answers.keys() | self._errors.keys()
        self.places = [place for place in itertools.product(manifest.targets, manifest.conditions) if place in tried]
        comparisons = self._comparisons()
        self.summary = []
        for target, name in self.places:
            against_baseline = comparisons.pop((target, name, manifest.conditions[name].baseline or ""), None)
            self.summary.append(self._row((target, name), against_baseline))
        self.contrasts = [Contrast(*names, comparison) for names, comparison in comparisons.items()]

    @classmethod
    def rescored(cls, record: RunRecord, rule: Rule | None = None) -> Self:
        """The results of a stored run, by today's scorer."""
        scorer = Scorer.of(record.manifest, rule)
        if scorer.task is None:
            kind = record.manifest.task["kind"]
            log.warning("The task %r is not registered here, so its stored predictions are used.", kind)
        return cls(replace(record, responses=scorer.scored(record.responses, record.items)), scorer)

    @cached_property
    def stopped_apart(self) -> bool:
        """Whether conditions in blocks rest on different items, so that their accuracies cannot be subtracted."""
        return bool(self.manifest.design) and len({row.n for row in self.summary}) > 1

    @cached_property
    def effects(self) -> list[Contrast]:
        return pooled_effects(self.manifest, self._answered_tallies(), self.board.clusters)

    @cached_property
    def slices(self) -> list[SliceRow]:
        return slice_rows(self.record, self._answered_tallies(), self.board.clusters)

    def tally(self, place: Place) -> Tally:
        """A place's right answers, with the share of the error at the look that it reached."""
        if place not in self._tallies:
            looks = self.manifest.design.looks if self.manifest.design else []
            coverage = self.coverage(place)
            share = looks[look_at(looks, coverage.draw)].share if looks and coverage else 1.0
            self._tallies[place] = self.board.tally(place, share)
        return self._tallies[place]

    def coverage(self, place: Place) -> Coverage | None:
        """How far a place got, in a run in blocks."""
        design = self.manifest.design
        return design.reached.get(place[0], {}).get(place[1]) if design else None

    def _answered_tallies(self) -> dict[Place, Tally]:
        return {place: self.tally(place) for place in self.places if self.board.answers.get(place)}

    def _comparisons(self) -> dict[tuple[str, str, str], Comparison]:
        """Every target's baselines and contrasts, by the target and the two conditions."""
        conditions = self.manifest.conditions
        baselines = [(name, condition.baseline) for name, condition in conditions.items() if condition.baseline]
        pairs = {}
        for target in self.manifest.targets:
            for first, second in (*baselines, *self.manifest.contrasts):
                if not self.manifest.skipped.keys() & {first, second}:
                    pairs[target, first, second] = self.tally((target, first)), self.tally((target, second))
        return compare_together(pairs, self.board.clusters, self.manifest.experiment.margin / 100)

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
        tally = self.tally(place)
        clusters = self.board.clusters
        low, high = None, None
        if answers:
            low, high = accuracy_interval(tally.headline, clusters, [tally.draws], ALPHA * tally.share)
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
            baseline=condition.baseline,
            comparison=comparison,
            published=(condition.published or {}).get("accuracy"),
            answers=answered,
            texts=measures.text_measures(samples, seeds * condition.samples),
            errors=self._errors[place],
            missing=asked - len(samples) - self._errors[place],
            rationale_length=fmean([demo.shown_length for demo in demos] or [0]),
            costs=measures.costs_of(samples, condition.samples, model),
            between_draws=_draw_spread(tally, clusters) if answers and condition.size and condition.is_drawn else None,
            compressed=self._compressed(place),
            votes=measures.vote_measures(answers, samples) if condition.samples > 1 else None,
            probabilities=measures.probability_measures(answers),
            judged=measures.judged_measures(self.record, samples, demos) if self.manifest.judge else None,
        )

    def _compressed(self, place: Place) -> measures.CompressionMeasures | None:
        """Only a run that compresses some prefix has these."""
        target, name = place
        costs = self.manifest.costs.get(target, {}).get(name)
        if not costs:
            return None
        full = self.board.answers.get((target, self.manifest.conditions[name].full or ""), [])
        return measures.compression_measures(costs, self.board.answers.get(place, []), full)
