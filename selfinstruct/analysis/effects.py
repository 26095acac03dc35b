"""Effects that are pooled over a grid or over conditions, and whether they depend on the target or on a factor."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from selfinstruct.analysis.comparisons import Contrast, Difference, Tally, compare_together, lacks_answers, verdict_of
from selfinstruct.analysis.plan import ConditionPlan, Plan
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Place

ALL_TARGETS = "all"
TARGET = "target"  # as the factor of an interaction
_SIZES = {"better": "larger", "worse": "smaller"}
_MOST_LEVELS_PAIRED = 10  # a factor with more has each level set against its first

Conditions = Mapping[str, ConditionPlan]
Pairs = list[tuple[str, str]]
Question = tuple[str, str, Pairs]  # two names, and the pairs of conditions behind them
# By the first fields of an `Interaction`, the places of its two effects: each condition, and then its baseline.
Effects = dict[tuple[str, str, str, str, str, str, str], tuple[list[Place], list[Place]]]


def pooled_effects(plan: Plan, tallies: Mapping[Place, Tally], clusters: Sequence[int]) -> list[Contrast]:
    """Each grid against its baselines, each factor's levels against each other, and target against target."""
    pooled: dict[tuple[str, str, str], list[tuple[Place, Place]]] = {}
    for target in plan.targets:
        for first, second, names in grid_questions(plan.conditions):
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
    """The effect of `condition` against `baseline` at one `level` of a `factor`, minus the same at `other_level`.

    The factor is "target", or a grid's factor such as "instruction".
    """

    condition: str
    baseline: str
    target: str
    other_target: str
    factor: str
    level: str
    other_level: str
    n: int
    effect: float
    other_effect: float
    delta: float
    delta_low: float
    delta_high: float
    verdict: str  # larger, smaller, equivalent or undecided


def interactions(plan: Plan, tallies: Mapping[Place, Tally], clusters: Sequence[int]) -> list[Interaction]:
    """Whether an effect depends on the target, and on a grid's other factors. Each kind is corrected as one family."""
    questions = {(a, b): [(a, b)] for a, b in plan.compared}
    questions |= {(a, b): names for a, b, names in grid_questions(plan.conditions)}
    by_target: Effects = {}
    targets = itertools.combinations(plan.targets, 2)
    for (earlier, later), (question, names) in itertools.product(targets, questions.items()):
        by_target[*question, later, earlier, TARGET, later, earlier] = _on(later, names), _on(earlier, names)
    by_factor: Effects = {}
    for (first, second, factor), levels in crossings(plan.conditions).items():
        for target, (earlier, later) in itertools.product(plan.targets, _level_pairs(levels)):
            places = _on(target, levels[later]), _on(target, levels[earlier])
            by_factor[first, second, target, target, factor, later, earlier] = places
    return [row for family in (by_target, by_factor) for row in _tested(family, plan, tallies, clusters)]


def crossings(conditions: Conditions) -> dict[tuple[str, str, str], dict[str, Pairs]]:
    """For an effect's two names and a factor that it may depend on, the effect's pairs at each level of the factor."""
    found = {}
    for grid, members in _grids(conditions).items():
        # An interaction is the same from both sides, so it is asked once: of the rationales' effect, if they vary.
        factors = sorted(next(iter(members.values())).factors, key=lambda factor: factor != "rationale")
        asked = [(question, factors) for question in _against_baselines(grid, members, conditions)]
        for place, factor in enumerate(factors):
            asked += [(question, factors[place + 1 :]) for question in _between_levels(grid, members, factor)]
        for (first, second, pairs), others in asked:
            for factor in others:
                if all(conditions[a].factors[factor] == conditions[b].factors.get(factor) for a, b in pairs):
                    found[first, second, factor] = _by_level(pairs, conditions, factor)
    return {key: levels for key, levels in found.items() if len(levels) > 1}


def _by_level(pairs: Pairs, conditions: Conditions, factor: str) -> dict[str, Pairs]:
    return grouped(pairs, lambda pair: str(conditions[pair[0]].factors[factor]))


def _on(target: str, pairs: Pairs) -> list[Place]:
    return [(target, name) for pair in pairs for name in pair]


def _tested(family: Effects, plan: Plan, tallies: Mapping[Place, Tally], clusters: Sequence[int]) -> list[Interaction]:
    differences = {}
    for key, (later, earlier) in family.items():
        if all(place in tallies for place in later + earlier):
            sides = Tally.shared([tallies[place] for place in later + earlier])
            differences[key] = Difference.of(_effect(sides[: len(later)]), _effect(sides[len(later) :]), clusters)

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
    answered = 0 if lacks_answers(first, second) else 1
    return Tally(scores, scores, first.draws, look, answered=answered, is_drawn=first.is_drawn or second.is_drawn)


def _grids(conditions: Conditions) -> dict[str, Conditions]:
    grids = grouped((pair for pair in conditions.items() if pair[1].factors), lambda pair: pair[1].group)
    return {grid: dict(members) for grid, members in grids.items()}


def grid_questions(conditions: Conditions) -> Iterator[Question]:
    for grid, members in _grids(conditions).items():
        yield from _against_baselines(grid, members, conditions)
        for factor in next(iter(members.values())).factors:
            yield from _between_levels(grid, members, factor)


def _against_baselines(grid: str, members: Conditions, conditions: Conditions) -> Iterator[Question]:
    pairs = [(name, member.baseline) for name, member in members.items() if member.baseline]
    baselines = list(dict.fromkeys(baseline for _, baseline in pairs))
    groups = dict.fromkeys(conditions[baseline].group for baseline in baselines)
    if len(pairs) > 1:
        yield grid, baselines[0] if len(baselines) == 1 else " / ".join(groups), pairs


def _between_levels(grid: str, members: Conditions, factor: str) -> Iterator[Question]:
    """A grid has every combination in one order, so two levels' members line up."""
    levels = grouped(members, lambda name: f"{grid}[{factor}={members[name].factors[factor]}]")
    for earlier, later in _level_pairs(levels):
        yield later, earlier, list(zip(levels[later], levels[earlier], strict=True))


def _level_pairs(levels: Collection[str]) -> Pairs:
    pairs = list(itertools.combinations(levels, 2))
    return pairs[: len(levels) - 1] if len(levels) > _MOST_LEVELS_PAIRED else pairs
