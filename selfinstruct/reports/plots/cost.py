"""Accuracy against cost or tokens. The conditions that nothing beats on both are ringed."""

import math
from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.reports.costs import tokens_of, unbeaten
from selfinstruct.reports.plots.style import GREY, INK, WIDTH, Plot, accuracies, label, looks, panels

_MOST_CONDITIONS = 40

Priced = dict[str, tuple[float, SummaryRow]]  # by condition


def cost(results: Results, rows: list[SummaryRow]) -> Figure | None:
    has_prices = all(row.costs.cost_per_1000 is not None for row in rows)
    by_target: dict[str, Priced] = defaultdict(dict)
    for row in rows:
        price = row.costs.cost_per_1000 if has_prices else tokens_of(results, row)
        if price is not None:
            by_target[row.target][row.condition] = price, row
    if not any(len(priced) > 1 for priced in by_target.values()):
        return None
    names = list(dict.fromkeys(name for priced in by_target.values() for name in priced))[:_MOST_CONDITIONS]
    columns = min(len(by_target), 3)
    legend_columns = 2 if max(map(len, names)) > 22 else 3
    legend_height = 0.17 * math.ceil((len(names) + 1) / legend_columns)
    figure = Plot(figsize=(WIDTH, 0.6 + legend_height + 2.2 * math.ceil(len(by_target) / columns)))
    handles: dict[str, Line2D] = {}
    made = panels(figure, len(by_target), columns, share_x=False)
    for axes, (target, priced) in zip(made, by_target.items(), strict=True):
        axes.set_title(label(target, 80 // columns, lines=2))
        axes.set_xlabel("cost of 1,000 items" if has_prices else "tokens an item, prompt and response")
        axes.locator_params(axis="x", nbins=9 // columns + 1)
        handles |= _points(axes, results, priced)
        ring = _frontier(axes, priced)
        axes.update_datalim([(0, 0)], updatey=False)  # so that prices can be compared as ratios
    for axes in made[::columns]:
        axes.set_ylabel("accuracy, %, with 95% interval")
    # The space keeps a name that starts with "_" in the legend.
    texts = [*(f" {label(name, 48)}" for name in names), " nothing beats it on both"]
    figure.legend([*(handles[name] for name in names), ring], texts, loc="outside lower center", ncols=legend_columns)
    return figure


def _points(axes: Axes, results: Results, priced: Priced) -> dict[str, Line2D]:
    look = looks(results.manifest)
    points = {}
    for name, (price, row) in priced.items():
        colour, marker = look[name]
        low, middle, high = accuracies(row)
        axes.plot([price, price], [low, high], color=colour, alpha=0.45, linewidth=1)
        points[name] = axes.plot(price, middle, marker=marker, linestyle="", color=colour, zorder=3)[0]
    return points


def _frontier(axes: Axes, priced: Priced) -> Line2D:
    prices = {name: price for name, (price, _) in priced.items()}
    heights = {name: accuracies(row)[1] for name, (_, row) in priced.items()}
    best = unbeaten(prices, heights)
    x = [prices[name] for name in best]
    y = [heights[name] for name in best]
    axes.step(x, y, where="post", color=GREY, linewidth=0.8, linestyle="--")
    return axes.plot(x, y, "o", markersize=10, fillstyle="none", color=INK, markeredgewidth=0.8, gid="unbeaten")[0]
