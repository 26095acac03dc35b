"""The report over several runs: whether each effect holds in each run, and its mean where the runs agree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.rationales import matched_pairs, rationale_effects, rationale_verdict, source_rankings
from selfinstruct.analysis.recommendation import Best
from selfinstruct.analysis.results import Results
from selfinstruct.analysis.several import differences_of, pooled_over_runs, runs_differ
from selfinstruct.core.errors import counted
from selfinstruct.core.rows import grouped
from selfinstruct.reports import numbers
from selfinstruct.reports.findings import findings
from selfinstruct.reports.headlines import (
    NOT_EQUAL,
    WHAT_TO_USE,
    contested,
    cost_words,
    how_to_decide,
    nothing_is_decided,
)
from selfinstruct.reports.methods import methods_paragraph
from selfinstruct.reports.notes import differing_rationales, run_warnings
from selfinstruct.reports.numbers import DIFFERENCE, all_of, in_words, named, names, percent
from selfinstruct.reports.rationale_answers import DO_THEY_HELP, do_they_help, whose_are_best
from selfinstruct.reports.run_tables import rank_words, rule_text
from selfinstruct.reports.tables import Column, Document, Headline, TextTable, table, under_headings

POOLED = "pooled"
_MOST_PAIRS_ASKED = 3
_RATIONALES = {
    "better": "help significantly",
    "worse": "hurt significantly",
    "mixed": "help or hurt, depending on the prompt,",
    "equivalent": "make no difference that matters",
    "undecided": "make no significant difference",
    "unknown": "could not be assessed",
}
_PAIR = {
    "better": "significantly better",
    "worse": "significantly worse",
    "equivalent": "equivalent",
    "undecided": "not significantly different",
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

    @cached_property
    def shown_effects(self) -> list[Contrast]:
        """A mean over runs that differ describes none of them, so no reader is shown it."""
        return [effect for effect in self.effects if not runs_differ(effect, self.runs.values())]

    @property
    def first(self) -> Results:
        """Its scoring rule, measure and margin hold for all."""
        return next(iter(self.runs.values()))

    @property
    def targets(self) -> list[str]:
        own = (target for results in self.runs.values() for target in results.plan.targets)
        return list(dict.fromkeys([*own, *(effect.target for effect in self.shown_effects)]))


@dataclass(frozen=True)
class _Row:
    run: str
    condition: str
    baseline: str | None
    items: int
    value: float | None
    comparison: Comparison | None


def joint_document(joint: Joint, brief: bool = False) -> Document:
    """`brief` is for the terminal: the headlines, one table for each target, and the warnings."""
    runs = joint.runs
    notes = [*joint.notes]
    notes += [f"{name} is not complete." for name, results in runs.items() if not results.about.is_complete]
    warnings = [f"{name}: {warning}" for name, results in runs.items() for warning in run_warnings(results)]
    warnings += differing_rationales(runs)
    tables = [_table(joint, target, brief) for target in joint.targets]
    document = Document("Several runs", [], notes, warnings=warnings, headlines=_headlines(joint))
    if brief:
        significant = [effect for effect in joint.shown_effects if effect.comparison.is_significant]
        document.findings = _pooled_findings(joint, significant)
    else:
        tables += [_ranking(joint, target) for target in joint.targets]
        document.findings = _pooling(joint)
        document.setup = [(name, results.about.task) for name, results in runs.items()]
        document.methods = [f"{name}: {methods_paragraph(results)}" for name, results in runs.items()]
    document.tables = [each for each in tables if each.rows]
    return document


def _comparisons(results: Results) -> list[Contrast]:
    rows = results.summary
    own = [Contrast(row.target, row.condition, row.baseline or "", row.comparison) for row in rows if row.comparison]
    return [*own, *results.contrasts]


def _headlines(joint: Joint) -> list[Headline]:
    """Whether the effect holds in each run comes first, then each run's figures, and then what to use."""
    effects = {}
    verdicts = {}
    for run, results in joint.runs.items():
        for target in results.plan.targets:
            effects[run, target] = rationale_effects(results, target)
            if any(matched_pairs(results, target, against_none=True)):
                verdicts[_where(joint, run, target)] = rationale_verdict(results, target, effects[run, target])
    headlines = list(_undecided(joint))
    if verdicts:
        limits = _limits([effect.comparison for own in effects.values() for effect in own])
        headlines.append(Headline(f"They {_in_each(verdicts, _RATIONALES)}{limits}.", question=DO_THEY_HELP))
    if len(verdicts) < len(effects):
        headlines += _pairs(joint)
    for (run, target), own in effects.items():
        results = joint.runs[run]
        where = _where(joint, run, target)
        answers = [replace(do_they_help(results, target, own), question="")] if where in verdicts else []
        if rankings := source_rankings(results, target):
            answers.append(whose_are_best(results, target, rankings))
        task = dict(results.about.setup)["Task"].partition(":")[0]
        subject = f"In {where} ({task[0].lower()}{task[1:]})"
        headlines += [replace(answer, subject=subject) for answer in answers]
    return [*headlines, *_recommendations(joint)]


