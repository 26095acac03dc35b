"""`compare`: pair the items of two runs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from selfinstruct.analysis.comparisons import Comparison, Contrast, Tally, compare_together
from selfinstruct.analysis.measures import rests_on
from selfinstruct.analysis.results import Results
from selfinstruct.api import changes
from selfinstruct.api.run import Run, report
from selfinstruct.api.summary import Summary, frame
from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.memory import rare_collections
from selfinstruct.core.rows import Json, as_json
from selfinstruct.core.text import differences, label_key
from selfinstruct.core.types import Example, Place
from selfinstruct.corpus.pairing import bare_keys
from selfinstruct.corpus.tables.writing import OutputTable
from selfinstruct.reports.findings import findings
from selfinstruct.reports.notes import differing_rationales, run_warnings
from selfinstruct.reports.numbers import CONDITION, DIFFERENCE, percent
from selfinstruct.reports.tables import Column, Document, table
from selfinstruct.runs.record import RunRecord

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class ComparedRow:
    condition: str
    first_condition: str
    first_target: str
    second_target: str
    first: float
    second: float
    comparison: Comparison


NEARLY_ALL = 0.9  # of the items

_COLUMNS: list[Column[ComparedRow]] = [
    CONDITION,
    ("first", lambda row: percent(row.first)),
    ("second", lambda row: percent(row.second)),
    *DIFFERENCE,
]


class Compared(Summary):
    runs: tuple[Run, Run]
    unpaired: list[str]
    """What the runs could not be compared on."""
    _moved: list[changes.MovedClass]

    @property
    def classes(self) -> "pandas.DataFrame":
        """The classes whose recall changed, with each run's right answers."""
        return frame([as_json(row) for row in self._moved])


@rare_collections()
def compare(
    first: str | Path | Run, second: str | Path | Run, *, measure: str | None = None, out: str | Path | None = None
) -> Compared:
    """The second run minus the first, for each condition that both have, under the first's rule, measure and margin.

    `out` is a table file, which gets the items whose answer changed.
    """
    output = OutputTable(out) if out else None
    run_a = report(first, measure=measure)
    run_b = report(second, scoring=run_a._results.plan.rule, measure=run_a._results.measure)
    return compare_scored(_with_corrections(run_a, run_b), _with_corrections(run_b, run_a), output)


def compare_scored(run_a: Run, run_b: Run, output: OutputTable | None = None) -> Compared:
    """`compare`, for two runs that are scored by the same rule and measure."""
    a, b = run_a._results, run_b._results
    items_a, items_b = _shared_items(a, b)
    if not items_a:
        raise InputError(f"{run_a.path} and {run_b.path} share no test item with the same label, so nothing pairs.")
    seeds = _shared_seeds(a, b)
    if not seeds:
        raise InputError(
            f"The runs share no seed ({listed(a.plan.seeds)} against {listed(b.plan.seeds)}), so nothing pairs."
        )

    margin = a.plan.margin
    seeds_a, seeds_b = zip(*seeds, strict=True)

    def tallies(measure: str) -> dict[tuple[Place, Place], tuple[Tally, Tally]]:
        return {
            (old, new): (_aligned(b, new, measure, items_b, seeds_b), _aligned(a, old, measure, items_a, seeds_a))
            for old, new in _pairs(a, b)
        }

    pairs = tallies(a.measure)
    clusters = [a.board.clusters[row] for row in items_a]
    rows = []
    for (place_a, place_b), comparison in compare_together(pairs, clusters, margin / 100).items():
        means = comparison.baseline_accuracy_paired, comparison.accuracy_paired
        rows.append(ComparedRow(place_b[1], place_a[1], place_a[0], place_b[0], *means, comparison))
    if not rows:
        names_a, names_b = listed(a.plan.conditions), listed(b.plan.conditions)
        raise InputError(f"The runs share no answered condition: {names_a} against {names_b}.")

    labels = [a.plan.items[row].label for row in items_a] if a.plan.classes else []
    moved = changes.moved_classes(tallies("accuracy"), labels, clusters, margin / 100)
    document = _document(rows, a.measure, margin)
    changes.describe_classes(document, moved, len(pairs) * len(set(labels)), margin)
    if output:
        ids = {a.plan.items[old].id: b.plan.items[new].id for old, new in zip(items_a, items_b, strict=True)}
        changed = [row for places in pairs for row in changes.changed_answers(a, b, places, ids, seeds)]
        inputs = map(changes.input_column, b.plan.items[0].inputs)
        output.write([*changes.CHANGE_COLUMNS, *inputs, *changes.RESPONSE_COLUMNS], changed)
        document.notes.append(f"{output.path} has the {counted(len(changed), 'answer')} that changed.")
    for name, results in (("First run", a), ("Second run", b)):
        document.warnings += [f"{name}: {warning}" for warning in run_warnings(results)]
    document.warnings += [f"Warning: {gap}." for gap in _unpaired(a, b, rows)]
    document.warnings += differing_rationales({"the first run": a, "the second": b})
    paired = sorted({row.comparison.n_paired for row in rows})
    items = counted(paired[-1], "item") if len(paired) == 1 else f"{paired[0]:,} to {paired[-1]:,} items"
    if not _has_import(a, b):
        items += f" and {counted(len(seeds), 'seed')}"
    document.notes.append(f"First: {run_a.path}. Second: {run_b.path}. Paired on {items}, where both have a response.")
    if not len(items_a) == len(a.plan.items) == len(b.plan.items):
        document.notes.append(
            f"They share {counted(len(items_a), 'item')}, of the first's {len(a.plan.items):,} and the second's "
            f"{len(b.plan.items):,}. The others are left out."
        )
    if not _has_import(a, b):
        differing = differences(_described(run_a._record), _described(run_b._record))
        document.notes += [f"Differs in the second run: {change}" for change in differing] or ["Their settings agree."]
    result = Compared([as_json(row) for row in rows], document)
    result._moved = moved
    result.runs = run_a, run_b
    result.unpaired = list(_unpaired(a, b, rows))
    return result


