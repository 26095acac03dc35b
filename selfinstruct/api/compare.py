"""`compare`: pair the items of two runs."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from selfinstruct.analysis.comparisons import Comparison, Contrast, compare_together
from selfinstruct.analysis.results import Results
from selfinstruct.analysis.scoreboard import Tally
from selfinstruct.api.run import Run, report
from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.rows import Json, as_json
from selfinstruct.core.text import differences
from selfinstruct.core.types import Place
from selfinstruct.reports.findings import ONE_SEED, findings
from selfinstruct.reports.notes import run_warnings
from selfinstruct.reports.numbers import CONDITION, DIFFERENCE, percent
from selfinstruct.reports.tables import Column, Document, table


@dataclass(frozen=True)
class ComparedRow:
    condition: str
    first_target: str
    second_target: str
    first: float
    second: float
    comparison: Comparison


_COLUMNS: list[Column[ComparedRow]] = [
    CONDITION,
    ("first", lambda row: percent(row.first)),
    ("second", lambda row: percent(row.second)),
    *DIFFERENCE,
]


def compare(first: str | Path | Run, second: str | Path | Run) -> Summary:
    """The second run minus the first, for each condition that both have, under the first's rule and margin."""
    run_a = report(first)
    a = run_a._results
    run_b = report(second, scoring=a.rule)
    b = run_b._results
    items_a, items_b = _shared_items(a, b)
    if not items_a:
        raise InputError(f"{run_a.path} and {run_b.path} share no test item with the same label, so nothing pairs.")
    seeds = [seed for seed in a.seeds if seed in b.seeds]
    if not seeds:
        raise InputError(f"The runs share no seed ({listed(a.seeds)} against {listed(b.seeds)}), so nothing pairs.")

    margin = a.manifest.experiment.margin
    pairs = {}
    for place_a, place_b in _pairs(a, b):
        tally_a = _aligned(a, place_a, items_a, seeds)
        pairs[place_a, place_b] = _aligned(b, place_b, items_b, seeds), tally_a
    clusters = [a.board.clusters[row] for row in items_a]
    rows = []
    for (place_a, place_b), comparison in compare_together(pairs, clusters, margin / 100).items():
        scores_b, scores_a = (tally.headline for tally in pairs[place_a, place_b])
        both = ~np.isnan(scores_a + scores_b)
        means = float(scores_a[both].mean()), float(scores_b[both].mean())
        rows.append(ComparedRow(place_b[1], place_a[0], place_b[0], *means, comparison))
    if not rows:
        names_a, names_b = listed(a.manifest.conditions), listed(b.manifest.conditions)
        raise InputError(f"The runs share no answered condition: {names_a} against {names_b}.")

    document = _document(rows, margin)
    for name, results in (("First run", a), ("Second run", b)):
        document.warnings += [f"{name}: {warning}" for warning in run_warnings(results)]
    document.notes.append(
        f"First: {run_a.path}. Second: {run_b.path}. Paired on {counted(len(items_a), 'item')} and "
        f"{counted(len(seeds), 'seed')}, where both have a response; {a.rule} rule."
    )
    if not len(items_a) == len(a.record.items) == len(b.record.items):
        document.notes.append(
            f"They share {counted(len(items_a), 'item')}, of the first's {len(a.record.items):,} and the second's "
            f"{len(b.record.items):,}. The others are left out."
        )
    changes = [f"Differs: {change}" for change in differences(_described(a), _described(b))]
    document.notes += changes or ["Their settings agree."]
    if len(seeds) == 1 and not (a.manifest.design and b.manifest.design):
        document.findings.append(ONE_SEED)
    return Summary([as_json(row) for row in rows], document)


def _document(rows: list[ComparedRow], margin: float) -> Document:
    by_targets = defaultdict(list)
    for row in rows:
        by_targets[" → ".join(dict.fromkeys([row.first_target, row.second_target]))].append(row)
    document = Document("Comparison", [])
    for title, own in by_targets.items():
        document.tables.append(table(f"{title}: accuracy in %", own, _COLUMNS))
        contrasts = [Contrast(title, row.condition, "the first run", row.comparison) for row in own]
        document.findings += findings(contrasts, margin, name_targets=len(by_targets) > 1)
    return document


def _aligned(results: Results, place: Place, items: list[int], seeds: list[int]) -> Tally:
    return results.tally(place).part(items, [results.seeds.index(seed) for seed in seeds])


def _shared_items(a: Results, b: Results) -> tuple[list[int], list[int]]:
    """Each run's rows for the items that both have. Items are matched by text and label, not by id."""
    unmatched = defaultdict(list)
    for row, item in enumerate(b.record.items):
        unmatched[item.key, item.label].append(row)
    rows_a = []
    rows_b = []
    for row, item in enumerate(a.record.items):
        if unmatched[item.key, item.label]:
            rows_a.append(row)
            rows_b.append(unmatched[item.key, item.label].pop(0))
    return rows_a, rows_b


def _pairs(a: Results, b: Results) -> list[tuple[Place, Place]]:
    """The places to compare: like target with like where the runs share any, and otherwise each with each."""
    if len(a.places) == len(b.places) == 1:
        return [(a.places[0], b.places[0])]
    shared = set(a.manifest.targets) & set(b.manifest.targets)
    pairs = []
    for (target_a, condition_a), (target_b, condition_b) in itertools.product(a.places, b.places):
        if condition_a == condition_b and (target_a == target_b or not shared):
            pairs.append(((target_a, condition_a), (target_b, condition_b)))
    return pairs


def _described(results: Results) -> Json:
    manifest = results.manifest
    described = manifest.settings.model_dump() | manifest.model_dump(include={"templates", "packages", "hardware"})
    described["seeds"] = results.seeds
    if len(described["target"]) == 1:
        (described["target"],) = described["target"].values()
    return described
