"""The forest plot, as the page shows it and as it is saved: accuracies, differences from baselines, and verdicts."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted
from selfinstruct.core.rows import grouped
from selfinstruct.core.text import shortened
from selfinstruct.reports.document import Line, condition_lines, factor_lines, target_lines
from selfinstruct.reports.formats import wrapped
from selfinstruct.reports.numbers import (
    in_words,
    interval,
    measure_heading,
    measure_name,
    paired_accuracies,
    percent,
    percent_range,
    points,
    published,
    verdict,
    verdict_words,
)
from selfinstruct.reports.run_tables import accuracy_title
from selfinstruct.reports.several import POOLED, Joint

INK = "#1c2330"
GREY = "#565f6e"
THEME = {  # the light colours of report.css, by their names there
    "ink": INK,
    "quiet": GREY,
    "line": "#dde2ea",
    "right": "#0b6e41",
    "wrong": "#b02c20",
    "accent": "#1f5ab4",
}
_COLOURS = {"better": THEME["right"], "worse": THEME["wrong"], "equivalent": THEME["accent"], "undecided": GREY}
_BOLD = {"weight": "bold", "size": 7.5}
_SMALL = {"color": GREY, "size": 7}
_MOST_ROWS = 120

# Lengths are in inches, from the figure's top left.
WIDTH = 7.0  # about a paper's two columns
PHONE_WIDTH = 3.4  # here a row's name stands above its numbers
_NAME_WIDTH = 3.0
_LEADING = 0.13
_PADDING = 0.04

_Text = tuple[str, dict[str, Any]]  # a line of text, and its style


def draw_forest(figure: Figure, results: Results, width: float) -> Figure:
    shots = " Shots count for each class." if results.plan.classes else ""
    leading, folded = condition_lines(results)
    sections = {
        "": leading,
        "Model against model": target_lines(results),
        f"The grid's factors: each level against the first, averaged over the others.{shots}": factor_lines(results),
        "The grid's other conditions": folded,
    }
    compared = [line.comparison for lines in sections.values() for line in lines if line.comparison]
    forest = _Forest(figure, results, width, compared)
    rows_left = _MOST_ROWS
    forest.caption(accuracy_title(results, results.summary))
    for title, lines in sections.items():
        if lines and rows_left > 0:
            forest.section(title, lines[:rows_left])
        rows_left -= len(lines)
    if rows_left < 0:
        forest.title(f"The tables have {-rows_left:,} more.")
    forest.finish(figure)
    return figure


def draw_runs(figure: Figure, joint: Joint, width: float) -> Figure:
    """A panel for each run and target, and for their pooled effects. Panels of several targets stand in pairs."""
    rows = [*joint.comparisons.items(), (POOLED, joint.shown_effects)]
    forest = _Forest(figure, joint.first, width, [row.comparison for _, own in rows for row in own])
    forest.caption(f"differences in points of {measure_name(joint.first.measure)}, with 95% CIs")
    panels = [(run, panel) for run, own in rows for panel in grouped(own, lambda row: row.target).values()]
    across = 2 if width == WIDTH and len({panel[0].target for _, panel in panels}) > 1 else 1
    for first in range(0, len(panels), across):
        top = bottom = forest.y
        for column, (run, panel) in enumerate(panels[first : first + across]):
            forest.y = top
            where = "all models" if panel[0].target == ALL_TARGETS else panel[0].target
            marker = "D" if panel[0] in joint.shown_effects else "o"
            x = column * (WIDTH - PHONE_WIDTH)
            forest.panel(f"{run}, on {where}", panel, x, PHONE_WIDTH if across == 2 else width, marker)
            bottom = max(bottom, forest.y)
        forest.y = bottom
    forest.finish(figure)
    return figure


def _paragraph(text: str, width: float, style: dict[str, Any]) -> list[_Text]:
    characters = int(width * (13 if style is _BOLD else 18))
    return [(line, style) for line in wrapped(shortened(text, 12 * characters), characters)]


class _Forest:
    """Draws rows downwards from `y`, with all their bars on one scale."""

    def __init__(self, figure: Figure, results: Results, width: float, compared: list[Comparison]) -> None:
        self.axes = figure.add_axes((0, 0, 1, 1))
        self.axes.set_axis_off()
        self.results = results
        self.full_width = width
        self.width = width  # of the panel that is being drawn, which starts at `x`
        self.x = 0.0
        self.y = 0.0
        self.margin = results.plan.margin
        self.low = min([-self.margin, *(100 * found.delta_low for found in compared)]) - 0.5
        self.high = max([self.margin, *(100 * found.delta_high for found in compared)]) + 0.5

    @property
    def left(self) -> float:
        """Where the numbers start."""
        return _NAME_WIDTH if self.width == WIDTH else 0

    def finish(self, figure: Figure) -> None:
        figure.set_size_inches(self.full_width, self.y + _PADDING)
        self.axes.set(xlim=(-_PADDING, self.full_width + _PADDING), ylim=(self.y + _PADDING, 0))

    def caption(self, text: str) -> None:
        self.y += self._write(0, _paragraph(text[0].upper() + text[1:], self.width, _SMALL))

    def title(self, text: str) -> None:
        self.y += 2 * _PADDING
        self.y += self._write(0, _paragraph(text, self.width, _BOLD))

    def section(self, title: str, lines: list[Line]) -> None:
        baselines = {line.baseline for line in lines if line.comparison}
        if title:
            self.title(title)
        self._heading(baselines, measure_heading(self.results.measure))
        heading = ""
        for line in lines:
            if line.heading != heading:
                heading = line.heading
                self.title(heading)
                self._rule(THEME["line"])
            self._row(line, baselines)

    def panel(self, title: str, rows: list[Contrast], x: float, width: float, marker: str) -> None:
        """Comparisons alone, in a column of this width."""
        self.x = x
        self.width = width
        self.title(title)
        self._ticks()
        self.y += _LEADING + _PADDING
        self._rule(GREY)
        for row in rows:
            name = f"{in_words(row.condition)} against {in_words(row.baseline)}"
            height = self._write(0, _paragraph(name, self.left or self.width, _SMALL | {"color": INK}))
            if not self.left:
                self.y += height
                height = 0
            height = max(height, 2 * _LEADING + _PADDING)
            self._write(self.left, [(counted(row.comparison.n_paired, "item"), _SMALL)])
            self._band(height)
            self._bar(row.comparison, marker)
            self.y += height
            self._rule(THEME["line"])

    def _heading(self, baselines: set[str | None], measure: str) -> None:
        if baselines:
            baseline = in_words(next(iter(baselines)) or "")
            unit = f"Points against {baseline}" if len(baselines) == 1 else "Difference, points"
            self.y += self._write(self._x(self.low), _paragraph(unit, 2.5, _SMALL))
            self._ticks()
        self.y += self._write(self.left, [(measure, _SMALL)])
        self._rule(GREY)

    def _ticks(self) -> None:
        for tick in MaxNLocator(4, integer=True).tick_values(self.low, self.high):
            if self.low <= tick <= self.high:
                self._write(self._x(tick), [(f"{tick:+.0f}".replace("-", "−") if tick else "0", _SMALL)], "center")
        self._write(self.width - 0.75, [("95% CI", _SMALL)], "right")
        self._write(self.width, [("verdict", _SMALL)], "right")

    def _row(self, line: Line, baselines: set[str | None]) -> None:
        found = line.comparison
        name = _paragraph(in_words(line.condition), self.left or self.width, _BOLD)
        against = f"Against {in_words(line.baseline or '')}. " if len(baselines) > 1 and not line.row else ""
        name += _paragraph(against + line.description, self.left or self.width, _SMALL)
        height = self._write(0, name)
        if not self.left:
            self.y += height
            height = 0
        height = max(height, 2 * _LEADING + _PADDING, self._write(self.left, self._figures(line)))
        if baselines:
            self._band(height)
        if found:
            self._bar(found, "o" if line.row else "D")
        elif line.condition in baselines:
            self._write(self.width, [("baseline", _SMALL)], "right")
        self.y += height
        self._rule(THEME["line"])

    def _band(self, height: float) -> None:
        span = [self.y, self.y + height + _PADDING]
        left, zero, right = (self.x + self._x(at) for at in (-self.margin, 0, self.margin))
        self.axes.fill_betweenx(span, left, right, color=THEME["line"], linewidth=0)
        self.axes.plot([zero] * 2, span, color=GREY, linewidth=0.6)

    def _bar(self, found: Comparison, marker: str) -> None:
        colour = _COLOURS[found.verdict]
        ends = [self.x + self._x(100 * share) for share in (found.delta_low, found.delta, found.delta_high)]
        self.axes.plot(ends, [self.y + _PADDING + _LEADING] * 3, marker=marker, markevery=[1], color=colour)
        difference = [(points(found.delta).replace("-", "−"), _BOLD), (interval(found).replace("-", "−"), _SMALL)]
        self._write(self.width - 0.75, difference, "right")
        words = [(word, _BOLD | {"color": colour}) for word in verdict_words(found.verdict).split()]
        stop = [("early stop", _SMALL)] if verdict(found) != verdict_words(found.verdict) else []
        self._write(self.width, [*words, *stop], "right")

    def _figures(self, line: Line) -> list[_Text]:
        row = line.row
        found = line.comparison
        if row is None and found:
            return [("pooled", _SMALL), (counted(found.n_paired, "item"), _SMALL)]
        if row is None or row.value is None:
            return [("no result", _SMALL)]
        small = [percent_range(row.value_low, row.value_high), counted(row.items, "item")]
        if self.results.stopped_apart and found:
            small += ["shared items:", paired_accuracies(found)]
        if published(row):
            small.append(f"publ. {published(row)}")
        return [(f"{percent(row.value)}%", {}), *((text, _SMALL) for text in small)]

    def _x(self, difference: float) -> float:
        """Where a difference in points lies, between the accuracies on the left and the numbers on the right."""
        start = self.left + 0.72
        end = self.width - 1.5
        return start + (end - start) * (difference - self.low) / (self.high - self.low)

    def _write(self, x: float, texts: list[_Text], align: str = "left") -> float:
        """Write these lines below `y`, and give their height."""
        for position, (text, style) in enumerate(texts):
            y = self.y + _PADDING + (position + 0.75) * _LEADING
            self.axes.text(self.x + x, y, text, ha=align, **style)
        return _PADDING + len(texts) * _LEADING

    def _rule(self, colour: str) -> None:
        self.y += _PADDING
        self.axes.plot([self.x, self.x + self.width], [self.y] * 2, color=colour, linewidth=0.6)
