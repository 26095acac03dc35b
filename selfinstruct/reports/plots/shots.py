"""Accuracy against the number of demonstrations, in small multiples."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.reports.conditions import settings_of
from selfinstruct.reports.plots.style import GREY, WIDTH, Plot, accuracies, label, looks, panels

_MOST_OVERLAID = 3
_MOST_PANELS = 24


@dataclass(frozen=True)
class _Series:
    """One target's conditions that differ in size alone."""

    target: str
    name: str
    colour: str
    by_size: dict[int, SummaryRow]


def shots(results: Results, rows: list[SummaryRow]) -> Figure | None:
    series = _series(results, rows)
    if not series:
        return None
    by_target = defaultdict(list)
    for each in series:
        by_target[each.target].append(each)
    most = max(map(len, by_target.values()))
    is_overlaid = most <= _MOST_OVERLAID
    shown = (list(by_target.values()) if is_overlaid else [[each] for each in series])[:_MOST_PANELS]
    columns = min(len(shown), 3) if is_overlaid or most % 3 == 0 else min(most, 4)

    figure = Plot(figsize=(WIDTH, 0.9 + 1.7 * math.ceil(len(shown) / columns)))
    lines: dict[str, Line2D] = {}
    for axes, own in zip(panels(figure, len(shown), columns), shown, strict=True):
        titles = [own[0].target] if is_overlaid or len(by_target) > 1 else []
        if not is_overlaid:
            titles.append(own[0].name)
            _behind(axes, by_target[own[0].target])
        axes.set_title("\n".join(label(title, 76 // columns, lines=2) for title in titles))
        lines |= {each.name: _draw(axes, each) for each in own}
        axes.xaxis.set_major_locator(FixedLocator(sorted({size for each in series for size in each.by_size}), nbins=8))
        axes.xaxis.set_major_formatter("{x:.0f}")
    figure.supxlabel(_unit(results, series))
    figure.supylabel("accuracy, %, with its 95% interval")
    if is_overlaid:
        # The space keeps a name that starts with "_" in the legend.
        names = [f" {label(name, 30)}" for name in lines]
        figure.legend(lines.values(), names, loc="outside upper right", ncols=_MOST_OVERLAID)
    return figure


def _series(results: Results, rows: list[SummaryRow]) -> list[_Series]:
    conditions = results.manifest.conditions
    look = looks(results.manifest)
    families: dict[tuple[str, str], dict[int, SummaryRow]] = defaultdict(dict)
    for row in rows:
        families[row.target, conditions[row.condition].family][conditions[row.condition].size] = row
    series = []
    for (target, _), by_size in families.items():
        if len(by_size) > 1:
            names = [row.condition for row in by_size.values()]
            groups = " / ".join(dict.fromkeys(conditions[name].group for name in names))
            factors = conditions[names[-1]].factors
            levels = [str(level) for factor, level in factors.items() if factor not in ("shots", "examples")]
            series.append(
                _Series(target, ", ".join([groups, *levels]), look[names[0]][0], dict(sorted(by_size.items())))
            )
    return series


def _draw(axes: Axes, series: _Series) -> Line2D:
    low, middle, high = np.transpose([accuracies(row) for row in series.by_size.values()])
    sizes = list(series.by_size)
    axes.fill_between(sizes, low, high, color=series.colour, alpha=0.14, linewidth=0)
    return axes.plot(sizes, middle, marker="o", color=series.colour)[0]


def _behind(axes: Axes, others: list[_Series]) -> None:
    """The target's other lines, faintly, to compare with."""
    for series in others:
        middle = [accuracies(row)[1] for row in series.by_size.values()]
        axes.plot(list(series.by_size), middle, color=GREY, alpha=0.35, linewidth=0.7)


def _unit(results: Results, series: list[_Series]) -> str:
    names = [row.condition for each in series for row in each.by_size.values()]
    in_total = {"examples" in settings_of(results.manifest, name) for name in names}
    if in_total == {True} or not results.manifest.labels:
        return "demonstrations"
    return "shots: demonstrations for each class" if in_total == {False} else "shots for each class, or examples in all"
