"""Which comparisons lead a report. The page's first figure and the terminal's short table both show these."""

from dataclasses import dataclass

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.reports.conditions import condition_words, group_words

_MOST_ROWS_UNFOLDED = 8


@dataclass(frozen=True)
class Line:
    """A condition, or a pooled effect, against its baseline."""

    target: str
    condition: str
    words: str
    baseline: str | None
    comparison: Comparison | None
    accuracy: float | None = None
    items: int | None = None  # only where conditions have different numbers
    is_pooled: bool = False


def folded_members(results: Results) -> set[str]:
    """The members of grids, where there are too many to lead with and pooled effects can speak for them."""
    pools_a_grid = any(row.target != ALL_TARGETS for row in results.effects)
    if len(results.summary) <= _MOST_ROWS_UNFOLDED or not pools_a_grid:
        return set()
    return {name for name, condition in results.manifest.conditions.items() if condition.factors}


def leading_lines(results: Results) -> list[Line]:
    """For each target its grids and its other conditions; then target against target."""
    folded = folded_members(results)
    grids = _grids(results)
    lines = []
    for target in results.manifest.targets:
        effects = [row for row in results.effects if row.target == target]
        rows = [row for row in results.summary if row.target == target and row.condition not in folded]
        lines += [_pooled(row, _grid_words(results, row)) for row in effects if row.condition in grids]
        lines += [_line(results, row) for row in rows]
        if not _pools_against_a_baseline(results):
            lines += [line for line in _levels(results) if line.target == target]
    return lines + [_pooled(row, "Over all conditions") for row in results.effects if row.target == ALL_TARGETS]


def factor_lines(results: Results) -> list[Line]:
    """The effects of a large grid's factors, unless they lead."""
    return _levels(results) if _pools_against_a_baseline(results) else []


def member_lines(results: Results) -> list[Line]:
    """The conditions that the leading lines leave out."""
    folded = folded_members(results)
    return [_line(results, row) for row in results.summary if row.condition in folded]


def _line(results: Results, row: SummaryRow) -> Line:
    words = condition_words(results.manifest, row.condition)
    items = row.n if results.stopped_apart else None
    return Line(row.target, row.condition, words, row.baseline, row.comparison, row.accuracy, items)


def _pooled(row: Contrast, words: str) -> Line:
    return Line(row.target, row.condition, words, row.baseline, row.comparison, is_pooled=True)


def _grids(results: Results) -> set[str]:
    return {condition.group for condition in results.manifest.conditions.values() if condition.factors}


def _pools_against_a_baseline(results: Results) -> bool:
    return bool(_grids(results) & {row.condition for row in results.effects})


def _grid_words(results: Results, row: Contrast) -> str:
    """A baseline that is a grid has no line of its own, so it is described here."""
    words = group_words(results.manifest, row.condition)
    if row.baseline in _grids(results) - {row.condition}:
        words += f". Its baseline, {row.baseline}: {group_words(results.manifest, row.baseline)}"
    return words


def _levels(results: Results) -> list[Line]:
    """In a large grid, each level against its factor's first. A level is named like `grid[shots=2]`."""
    if not folded_members(results):
        return []
    grids = _grids(results)
    effects = [row for row in results.effects if row.target != ALL_TARGETS and row.condition not in grids]
    later = {row.condition for row in effects}
    lines = []
    for row in effects:
        if row.baseline not in later:
            grid, _, level = row.condition.removesuffix("]").rpartition("[")
            first_level = row.baseline.removeprefix(f"{grid}[").removesuffix("]")
            name = f"{grid}, {level.replace('=', ' ', 1)}"
            lines.append(Line(row.target, name, "", first_level.replace("=", " ", 1), row.comparison, is_pooled=True))
    return lines
