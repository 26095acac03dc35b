"""What a report opens with, for each target: which condition to use, and whether that is real."""

from collections.abc import Iterator

from selfinstruct.analysis.best import Best
from selfinstruct.analysis.comparisons import Comparison
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.core.errors import counted
from selfinstruct.reports.numbers import interval, measure_name, named, names, number, percent, points, scope
from selfinstruct.reports.tables import Headline

_REALITY = {
    "better": "a real gain",
    "worse": "a real loss",
    "equivalent": "which is within the margin",
    "undecided": "which may be chance",
}


def contested(results: Results) -> dict[str, Best]:
    """By target. One with a single contender has no best to name."""
    return {best.target: best for best in results.best if len(best.ranking) > 1}


def best_headlines(results: Results) -> list[Headline]:
    name_targets = len(results.plan.targets) > 1
    return [best_headline(results, best, name_targets) for best in contested(results).values()]


def best_headline(results: Results, best: Best, name_target: bool) -> Headline:
    rows = {row.condition: row for row in results.summary if row.target == best.target}
    leader = rows[best.condition]
    answer = _answer(best, leader, results.plan.margin)
    subject = named(best.condition) if standing(best, "within the margin") else "It"
    evidence = [f"{subject} has {_figures(leader)}.", *_standings(best), *_asking(results, best, rows)]
    items_left = results.tally((best.target, best.condition)).look.items_left
    is_paused = results.plan.blocks and results.plan.blocks.paused
    if standing(best, "open") and items_left and not (best.settled or is_paused or results.about.search):
        evidence.append(f"To go on, raise `limit`: the test split has {counted(items_left, 'more item')}.")
    return Headline(on_target(best.target if name_target else "", answer), " ".join(evidence))


def on_target(target: str, clause: str) -> str:
    return f"On {named(target)}, {clause}" if target else clause[0].upper() + clause[1:]


def standing(best: Best, *kinds: str) -> list[str]:
    return [row.condition for row in best.ranking if row.standing in kinds]


def standing_words(best: Best) -> dict[str, str]:
    """Each contender's standing, in the order of the ranking."""
    words: dict[str, str] = {row.condition: row.standing for row in best.ranking}
    return words if best.settled else words | {best.condition: "leads"}


def _answer(best: Best, leader: SummaryRow, margin: float) -> str:
    name = named(best.condition)
    end = f"{scope(best)}."
    gain = ""
    if leader.baseline and leader.comparison and leader.comparison.verdict == "better":
        gain = f", and its gain over {named(leader.baseline)} is real"
    if not best.settled and gain:
        return f"{name} leads{gain}, but it is not yet shown to be the best{end}"
    if not best.settled:
        return f"{name} leads, but that may be chance: the best is not settled{end}"
    if len(best.ruled_out) == len(best.ranking) - 1:
        return f"use {name}: it is the best, and its lead is real{end}"
    near = standing(best, "best", "within the margin")
    within = f"shown to be within {number(margin)} points of the best"
    if len(near) > 1 and not gain:
        return f"use {names(near, 'or')}: each is {within}{end}"
    return f"use {name}: it is {within}{gain}{end}"


def _figures(leader: SummaryRow) -> str:
    value = f"{percent(leader.value)}% {measure_name(leader.measure)} on {counted(leader.items, 'item')}"
    found = leader.comparison
    if not (found and leader.baseline):
        return value
    shared = "" if found.n_paired == leader.items else f" on the {found.n_paired:,} that both have"
    difference = f"{points(found.delta)} points against {named(leader.baseline)}{shared} (95% CI {interval(found)})"
    return f"{value}, {difference}"


def _standings(best: Best) -> Iterator[str]:
    for kind in ("within the margin", "open", "ruled out", "no answers"):
        if others := [name for name in standing(best, kind) if name != best.condition]:
            yield f"{'Still open' if kind == 'open' else kind.capitalize()}: {names(others)}."


def _asking(results: Results, best: Best, rows: dict[str, SummaryRow]) -> Iterator[str]:
    """Rationales also lead a model to reason at all, so the best of them is set against merely asking for that."""
    showing = {row.condition: row for row in results.beyond_asking if row.target == best.target}
    shown = next((showing[row.condition] for row in best.ranking if row.condition in showing), None)
    if not shown:
        return
    asked = rows[shown.baseline]
    if asked.comparison and asked.baseline:
        yield f"Merely asking for reasoning, {_step('gives', asked.condition, asked.baseline, asked.comparison)}."
    yield f"Showing rationales, {_step('adds', shown.condition, shown.baseline, shown.comparison)}."


def _step(verb: str, name: str, baseline: str, found: Comparison) -> str:
    difference = f"{points(found.delta)} points against {named(baseline)} on {counted(found.n_paired, 'item')}"
    cap = ", unless the token cap decides it" if found.cap_may_decide else ""
    return f"as {named(name)} does, {verb} {difference}, {_REALITY[found.verdict]}{cap}"
