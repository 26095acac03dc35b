"""The forest plot, as the page shows it and as it is saved: accuracies, differences from baselines, and verdicts."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results
from selfinstruct.core.text import shortened
from selfinstruct.reports.document import Line, factor_lines, leading_lines, member_lines
from selfinstruct.reports.formats import wrapped
from selfinstruct.reports.numbers import interval, paired_accuracies, percent, percent_range, points, verdict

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
    shots = " Shots count for each class." if results.manifest.labels else ""
    sections = {
        "": leading_lines(results),
        f"The grid's factors: each level against the first, averaged over the others.{shots}": factor_lines(results),
        "The grid's conditions": member_lines(results),
    }
    forest = _Forest(figure, results, width, [line for lines in sections.values() for line in lines])
    room = _MOST_ROWS
    for title, lines in sections.items():
        if lines and room > 0:
            forest.section(title, lines[:room])
        room -= len(lines)
    if room < 0:
        forest.title(f"The tables have {-room:,} more.")
    figure.set_size_inches(width, forest.y + _PADDING)
    forest.axes.set(xlim=(-_PADDING, width + _PADDING), ylim=(forest.y + _PADDING, 0))
    return figure


def _paragraph(text: str, width: float, style: dict[str, Any]) -> list[_Text]:
    characters = int(width * (13 if style is _BOLD else 18))
    return [(line, style) for line in wrapped(shortened(text, 12 * characters), characters)]


class _Forest:
    """Draws rows downwards from `y`, with all their bars on one scale."""

    def __init__(self, figure: Figure, results: Results, width: float, lines: list[Line]) -> None:
        self.axes = figure.add_axes((0, 0, 1, 1))
        self.axes.set_axis_off()
        self.results = results
        self.width = width
        self.left = _NAME_WIDTH if width == WIDTH else 0  # where the numbers start
        self.y = 0.0
        self.margin = results.manifest.experiment.margin
        compared = [line.comparison for line in lines if line.comparison]
        self.low = min([-self.margin, *(100 * found.delta_low for found in compared)]) - 0.5
        self.high = max([self.margin, *(100 * found.delta_high for found in compared)]) + 0.5

    def title(self, text: str) -> None:
        self.y += 2 * _PADDING
        self.y += self._write(0, _paragraph(text, self.width, _BOLD))

    def section(self, title: str, lines: list[Line]) -> None:
        baselines = {line.baseline for line in lines if line.comparison}
        if title:
            self.title(title)
        self._heading(baselines)
        target = None
        for line in lines:
            if line.target != target and len(self.results.manifest.targets) > 1:
                target = line.target
                self.title("Model against model" if target == ALL_TARGETS else f"On {target}")
                self._rule(THEME["line"])
            self._row(line, baselines)

    def _heading(self, baselines: set[str | None]) -> None:
        if baselines:
            unit = f"Points against {next(iter(baselines))}" if len(baselines) == 1 else "Difference, points"
            self.y += self._write(self._x(self.low), _paragraph(unit, 2.5, _SMALL))
            for tick in MaxNLocator(4, integer=True).tick_values(self.low, self.high):
                if self.low <= tick <= self.high:
                    self._write(self._x(tick), [(f"{tick:+.0f}".replace("-", "−") if tick else "0", _SMALL)], "center")
            self._write(self.width - 0.75, [("95% CI", _SMALL)], "right")
            self._write(self.width, [("Verdict", _SMALL)], "right")
        self.y += self._write(self.left, [("Accuracy", _SMALL)])
        self._rule(GREY)

    def _row(self, line: Line, baselines: set[str | None]) -> None:
        found = line.comparison
        name = _paragraph(line.condition, self.left or self.width, _BOLD)
        against = f"Against {line.baseline}. " if found and len(baselines) > 1 else ""
        name += _paragraph(against + line.description, self.left or self.width, _SMALL)
        height = self._write(0, name)
        if not self.left:
            self.y += height
            height = 0
        height = max(height, 2 * _LEADING + _PADDING, self._write(self.left, self._accuracy(line)))
        if baselines:
            span = [self.y, self.y + height + _PADDING]
            self.axes.fill_betweenx(span, self._x(-self.margin), self._x(self.margin), color=THEME["line"], linewidth=0)
            self.axes.plot([self._x(0)] * 2, span, color=GREY, linewidth=0.6)
        if found:
            colour = _COLOURS[found.verdict]
            ends = [self._x(100 * share) for share in (found.delta_low, found.delta, found.delta_high)]
            marker = "o" if line.row else "D"
            self.axes.plot(ends, [self.y + _PADDING + _LEADING] * 3, marker=marker, markevery=[1], color=colour)
            difference = [(points(found.delta).replace("-", "−"), _BOLD), (interval(found).replace("-", "−"), _SMALL)]
            self._write(self.width - 0.75, difference, "right")
            stop = [("early stop", _SMALL)] if verdict(found) != found.verdict else []
            self._write(self.width, [(found.verdict, _BOLD | {"color": colour}), *stop], "right")
        elif line.condition in baselines:
            self._write(self.width, [("baseline", _SMALL)], "right")
        self.y += height
        self._rule(THEME["line"])

    def _accuracy(self, line: Line) -> list[_Text]:
        row = line.row
        if row is None or row.accuracy is None:
            return [("no result" if row else "pooled", _SMALL)]
        texts: list[_Text] = [(f"{percent(row.accuracy)}%", {}), (percent_range(row.ci_low, row.ci_high), _SMALL)]
        if self.results.stopped_apart:
            texts.append((f"{row.n:,} items", _SMALL))
        if self.results.stopped_apart and row.comparison:
            texts.append((f"both: {paired_accuracies(row.comparison)}", _SMALL))
        if row.published is not None:
            texts.append((f"publ. {row.published:g}", _SMALL))
        return texts

    def _x(self, difference: float) -> float:
        """Where a difference in points lies, between the accuracies on the left and the numbers on the right."""
        start = self.left + 0.72
        end = self.width - 1.5
        return start + (end - start) * (difference - self.low) / (self.high - self.low)

    def _write(self, x: float, texts: list[_Text], align: str = "left") -> float:
        """Write these lines below `y`, and give their height."""
        for position, (text, style) in enumerate(texts):
            self.axes.text(x, self.y + _PADDING + (position + 0.75) * _LEADING, text, ha=align, **style)
        return _PADDING + len(texts) * _LEADING

    def _rule(self, colour: str) -> None:
        self.y += _PADDING
        self.axes.plot([0, self.width], [self.y] * 2, color=colour, linewidth=0.6)
