"""What all plots share: type, colours, and a look for each condition."""

import io
import math
import textwrap
from collections import Counter
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.core.manifest import Manifest
from selfinstruct.core.text import shortened
from selfinstruct.reports.formats import one_line

INK = "#1c2330"
GREY = "#7d8796"
WIDTH = 7.0  # inches, about a paper's two columns
_COLOURS = ["#3b7dd8", "#d9820f", "#17915a", "#d4483b", "#9467d6", "#1aa3b0", "#c4569c", "#8a7a3a"]
_MARKERS = "osD^vP<>X*"
VERDICT_COLOURS = {"better": "#17915a", "worse": "#d4483b", "equivalent": "#3b7dd8", "undecided": GREY}
STYLE: Any = {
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
    "figure.constrained_layout.use": True,
}


class Plot(Figure):
    """A figure that keeps its style whoever saves it, and shows itself in a notebook."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(STYLE):
            super().savefig(*arguments, **options)

    def _repr_svg_(self) -> str:
        output = io.StringIO()
        self.savefig(output, format="svg")
        return output.getvalue()


def looks(manifest: Manifest) -> dict[str, tuple[str, str]]:
    """Each condition's colour and marker, for every target and plot. Those that differ in size share a colour."""
    families = list(dict.fromkeys(condition.family for condition in manifest.conditions.values()))
    members: Counter[str] = Counter()
    chosen = {}
    for name, condition in manifest.conditions.items():
        colour = _COLOURS[families.index(condition.family) % len(_COLOURS)]
        chosen[name] = colour, _MARKERS[members[colour] % len(_MARKERS)]
        members[colour] += 1
    return chosen


def panels(figure: Figure, count: int, columns: int, share_x: bool = True) -> list[Axes]:
    """So many small multiples, on one scale of accuracy."""
    grid = figure.subplots(math.ceil(count / columns), columns, sharex=share_x, sharey=True, squeeze=False)
    made = list(grid.flat)
    for position in range(count, len(made)):
        made[position].remove()
        made[position - columns].tick_params(labelbottom=True)
    return made[:count]


def label(text: str, width: int, lines: int = 1) -> str:
    return "\n".join(textwrap.wrap(shortened(one_line(text), width * lines), width))


def accuracies(row: SummaryRow) -> list[float]:
    """A row's accuracy between the ends of its interval, in percent."""
    return [100 * (share or 0) for share in (row.ci_low, row.accuracy, row.ci_high)]
