"""How numbers are written. All text about a difference is made here: its cells, its legend and its sentence."""

import re
from collections.abc import Callable, Sequence
from typing import Protocol

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import Interaction
from selfinstruct.analysis.measure_rows import MeasureRow
from selfinstruct.analysis.measures import RECALL
from selfinstruct.analysis.recommendation import Best
from selfinstruct.analysis.results import SummaryRow
from selfinstruct.core.errors import counted

SHARED_ITEMS = "A difference uses only the items that both sides have. “On shared items” gives both sides' figures."
UNEQUAL_ITEMS = (
    "A difference uses only the items that both sides have, so it cannot rank rows that stopped at different items."
)
SIGNIFICANCE = "“Better” and “worse” mean that the 95% CI excludes zero."
FIRST_RUN = "the first run"
CUT_OFF = ", but responses that were cut off at the token limit could change that"
_MOST_NAMES = 4
_MEMBER = re.compile(r"(.+?)\[(\w+=.*)\]", re.DOTALL)
_COUNTED_FACTORS = {"shots": "shot", "examples": "example", "samples": "sample"}
_MARKS = {"better": "*", "worse": "*", "more": "*", "less": "*", "equivalent": "=", "undecided": ""}


def named(name: str) -> str:
    """A name in a sentence, set off from its words. The page shows what is in these quotes as a name."""
    return name if name == FIRST_RUN else f"“{in_words(name)}”"


def in_words(name: str) -> str:
    """A grid's member, such as `why[shots=2,rationale=none]`, reads "why (2 shots, no rationales)"."""
    member = _MEMBER.fullmatch(name)
    if not member:
        return name
    levels = (part.split("=", 1) for part in re.split(r",(?=\w+=)", member[2]))
    return f"{member[1]} ({', '.join(_level_in_words(*pair) for pair in levels)})"


def _level_in_words(factor: str, level: str) -> str:
    if factor in _COUNTED_FACTORS and level.isdecimal():
        return counted(int(level), _COUNTED_FACTORS[factor])
    if factor == "rationale":
        return f"{'no' if level == 'none' else level} rationales"
    return f"{factor.replace('_', ' ')}: {level}"


def all_of(count: int) -> str:
    return "both" if count == 2 else f"all {count}"


def names(several: Sequence[str], link: str = "and") -> str:
    shown = list(map(named, several))
    if len(shown) > _MOST_NAMES:
        shown[_MOST_NAMES - 1 :] = [f"{len(shown) - _MOST_NAMES + 1:,} others"]
    return f" {link} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def measure_name(measure: str) -> str:
    return measure.replace(RECALL, "recall of ", 1) if measure.startswith(RECALL) else measure.replace("-f1", " F1")


def measure_heading(measure: str) -> str:
    return "recall" if measure.startswith(RECALL) else measure_name(measure)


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


def money(amount: float | None, currency: str | None = None) -> str:
    if amount is None:
        return ""
    figure = f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.4f}"
    return f"{figure} {currency}" if currency else figure


def published(row: SummaryRow) -> str:
    """It is an accuracy, so it stands beside no other measure."""
    return f"{row.published:g}" if row.published is not None and row.measure == "accuracy" else ""


def interval(found: Comparison | Interaction) -> str:
    return f"{points(found.delta_low)}, {points(found.delta_high)}"


def ci(found: Comparison) -> str:
    return f"95% CI {points(found.delta_low)} to {points(found.delta_high)}"


def estimate(found: Comparison) -> str:
    return f"{points(found.delta)} points, {ci(found)}"


def verdict_words(stored: str | None) -> str:
    """An interaction is stored as larger or smaller by its sign, which would misdescribe a loss that shrinks."""
    words = {"undecided": "not significant", "larger": "significant", "smaller": "significant"}
    return words.get(stored or "", stored or "")


def verdict(found: Comparison) -> str:
    is_early = found.stopped_early and found.verdict != "undecided"
    return f"{found.verdict} (early stop)" if is_early else verdict_words(found.verdict)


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


CONDITION: tuple[str, Callable[[Compared], str]] = ("condition", lambda row: in_words(row.condition))
DIFFERENCE = [
    ("diff.", of_comparison(lambda found: points(found.delta))),
    ("95% CI", of_comparison(interval)),
    ("verdict", of_comparison(verdict)),
]
PAIRED_ITEMS = ("items", of_comparison(lambda found: f"{found.n_paired:,}"))
PAIRED = ("on shared items", of_comparison(paired_accuracies))


def difference_legend(family: int, noun: str, margin: float) -> str:
    """How to read `DIFFERENCE`, where `family` comparisons were corrected together. `margin` is in points."""
    corrected = f"The 95% CIs are corrected for {counted(family, noun)}. " if family > 1 else ""
    return f"{corrected}Equivalent means that the CI includes zero and lies within ±{number(margin)} points."


def bracketed(found: Comparison | MeasureRow | None, measure: str = "") -> str:
    """A difference and its verdict, short enough to follow a figure in one cell."""
    return f" ({in_unit(measure, found.delta)}{_MARKS[found.verdict]})" if found and found.verdict else ""


def bracketed_legend(against: str, margin: float) -> str:
    return (
        f"In brackets is the difference against {against}: * marks one that is significant, "
        f"and = one shown to lie within {number(margin)} points. The rest are not significant."
    )


def forest_legend(measure: str, margin: float) -> str:
    return (
        f"Each bar is a difference in {measure_name(measure)} with its 95% CI. It is significant if the bar does not "
        f"cross zero. Equivalent means that the bar lies inside the grey band of ±{number(margin)} points."
    )


def scope(*found: Comparison | Best) -> str:
    """What limits a verdict, to end its sentence."""
    text = ", for these demonstrations only" if any(each.about_these_demos for each in found) else ""
    if any(each.cap_may_decide for each in found):
        text += CUT_OFF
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
        sentence += f" The difference is significant but small: it is {within}."
    if found.stopped_early:
        sentence += " The comparison stopped early, which tends to overstate a difference."
    return sentence


def _advice(found: Comparison) -> str:
    if not found.more_items:
        return ""
    return f" About {found.more_items:,} more items will probably give a verdict: raise `data.limit`."
