"""`compare`: pair the items of two runs."""

from pathlib import Path
from typing import Any

import numpy as np

from selfinstruct.analysis.intervals import Scores
from selfinstruct.analysis.results import Place, Results, comparison, correct_together
from selfinstruct.api.run import Run, report
from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.text import differences
from selfinstruct.reports.sentences import findings
from selfinstruct.reports.tables import CONDITION, DIFFERENCE, Document, shown, table


def compare(first: str | Path | Run, second: str | Path | Run) -> Summary:
    """The second run minus the first, for each condition that both have, under the first's scoring rule."""
    run_a = report(first)
    run_b = report(second, scoring=run_a._results.rule)
    a, b = run_a._results, run_b._results
    item_order = _same_items(run_a, run_b)
    if not (seeds := [seed for seed in a.seeds if seed in b.seeds]):
        raise InputError(f"The runs share no seed ({listed(a.seeds)} against {listed(b.seeds)}), so nothing pairs.")

    def aligned(results: Results, place: Place, items: list[int]) -> list[Scores]:
        columns = [results.seeds.index(seed) for seed in seeds]
        return [scores[np.ix_(items, columns)] for scores in results.both_scores(place)]

    rows: list[dict[str, Any]] = []
    for place_a, place_b in _pairs(a, b):
        scores_a, scores_b = (aligned(a, place_a, list(range(len(item_order)))), aligned(b, place_b, item_order))
        if (both := ~np.isnan(scores_a[0] + scores_b[0])).any():
            names = {"condition": place_b[1], "first_target": place_a[0], "second_target": place_b[0]}
            means = {"first": float(scores_a[0][both].mean()), "second": float(scores_b[0][both].mean())}
            rows.append(names | means | comparison(scores_b, scores_a, a.clusters))
    if not rows:
        raise InputError(
            f"The runs share no answered condition: {listed(a.conditions)} against {listed(b.conditions)}."
        )
    correct_together(rows)

    notes = [
        f"First: {run_a.path}. Second: {run_b.path}. Paired on {counted(len(item_order), 'item')} and "
        f"{counted(len(seeds), 'seed')}, where both have a response; {a.rule} rule."
    ]
    notes += [f"Differs: {change}" for change in differences(_described(a), _described(b))] or ["Their settings agree."]
    tables, found = [], []
    targets = list(dict.fromkeys((row["first_target"], row["second_target"]) for row in rows))
    for pair in targets:
        own = [row for row in rows if (row["first_target"], row["second_target"]) == pair]
        title = " → ".join(dict.fromkeys(pair))
        columns = [CONDITION, ("first", shown("first")), ("second", shown("second")), *DIFFERENCE]
        tables.append(table(f"{title}: accuracy in %", own, columns))
        found += findings([row | {"baseline": "the first run", "target": title} for row in own], len(targets) > 1)
    if len(seeds) == 1:
        found.append("With one seed, this holds for these demonstrations only.")
    return Summary(rows, Document("Comparison", tables, notes, found))


def _same_items(first: Run, second: Run) -> list[int]:
    """The second run's row for each of the first's items. Items are matched by text and label, not by id."""
    a, b = ([(item["key"], item["label"]) for item in run._results.record.items] for run in (first, second))
    if sorted(a) != sorted(b):
        raise InputError(
            f"The runs' test items differ, so they cannot be paired: {first.path} has {len(a):,}, {second.path} has "
            f"{len(b):,}, and {len(set(a) & set(b)):,} are in both. Run both with the same data.test and --limit."
        )
    pairs = zip(sorted(range(len(a)), key=a.__getitem__), sorted(range(len(b)), key=b.__getitem__), strict=True)
    return [row for _, row in sorted(pairs)]


def _pairs(a: Results, b: Results) -> list[tuple[Place, Place]]:
    """Like target with like where the runs share any, and otherwise each with each."""
    if len(a.places) == len(b.places) == 1:
        return [(a.places[0], b.places[0])]
    shared = set(a.manifest["targets"]) & set(b.manifest["targets"])
    return [(x, y) for x in a.places for y in b.places if x[1] == y[1] and (x[0] == y[0] or not shared)]


def _described(results: Results) -> dict[str, Any]:
    manifest = results.manifest
    settings = manifest["settings"] | {key: manifest[key] for key in ("templates", "packages", "hardware")}
    targets = list(settings["target"].values())
    return dict(settings, seeds=results.seeds, target=targets[0] if len(targets) == 1 else settings["target"])
