"""Tables beside a run's own: pooled effects, how they differ between targets, slices, and several runs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from selfinstruct.analysis.comparisons import (
    Comparison,
    Contrast,
    Difference,
    Tally,
    compare_together,
    lacks_answers,
    verdict_of,
)
from selfinstruct.analysis.intervals import ALPHA, BetweenDraws, Spread, accuracy_interval, t_quantile
from selfinstruct.analysis.plan import ConditionPlan, Plan
from selfinstruct.core.types import Place

ALL_TARGETS = "all"
_SIZES = {"better": "larger", "worse": "smaller"}
_MOST_LEVELS_PAIRED = 10  # a factor with more has each level set against its first

Conditions = Mapping[str, ConditionPlan]
Question = tuple[str, str, list[tuple[str, str]]]  # two names, and the pairs of conditions behind them


def pooled_effects(plan: Plan, tallies: Mapping[Place, Tally], clusters: Sequence[int]) -> list[Contrast]:
    """Each grid against its baselines, each factor's levels against each other, and target against target."""
    pooled: dict[tuple[str, str, str], list[tuple[Place, Place]]] = {}
    for target in plan.targets:
        for first, second, names in _grid_questions(plan.conditions):
            pooled[target, first, second] = [((target, a), (target, b)) for a, b in names]
    for earlier, later in itertools.combinations(plan.targets, 2):
        pooled[ALL_TARGETS, later, earlier] = [((later, name), (earlier, name)) for name in plan.conditions]

    pairs = {}
    for key, places in pooled.items():
        answered = [(tallies[a], tallies[b]) for a, b in places if a in tallies and b in tallies]
        if answered:
            pairs[key] = Tally.mean([a for a, _ in answered]), Tally.mean([b for _, b in answered])
    comparisons = compare_together(pairs, clusters, plan.margin / 100)
    return [Contrast(*key, comparison) for key, comparison in comparisons.items()]


@dataclass(frozen=True, slots=True)
class Interaction:
    """The effect of `condition` against `baseline` on `target`, minus the same on `other_target`."""

    condition: str
    baseline: str
    target: str
    other_target: str
    n: int
    effect: float
    other_effect: float
    delta: float
    delta_low: float
    delta_high: float
    verdict: str  # larger, smaller, equivalent or undecided


def interactions(plan: Plan, tallies: Mapping[Place, Tally], clusters: Sequence[int]) -> list[Interaction]:
    """Whether each comparison and pooled effect differs between targets. All are corrected as one table."""
    questions = {(a, b): [(a, b)] for a, b in plan.compared}
    questions |= {(a, b): names for a, b, names in _grid_questions(plan.conditions)}
    differences = {}
    targets = itertools.combinations(plan.targets, 2)
    for (earlier, later), (question, names) in itertools.product(targets, questions.items()):
        places = [[(target, name) for pair in names for name in pair] for target in (later, earlier)]
        if all(place in tallies for own in places for place in own):
            sides = Tally.shared([tallies[place] for own in places for place in own])
            effects = _effect(sides[: 2 * len(names)]), _effect(sides[2 * len(names) :])
            differences[*question, later, earlier] = Difference.of(*effects, clusters)

    rows = []
    for key, difference in differences.items():
        if difference:
            spread = difference.spread
            low, high = spread.interval(difference.level(len(differences)), bound=2)
            verdict = verdict_of(low, high, plan.margin / 100)
            both = difference.baseline_accuracy + spread.mean, difference.baseline_accuracy
            rows.append(Interaction(*key, spread.items, *both, spread.mean, low, high, _SIZES.get(verdict, verdict)))
    return rows


def _effect(sides: Sequence[Tally]) -> Tally:
    """The difference on each item, where `sides` has each pair's condition and then its baseline."""
    first, second = Tally.mean(sides[::2]), Tally.mean(sides[1::2])
    scores = first.headline - second.headline
    look = min(first.look, second.look, key=lambda look: look.items)
    return Tally(scores, scores, first.draws, look, answered=0 if lacks_answers(first, second) else 1)


def _grid_questions(conditions: Conditions) -> Iterator[Question]:
    grids: dict[str, dict[str, ConditionPlan]] = defaultdict(dict)
    for name, condition in conditions.items():
        if condition.factors:
            grids[condition.group][name] = condition
    for grid, members in grids.items():
        yield from _against_baselines(grid, members, conditions)
        yield from _between_levels(grid, members)


def _against_baselines(grid: str, members: Conditions, conditions: Conditions) -> Iterator[Question]:
    pairs = [(name, member.baseline) for name, member in members.items() if member.baseline]
    baselines = list(dict.fromkeys(baseline for _, baseline in pairs))
    groups = dict.fromkeys(conditions[baseline].group for baseline in baselines)
    if len(pairs) > 1:
        yield grid, baselines[0] if len(baselines) == 1 else " / ".join(groups), pairs


