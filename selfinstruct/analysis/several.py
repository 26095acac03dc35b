"""Pool the comparisons that several runs have in common."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from statistics import fmean

import numpy as np

from selfinstruct.analysis.comparisons import Contrast, Difference, disagree
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.intervals import ALPHA, BetweenDraws, Spread, t_quantile
from selfinstruct.analysis.results import Results
from selfinstruct.core.rows import grouped


@dataclass(frozen=True, eq=False)
class RunDifference:
    """One comparison of one run, with the data that it rests on."""

    run: str
    names: tuple[str, str, str]  # the target, the condition and its baseline
    difference: Difference
    items: Counter[str]  # the keys of the items that both sides answered
    pool: str  # the hash of the run's pool, if it has one


def differences_of(run: str, results: Results) -> Iterator[RunDifference]:
    plan = results.plan
    pool = plan.pool_hash if plan.pool_size else ""
    for names, (first, second) in results.pairs.items():
        if names in results.comparisons and (difference := Difference.of(first, second, results.board.clusters)):
            rows = np.flatnonzero(np.isfinite(first.headline - second.headline).any(axis=1)).tolist()
            yield RunDifference(run, names, difference, Counter(plan.items[row].key for row in rows), pool)


def pooled_over_runs(differences: Sequence[RunDifference], margin: float) -> list[Contrast]:
    """Each pair of conditions that several runs compare. The pooled effects are corrected as one family.

    A pair is pooled for each target that has it in several runs. If no target does, it is pooled over all targets.
    """
    pooled_apart = {names[1:] for names, own in grouped(differences, lambda each: each.names).items() if len(own) > 1}
    found = defaultdict(list)
    for each in differences:
        found[each.names if each.names[1:] in pooled_apart else (ALL_TARGETS, *each.names[1:])].append(each)
    recurring = {names: own for names, own in found.items() if len({each.run for each in own}) > 1}
    family = len(recurring)
    return [Contrast(*names, _pooled(own, family).comparison(family, margin)) for names, own in recurring.items()]


def runs_differ(effect: Contrast, runs: Iterable[Results]) -> bool:
    """Whether a pooled effect would misdescribe its runs.

    It would if two of their intervals do not overlap, or if runs of different tasks have different verdicts.
    """
    found = []
    tasks = set()
    for results in runs:
        for (target, *names), comparison in results.comparisons.items():
            if names == [effect.condition, effect.baseline] and effect.target in (target, ALL_TARGETS):
                found.append(comparison)
                tasks.add((type(results.plan.task), frozenset(results.plan.classes)))
    return disagree(found) or (len(tasks) > 1 and len({each.verdict for each in found}) > 1)


def _pooled(found: Sequence[RunDifference], family: int) -> Difference:
    """The mean of the differences, in which those on the same items share one weight.

    Half-widths add up in full among differences that share data, and in squares otherwise.
    """
    uses = Counter(key for each in found for key in each.items)
    weights = {each: fmean(1 / uses[key] for key in each.items) for each in found}
    parts = []
    for group in _related(found):
        spreads = [each.difference.spread for each in group]
        widths = [min(2.0, each.difference.spread.half_width(each.difference.level(family))) for each in group]
        half_width = math.fsum(weights[each] * width for each, width in zip(group, widths, strict=True))
        draws = [part.count for spread in spreads for part in spread.by_draw]
        units = max(2, min([*draws, *(spread.clusters for spread in spreads)]))
        deviation = half_width / sum(weights.values()) / t_quantile(units, ALPHA / family)
        parts.append(BetweenDraws(units, deviation**2, interaction=0.0))
    differences = [each.difference for each in found]
    figures = [(each.spread.mean, each.baseline_accuracy, each.from_scoring) for each in differences]
    mean, baseline_accuracy, from_scoring = np.average(figures, axis=0, weights=list(weights.values())).tolist()
    items = reduce(or_, (each.items for each in found)).total()
    return Difference(
        Spread(mean, items, items, by_draw=tuple(parts)),
        baseline_accuracy,
        from_scoring,
        stopped_early=any(each.stopped_early for each in differences),
        about_these_demos=any(each.about_these_demos for each in differences),
    )


def _related(found: Sequence[RunDifference]) -> list[list[RunDifference]]:
    """The differences in groups that share no item and no pool with each other."""
    groups: dict[frozenset[str], list[RunDifference]] = {}
    for each in found:
        data = frozenset({each.pool, each.run, *each.items} - {""})
        linked = [shared for shared in groups if not data.isdisjoint(shared)]
        members = [member for shared in linked for member in groups.pop(shared)]
        groups[data.union(*linked)] = [*members, each]
    return list(groups.values())
