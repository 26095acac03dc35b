"""Every estimate that a report shows, from scored trials and a plan. It needs no model, and changes nothing."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from selfinstruct.analysis import measures
from selfinstruct.analysis.best import Contest
from selfinstruct.analysis.comparisons import Comparison, Contrast, Tally, compare_together
from selfinstruct.analysis.effects import Interaction, interactions, pooled_effects
from selfinstruct.analysis.intervals import ALPHA, Spread, accuracy_interval
from selfinstruct.analysis.looks import Look
from selfinstruct.analysis.measure_rows import MeasureRow, measure_rows
from selfinstruct.analysis.measures import CompressionMeasures, Recall
from selfinstruct.analysis.mistakes import LabelError, likely_label_errors
from selfinstruct.analysis.plan import NO_ONE_MODEL, Coverage, Plan
from selfinstruct.analysis.reasoning import ReasoningRow, reasoning_rows
from selfinstruct.analysis.recommendation import Best, Expense, Recommendation, recommend, with_choice
from selfinstruct.analysis.scoreboard import Scoreboard
from selfinstruct.analysis.scoring import OF_TEXTS, other_rule
from selfinstruct.analysis.slices import SliceRow, slice_rows
from selfinstruct.core.rows import Json, as_json, grouped
from selfinstruct.core.types import Level, Place, Probe, Trial

if TYPE_CHECKING:
    from selfinstruct.analysis.faithfulness import FaithfulnessRow


@dataclass(frozen=True, slots=True)
class DrawSpread:
    """The standard deviation of one draw's true value on the run's measure, with its interval."""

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
    items: int = dataclasses.field(metadata={"internal": True})  # that the value rests on: for a recall, its class's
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
    scores: dict[str, float | None]  # the means of those that came from outside, by name
    between_draws: DrawSpread | None = None
    compressed: CompressionMeasures | None = None
    votes: measures.VoteMeasures | None = None
    probabilities: measures.ProbabilityMeasures | None = None


def summary_json(row: SummaryRow | SliceRow) -> Json:
    """The row as summary.json has it. Factors and scores are columns, and a comparison's keys are always there."""
    flat: Json = {}
    for key, value in as_json(row).items():
        if key in ("factors", "scores"):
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
    def __init__(self, trials: Sequence[Trial], plan: Plan, probes: Sequence[Probe] = ()) -> None:
        self.trials = trials
        self.probes = probes
        self.plan = plan
        self.about = plan.about
        self.measure = plan.measure
        self.margin = plan.margin / 100
        self.board = Scoreboard(trials, plan.items, plan.seeds, plan.rule, repeats=plan.about.is_imported)
        self._tried = grouped((trial for trial in trials if trial.responses or trial.failures), lambda own: own.place)
        self._tallies: dict[tuple[Place, str], Tally] = {}
        self.places = [place for place in itertools.product(plan.targets, plan.conditions) if place in self._tried]
        self._contests: dict[tuple[Place, ...], Contest] = {}
        found = self._table()
        # Those within one target, by the target and the two conditions.
        self.comparisons = {(*first, second[1]): own for (first, second), own in found.items() if first[0] == second[0]}
        self.summary = []
        for target, name in self.places:
            against_baseline = found.pop(((target, name), (target, plan.conditions[name].baseline or "")), None)
            self.summary.append(self._row((target, name), against_baseline))
        self.contrasts = [
            Contrast(*first, name, comparison, None if target == first[0] else target)
            for (first, (target, name)), comparison in found.items()
        ]

    def _table(self) -> dict[tuple[Place, Place], Comparison]:
        plan = self.plan
        sides = {pair: (self.tally(pair[0]), self.tally(pair[1])) for pair in plan.family}
        is_crossed_trial = not plan.blocks and bool(plan.looks.looks)  # its next limit will have another plan
        found = compare_together(sides, self.board.clusters, self.margin, advise=not is_crossed_trial)
        is_held = plan.blocks and (plan.blocks.paused or (plan.until == "best" and len(plan.candidates) > 1))
        if is_held or plan.about.is_out_of_budget:
            # A higher limit would not make such a run go on for the sake of one comparison.
            return {pair: replace(comparison, more_items=None) for pair, comparison in found.items()}
        return found

    def scored(self, place: Place) -> list[Trial]:
        """A target and condition's trials whose responses have all arrived."""
        return self.board.scored.get(place, [])

    @cached_property
    def stopped_apart(self) -> bool:
        """Whether conditions rest on different items, so that their accuracies cannot be subtracted."""
        return len({row.n for row in self.summary}) > 1

    @cached_property
    def effects(self) -> list[Contrast]:
        return pooled_effects(self.plan, self._answered_tallies(), self.board.clusters)

    @cached_property
    def interactions(self) -> list[Interaction]:
        return interactions(self.plan, self._answered_tallies(), self.board.clusters)

    @cached_property
    def best(self) -> list[Best]:
        """One for each target on which any candidate has answered."""
        contests = (self.contest([target]) for target in self.plan.targets)
        return [Best.of(contest, self.recommendation(contest)) for contest in contests if contest.survivors]

    def contest(self, targets: Sequence[str], conditions: Sequence[str] | None = None) -> Contest:
        """These targets' candidates, ranked together. `conditions` takes the place of those in `rank`."""
        candidates = tuple(itertools.product(targets, conditions or self.plan.candidates))
        if candidates not in self._contests:
            tallies = {place: self.tally(place) for place in itertools.product(self.plan.targets, self.plan.conditions)}
            self._contests[candidates] = Contest(
                tallies, candidates, self.plan.family, self.board.clusters, self.margin
            )
        return self._contests[candidates]

    def recommendation(self, contest: Contest, baseline: str | None = None) -> Recommendation:
        """Which of a contest's candidates to use, starting from its first target's baseline."""
        first_target, _ = contest.candidates[0]
        usable = [place for place in contest.candidates if place[1] not in self.plan.obstacles]
        found = recommend(contest, (first_target, baseline or self.plan.baseline), self.expenses, usable)
        chosen_target, _ = found.place
        if baseline or found.reason == "baseline" or all(target == chosen_target for target, _ in contest.candidates):
            return found
        # Among several targets, the chosen target keeps its own recommended prompt wherever that qualifies too.
        own = self.recommendation(self.contest([chosen_target])).place
        return with_choice(found, own, contest, self.expenses) if own in usable else found

    @cached_property
    def expenses(self) -> dict[Place, Expense]:
        places = itertools.product(self.plan.targets, self.plan.conditions)
        expenses = {place: self.board.expense(place) for place in places}
        if self.about.is_imported and list(self.plan.targets) == [NO_ONE_MODEL]:
            # Each file may come from another model, so fewer tokens do not show that it is cheaper.
            return {place: replace(expense, target=place[1]) for place, expense in expenses.items()}
        return expenses

    @cached_property
    def measures(self) -> list[MeasureRow]:
        names = [self.measure, "accuracy", *(["macro-f1"] if self.plan.classes else []), *OF_TEXTS]
        names += [other_rule(self.plan.rule), *measures.further_scores(self.trials)]
        baselines = {(row.target, row.condition): row.baseline for row in self.summary}
        headline = {(row.target, row.condition): row.comparison for row in self.summary}
        unique = list(dict.fromkeys(names))
        return list(measure_rows(self.tally, unique, baselines, headline, self.board.clusters, self.margin))

    @cached_property
    def recalls(self) -> list[Recall]:
        places = self.places if self.plan.classes else []
        return [row for place in places for row in measures.recalls(self.scored(place))]

    @cached_property
    def label_errors(self) -> list[LabelError]:
        """The items on which all conditions agree against the label. Controls that are corrupted have no say."""
        places = [place for place in self.places if not self.plan.conditions[place[1]].is_corrupted]
        if len(places) < 2:
            return []
        scores = np.array([self.tally(place, "accuracy").headline for place in places])  # by place, item and seed
        answering = np.isfinite(scores).any(axis=2).sum(axis=0)
        rows = np.flatnonzero((answering > 1) & (np.nansum(scores, axis=(0, 2)) == 0))
        suspects = [self.plan.items[row] for row in rows.tolist()]
        return likely_label_errors({place: self.scored(place) for place in places}, suspects)

    @cached_property
    def reasoning(self) -> list[ReasoningRow]:
        trials = {place: self.scored(place) for place in self.places if self.scored(place)}
        return list(reasoning_rows(trials, self.plan, self.plan.task)) if self.plan.task else []

    @cached_property
    def faithfulness(self) -> "list[FaithfulnessRow]":
        from selfinstruct.analysis.faithfulness import faithfulness_rows

        return faithfulness_rows(self)

    @cached_property
    def beyond_asking(self) -> list[Contrast]:
        """Each condition that shows rationales, against a control that shows none and asks for reasoning."""
        conditions = self.plan.conditions
        intact = {name: own for name, own in conditions.items() if not own.is_corrupted and not own.full}
        asking = [name for name, own in intact.items() if own.asks_for_reasoning and not own.shows_rationales]
        showing = [name for name, own in conditions.items() if own.competes and own.shows_rationales and asking]

        def distance(name: str, control: str) -> tuple[int, bool, bool]:
            """Matching levels of a grid come first. Then come no demonstrations, since a model may copy bare ones."""
            own, other = conditions[name], conditions[control]
            differing = sum(other.factors.get(factor, level) != level for factor, level in own.factors.items())
            return differing, other.size > 0, other.size != own.size

        pairs = self._sides([(name, min(asking, key=partial(distance, name))) for name in showing])
        found = compare_together(pairs, self.board.clusters, self.margin)
        # A pair that the run's table has keeps its interval.
        return [Contrast(*key, self.comparisons.get(key, comparison)) for key, comparison in found.items()]

    @cached_property
    def slices(self) -> list[SliceRow]:
        return slice_rows(self.plan, self._answered_tallies("accuracy"), self.board.clusters)

    def tally(self, place: Place, measure: str | None = None) -> Tally:
        """A place's scores, by default on the headline measure, with the look that it reached."""
        key = place, measure or self.measure
        if key not in self._tallies:
            coverage = self.coverage(place)
            look = Look(self.plan.looks, coverage.look if coverage else 0)
            stops_early = bool(self.plan.blocks and self.plan.blocks.stops_early and coverage)
            stopped_early = stops_early and look.items < len(self.plan.items) and look.items_left > 0
            tally = self.board.tally(place, look, key[1])
            self._tallies[key] = replace(tally, pool_draws=self._pool_draws(place), stopped_early=stopped_early)
        return self._tallies[key]

    def _pool_draws(self, place: Place) -> float:
        """How many draws a condition's pool would fill: 0 for fixed demonstrations, and infinity for none."""
        shown = max((len(trial.demos) for trial in self._tried.get(place, ())), default=0)
        condition = self.plan.conditions[place[1]]
        if not shown:
            return math.inf
        return self.plan.pool_size / shown if condition.is_drawn or condition.retrieves else 0

    def coverage(self, place: Place) -> Coverage | None:
        """How far a place got, in a run in blocks."""
        blocks = self.plan.blocks
        return blocks.reached.get(place[0], {}).get(place[1]) if blocks else None

    def _answered_tallies(self, measure: str | None = None) -> dict[Place, Tally]:
        return {place: self.tally(place, measure) for place in self.places if self.scored(place)}

    @cached_property
    def pairs(self) -> dict[tuple[str, str, str], tuple[Tally, Tally]]:
        """The sides of the table's comparisons within one target, by the target and the two conditions."""
        within = [(first, second) for first, second in self.plan.family if first[0] == second[0]]
        return {(*first, second[1]): (self.tally(first), self.tally(second)) for first, second in within}

    def _sides(self, names: list[tuple[str, str]]) -> dict[tuple[str, str, str], tuple[Tally, Tally]]:
        return {
            (target, first, second): (self.tally((target, first)), self.tally((target, second)))
            for target in self.plan.targets
            for first, second in names
        }

    def _row(self, place: Place, comparison: Comparison | None) -> SummaryRow:
        target, name = place
        condition = self.plan.conditions[name]
        trials = self.scored(place)
        responses = [response for trial in self._tried[place] for response in trial.responses]
        errors = sum(len(trial.failures) for trial in self._tried[place])
        seeds = len({trial.seed for trial in trials})
        coverage = self.coverage(place)
        asked = (coverage.items if coverage else len(self.plan.items) * len(self.plan.seeds)) * condition.samples
        answered = measures.answer_measures(trials, bool(self.plan.classes), seeds)
        tally = self.tally(place, "accuracy")
        clusters = self.board.clusters
        low, high = self._interval(tally)
        headline = self.tally(place)
        value_low, value_high = (low, high) if headline is tally else self._interval(headline)
        return SummaryRow(
            target=target,
            condition=name,
            factors=condition.factors,
            n=len({trial.item.id for trial in trials}),
            seeds=seeds,
            draws=len({trial.draw for trial in trials}),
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
            texts=measures.text_measures(responses, seeds * condition.samples),
            errors=errors,
            missing=asked - (len(trials) if condition.samples == 1 else len(responses)) - errors,
            rationale_length=fmean([demo.shown_length for demo in measures.shown_demos(self._tried[place])] or [0]),
            costs=measures.costs_of(trials),
            scores=measures.given_scores(trials),
            between_draws=draw_spread(headline, clusters)
            if headline.items and condition.size and condition.is_drawn
            else None,
            compressed=self._compressed(place),
            votes=measures.vote_measures(trials) if condition.samples > 1 else None,
            probabilities=measures.probability_measures(trials),
        )

    def _interval(self, tally: Tally) -> tuple[float, float] | tuple[None, None]:
        if tally.value is None:
            return None, None
        return accuracy_interval(tally.headline, self.board.clusters, tally.drawings, tally.look.level())

    def _compressed(self, place: Place) -> CompressionMeasures | None:
        """Only a run that compresses some prefix has these."""
        target, name = place
        costs = self.plan.prefix_costs.get(target, {}).get(name)
        if not costs:
            return None
        full = self.scored((target, self.plan.conditions[name].full or ""))
        return measures.compression_measures(costs, self.scored(place), full)
