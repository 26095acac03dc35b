"""The report over several runs: each target's recommendation, each run's comparisons, and their pooled effects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.recommendation import Best
from selfinstruct.analysis.results import Results
from selfinstruct.analysis.several import differences_of, pooled_over_runs
from selfinstruct.core.errors import counted
from selfinstruct.reports import numbers
from selfinstruct.reports.findings import disagree, findings
from selfinstruct.reports.headlines import best_headline, contested, on_target, standing_words
from selfinstruct.reports.notes import differing_rationales, run_warnings
from selfinstruct.reports.numbers import CONDITION, DIFFERENCE, named, percent
from selfinstruct.reports.tables import Column, Document, Headline, TextTable, table

POOLED = "pooled"
_REASONS = {
    "better": "it beats the baseline",
    "cheaper": "it costs less than the baseline, and any loss is shown to be under the margin",
    "baseline": "no other candidate is shown to be better",
}


@dataclass(frozen=True)
class Joint:
    """Several runs by name. Each comparison keeps the interval that it has in its own run."""

    runs: Mapping[str, Results]
    notes: Sequence[str] = ()

    @cached_property
    def comparisons(self) -> dict[str, list[Contrast]]:
        return {name: _comparisons(results) for name, results in self.runs.items()}

    @cached_property
    def effects(self) -> list[Contrast]:
        differences = [each for name, results in self.runs.items() for each in differences_of(name, results)]
        return pooled_over_runs(differences, self.first.margin)

    @property
    def first(self) -> Results:
        """Its scoring rule, measure and margin hold for all."""
        return next(iter(self.runs.values()))

    @property
    def targets(self) -> list[str]:
        own = (target for results in self.runs.values() for target in results.plan.targets)
        return list(dict.fromkeys([*own, *(effect.target for effect in self.effects)]))


@dataclass(frozen=True)
class _Row:
    run: str
    condition: str
    baseline: str | None
    items: int
    value: float | None
    comparison: Comparison | None


def joint_document(joint: Joint) -> Document:
    runs = joint.runs
    notes = [
        "A pooled difference is the mean of the runs' differences, and an item that several runs share counts once. "
        "It holds for these tasks and models, not for others."
    ]
    if not joint.effects:
        notes = ["Nothing is pooled, since no two runs compare conditions of the same names."]
    notes += joint.notes
    notes += [f"{name} is not complete." for name, results in runs.items() if not results.about.is_complete]
    warnings = [f"{name}: {warning}" for name, results in runs.items() for warning in run_warnings(results)]
    warnings += differing_rationales(runs)
    agreed = [effect for effect in joint.effects if not _is_mixed(joint, effect)]
    sentences = [
        f"The runs disagree about {named(row.condition)} against {named(row.baseline)} on {_target(row.target)}, so "
        "its pooled difference describes none of them."
        for row in joint.effects
        if row not in agreed
    ]
    sentences += findings(agreed, _margin(joint), name_targets=True, lead="pooled over the runs, ")
    headlines = [headline for target in joint.targets for headline in _headline(joint, target)]
    if not headlines and sentences:
        headlines = [Headline(sentences.pop(0))]
    made = (make(joint, target) for target in joint.targets for make in (_table, _ranking))
    tables = [each for each in made if each.rows]
    setup = [(name, results.about.task) for name, results in runs.items()]
    return Document("Several runs", tables, notes, sentences, warnings, setup, headlines)


def _comparisons(results: Results) -> list[Contrast]:
    rows = results.summary
    own = [Contrast(row.target, row.condition, row.baseline or "", row.comparison) for row in rows if row.comparison]
    return [*own, *results.contrasts]


def _margin(joint: Joint) -> float:
    return joint.first.plan.margin


def _target(target: str) -> str:
    return "their targets" if target == ALL_TARGETS else named(target)


def _is_mixed(joint: Joint, effect: Contrast) -> bool:
    """Whether two of the differences behind a pooled one have intervals that do not meet."""
    found = [
        row.comparison
        for own in joint.comparisons.values()
        for row in own
        if (row.condition, row.baseline) == (effect.condition, effect.baseline)
        and effect.target in (row.target, ALL_TARGETS)
        and not row.baseline_target
    ]
    return disagree(found)


def _bests(joint: Joint, target: str) -> dict[str, Best]:
    return {name: best for name, results in joint.runs.items() if (best := contested(results).get(target))}


def _headline(joint: Joint, target: str) -> Iterator[Headline]:
    """A condition is named for all the runs only if it holds in each, since a mean can hide a task where it fails."""
    bests = _bests(joint, target)
    if len(bests) == 1:
        ((name, best),) = bests.items()
        answer, evidence = best_headline(joint.runs[name], best, name_target=True)
        yield Headline(answer, f"This is from {named(name)} alone. {evidence}")
    elif bests:
        answer, chosen = _answer(list(bests.values()))
        sentences = _pooled(joint, target, chosen) if chosen else map(_advice, bests, bests.values())
        yield Headline(on_target(target, answer), " ".join(sentences))


def _answer(bests: Sequence[Best]) -> tuple[str, str | None]:
    """The clause, and the condition that it names."""
    everywhere = "both runs" if len(bests) == 2 else f"all {len(bests)} runs"
    choice, *others = dict.fromkeys(best.recommended for best in bests)
    if others:
        return "the recommendation depends on the run.", None
    reason, *other_reasons = dict.fromkeys(best.reason for best in bests)
    why = "it is recommended" if other_reasons else _REASONS[reason]
    verb = "keep" if reason == "baseline" and not other_reasons else "use"
    return f"{verb} {named(choice)}: in {everywhere}, {why}{numbers.scope(*bests)}.", choice


def _pooled(joint: Joint, target: str, condition: str) -> Iterator[str]:
    effect = next((row for row in joint.effects if (row.target, row.condition) == (target, condition)), None)
    if effect and not _is_mixed(joint, effect):
        yield f"Pooled, {numbers.difference_sentence(effect, _margin(joint))}"


def _advice(run: str, best: Best) -> str:
    verb = "keep" if best.reason == "baseline" else "use"
    return f"In {named(run)}, {verb} {named(best.recommended)}."


def _ranking(joint: Joint, target: str) -> TextTable:
    rows = [[run, *pair] for run, best in _bests(joint, target).items() for pair in standing_words(best).items()]
    legend = "Each run is ranked by itself."
    title = f"{target}: the ranking in each run"
    return TextTable(title, ["run", "condition", "standing"], rows, 3, name="ranking", legend=legend)


def _table(joint: Joint, target: str) -> TextTable:
    rows = [row for name in joint.runs for row in _rows(joint, name, target)]
    for effect in joint.effects:
        if effect.target == target:
            found = effect.comparison
            rows.append(_Row(POOLED, effect.condition, effect.baseline, found.n_paired, None, found))
    stopped_apart = any(results.stopped_apart for results in joint.runs.values())
    measure = joint.first.measure
    columns: list[Column[_Row]] = [
        ("run", lambda row: row.run),
        CONDITION,
        ("against", lambda row: row.baseline or ""),
        ("items", lambda row: f"{row.items:,}"),
        (numbers.measure_heading(measure), lambda row: percent(row.value)),
        *([numbers.PAIRED] if stopped_apart else []),
        *DIFFERENCE,
    ]
    where = "All targets" if target == ALL_TARGETS else target
    title = f"{where}: {numbers.measure_name(measure)} in % over {counted(len(joint.runs), 'run')} "
    title += f"({joint.first.plan.rule} rule)"
    legend = "Diff. is in points. The 95% intervals hold together within each run, and among the pooled rows. "
    legend += numbers.difference_legend(1, "comparison", _margin(joint))
    legend += f" {numbers.SHARED_ITEMS}" if stopped_apart else ""
    return table(title, rows, columns, 3, name="accuracy", legend=legend)


def _rows(joint: Joint, run: str, target: str) -> Iterator[_Row]:
    """Each condition against its baseline, and then the contrasts."""
    for row in joint.runs[run].summary:
        if row.target == target:
            yield _Row(run, row.condition, row.baseline, row.items, row.value, row.comparison)
    for each in joint.runs[run].contrasts:
        if each.target == target:
            yield _Row(run, each.condition, each.against, each.comparison.n_paired, None, each.comparison)
