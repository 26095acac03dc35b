"""Pooled effects: several comparisons that ask one question, tested as one."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from selfinstruct.analysis.comparisons import Contrast, compare_together
from selfinstruct.analysis.scoreboard import Tally
from selfinstruct.core.manifest import ConditionNote, Manifest
from selfinstruct.core.types import Place

ALL_TARGETS = "all"
_MOST_LEVELS_PAIRED = 10  # a factor with more has each level set against its first

Conditions = Mapping[str, ConditionNote]
Question = tuple[str, str, list[tuple[str, str]]]  # two names, and the pairs of conditions behind them


def pooled_effects(manifest: Manifest, tallies: Mapping[Place, Tally], clusters: Sequence[int]) -> list[Contrast]:
    """Each grid against its baselines, each factor's levels against each other, and target against target."""
    conditions = manifest.conditions
    grids: dict[str, dict[str, ConditionNote]] = defaultdict(dict)
    for name, condition in conditions.items():
        if condition.factors:
            grids[condition.group][name] = condition
    questions: list[Question] = []
    for grid, members in grids.items():
        questions += [*_against_baselines(grid, members, conditions), *_between_levels(grid, members)]

    pooled: dict[tuple[str, str, str], list[tuple[Place, Place]]] = {}
    for target in manifest.targets:
        for first, second, names in questions:
            pooled[target, first, second] = [((target, a), (target, b)) for a, b in names]
    for earlier, later in itertools.combinations(manifest.targets, 2):
        pooled[ALL_TARGETS, later, earlier] = [((later, name), (earlier, name)) for name in conditions]

    pairs = {}
    for key, places in pooled.items():
        answered = [(tallies[a], tallies[b]) for a, b in places if a in tallies and b in tallies]
        if answered:
            pairs[key] = Tally.mean([a for a, _ in answered]), Tally.mean([b for _, b in answered])
    comparisons = compare_together(pairs, clusters, manifest.experiment.margin / 100)
    return [Contrast(*key, comparison) for key, comparison in comparisons.items()]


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