def _with_corrections(run: Run, other: Run) -> Run:
    """The run with the labels that were corrected in the other, so that both are held to the same ones."""
    record = run._record
    labels = other._record.corrections_for(record.items)
    return Run(run.path, record.corrected(labels).rescored(record.rule, record.measure)) if labels else run


def _unpaired(a: Results, b: Results, rows: list[ComparedRow]) -> Iterator[str]:
    """What a gate must not pass, since the runs were not compared on it."""
    for which, results in (("first", a), ("second", b)):
        compared = {
            (row.first_target, row.first_condition) if which == "first" else (row.second_target, row.condition)
            for row in rows
        }
        for target, name in results.places if len(a.places) + len(b.places) > 2 else ():
            if (target, name) not in compared:
                yield f"{name!r} on {target}, of the {which} run, was compared with nothing in the other"
    most = max(_measured_items(a), _measured_items(b))
    for row in rows:
        if row.comparison.verdict == "undecided" and row.comparison.n_paired < NEARLY_ALL * most:
            advice = ". Make both runs with --set design.until=end" if row.comparison.stopped_early else ""
            yield f"{row.condition!r} is undecided on only {row.comparison.n_paired:,} of {most:,} items{advice}"


def _measured_items(results: Results) -> int:
    return sum(rests_on(results.measure, item.label) for item in results.plan.items)


def _document(rows: list[ComparedRow], measure: str, margin: float) -> Document:
    by_targets = defaultdict(list)
    for row in rows:
        against = "" if row.first_condition == row.condition else f", against {row.first_condition}"
        by_targets[" → ".join(dict.fromkeys([row.first_target, row.second_target])) + against].append(row)
    document = Document("Comparison", [])
    for title, own in by_targets.items():
        document.tables.append(table(f"{title}: {measure} in %", own, _COLUMNS))
        contrasts = [Contrast(title, row.condition, "the first run", row.comparison) for row in own]
        document.findings += findings(contrasts, margin, name_targets=len(by_targets) > 1)
    return document


def _aligned(results: Results, place: Place, measure: str, items: list[int], seeds: Sequence[int]) -> Tally:
    return results.tally(place, measure).part(items, [results.plan.seeds.index(seed) for seed in seeds])


def _has_import(a: Results, b: Results) -> bool:
    return a.about.is_imported or b.about.is_imported


def _shared_seeds(a: Results, b: Results) -> list[tuple[int, int]]:
    """Each seed of the first run with the second's. Imported responses have no seeds, so they meet all the other's."""
    if not _has_import(a, b):
        return [(seed, seed) for seed in a.plan.seeds if seed in b.plan.seeds]
    most = max(len(a.plan.seeds), len(b.plan.seeds))
    return list(itertools.islice(zip(itertools.cycle(a.plan.seeds), itertools.cycle(b.plan.seeds)), most))


def _shared_items(a: Results, b: Results) -> tuple[list[int], list[int]]:
    """Each run's rows for the items that both have. Items are matched by text and label, not by id.

    An imported item's text may be a whole prompt. If it has no text at all, only its id can match it.
    """
    sides = a.plan.items, b.plan.items
    ways: list[Callable[[Sequence[Example]], list[str]]] = [lambda items: [item.key for item in items]]
    if _has_import(a, b):
        ways.append(bare_keys)
    if _has_import(a, b) and not all(any(bare_keys(items)) for items in sides):
        ways.append(lambda items: [item.id for item in items])
    return max((_matched(*sides, way) for way in ways), key=lambda rows: len(rows[0]))


def _matched(
    first: Sequence[Example], second: Sequence[Example], keys_of: Callable[[Sequence[Example]], list[str]]
) -> tuple[list[int], list[int]]:
    unmatched = defaultdict(list)
    for row, (key, item) in enumerate(zip(keys_of(second), second, strict=True)):
        unmatched[key, label_key(item.label)].append(row)
    rows_a = []
    rows_b = []
    for row, (key, item) in enumerate(zip(keys_of(first), first, strict=True)):
        if key and (others := unmatched[key, label_key(item.label)]):
            rows_a.append(row)
            rows_b.append(others.pop(0))
    return rows_a, rows_b


def _pairs(a: Results, b: Results) -> list[tuple[Place, Place]]:
    """The places to compare: like target with like where the runs share any, and otherwise each with each."""
    if len(a.places) == len(b.places) == 1:
        return [(a.places[0], b.places[0])]
    if _has_import(a, b) and a.plan.conditions.keys().isdisjoint(b.plan.conditions):  # files have other names
        return list(itertools.product(a.places, b.places))
    shared = set(a.plan.targets) & set(b.plan.targets)
    pairs = []
    for (target_a, condition_a), (target_b, condition_b) in itertools.product(a.places, b.places):
        if condition_a == condition_b and (target_a == target_b or not shared):
            pairs.append(((target_a, condition_a), (target_b, condition_b)))
    return pairs


def _described(record: RunRecord) -> Json:
    manifest = record.manifest
    described = manifest.settings.model_dump() | manifest.model_dump(include={"templates", "packages", "hardware"})
    described["seeds"] = manifest.experiment.seeds
    described["answered as"] = sorted(record.served_models().values()) or None
    if len(described["target"]) == 1:
        (described["target"],) = described["target"].values()
    return described
