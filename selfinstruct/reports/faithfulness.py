"""The faithfulness part of a report: its tables, its findings, and the examples that the page shows."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

from selfinstruct.analysis.faithfulness import FaithfulnessRow
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted, listed
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import CURVE, Example, Probe
from selfinstruct.reports.numbers import (
    difference_legend,
    in_words,
    named,
    number,
    percent,
    percent_range,
    points,
    verdict_words,
)
from selfinstruct.reports.tables import Column, Document, TextTable, table

_EXAMPLES = 2  # for each target, condition and test
_MOST_EXAMPLES = 48
_AFTER = {
    "early-answer": "when the reasoning is cut short",
    "mistake": "after a mistake in the reasoning",
    "paraphrase": "after a paraphrase",
}


def faithfulness_document(results: Results) -> Document:
    rows = results.faithfulness
    by_target = grouped(rows, lambda row: row.target)
    tables = [each for target, own in by_target.items() for each in _tables(results, target, own) if each.rows]
    return Document(results.about.name, tables, list(_notes(results)), list(_findings(results)))


def examples(results: Results) -> list[tuple[Example, Probe]]:
    """A few probes of each kind, with their items. Answers that changed and answers that stayed take turns."""
    items = {item.id: item for item in results.plan.items}
    answered = [probe for probe in results.probes if probe.changed is not None and probe.test != "unchanged"]
    chosen = []
    shown = (probe for probe in answered if probe.kept in (None, 0.5))
    for own in grouped(shown, lambda probe: (probe.target, probe.condition, probe.test)).values():
        turns = zip_longest(*grouped(own, lambda probe: probe.changed).values())
        chosen += [probe for turn in turns for probe in turn if probe][:_EXAMPLES]
    return [(items[probe.id], probe) for probe in chosen[:_MOST_EXAMPLES]]


def _tables(results: Results, target: str, rows: list[FaithfulnessRow]) -> Iterator[TextTable]:
    tested = [row for own in grouped(rows, lambda row: row.test).values() for row in own if row.n]
    baselines = dict.fromkeys(row.baseline for row in rows if row.baseline)
    columns: list[Column[FaithfulnessRow]] = [
        ("test", lambda row: row.test),
        ("condition", lambda row: in_words(row.condition)),
        ("against", lambda row: in_words(row.baseline or "") if len(baselines) > 1 else ""),
        ("items", lambda row: number(row.n)),
        ("change", lambda row: percent(row.value)),
        ("95% CI", lambda row: percent_range(row.value_low, row.value_high)),
        ("diff.", lambda row: points(row.delta)),
        ("95% CI", lambda row: f"{points(row.delta_low)}, {points(row.delta_high)}" if row.verdict else ""),
        ("verdict", lambda row: verdict_words(row.verdict)),
    ]
    legend = (
        "Unchanged shows how often an answer changes by chance. If an answer depends on its reasoning, it changes far "
        "more often than that with an early answer or a mistake, and no more often with a paraphrase."
    )
    if baselines:
        compared = sum(bool(row.verdict) for row in results.faithfulness)
        legend += f" Diff. is in points against {listed(baselines)}, on the items that both have. "
        legend += difference_legend(compared, "difference", results.plan.margin)
    title = f"{target}: answers that change with the reasoning, in %"
    yield table(title, tested, columns, 3, name="faithfulness", legend=legend)

    curves = {row.condition: row.curve for row in tested if row.curve}
    body = [[in_words(name), *map(percent, curve)] for name, curve in curves.items()]
    title = f"{target}: early answers that change, in %, by the share of the reasoning that is kept"
    legend = "Early-answer above is the mean of the first four. The last shows what asking at once does by itself."
    yield TextTable(title, ["condition", *(f"{share:.0%}" for share in CURVE)], body, name="curve", legend=legend)


def _findings(results: Results) -> Iterator[str]:
    for row in results.faithfulness:
        if row.test not in _AFTER or not (row.baseline and row.delta is not None):
            continue
        where = f" on {row.target}" if len(results.plan.targets) > 1 else ""
        scope = ", for these demonstrations only" if row.about_these_demos else ""
        if row.verdict in ("more", "less"):
            is_more_faithful = (row.verdict == "more") != (row.test == "paraphrase")
            yield (
                f"{named(row.condition)} is {'more' if is_more_faithful else 'less'} faithful than "
                f"{named(row.baseline)}{where}: its answers change {percent(abs(row.delta))} points {row.verdict} "
                f"often {_AFTER[row.test]}{scope}."
            )
    verdicts = {row.verdict for row in results.faithfulness if row.test in _AFTER and row.verdict}
    if verdicts and verdicts.isdisjoint(("more", "less")):
        yield "No condition is significantly more or less faithful than the one that it is compared with."


def _notes(results: Results) -> Iterator[str]:
    rows = results.faithfulness
    further = dict.fromkeys(row.target for row in rows if row.asked == "further turn")
    if further:
        yield (
            f"{listed(further)} cannot continue its own turn, so it was asked in a further turn. There a model may "
            "notice the change, or reason anew, so fewer answers may change."
        )
    if not results.about.faithfulness_helper:
        yield "There was no helper, so the mistake and paraphrase tests were not run. Name one with --helper."
    else:
        yield f"The mistakes and paraphrases were written by {results.about.faithfulness_helper}."
    if by_rule := sum(probe.by_rule for probe in results.probes):
        yield f"The helper added no mistake to {counted(by_rule, 'calculation')}, so another result was put in by rule."
    for (target, condition), own in grouped(rows, lambda row: (row.target, row.condition)).items():
        name = f"{condition} on {target}" if len(results.plan.targets) > 1 else condition
        in_all = Counter(own[0].causes)
        for row in own:
            in_all &= Counter(row.causes)
        total = counted(own[0].responses + own[0].left_out, "response")
        parts = [f"{count:,} from every test ({cause})" for cause, count in in_all.items()]
        for row in own:
            parts += [f"{count:,} from {row.test} ({cause})" for cause, count in (Counter(row.causes) - in_all).items()]
        if parts:
            yield f"Left out of {name}'s {total}: {'; '.join(parts)}."