def _between_levels(grid: str, members: Conditions) -> Iterator[Question]:
    """A grid has every combination in one order, so two levels' members line up."""
    for factor in next(iter(members.values())).factors:
        levels: dict[str, list[str]] = defaultdict(list)
        for name, member in members.items():
            levels[f"{grid}[{factor}={member.factors[factor]}]"].append(name)
        pairs = list(itertools.combinations(levels, 2))
        if len(levels) > _MOST_LEVELS_PAIRED:
            pairs = pairs[: len(levels) - 1]
        for earlier, later in pairs:
            yield later, earlier, list(zip(levels[later], levels[earlier], strict=True))


@dataclass(frozen=True, slots=True)
class SliceRow:
    column: str
    value: str
    target: str
    condition: str
    n: int
    accuracy: float
    ci_low: float
    ci_high: float
    baseline: str | None
    comparison: Comparison | None


def slice_rows(plan: Plan, tallies: Mapping[Place, Tally], clusters: Sequence[int]) -> list[SliceRow]:
    """A row for each slice, target and condition. All of their comparisons are corrected together."""
    members: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, item in enumerate(plan.items):
        for column_and_value in (item.columns or {}).items():
            members[column_and_value].append(row)
    parts = {(name, place): tally.only(members[name]) for name in sorted(members) for place, tally in tallies.items()}
    baselines = {name: condition.baseline for name, condition in plan.conditions.items()}
    pairs = {}
    for (name, (target, condition)), part in parts.items():
        baseline = parts.get((name, (target, baselines[condition] or "")))
        if baseline:
            pairs[name, (target, condition)] = part, baseline
    comparisons = compare_together(pairs, clusters, plan.margin / 100)

    rows = []
    for (name, place), part in parts.items():
        if part.value is not None:
            interval = accuracy_interval(part.headline, clusters, [part.draws], part.look.level())
            against = baselines[place[1]], comparisons.get((name, place))
            rows.append(SliceRow(*name, *place, part.items, part.value, *interval, *against))
    return rows


@dataclass(frozen=True)
class RunDifferences:
    """What a run brings to a joint report."""

    differences: Mapping[tuple[str, str, str], Difference]  # by target, condition and baseline
    data: frozenset[str]  # hashes of its pool and items. Runs that share any may err together


def compare_runs(runs: Sequence[RunDifferences], margin: float) -> tuple[list[list[Contrast]], list[Contrast]]:
    """Each run's rows, and the pooled effects of what recurs. All are corrected as one table.

    A pair of names is pooled for each target. Only where no target has it twice is it pooled over all of them.
    """
    found = defaultdict(list)
    for run in runs:
        for names, difference in run.differences.items():
            found[names].append((difference, run.data))
    pooled_apart = {names[1:] for names, own in found.items() if len(own) > 1}
    for names in [names for names in found if names[1:] not in pooled_apart]:
        own = found.pop(names)
        found[ALL_TARGETS, *names[1:]] += own
    recurring = {names: own for names, own in found.items() if len(own) > 1}
    count = sum(len(run.differences) for run in runs) + len(recurring)

    rows = []
    for run in runs:
        rows.append([Contrast(*names, each.comparison(count, margin)) for names, each in run.differences.items()])
    pooled = {names: _pooled(_related(own), count) for names, own in recurring.items()}
    return rows, [Contrast(*names, each.comparison(count, margin)) for names, each in pooled.items()]


def _pooled(groups: Sequence[Sequence[Difference]], comparisons: int) -> Difference:
    """The mean of the differences. Their half-widths add up in full within a group, and in squares between groups."""
    differences = [each for group in groups for each in group]
    parts = []
    for group in groups:
        half_width = math.fsum(min(2.0, each.spread.half_width(each.level(comparisons))) for each in group)
        draws = [part.count for each in group for part in each.spread.by_draw]
        units = max(2, min([*draws, *(each.spread.clusters for each in group)]))
        deviation = half_width / len(differences) / t_quantile(units, ALPHA / comparisons)
        parts.append(BetweenDraws(units, deviation**2, interaction=0.0))
    items = sum(each.spread.items for each in differences)
    spread = Spread(fmean(each.spread.mean for each in differences), items, items, by_draw=tuple(parts))
    baseline_accuracy = fmean(each.baseline_accuracy for each in differences)
    return Difference(
        spread,
        baseline_accuracy,
        fmean(each.from_scoring for each in differences),
        stopped_early=any(each.stopped_early for each in differences),
        about_these_demos=any(each.about_these_demos for each in differences),
    )


def _related(findings: Sequence[tuple[Difference, frozenset[str]]]) -> list[list[Difference]]:
    """The differences in groups that share no data with each other."""
    groups: dict[frozenset[str], list[Difference]] = {}
    for difference, data in findings:
        linked = [shared for shared in groups if not data.isdisjoint(shared)]
        members = [member for shared in linked for member in groups.pop(shared)]
        groups[data.union(*linked)] = [*members, difference]
    return list(groups.values())
