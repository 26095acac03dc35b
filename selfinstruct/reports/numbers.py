"""How numbers are written. All text about a difference is made here: its cells, its legend and its sentence."""

from collections.abc import Callable
from typing import Protocol

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.core.errors import counted

SHARED_ITEMS = "A difference uses only the items that both sides have, so it may not be the gap between two accuracies."
_MARKS = {"better": "*", "worse": "*", "equivalent": "=", "undecided": ""}


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def percent_range(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{percent(low)}, {percent(high)}"


def points(value: float | None) -> str:
    return "" if value is None else f"{100 * value:+.1f}".replace("-0.0", "+0.0")


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.1f}".removesuffix(".0")


def whole(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def two_decimals(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def money(amount: float | None) -> str:
    """An amount in whatever currency the model's `price` is in."""
    if amount is None:
        return ""
    return f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.4f}"


def p_text(value: float) -> str:
    return "<.001" if value < 0.001 else f"{value:.3f}".removeprefix("0")


def interval(found: Comparison) -> str:
    return f"{points(found.delta_low)}, {points(found.delta_high)}"


class Compared(Protocol):
    """Any row that sets a condition against something."""

    @property
    def condition(self) -> str: ...

    @property
    def comparison(self) -> Comparison | None: ...


def of_comparison(cell: Callable[[Comparison], str]) -> Callable[[Compared], str]:
    return lambda row: cell(row.comparison) if row.comparison else ""


CONDITION: tuple[str, Callable[[Compared], str]] = ("condition", lambda row: row.condition)
DIFFERENCE = [
    ("diff.", of_comparison(lambda found: points(found.delta))),
    ("95% CI", of_comparison(interval)),
    ("corr. p", of_comparison(lambda found: p_text(found.p_value))),
    ("verdict", of_comparison(lambda found: found.verdict)),
]


def difference_legend(family: int, noun: str, margin: float) -> str:
    """How to read `DIFFERENCE`, where `family` comparisons were corrected together. `margin` is in points."""
    equivalent = f"Equivalent means shown to lie within {number(margin)} points."
    if family == 1:
        return f"With one {noun}, p needs no correction. {equivalent}"
    return (
        f"Each 95% interval stands alone, while p and the verdict are corrected for the run's {counted(family, noun)}, "
        f"so p can be far larger than its interval suggests. {equivalent}"
    )


def bracketed(found: Comparison | None) -> str:
    """A difference and its verdict, short enough to follow an accuracy in one cell."""
    return f" ({points(found.delta)}{_MARKS[found.verdict]})" if found else ""


def bracketed_legend(against: str, margin: float) -> str:
    return (
        f"In brackets is the difference in points against {against}: * marks one that is real (corrected p under .05), "
        f"and = one shown to lie within {number(margin)} points. The rest are undecided."
    )


def forest_legend(family: int, margin: float) -> str:
    legend = (
        f"A bar is the 95% interval of one difference in accuracy. The band is the margin: ±{number(margin)} points "
        "would matter. Better and worse are real differences, equivalent is shown to lie within the margin, and "
        "undecided is neither."
    )
    if family > 1:
        legend += " Verdicts are corrected for several comparisons, so a bar can miss zero and still be undecided."
    return legend


def difference_sentence(row: Contrast, margin: float) -> str:
    found = row.comparison
    within = f"within the margin of {number(margin)} points"
    if found.verdict == "equivalent":
        return f"{row.condition} is equivalent to {row.baseline}: their difference is {within}."
    if found.verdict == "undecided":
        return f"{row.condition} cannot be told from {row.baseline} at this size.{_ruled_out(found)}{_needed(found)}"
    verb = "beats" if found.verdict == "better" else "is worse than"
    p = "< .001" if found.p_value < 0.001 else f"= {p_text(found.p_value)}"
    small = f" The difference is real but small: it is {within}." if found.within_margin else ""
    return f"{row.condition} {verb} {row.baseline} by {percent(abs(found.delta))} points (corrected p {p}).{small}"


def _ruled_out(found: Comparison) -> str:
    limits = []
    if found.ruled_out_below > -1:
        limits.append(f"a loss of over {percent(abs(found.ruled_out_below))}")
    if found.ruled_out_above < 1:
        limits.append(f"a gain of over {percent(abs(found.ruled_out_above))}")
    return f" Ruled out: {' and '.join(limits)} points." if limits else " Nothing is ruled out."


def _needed(found: Comparison) -> str:
    if not found.more_items:
        return ""
    seeds = f" and {counted(found.more_seeds, 'more seed')}" if found.more_seeds else ""
    return f" About {counted(found.more_items, 'more item')}{seeds} would settle it."
