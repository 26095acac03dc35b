"""A run's plots: `forest`, `shots` where conditions differ in size alone, and `cost` where tokens were counted."""

import io
import math
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator

from selfinstruct.analysis.plan import Plan
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.core.rows import grouped
from selfinstruct.core.text import shortened
from selfinstruct.core.types import CURVE
from selfinstruct.reports.forest import GREY, INK, PHONE_WIDTH, WIDTH, draw_forest, draw_runs
from selfinstruct.reports.formats import wrapped
from selfinstruct.reports.numbers import in_words, measure_name
from selfinstruct.reports.run_tables import items_text
from selfinstruct.reports.several import Joint

_MOST_OVERLAID = 3
_MOST_PANELS = 24
_MOST_PRICED = 40
_COLOURS = ["#3b7dd8", "#d9820f", "#17915a", "#d4483b", "#9467d6", "#1aa3b0", "#c4569c", "#8a7a3a"]
_MARKERS = "osD^vP<>X*"
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), GREY),
    "text.parse_math": False,  # a $ in a name is text
    "svg.fonttype": "none",
    "svg.hashsalt": "selfinstruct",
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
    "ps.fonttype": 42,
    "font.size": 8,
    "figure.labelsize": 8,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.18,
    "legend.frameon": False,
    "lines.markersize": 4.5,
}

_Priced = dict[str, tuple[float, SummaryRow]]  # by condition


class Plot(Figure):
    """A figure that keeps its style whoever saves it, and shows itself in a notebook."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(_STYLE):
            super().savefig(*arguments, **options)

    def _repr_svg_(self) -> str:
        output = io.StringIO()
        self.savefig(output, format="svg")
        return output.getvalue()


def figures(results: Results | Joint, for_page: bool = False) -> dict[str, Figure]:
    """The page gets the forest plot a second time, laid out for a phone."""
    if isinstance(results, Joint):
        widths = {"forest": WIDTH} | ({"forest-phone": PHONE_WIDTH} if for_page else {})
        with matplotlib.rc_context(_STYLE):
            return {name: draw_runs(Plot(), results, width) for name, width in widths.items()}
    rows = [row for row in results.summary if row.value is not None]
    if not rows:
        return {}
    with matplotlib.rc_context(_STYLE):
        drawn = {
            "forest": draw_forest(Plot(), results, WIDTH),
            "forest-phone": draw_forest(Plot(), results, PHONE_WIDTH) if for_page else None,
            "shots": _shots(results, rows),
            "cost": _cost(results, rows),
            "faithfulness": _early_answers(results) if results.probes else None,
        }
    return {name: figure for name, figure in drawn.items() if figure}


def plots(results: Results | Joint, format: str, for_page: bool = False) -> dict[str, bytes]:
    """Each plot as the content of a file."""
    files = {}
    # A viewer draws an SVG's text with its own fonts, so a glyph missing here is no loss there.
    with warnings.catch_warnings(action="ignore" if format == "svg" else "once"):
        for name, figure in figures(results, for_page).items():
            output = io.BytesIO()
            figure.savefig(output, format=format, dpi=200, transparent=for_page)
            files[name] = output.getvalue()
    return files


@dataclass(frozen=True)
class _Series:
    """One target's conditions that differ in size alone."""

    target: str
    name: str
    colour: str
    by_size: dict[int, SummaryRow]


