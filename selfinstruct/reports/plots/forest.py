"""The forest plot: each condition's accuracy, beside its difference from its baseline and its verdict."""

from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.reports import legends
from selfinstruct.reports.plots.style import GREY, INK, VERDICT_COLOURS, WIDTH, Plot, accuracies, label, looks
from selfinstruct.reports.tables import number

_MOST_ROWS = 120


def forest(results: Results, rows: list[SummaryRow]) -> Figure | None:
    by_target = defaultdict(list)
    for row in rows[:_MOST_ROWS]:
        by_target[row.target].append(row)
    if not by_target:
        return None
    heights = [len(own) + 0.2 for own in by_target.values()]
    has_differences = any(row.comparison for row in rows)
    figure = Plot(figsize=(WIDTH, 0.8 + 0.3 * len(by_target) + 0.24 * sum(heights)))
    grid = figure.subplots(len(by_target), 1 + has_differences, sharex="col", squeeze=False, height_ratios=heights)
    for pair, (target, own) in zip(grid, by_target.items(), strict=True):
        _accuracy(pair[0], results, own)
        pair[0].set_title(label(target, 64))
        if has_differences:
            _difference(pair[1], own, results.manifest.experiment.margin)
    published = "; ×: published" if any(row.published is not None for row in rows) else ""
    grid[-1, 0].set_xlabel(f"accuracy, %\n(dotted: majority class{published})")
    if has_differences:
        against = label(f"points against {legends.baselines(results, rows)}", 32, lines=2)
        grid[-1, 1].set_xlabel(f"{against}\n(band: the margin, ±{number(results.manifest.experiment.margin)})")
    return figure


def _accuracy(axes: Axes, results: Results, rows: list[SummaryRow]) -> None:
    look = looks(results.manifest)
    for y, row in enumerate(rows):
        _interval(axes, y, accuracies(row), look[row.condition][0])
        if row.published is not None:
            axes.plot(row.published, y, "x", color=INK)
    axes.axvline(100 * (rows[0].answers.majority_baseline or 0), color=GREY, linestyle=":")
    _name_rows(axes, [label(row.condition, 40) for row in rows])


def _difference(axes: Axes, rows: list[SummaryRow], margin: float) -> None:
    for y, row in enumerate(rows):
        found = row.comparison
        if found:
            ends = [100 * share for share in (found.delta_low, found.delta, found.delta_high)]
            _interval(axes, y, ends, VERDICT_COLOURS[found.verdict])
    axes.axvspan(-margin, margin, color=GREY, alpha=0.15, linewidth=0)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.yaxis.tick_right()
    baselines = {row.baseline for row in rows}
    verdicts = {row.condition: "baseline" for row in rows if row.condition in baselines}
    verdicts |= {row.condition: row.comparison.verdict for row in rows if row.comparison}
    _name_rows(axes, [verdicts.get(row.condition, "") for row in rows])


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=5)
    axes.spines["left"].set_visible(False)


def _interval(axes: Axes, y: int, ends: list[float], colour: str) -> None:
    axes.plot(ends, [y, y, y], marker="o", markevery=[1], color=colour, linewidth=1.8)
