"""The forest plot, and accuracy against the number of shots."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.core.text import shortened

INK = "#1c2330"
_BETTER, _WORSE, _UNCLEAR = "#17915a", "#d4483b", "#7d8796"
_SERIES = ["#3b7dd8", "#e08a1e", "#17915a", "#d4483b", "#9467d6", "#1aa3b0", "#c4569c", "#7d8796"]
_VERDICT_COLOURS = {"better": _BETTER, "worse": _WORSE, "equivalent": _SERIES[0], "undecided": _UNCLEAR}
_MOST_ROWS = 120
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    "text.parse_math": False,  # a $ in a name is text
    "svg.fonttype": "none",
    "svg.hashsalt": "selfinstruct",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": _UNCLEAR,
    "grid.alpha": 0.2,
    "figure.constrained_layout.use": True,
}


def plots(results: Results, format: str, transparent: bool = False) -> dict[str, bytes]:
    """`forest`, and `shots` where conditions differ in their number of demonstrations alone."""
    rows = [row for row in results.summary if row.accuracy is not None]
    drawn = {}
    # A viewer draws an SVG's text with its own fonts, so a glyph missing here is no loss there.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore" if format == "svg" else "once"):
        for name, figure in (("forest", _forest(results, rows[:_MOST_ROWS])), ("shots", _shots(results, rows))):
            if figure:
                output = io.BytesIO()
                figure.savefig(output, format=format, dpi=160, transparent=transparent)
                drawn[name] = output.getvalue()
    return drawn


def _named(results: Results, target: str, name: str) -> str:
    several = len(results.manifest.targets) > 1
    return shortened(name, 48) + (f" · {shortened(target.rpartition('/')[2], 26)}" if several else "")


def _forest(results: Results, rows: list[SummaryRow]) -> Figure | None:
    if not rows:
        return None
    figure = Figure(figsize=(9, 0.9 + 0.3 * len(rows)))
    accuracy, difference = figure.subplots(1, 2, sharey=True)
    for y, row in enumerate(rows):
        _interval(accuracy, y, _accuracies(row), _SERIES[0])
        if row.published is not None:
            accuracy.plot(row.published, y, "x", color=_SERIES[1])
        found = row.comparison
        if found:
            _interval(difference, y, [found.delta_low, found.delta, found.delta_high], _VERDICT_COLOURS[found.verdict])
    accuracy.axvline(100 * (rows[0].answers.majority_baseline or 0), color=_UNCLEAR, linestyle=":")
    margin = results.manifest.experiment.margin
    difference.axvspan(-margin, margin, color=_UNCLEAR, alpha=0.15, linewidth=0)
    difference.axvline(0, color=INK, linewidth=0.8)
    accuracy.set_yticks(range(len(rows)), [_named(results, row.target, row.condition) for row in rows])
    accuracy.set_ylim(len(rows) - 0.4, -0.6)
    published = "; ×: published" if any(row.published is not None for row in rows) else ""
    accuracy.set_xlabel(f"accuracy, % (dotted: majority class{published})")
    difference.set_xlabel("points against the baseline (band: the margin; grey: undecided)")
    return figure


def _accuracies(row: SummaryRow) -> list[float]:
    """A row's accuracy between the ends of its interval."""
    return [row.ci_low or 0, row.accuracy or 0, row.ci_high or 0]


def _interval(axes: Any, y: int, shares: list[float], colour: str) -> None:
    low, middle, high = shares
    axes.plot([100 * low, 100 * high], [y, y], color=colour, linewidth=2)
    axes.plot(100 * middle, y, "o", color=colour)


def _series(results: Results, rows: list[SummaryRow]) -> Iterator[tuple[str, dict[int, SummaryRow]]]:
    families: dict[tuple[str, str], dict[int, SummaryRow]] = defaultdict(dict)
    for row in rows:
        condition = results.manifest.conditions[row.condition]
        families[row.target, condition.family][condition.size] = row
    for (target, _), by_size in families.items():
        if len(by_size) > 1:
            conditions = [results.manifest.conditions[row.condition] for row in by_size.values()]
            levels = [str(v) for k, v in conditions[-1].factors.items() if k not in ("shots", "examples")]
            name = ", ".join([" / ".join(dict.fromkeys(condition.group for condition in conditions)), *levels])
            yield _named(results, target, name), dict(sorted(by_size.items()))


def _shots(results: Results, rows: list[SummaryRow]) -> Figure | None:
    series = list(_series(results, rows))
    if not series:
        return None
    figure = Figure(figsize=(9, max(3, 0.2 * len(series))))
    axes = figure.subplots()
    lines = []
    for index, (_, by_size) in enumerate(series):
        low, middle, high = 100 * np.transpose([_accuracies(row) for row in by_size.values()])
        x = [size + 0.2 * (index / len(series) - 0.4) * (len(series) > 1) for size in by_size]  # side by side
        colour = _SERIES[index % len(_SERIES)]
        lines += axes.plot(x, middle, marker="osD^"[index // len(_SERIES) % 4], color=colour)
        axes.vlines(x, low, high, color=colour, alpha=0.5)
    axes.set_xticks(sorted({size for _, by_size in series for size in by_size}))
    axes.set(xlabel="k (shots, or examples)", ylabel="accuracy, %")
    # The space keeps a name that starts with "_" in the legend.
    figure.legend(lines, [f" {name}" for name, _ in series], loc="outside right upper", frameon=False)
    return figure
