"""Estimate a run's table from its record. It needs no model and no data set, and changes nothing."""

import itertools
from collections import Counter, defaultdict
from functools import cached_property
from statistics import fmean

from selfinstruct.analysis.comparisons import Comparison, Contrast, compare_together
from selfinstruct.analysis.costs import costs_of
from selfinstruct.analysis.effects import pooled_effects
from selfinstruct.analysis.grading import Grader
from selfinstruct.analysis.intervals import ALPHA, accuracy_interval
from selfinstruct.analysis.judged import JudgedTexts
from selfinstruct.analysis.looks import look_at
from selfinstruct.analysis.measures import answer_measures, text_measures
from selfinstruct.analysis.probabilities import probability_measures
from selfinstruct.analysis.scoreboard import Scoreboard, Tally
from selfinstruct.analysis.slices import SliceRow, slice_rows
from selfinstruct.analysis.summary import CompressionMeasures, SummaryRow, compression_measures, draw_spread
from selfinstruct.analysis.voting import vote_measures
from selfinstruct.core.errors import log
from selfinstruct.core.manifest import Manifest, Reach, Rule
from selfinstruct.core.rows import DemoRow, Place, RunRecord
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks import TASKS, make_task
from selfinstruct.tasks.base import Task


def task_of(manifest: Manifest) -> Task | None:
    """The run's task, if this program has registered its kind."""
    spec = TaskSpec.model_validate(manifest.task)
    return make_task(spec) if spec.kind in TASKS else None


class Results:
    def __init__(self, record: RunRecord, rule: Rule | None = None) -> None:
        self.record = record
        self.manifest = manifest = record.manifest
        self.rule = rule or manifest.experiment.scoring
        self.seeds = manifest.experiment.seeds
        self.task = task_of(manifest)
        if self.task is None:
            log.warning(
                "The task %r is not registered here, so its stored predictions are used.", manifest.task["kind"]
            )

        samples = {name: condition.samples for name, condition in manifest.conditions.items()}
        prompts = [pair for own in manifest.prompts.values() for pair in own.items()]
        calibrated = {name for name, prompt in prompts if prompt.decide == "calibrated"}
        grader = Grader(self.task, self.rule)
        self.board = Scoreboard(record.responses, record.items, self.seeds, samples, grader, calibrated)
        self.judged = JudgedTexts(record)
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
            reach = self.reach(place)
            share = looks[look_at(looks, reach.draw)].share if looks and reach else 1.0
            self._tallies[place] = self.board.tally(place, share)
        return self._tallies[place]

    def reach(self, place: Place) -> Reach | None:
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
        responses = [sample.response for sample in samples]
        demos = self._demos[name]
        seeds = len({answer.response.seed for answer in answers})
        reach = self.reach(place)
        asked = (reach.items if reach else len(self.record.items) * len(self.seeds)) * condition.samples
        measures = answer_measures([answer.grade for answer in answers], bool(self.manifest.labels), seeds)
        completions = [response.completion for response in responses]
        forecasts = [self.board.grader.forecast(answer.grade) for answer in answers]
        tally = self.tally(place)
        clusters = self.board.clusters
        low, high = None, None
        if answers:
            low, high = accuracy_interval(tally.headline, clusters, [tally.draws], ALPHA * tally.share)
        return SummaryRow(
            target=target,
            condition=name,
            factors=condition.factors,
            n=len({answer.response.id for answer in answers}),
            seeds=seeds,
            draws=len({answer.response.draw for answer in answers}),
            accuracy=measures.accuracy,
            ci_low=low,
            ci_high=high,
            baseline=condition.baseline,
            comparison=comparison,
            published=(condition.published or {}).get("accuracy"),
            answers=measures,
            texts=text_measures(completions, [sample.grade for sample in samples], seeds * condition.samples),
            errors=self._errors[place],
            missing=asked - len(samples) - self._errors[place],
            rationale_length=fmean([_shown_length(demo) for demo in demos] or [0]),
            costs=costs_of(completions, condition.samples, model),
            between_draws=draw_spread(tally, clusters) if answers and condition.size and condition.is_drawn else None,
            compressed=self._compressed(place),
            votes=vote_measures(answers) if condition.samples > 1 else None,
            probabilities=probability_measures([forecast for forecast in forecasts if forecast]),
            judged=self.judged.measures(responses, demos) if self.manifest.judge else None,
        )

    def _compressed(self, place: Place) -> CompressionMeasures | None:
        """Only a run that compresses some prefix has these."""
        target, name = place
        costs = self.manifest.costs.get(target, {}).get(name)
        if not costs:
            return None
        full = self.board.answers.get((target, self.manifest.conditions[name].full or ""), [])
        return compression_measures(costs, self.board.answers.get(place, []), full)


def _shown_length(demo: DemoRow) -> int:
    """The first release did not store it, so there the rationale's own length stands in."""
    return len(demo.rationale or "") if demo.shown_length is None else demo.shown_length
