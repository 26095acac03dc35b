"""`report` on several runs: their comparisons in one table, and their pooled effects."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from selfinstruct.analysis.results import summary_json
from selfinstruct.api.run import Run, report
from selfinstruct.api.summary import Summary, frame
from selfinstruct.core.errors import InputError
from selfinstruct.core.outputs import output_file, save_output
from selfinstruct.core.rows import as_json
from selfinstruct.core.types import Rule
from selfinstruct.reports.several import Joint, joint_document
from selfinstruct.reports.tables import Document

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


class SeveralRuns(Summary):
    """`summary` has every run's rows, each with its `run`."""

    def __init__(self, runs: Sequence[Run]) -> None:
        margin = runs[0]._results.plan.margin
        self.runs = [_with_margin(run, margin) for run in runs]
        names = _names([run.path for run in runs])
        named = {name: run._results for name, run in zip(names, self.runs, strict=True)}
        notes = []
        for (name, results), run in zip(named.items(), runs, strict=True):
            own = run._record.manifest.experiment
            for setting, used in (("scoring", results.plan.rule), ("measure", results.measure), ("margin", margin)):
                if getattr(own, setting) != used:
                    notes.append(f"{name} is shown with `{setting}: {used}`, in place of its {getattr(own, setting)}.")
        self._joint = Joint(named, notes)
        self._effects = self._joint.effects
        rows = [{"run": name} | summary_json(row) for name, results in named.items() for row in results.summary]
        super().__init__(rows, joint_document(self._joint, brief=True))

    @property
    def contrasts(self) -> "pandas.DataFrame":
        return frame([{"run": name} | as_json(row) for name, run in self._joint.runs.items() for row in run.contrasts])

    @property
    def effects(self) -> "pandas.DataFrame":
        """Each comparison that recurs, pooled over the runs for each target."""
        return frame([as_json(row) for row in self._effects])

    @property
    def complete(self) -> bool:
        return all(run.complete for run in self.runs)

    def plots(self) -> dict[str, "Figure"]:
        """A matplotlib figure, `forest`, with a row for each run and a column for each target."""
        from selfinstruct.reports.plots import figures

        return figures(self._joint)

    def save_html(self, path: str | Path | None = None) -> Path:
        from selfinstruct.reports.page import joint_page

        path = Path(path or "runs.html").expanduser()
        save_output(path, joint_page(self._joint))
        return path

    def save_plots(self, format: str = "png", folder: str | Path | None = None) -> list[Path]:
        from selfinstruct.reports.plots import plots

        path = Path(folder or ".").expanduser() / f"forest.{format}"
        with output_file(path) as draft:
            draft.write_bytes(plots(self._joint, format)["forest"])
        return [path]

    def _wide_document(self) -> Document:
        return joint_document(self._joint)


def report_several(
    runs: Sequence[str | Path | Run],
    scoring: Rule | None = None,
    measure: str | None = None,
    labels: str | Path | None = None,
) -> SeveralRuns:
    first = report(runs[0], scoring=scoring, measure=measure, labels=labels)
    plan = first._results.plan
    others = [report(run, scoring=plan.rule, measure=plan.measure, labels=labels) for run in runs[1:]]
    reports = [first, *others]
    paths = [run.path.resolve() for run in reports]
    repeated = [path for path in paths if paths.count(path) > 1]
    if repeated:
        raise InputError(f"{repeated[0]} is named twice, which would count its evidence twice.")
    return SeveralRuns(reports)


def _with_margin(run: Run, margin: float) -> Run:
    manifest = run._record.manifest
    if manifest.experiment.margin == margin:
        return run
    experiment = manifest.experiment.model_copy(update={"margin": margin})
    return Run(run.path, replace(run._record, manifest=manifest.model_copy(update={"experiment": experiment})))


def _names(paths: Sequence[Path]) -> list[str]:
    names = [path.resolve().name for path in paths]
    return names if len(set(names)) == len(names) else [str(path) for path in paths]
