"""A run's methods, as a paragraph for a paper."""

from collections.abc import Iterator
from importlib import metadata

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.scoring import CORRECT
from selfinstruct.core.errors import counted
from selfinstruct.reports.numbers import measure_name, number

_RULES = {
    "stated": "A response was scored by the answer that it stated, and counted as wrong if it stated none.",
    "last-word": "A response was scored by its last word, and counted as wrong if that was no answer.",
}


def methods_paragraph(results: Results) -> str:
    has_given_scores = any(CORRECT in trials[0].response.scores for trials in results.board.scored.values())
    scoring = "" if has_given_scores else _RULES[results.plan.rule]
    installed = next(iter(metadata.distributions(name="selfinstruct")), None)  # a bare checkout has no version
    tool = f"The analysis used selfinstruct{f' {installed.version}' if installed else ''}."
    return " ".join(filter(None, [results.about.methods, scoring, *_statistics(results), tool]))


def _statistics(results: Results) -> Iterator[str]:
    plan = results.plan
    measure = measure_name(results.measure)
    yield f"We report {measure} with 95% Jeffreys intervals, adjusted for the effective number of items."
    if not plan.family:
        return
    clusters = len(set(results.board.clusters))
    units = "item" if clusters == len(plan.items) else f"group of related items ({counted(clusters, 'group')})"
    drawn = [row for row in results.summary if row.draws > 1 and plan.conditions[row.condition].size]
    if any(results.tally((row.target, row.condition)).is_drawn for row in drawn):
        units += " and by draw of demonstrations"
    errors = "jackknife standard errors" if results.measure == "macro-f1" else "standard errors"
    yield f"We tested differences with a two-sided paired t-test, with {errors} clustered by {units}."
    if len(plan.family) > 1:
        yield f"A Bonferroni correction for {len(plan.family):,} comparisons held the family-wise error rate at 5%."
    if len(plan.candidates) > 2:
        yield "Any other comparison of two prompts was corrected for all pairs of prompts."
    if len(plan.looks.looks) > 1:
        stopping = "The run could stop early at" if plan.until != "end" else "The intervals allow for more items at"
        yield (
            f"{stopping} interim analyses that were fixed in advance, by the method of repeated confidence intervals "
            "(Jennison and Turnbull, 1989)."
        )
    yield (
        "We call a difference significant if its 95% confidence interval excludes zero, and two prompts equivalent if "
        f"the interval includes zero and lies within ±{number(plan.margin)} points."
    )
