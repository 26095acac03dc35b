"""`run` and `report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from selfinstruct.analysis.results import Results
from selfinstruct.api.summary import Summary, frame
from selfinstruct.core.errors import InputError
from selfinstruct.core.files import replacing, save_text
from selfinstruct.core.types import Prompt
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.experiment.schema import Rule
from selfinstruct.reports.document import run_document
from selfinstruct.reports.tables import Document
from selfinstruct.runs.folder import DamagedFolder, RunFolder
from selfinstruct.runs.runner import run_study
from selfinstruct.runs.study import Options, Study

if TYPE_CHECKING:
    import pandas


class Run(Summary):
    """A run folder, scored. `summary` has a row for each target and condition."""

    def __init__(self, path: Path, results: Results) -> None:
        super().__init__(results.summary, run_document(results, factor_columns=False))
        self.path, self._results = path, results

    @property
    def manifest(self) -> dict[str, Any]:
        return self._results.manifest

    @property
    def complete(self) -> bool:
        return bool(self.manifest["status"] == "complete")

    @property
    def contrasts(self) -> "pandas.DataFrame":
        return frame(self._results.contrasts)

    @property
    def responses(self) -> "pandas.DataFrame":
        return frame(self._results.record.responses)

    @property
    def demos(self) -> "pandas.DataFrame":
        return frame(self._results.record.demos)

    @property
    def errors(self) -> "pandas.DataFrame":
        return frame(self._results.record.errors)

    def prompt(self, row: int) -> Prompt:
        """What was sent for this row of `responses`."""
        record = self._results.record
        return record.prompt_of(record.responses[row])

    def save_html(self, path: str | Path | None = None) -> Path:
        from selfinstruct.reports.page import page

        save_text(path := Path(path or self.path / "report.html"), page(self._results))
        return path

    def save_plots(self, format: str = "png", folder: str | Path | None = None) -> list[Path]:
        """`forest`, and `shots` where the run varies k, as png, svg or pdf."""
        from selfinstruct.reports.plots import plots

        paths = []
        for name, content in plots(self._results, format).items():
            paths.append(Path(folder or self.path) / f"{name}.{format}")
            with replacing(paths[-1]) as draft:
                draft.write_bytes(content)
        return paths

    def _wide_document(self) -> Document:
        return run_document(self._results)


def run(
    experiment: ExperimentSource, *, out: str | Path | None = None, overwrite: bool = False, **options: Unpack[Options]
) -> Run:
    """Run an experiment, or carry it on. If some requests failed, the result's `complete` is False."""
    study = Study(experiment, options)
    folder = RunFolder(Path(out or Path("results") / study.experiment.name).expanduser())
    return Run(folder.path, run_study(study, folder, overwrite))


def report(run: str | Path | Run, *, scoring: Rule | None = None) -> Run:
    """Score a run folder's responses again, with no model and no data set."""
    path = run.path if isinstance(run, Run) else Path(run).expanduser()
    if not path.exists() and (Path("results") / path).exists():
        path = Path("results") / path
    if scoring not in (None, "stated", "last-word"):
        raise InputError(f"--scoring {scoring}: choose stated or last-word.")
    try:
        return Run(path, Results(RunFolder(path).read(), scoring))
    except KeyError as error:
        raise DamagedFolder(f"{path}: its files do not agree about {error}. Run the experiment again.") from error
