"""`report` on several runs: one table, and their pooled effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.results import Results, summary_json
from selfinstruct.analysis.several import pooled_over_runs
from selfinstruct.api.run import Run, report
from selfinstruct.api.summary import Summary, frame
from selfinstruct.core.errors import InputError
from selfinstruct.core.manifest import Rule
from selfinstruct.core.rows import as_json
from selfinstruct.reports.findings import findings
from selfinstruct.reports.notes import run_warnings
from selfinstruct.reports.numbers import CONDITION, DIFFERENCE, percent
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
        self._effects = pooled_over_runs(list(named.values()))
        rows = [{"run": name} | summary_json(row) for name, results in named.items() for row in results.summary]
        super().__init__(rows, _document(named, self._effects))

    @property
    def effects(self) -> "pandas.DataFrame":
        """Each condition against its baseline, pooled over the runs."""
        return frame([as_json(row) for row in self._effects])

    @property
    def complete(self) -> bool:
        return all(run.complete for run in self.runs)


def report_several(runs: Sequence[str | Path | Run], scoring: Rule | None = None) -> SeveralRuns:
    reports = [report(run, scoring=scoring) for run in runs]
    paths = [run.path.resolve() for run in reports]
    repeated = [path for path in paths if paths.count(path) > 1]
    if repeated:
        raise InputError(f"{repeated[0]} is named twice, which would count its evidence twice.")
    return SeveralRuns(reports)


def _names(paths: Sequence[Path]) -> list[str]:
    names = [path.resolve().name for path in paths]
    return names if len(set(names)) == len(names) else [str(path) for path in paths]


def _document(named: dict[str, Results], effects: Sequence[Contrast]) -> Document:
    rows = []
    for name, results in named.items():
        for row in results.summary:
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
    tables = [table(title, rows, _COLUMNS, text_columns=2, is_main=True)]
    return Document("Several runs", tables, notes, sentences, warnings)