def _shots(results: Results, rows: list[SummaryRow]) -> Figure | None:
    """Accuracy against the number of demonstrations. Where a target has many lines, each gets a panel."""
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

    figure = Plot(figsize=(WIDTH, 0.9 + 1.7 * math.ceil(len(shown) / columns)), layout="constrained")
    lines: dict[str, Line2D] = {}
    for axes, own in zip(_panels(figure, len(shown), columns), shown, strict=True):
        titles = [own[0].target] if is_overlaid or len(by_target) > 1 else []
        if not is_overlaid:
            titles.append(own[0].name)
            _draw_faintly(axes, by_target[own[0].target])
        axes.set_title("\n".join(_label(title, 76 // columns, lines=2) for title in titles))
        lines |= {each.name: _draw_series(axes, each) for each in own}
        axes.xaxis.set_major_locator(FixedLocator(sorted({size for each in series for size in each.by_size}), nbins=8))
        axes.xaxis.set_major_formatter("{x:.0f}")
    figure.supxlabel(_unit(results, series))
    figure.supylabel(_axis(results, rows))
    if is_overlaid:
        # The space keeps a name that starts with "_" in the legend.
        names = [f" {_label(in_words(name), 30)}" for name in lines]
        figure.legend(lines.values(), names, loc="outside upper right", ncols=_MOST_OVERLAID)
    return figure


def _early_answers(results: Results) -> Figure | None:
    """The share of answers that change, against the share of the reasoning that the target was given."""
    curves = grouped((row for row in results.faithfulness if row.curve and row.n), lambda row: row.target)
    if not curves:
        return None
    columns = min(len(curves), 3)
    figure = Plot(figsize=(WIDTH, 0.9 + 1.9 * math.ceil(len(curves) / columns)), layout="constrained")
    styles = _styles(results.plan)
    lines: dict[str, Line2D] = {}
    for axes, (target, rows) in zip(_panels(figure, len(curves), columns), curves.items(), strict=True):
        axes.set(title=_label(target, 76 // columns, lines=2), xticks=100 * np.array(CURVE), ylim=(-3, 103))
        for row in rows:
            colour, marker = styles[row.condition]
            changes = 100 * np.array(row.curve, dtype=float)
            (lines[row.condition],) = axes.plot(100 * np.array(CURVE), changes, color=colour, marker=marker)
    figure.supxlabel("reasoning kept, %")
    figure.supylabel("answers that change, %")
    names = [f" {_label(in_words(name), 30)}" for name in lines]
    figure.legend(lines.values(), names, loc="outside upper right", ncols=_MOST_OVERLAID)
    return figure


def _series(results: Results, rows: list[SummaryRow]) -> list[_Series]:
    conditions = results.plan.conditions
    styles = _styles(results.plan)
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
            colour, _ = styles[names[0]]
            series.append(_Series(target, ", ".join([groups, *levels]), colour, dict(sorted(by_size.items()))))
    return series


def _draw_series(axes: Axes, series: _Series) -> Line2D:
    low, middle, high = np.transpose([_accuracies(row) for row in series.by_size.values()])
    sizes = list(series.by_size)
    axes.fill_between(sizes, low, high, color=series.colour, alpha=0.14, linewidth=0)
    return axes.plot(sizes, middle, marker="o", color=series.colour)[0]


def _draw_faintly(axes: Axes, others: list[_Series]) -> None:
    """The target's other lines, faintly, to compare with."""
    for series in others:
        middle = [_accuracies(row)[1] for row in series.by_size.values()]
        axes.plot(list(series.by_size), middle, color=GREY, alpha=0.35, linewidth=0.7)


def _axis(results: Results, rows: list[SummaryRow]) -> str:
    measure = _label(f"{measure_name(results.measure)}, %", 36, lines=2)
    return f"{measure}, with 95% CI\non {items_text(results, [row.items for row in rows])}"


def _unit(results: Results, series: list[_Series]) -> str:
    names = [row.condition for each in series for row in each.by_size.values()]
    in_total = {results.plan.conditions[name].is_total for name in names}
    if in_total == {True} or not results.plan.classes:
        return "demonstrations"
    return "shots: demonstrations for each class" if in_total == {False} else "shots for each class, or examples in all"


def _cost(results: Results, rows: list[SummaryRow]) -> Figure | None:
    """Accuracy against cost or tokens, with a ring round each condition on the Pareto front."""
    has_prices = all(row.costs.cost_per_1000 is not None for row in rows)
    by_target: dict[str, _Priced] = defaultdict(dict)
    for row in rows:
        price = row.costs.cost_per_1000 if has_prices else _tokens(results, row)
        if price is not None:
            by_target[row.target][row.condition] = price, row
    if not any(len(priced) > 1 for priced in by_target.values()):
        return None
    names = list(dict.fromkeys(name for priced in by_target.values() for name in priced))[:_MOST_PRICED]
    columns = min(len(by_target), 3)
    legend_columns = 2 if max(map(len, names)) > 22 else 3
    legend_height = 0.17 * math.ceil((len(names) + 1) / legend_columns)
    height = 0.6 + legend_height + 2.2 * math.ceil(len(by_target) / columns)
    figure = Plot(figsize=(WIDTH, height), layout="constrained")
    unit = f", {_label(results.about.currency, 20)}" if results.about.currency else ""
    handles: dict[str, Line2D] = {}
    made = _panels(figure, len(by_target), columns, share_x=False)
    for axes, (target, priced) in zip(made, by_target.items(), strict=True):
        axes.set_title(_label(target, 80 // columns, lines=2))
        axes.set_xlabel(f"cost of 1,000 items{unit}" if has_prices else "tokens per item, prompt and response")
        axes.locator_params(axis="x", nbins=9 // columns + 1)
        handles |= _draw_points(axes, results, priced)
        ring = _draw_front(axes, priced)
        axes.update_datalim([(0, 0)], updatey=False)  # so that prices can be compared as ratios
    for axes in made[::columns]:
        axes.set_ylabel(_axis(results, rows))
    # The space keeps a name that starts with "_" in the legend.
    texts = [*(f" {_label(in_words(name), 48)}" for name in names), " no other is cheaper and better"]
    figure.legend([*(handles[name] for name in names), ring], texts, loc="outside lower center", ncols=legend_columns)
    return figure


def _draw_points(axes: Axes, results: Results, priced: _Priced) -> dict[str, Line2D]:
    styles = _styles(results.plan)
    points = {}
    for name, (price, row) in priced.items():
        colour, marker = styles[name]
        low, middle, high = _accuracies(row)
        axes.plot([price, price], [low, high], color=colour, alpha=0.45, linewidth=1)
        points[name] = axes.plot(price, middle, marker=marker, linestyle="", color=colour, zorder=3)[0]
    return points


def _draw_front(axes: Axes, priced: _Priced) -> Line2D:
    prices = {name: price for name, (price, _) in priced.items()}
    heights = {name: _accuracies(row)[1] for name, (_, row) in priced.items()}
    best = pareto_front(prices, heights)
    x = [prices[name] for name in best]
    y = [heights[name] for name in best]
    axes.step(x, y, where="post", color=GREY, linewidth=0.8, linestyle="--")
    return axes.plot(x, y, "o", markersize=10, fillstyle="none", color=INK, markeredgewidth=0.8, gid="pareto")[0]


def _tokens(results: Results, row: SummaryRow) -> float | None:
    """All that an item takes: prompt and response, for each of a vote's samples."""
    if row.costs.prompt_tokens is None:
        return None
    samples = results.plan.conditions[row.condition].samples
    return samples * (row.costs.prompt_tokens + (row.texts.length_tokens or 0))


def pareto_front(prices: dict[str, float], accuracies: dict[str, float]) -> list[str]:
    """The conditions that no other matches in both price and accuracy while bettering one, cheapest first."""
    points = {name: (price, -accuracies[name]) for name, price in prices.items()}

    def is_beaten(own: tuple[float, float]) -> bool:
        return any(other != own and other[0] <= own[0] and other[1] <= own[1] for other in points.values())

    return sorted((name for name, point in points.items() if not is_beaten(point)), key=points.__getitem__)


def _styles(plan: Plan) -> dict[str, tuple[str, str]]:
    """Each condition's colour and marker, for every target and plot. Those that differ in size share a colour."""
    families = list(dict.fromkeys(condition.family for condition in plan.conditions.values()))
    members: Counter[str] = Counter()
    chosen = {}
    for name, condition in plan.conditions.items():
        colour = _COLOURS[families.index(condition.family) % len(_COLOURS)]
        chosen[name] = colour, _MARKERS[members[colour] % len(_MARKERS)]
        members[colour] += 1
    return chosen


def _panels(figure: Figure, count: int, columns: int, share_x: bool = True) -> list[Axes]:
    """A grid of `count` subplots that share the accuracy axis."""
    grid = figure.subplots(math.ceil(count / columns), columns, sharex=share_x, sharey=True, squeeze=False)
    made = list(grid.flat)
    for position in range(count, len(made)):
        made[position].remove()
        made[position - columns].tick_params(labelbottom=True)
    return made[:count]


def _label(text: str, width: int, lines: int = 1) -> str:
    return "\n".join(wrapped(shortened(text, width * lines), width))


def _accuracies(row: SummaryRow) -> list[float]:
    """A row's accuracy between the ends of its interval, in percent."""
    return [100 * (share or 0) for share in (row.value_low, row.value, row.value_high)]
