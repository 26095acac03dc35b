"""One effect over several runs: the mean of their differences, with each run's target counting alike."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from selfinstruct.analysis.comparisons import Comparison, Contrast, Paired, verdicts_of
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.intervals import ALPHA, Difference
from selfinstruct.analysis.results import Results
from selfinstruct.analysis.spread import BetweenDraws, Spread, t_quantile


@dataclass(frozen=True)
class _Finding:
    comparison: Comparison
    units: int  # its draws, or with one draw its items
    data: frozenset[str]  # its pool and items. Findings that share any may err together


def pooled_over_runs(runs: Sequence[Results]) -> list[Contrast]:
    """A pooled effect for each condition and baseline that are compared more than once, under the first margin."""
    findings: dict[tuple[str, str], list[_Finding]] = defaultdict(list)
    for results in runs:
        data = frozenset({results.manifest.data.demos.sha256, *(item.key for item in results.record.items)})
        for row in results.summary:
            if row.baseline and row.comparison:
                units = row.draws if row.draws > 1 else len(set(results.board.clusters))
                findings[row.condition, row.baseline].append(_Finding(row.comparison, max(2, units), data))
    pooled = {names: _pooled(own) for names, own in findings.items() if len(own) > 1}
    comparisons = verdicts_of(pooled, runs[0].manifest.experiment.margin / 100, len(pooled))
    return [Contrast(ALL_TARGETS, *names, comparison) for names, comparison in comparisons.items()]


def _pooled(findings: Sequence[_Finding]) -> Paired:
    """Errors add up in full within a related group, and in squares between groups."""
    parts = []
    for group in _related(findings):
        widths = [each.comparison.delta_high - each.comparison.delta_low for each in group]
        units = min(each.units for each in group)
        deviation = math.fsum(widths) / 2 / len(findings) / t_quantile(units, ALPHA)
        parts.append(BetweenDraws(units, deviation**2, interplay=0.0))
    delta = fmean(each.comparison.delta for each in findings)
    items = sum(each.comparison.n_paired for each in findings)
    from_scoring = fmean(each.comparison.delta_from_scoring for each in findings)
    return Paired(Difference(Spread(delta, items, items, by_draw=tuple(parts))), from_scoring, is_crossed=False)


def _related(findings: Sequence[_Finding]) -> list[list[_Finding]]:
    groups: list[list[_Finding]] = []
    for finding in findings:
        linked = [group for group in groups if any(not finding.data.isdisjoint(other.data) for other in group)]
        groups = [group for group in groups if group not in linked]
        groups.append([finding, *(other for group in linked for other in group)])
    return groups