def _undecided(joint: Joint) -> Iterator[Headline]:
    is_decided = any(effect.comparison.verdict != "undecided" for effect in joint.shown_effects)
    if not is_decided and all(map(nothing_is_decided, joint.runs.values())):
        steps = [f"In {named(run)}: {how_to_decide(results)}" for run, results in joint.runs.items()]
        yield Headline("Nothing is decided yet: no run has a significant difference.", " ".join([NOT_EQUAL, *steps]))


def _where(joint: Joint, run: str, target: str) -> str:
    return named(run) if len(joint.runs[run].plan.targets) == 1 else f"{named(run)} on {named(target)}"


def _limits(found: Sequence[Comparison | Best]) -> str:
    """A limit of one run is said with that run's figures. Cut-off responses may reverse an answer, so they lead too."""
    return numbers.CUT_OFF if any(each.cap_may_decide for each in found) else ""


def _in_each(outcomes: Mapping[str, str], words: Mapping[str, str]) -> str:
    """Each outcome in `words` that occurs, with the runs that have it. `outcomes` is by the run, as it is named."""
    runs = grouped(outcomes, outcomes.__getitem__)
    clauses = [f"{words[outcome]} in {' and '.join(runs[outcome])}" for outcome in words if outcome in runs]
    if len(clauses) == 1 and len(outcomes) > 2:
        return f"{words[next(iter(runs))]} in {all_of(len(outcomes))} cases"
    return ", and ".join(clauses)


def _pairs(joint: Joint) -> Iterator[Headline]:
    """How each comparison came out in each run. Those that most runs have come first."""
    found = [(run, row) for run, rows in joint.comparisons.items() for row in rows]
    by_pair = grouped(found, lambda each: (each[1].condition, each[1].against))
    for (condition, baseline), own in sorted(by_pair.items(), key=lambda pair: -len(pair[1]))[:_MOST_PAIRS_ASKED]:
        verdicts = {_where(joint, run, row.target): row.comparison.verdict for run, row in own}
        answer = f"It is {_in_each(verdicts, _PAIR)}{numbers.scope(*(row.comparison for _, row in own))}."
        yield Headline(answer, question=f"Is {named(condition)} better than {named(baseline)}?")


def _recommendations(joint: Joint) -> Iterator[Headline]:
    """Each run's own. A mean can hide a task where a prompt fails, so none is made from the pooled effects."""
    choices = {}
    words = {}
    chosen = []
    costs = []
    for run, results in joint.runs.items():
        for target, best in contested(results).items():
            if results.contest([target]).scores_nothing:
                continue
            choice = f"{'keep' if best.recommended == results.plan.baseline else 'use'} {named(best.recommended)}"
            if best.reason == "baseline" and not best.settled:
                choice += " for now"
            choices[_where(joint, run, target)] = words[choice] = choice
            chosen.append(best)
            if best.recommended != results.plan.baseline:
                costs += [f"In {_where(joint, run, target)}, {cost}." for cost in cost_words(results, target)]
    if choices:
        answer = _in_each(choices, words)
        yield Headline(f"{answer[0].upper()}{answer[1:]}{_limits(chosen)}.", " ".join(costs), WHAT_TO_USE)


