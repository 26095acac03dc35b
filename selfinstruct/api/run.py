"""`run` and `report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import summary_json
from selfinstruct.api.setup import prompter_for
from selfinstruct.api.summary import Summary, frame
from selfinstruct.core.errors import InputError
from selfinstruct.core.files import replacing, save_text
from selfinstruct.core.manifest import Rule
from selfinstruct.core.rows import as_json
from selfinstruct.core.types import Prompt
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.reports.document import run_document
from selfinstruct.reports.rows import demo_rows, response_rows
from selfinstruct.reports.tables import Document
from selfinstruct.runs.designs import design_of
from selfinstruct.runs.folder import DamagedFolder, RunFolder
from selfinstruct.runs.options import Options, load_with, open_models
from selfinstruct.runs.runner import run_design
from selfinstruct.runs.study import open_study

if TYPE_CHECKING:
    import pandas


class Run(Summary):
    """A run folder, scored. `summary` has a row for each target and condition."""

    def __init__(self, path: Path, results: Results) -> None:
        super().__init__([summary_json(row) for row in results.summary], run_document(results, factor_columns=False))
        self.path = path
        self._results = results

    @property
    def manifest(self) -> dict[str, Any]:
        return self._results.manifest.model_dump(mode="json")

    @property
    def complete(self) -> bool:
        return self._results.manifest.status == "complete"

    @property
    def contrasts(self) -> "pandas.DataFrame":
        return frame([as_json(row) for row in self._results.contrasts])

    @property
    def effects(self) -> "pandas.DataFrame":
        """Pooled comparisons: of each grid, of each factor's levels, and between targets."""
        return frame([as_json(row) for row in self._results.effects])

    @property
    def responses(self) -> "pandas.DataFrame":
        return frame(list(response_rows(self._results)))

    @property
    def demos(self) -> "pandas.DataFrame":
        return frame(list(demo_rows(self._results)))

    @property
    def errors(self) -> "pandas.DataFrame":
        return frame([as_json(row) for row in self._results.record.errors])

    def prompt(self, row: int) -> Prompt:
        """What was sent for this row of `responses`."""
        record = self._results.record
        return record.prompt_of(record.responses[row])

    def save_html(self, path: str | Path | None = None) -> Path:
        from selfinstruct.reports.page import page

        path = Path(path or self.path / "report.html")
        save_text(path, page(self._results))
        return path

    def save_plots(self, format: str = "png", folder: str | Path | None = None) -> list[Path]:
        """Save `forest`, and `shots` where the run varies k, as png, svg or pdf."""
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
    study = open_study(load_with(experiment, options), options)
    design = design_of(study)
    folder = RunFolder(Path(out or Path("results") / study.experiment.name).expanduser())
    with open_models(study.loaded, options) as models:
        results = run_design(design, prompter_for(design, models), folder, overwrite)
    return Run(folder.path, results)


def report(run: str | Path | Run, *, scoring: Rule | None = None) -> Run:
    """Score a run folder's responses again, with no model and no data set."""
    if scoring not in (None, "stated", "last-word"):
        raise InputError(f"--scoring {scoring}: choose stated or last-word.")
    folder = find_folder(run)
    try:
        return Run(folder.path, Results(folder.read(), scoring))
    except KeyError as error:
        raise DamagedFolder(
            f"{folder.path}: its files do not agree about {error}. Run the experiment again."
        ) from error


def find_folder(run: str | Path | Run) -> RunFolder:
    """A run's folder, by its path or by its name under `results`."""
    path = run.path if isinstance(run, Run) else Path(run).expanduser()
    if not path.exists() and (Path("results") / path).exists():
        path = Path("results") / path
    return RunFolder(path)
