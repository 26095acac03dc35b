"""How numbers are written. All text about a difference is made here: its cells, its legend and its sentence."""

from collections.abc import Callable, Sequence
from typing import Protocol

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import Interaction
from selfinstruct.analysis.measure_rows import MeasureRow
from selfinstruct.analysis.measures import RECALL
from selfinstruct.analysis.recommendation import Best
from selfinstruct.analysis.results import SummaryRow
from selfinstruct.core.errors import counted

SHARED_ITEMS = "A difference uses only the items that both sides have, and “both” gives their figures on those."
FIRST_RUN = "the first run"
_MOST_NAMES = 4
_MARKS = {"better": "*", "worse": "*", "more": "*", "less": "*", "equivalent": "=", "undecided": ""}


def named(name: str) -> str:
    """A name in a sentence, set off from its words. The page shows what is in these quotes as a name."""
    return name if name == FIRST_RUN else f"“{name}”"


def names(several: Sequence[str], link: str = "and") -> str:
    shown = list(map(named, several))
    if len(shown) > _MOST_NAMES:
        shown[_MOST_NAMES - 1 :] = [f"{len(shown) - _MOST_NAMES + 1:,} others"]
    return f" {link} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def measure_name(measure: str) -> str:
    return measure.replace(RECALL, "recall of ", 1) if measure.startswith(RECALL) else measure.replace("-f1", " F1")


def measure_heading(measure: str) -> str:
    return "recall" if measure.startswith(RECALL) else {"accuracy": "acc."}.get(measure, measure_name(measure))


def rate(share: float, total: int) -> str:
    """A percentage with its count and its denominator."""
    return f"{percent(share)} ({number(share * total)}/{total:,})"


def in_unit(measure: str, difference: float | None) -> str:
    """Lengths differ by characters, and all else by points."""
    return f"{difference:+,.1f}" if measure == "length" and difference is not None else points(difference)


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


def published(row: SummaryRow) -> str:
    """It is an accuracy, so it stands beside no other measure."""
    return f"{row.published:g}" if row.published is not None and row.measure == "accuracy" else ""


def interval(found: Comparison | Interaction) -> str:
    return f"{points(found.delta_low)}, {points(found.delta_high)}"


def verdict(found: Comparison) -> str:
    return f"{found.verdict} (early stop)" if found.stopped_early and found.verdict != "undecided" else found.verdict


def paired_accuracies(found: Comparison) -> str:
    return f"{percent(found.accuracy_paired)} vs {percent(found.baseline_accuracy_paired)}"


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
    ("verdict", of_comparison(verdict)),
]
PAIRED_ITEMS = ("items", of_comparison(lambda found: f"{found.n_paired:,}"))
PAIRED = ("both", of_comparison(paired_accuracies))


def difference_legend(family: int, noun: str, margin: float) -> str:
    """How to read `DIFFERENCE`, where `family` comparisons were corrected together. `margin` is in points."""
    together = f"The 95% intervals hold together for the {counted(family, noun)}. " if family > 1 else ""
    return f"{together}Equivalent means that an interval holds zero and lies within {number(margin)} points."


def bracketed(found: Comparison | MeasureRow | None, measure: str = "") -> str:
    """A difference and its verdict, short enough to follow a figure in one cell."""
    return f" ({in_unit(measure, found.delta)}{_MARKS[found.verdict]})" if found and found.verdict else ""


def bracketed_legend(against: str, margin: float) -> str:
    return (
        f"In brackets is the difference against {against}: * marks one that is real, "
        f"and = one shown to lie within {number(margin)} points. The rest are undecided."
    )


def forest_legend(measure: str, margin: float) -> str:
    return (
        f"A bar is a difference in {measure_name(measure)} with its 95% interval. The band is the margin: "
        f"±{number(margin)} points would matter. A bar that misses zero is better or worse, one that lies within the "
        "band is equivalent, and any other is undecided."
    )


def scope(*found: Comparison | Best) -> str:
    """What limits a verdict, to end its sentence."""
    text = ", for these demonstrations only" if any(each.about_these_demos for each in found) else ""
    if any(each.cap_may_decide for each in found):
        text += ", but responses that were cut off at the token cap could change that"
    return text


def difference_sentence(row: Contrast, margin: float) -> str:
    found = row.comparison
    name, baseline = named(row.condition), named(row.baseline)
    if row.baseline_target:
        baseline += f" on {named(row.baseline_target)}"
    within = f"within the margin of {number(margin)} points"
    end = f" on {counted(found.n_paired, 'item')}{scope(found)}"
    if found.verdict == "equivalent":
        return f"{name} is equivalent to {baseline}{end}: their difference is {within}."
    if found.verdict == "undecided":
        return f"{name} is not significantly different from {baseline}{end}.{_advice(found)}"
    verb = "beats" if found.verdict == "better" else "is worse than"
    sentence = f"{name} {verb} {baseline} by {percent(abs(found.delta))} points{end}."
    if found.within_margin:
        sentence += f" The difference is real but small: it is {within}."
    if found.stopped_early:
        sentence += " It stopped early, which tends to overstate a difference."
    return sentence


def _advice(found: Comparison) -> str:
    if not found.more_items:
        return ""
    return f" Raising `limit` by {found.more_items:,} will probably give a verdict."