def _pooled_findings(joint: Joint, effects: Sequence[Contrast]) -> list[str]:
    return findings(effects, joint.first.plan.margin, name_targets=True, lead="pooled over the runs, ")


def _pooling(joint: Joint) -> list[str]:
    if not joint.effects:
        return ["Nothing is pooled, since no two runs compare conditions of the same names."]
    sentences = _pooled_findings(joint, joint.shown_effects)
    for row in joint.effects:
        if row not in joint.shown_effects:
            where = "" if row.target == ALL_TARGETS else f" on {named(row.target)}"
            pair = names([row.condition, row.baseline])
            sentences.append(
                f"The difference between {pair}{where} is not pooled: an average could hide a run's own result."
            )
    return sentences


def _ranking(joint: Joint, target: str) -> TextTable:
    rows = []
    for run, results in joint.runs.items():
        if best := contested(results).get(target):
            rows += [[run, in_words(name), rank] for name, rank in rank_words(best, results.plan.margin).items()]
    title = f"{target}: the ranking in each run"
    return TextTable(
        title, ["run", "condition", "rank"], rows, 3, name="ranking", legend="Each run is ranked by itself."
    )


def _table(joint: Joint, target: str, brief: bool) -> TextTable:
    rows = [row for name in joint.runs for row in _rows(joint, name, target)]
    pooled = [effect for effect in joint.shown_effects if effect.target == target]
    for effect in pooled:
        found = effect.comparison
        rows.append(_Row(POOLED, effect.condition, effect.baseline, found.n_paired, None, found))
    baselines = {row.baseline for row in rows if row.baseline}
    names_baseline = brief and len(baselines) == 1
    stopped_apart = any(results.stopped_apart for results in joint.runs.values())
    measure = joint.first.measure
    columns: list[Column[_Row]] = [
        ("run", lambda row: "" if brief else row.run),
        ("condition", lambda row: in_words(row.condition)),
        ("against", lambda row: "" if names_baseline else in_words(row.baseline or "")),
        ("items", lambda row: f"{row.items:,}"),
        (numbers.measure_heading(measure), lambda row: percent(row.value)),
        *([numbers.PAIRED] if stopped_apart else []),
        *DIFFERENCE,
    ]
    where = "All models" if target == ALL_TARGETS else target
    title = f"{where}: {numbers.measure_name(measure)} in % over {counted(len(joint.runs), 'run')}"
    against = f" against {named(baselines.pop())}" if names_baseline else ""
    legend = [f"Diff. is in points{against}. {numbers.SIGNIFICANCE}"] if any(row.comparison for row in rows) else []
    if pooled:
        legend.append("A pooled row is the mean of the runs' differences, in which a shared item counts once.")
    if not brief:
        legend.append("The 95% CIs are corrected within each run, and among the pooled rows.")
    if any(row.comparison and row.comparison.verdict == "equivalent" for row in rows):
        legend.append(numbers.difference_legend(1, "comparison", joint.first.plan.margin))
    if stopped_apart:
        legend.append(numbers.SHARED_ITEMS)
    made = table(title + rule_text(joint.first), rows, columns, 3, name="accuracy", legend=" ".join(legend))
    if brief:
        made.rows = under_headings(made.rows, [row.run for row in rows])
    return made


def _rows(joint: Joint, run: str, target: str) -> Iterator[_Row]:
    """Each condition against its baseline, and then the contrasts."""
    for row in joint.runs[run].summary:
        if row.target == target:
            yield _Row(run, row.condition, row.baseline, row.items, row.value, row.comparison)
    for each in joint.runs[run].contrasts:
        if each.target == target:
            yield _Row(run, each.condition, each.against, each.comparison.n_paired, None, each.comparison)
