"""A run's plots: `forest`, `shots` where conditions differ in size alone, and `cost` where tokens were counted."""

import io
import warnings

import matplotlib
from matplotlib.figure import Figure

from selfinstruct.analysis.results import Results
from selfinstruct.reports.plots.cost import cost
from selfinstruct.reports.plots.forest import forest
from selfinstruct.reports.plots.shots import shots
from selfinstruct.reports.plots.style import STYLE


def figures(results: Results) -> dict[str, Figure]:
    rows = [row for row in results.summary if row.accuracy is not None]
    with matplotlib.rc_context(STYLE):
        drawn = {plot.__name__: plot(results, rows) for plot in (forest, shots, cost)}
    return {name: figure for name, figure in drawn.items() if figure}


def plots(results: Results, format: str, transparent: bool = False) -> dict[str, bytes]:
    """Each plot as the content of a file."""
    files = {}
    # A viewer draws an SVG's text with its own fonts, so a glyph missing here is no loss there.
    with warnings.catch_warnings(action="ignore" if format == "svg" else "once"):
        for name, figure in figures(results).items():
            output = io.BytesIO()
            figure.savefig(output, format=format, dpi=200, transparent=transparent)
            files[name] = output.getvalue()
    return files
