"""Effects that are pooled over a grid or over conditions, and whether they depend on the target or on a factor."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from selfinstruct.analysis.comparisons import Contrast, Difference, Tally, compare_together, lacks_answers, verdict_of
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
