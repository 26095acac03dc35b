"""`report` on several runs: one table, and their pooled effect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import compare_runs
from selfinstruct.analysis.results import Results, SummaryRow, summary_json
from selfinstruct.api.run import Run, report
from selfinstruct.api.summary import Summary, frame
from selfinstruct.core.errors import InputError
from selfinstruct.core.manifest import Rule
from selfinstruct.core.rows import as_json
from selfinstruct.reports.findings import findings
from selfinstruct.reports.notes import differing_rationales, run_warnings
from selfinstruct.reports.numbers import CONDITION, DIFFERENCE, PAIRED, SHARED_ITEMS, percent
from selfinstruct.reports.tables import Column, Document, table

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class _Row:
    run: str
    condition: str
    accuracy: float | None
    comparison: Comparison | None


_COLUMNS: list[Column[_Row]] = [
    ("run", lambda row: row.run),
    CONDITION,
    ("acc.", lambda row: percent(row.accuracy)),
    *DIFFERENCE,
]


class SeveralRuns(Summary):
    """`summary` has every run's rows, each with its `run`."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        named = dict(zip(_names([run.path for run in runs]), (run._results for run in runs), strict=True))
        margin = runs[0]._results.manifest.experiment.margin / 100
        own, self._effects = compare_runs([results.differences() for results in named.values()], margin)
        summaries = {}
        for (name, results), contrasts in zip(named.items(), own, strict=True):
            joint = {(each.target, each.condition): each.comparison for each in contrasts}
            summaries[name] = [
                replace(row, comparison=joint.get((row.target, row.condition))) for row in results.summary
            ]
        rows = [{"run": name} | summary_json(row) for name, summary in summaries.items() for row in summary]
        super().__init__(rows, _document(named, summaries, self._effects))

    @property
    def effects(self) -> "pandas.DataFrame":
        """Each condition against its baseline, pooled over the runs."""
        return frame([as_json(row) for row in self._effects])

    @property
    def complete(self) -> bool:
        return all(run.complete for run in self.runs)


def report_several(
    runs: Sequence[str | Path | Run],
    scoring: Rule | None = None,
    measure: str | None = None,
    labels: str | Path | None = None,
) -> SeveralRuns:
    first = report(runs[0], scoring=scoring, measure=measure, labels=labels)
    reports = [
        first,
        *(report(run, scoring=scoring, measure=first._results.measure, labels=labels) for run in runs[1:]),
    ]
    paths = [run.path.resolve() for run in reports]
    repeated = [path for path in paths if paths.count(path) > 1]
    if repeated:
        raise InputError(f"{repeated[0]} is named twice, which would count its evidence twice.")
    return SeveralRuns(reports)


def _names(paths: Sequence[Path]) -> list[str]:
    names = [path.resolve().name for path in paths]
    return names if len(set(names)) == len(names) else [str(path) for path in paths]


def _document(
    named: dict[str, Results], summaries: dict[str, list[SummaryRow]], effects: Sequence[Contrast]
) -> Document:
    rows = []
    for name, results in named.items():
        for row in summaries[name]:
            run = f"{name}, {row.target}" if len(results.manifest.targets) > 1 else name
            rows.append(_Row(run, row.condition, row.accuracy, row.comparison))
    rows += [_Row("pooled", effect.condition, None, effect.comparison) for effect in effects]
    rules = " and ".join(dict.fromkeys(results.rule for results in named.values()))
    title = f"Accuracy in %, and the difference from each run's baseline ({rules} rule)"
    notes = ["A pooled difference is the mean of the runs' own. It speaks for these tasks and models, not for others."]
    if not effects:
        notes = ["Nothing is pooled, since no two runs set a condition of one name against a baseline of one name."]
    notes += [f"{name} is not complete." for name, results in named.items() if results.manifest.status != "complete"]
    margin = next(iter(named.values())).manifest.experiment.margin
    sentences = [f"Over all runs: {sentence}" for sentence in findings(effects, margin)]
    warnings = [f"{name}: {warning}" for name, results in named.items() for warning in run_warnings(results)]
    warnings += differing_rationales(named)
    columns = list(_COLUMNS)
    if any(results.stopped_apart for results in named.values()):
        columns.insert(3, PAIRED)
        notes.append(SHARED_ITEMS)
    tables = [table(title, rows, columns, text_columns=2, is_main=True)]
    return Document("Several runs", tables, notes, sentences, warnings)
