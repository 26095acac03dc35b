"""`run`, `search` and `report`."""

import math
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

from selfinstruct.analysis.results import Results, summary_json
from selfinstruct.api.summary import Summary, frame
from selfinstruct.core.errors import InputError, log, require_extra
from selfinstruct.core.files import replacing, save_text
from selfinstruct.core.memory import rare_collections
from selfinstruct.core.outputs import output_file, refuse_to_replace, save_output
from selfinstruct.core.rows import Json, as_json
from selfinstruct.core.types import Prompt, Rule
from selfinstruct.experiment.load import ExperimentFile, ExperimentSource
from selfinstruct.reports.document import run_document, short_document
from selfinstruct.reports.formats import notebook_html
from selfinstruct.reports.notes import response_notes
from selfinstruct.reports.tables import Document
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.design import Design
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.kept import Kept
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.reading import DamagedFolder
from selfinstruct.runs.record import RunRecord
from selfinstruct.runs.recorder import Recorder
from selfinstruct.runs.resuming import changed_settings, decisive_settings
from selfinstruct.runs.runner import run_design
from selfinstruct.runs.study import Options, Study, load_with

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from selfinstruct.api.several import SeveralRuns


class Run(Summary):
    """A run folder, scored. `summary` has a row for each target and condition."""

    def __init__(self, path: Path, record: RunRecord) -> None:
        results = record.results
        self._rows = _summary_rows(results)
        self.path = path
        self._record = record
        self._results = results

    @property
    def manifest(self) -> dict[str, Any]:
        return self._record.manifest.model_dump(mode="json")

    @property
    def complete(self) -> bool:
        return self._record.manifest.status == "complete"

    @property
    def contrasts(self) -> "pandas.DataFrame":
        return frame([as_json(row) for row in self._results.contrasts])

    @property
    def effects(self) -> "pandas.DataFrame":
        """Pooled comparisons: of each grid, of each factor's levels, and between targets."""
        return frame([as_json(row) for row in self._results.effects])

    @property
    def interactions(self) -> "pandas.DataFrame":
        """Whether each effect depends on a `factor`: the target, or another factor of its grid."""
        return frame([as_json(row) for row in self._results.interactions])

    @property
    def best(self) -> "pandas.DataFrame":
        """For each target: the leading `condition`, whether the ranking is decided (`settled`), and the conditions that
        are significantly behind (`ruled_out`).
        """
        return frame([best.json() for best in self._results.best])

    @property
    def measures(self) -> "pandas.DataFrame":
        """Accuracy, macro F1, length, unanswered, run-on and cut-off, each against the baseline."""
        return frame([as_json(row) for row in self._results.measures])

    @property
    def recalls(self) -> "pandas.DataFrame":
        return frame([as_json(row) for row in self._results.recalls])

    @property
    def reasoning(self) -> "pandas.DataFrame":
        """How much of the reasoning is copied from the item, and whose wording it takes."""
        return frame([as_json(row) for row in self._results.reasoning])

    @property
    def faithfulness(self) -> "pandas.DataFrame":
        """After `selfinstruct.faithfulness`: the share of answers that change, for each target, condition and test."""
        return frame([as_json(row) for row in self._results.faithfulness])

    @property
    def responses(self) -> "pandas.DataFrame":
        """Each stored response, with whether it is `correct` and with its condition's factors."""
        record = self._record
        rows = []
        for row, (trial, response) in zip(record.response_rows(), record.responses, strict=True):
            row.pop("seconds", None)  # it differs between runs that are otherwise equal
            correct = response.reading.score(response.reading.predicted, trial.item.label)
            if record.task and record.task.spec.rubric and response.reading.predicted is not None:
                correct = math.nan  # until the grade below takes its place
            if grades := row.pop("grades", None):
                row["grader_reply"] = grades[-1]["response"]
            added = {"correct": correct, **row.pop("scores", {}), **record.manifest.conditions[trial.condition].factors}
            rows.append(row | {name: value for name, value in added.items() if name not in row})
        return frame(rows)

    @property
    def items(self) -> "pandas.DataFrame":
        """The test items, with a column for each input and slice. Join it to `responses` on `id`."""
        rows = []
        for item in self._record.items:
            row: dict[str, Any] = {"id": item.id, "label": item.label, "cluster": item.cluster}
            if self._record.original_labels:
                row["original_label"] = self._record.original_labels.get(item.id, item.label)
            if item.options:
                row["options"] = list(item.options)
            for name, text in ({**(item.columns or {}), **item.inputs}).items():
                row[f"inputs.{name}" if name in row else name] = text
            rows.append(row)
        return frame(rows)

    @property
    def slices(self) -> "pandas.DataFrame":
        """Accuracies and differences for each value of the columns in `data.slices`."""
        return frame([summary_json(row) for row in self._results.slices])

    @property
    def demos(self) -> "pandas.DataFrame":
        return frame(list(self._record.demo_rows()))

    @property
    def errors(self) -> "pandas.DataFrame":
        return frame(list(self._record.error_rows()))

    def prompt(self, row: int) -> Prompt:
        """The prompt that was sent for this row of `responses`."""
        _, response = self._record.responses[row]
        if not response.prompt:
            raise InputError(f"{self.path}: this response was imported, so its prompt is not known.")
        return response.prompt

    def plots(self) -> dict[str, "Figure"]:
        """Matplotlib figures: `forest`, `shots` where the run varies k, and `cost` where tokens were counted."""
        from selfinstruct.reports.plots import figures

        return figures(self._results)

    def save_html(self, path: str | Path | None = None) -> Path:
        from selfinstruct.reports.page import page

        own = self.path / "report.html"
        path = Path(path or own).expanduser()
        save = save_text if path.resolve() == own.resolve() else save_output
        save(path, page(self._results))
        return path

    def save_plots(self, format: str = "png", folder: str | Path | None = None) -> list[Path]:
        """Save each of `plots` as png, svg or pdf. Outside the run's folder, no file of the user's is replaced."""
        from selfinstruct.reports.plots import plots

        folder = Path(folder or self.path).expanduser()
        is_own = folder.resolve() == self.path.resolve()
        files = {folder / f"{name}.{format}": content for name, content in plots(self._results, format).items()}
        if not is_own:
            for path in files:
                refuse_to_replace(path)
        for path, content in files.items():
            with replacing(path) if is_own else output_file(path) as draft:
                draft.write_bytes(content)
        return list(files)

    @cached_property
    def _document(self) -> Document:  # type: ignore[override]
        """Made only if it is shown, which `compare` and many programs never do."""
        return run_document(self._results, factor_columns=False)

    def _wide_document(self) -> Document:
        return run_document(self._results)

    def _repr_html_(self) -> str:
        return notebook_html(short_document(self._results))


def _summary_rows(results: Results) -> list[Json]:
    """The summary table's rows. A row says in `notes` if its requests had to be changed before they were sent."""
    touched = response_notes(results)
    rows = []
    for row in results.summary:
        notes = [note for note, places in touched.items() if (row.target, row.condition) in places]
        rows.append(summary_json(row) | ({"notes": "; ".join(notes)} if notes else {}))
    return rows


@rare_collections()
def run(
    experiment: ExperimentSource,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    verify_model: bool = False,
    **options: Unpack[Options],
) -> Run:
    """Run or resume an experiment. If some requests failed, the result's `complete` is False.

    With `verify_model` or `overwrite`, one request checks which model the server now runs before any cached response is
    used. With `fresh`, every request is sent to the targets again; the cache is not changed, and the helper's
    rationales still come from it.
    """
    file = load_with(experiment, options)
    folder = _out_folder(out, file.experiment.name)
    with Study(file, options, None if overwrite else Kept.of(folder)) as study:
        design = design_of(study)
        prompter = prompter_for(design)
        with Recorder(design, folder, prompter.compressor).opened(overwrite, verify_model) as recorder:
            return Run(folder.path, run_design(study, design, prompter, recorder))


@rare_collections()
def search(
    experiment: ExperimentSource,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    verify_model: bool = False,
    **options: Unpack[Options],
) -> Run:
    """Choose a prompt on the development split, then test it once. `manifest["search"]` has the details."""
    from selfinstruct.api.plan import plan
    from selfinstruct.methods.search.finalists import with_finalists
    from selfinstruct.methods.search.search import Search

    file = load_with(experiment, options)
    folder = _out_folder(out, f"{file.experiment.name}-search")
    with Study(with_finalists(file), options, None if overwrite else Kept.of(folder)) as study:
        searching = Search(file, study, prompter_for)
        for sentence in plan(experiment, search=True, **options).totals:
            log.info("%s", sentence)
        return Run(folder.path, searching.run(folder, overwrite, verify_model))


def prompter_for(design: Design) -> Prompter:
    """A prompter for the design's assignments, with compression only where a condition asks for it."""
    study = design.study
    if not any(variant.condition.compress for variant in study.variants):
        return Prompter(study, design.assignments())
    require_extra("local", "`compress`")
    from selfinstruct.methods.compression.serving import CompressedConditions

    return Prompter(study, design.assignments(), CompressedConditions(study))


def resumed_study(file: ExperimentFile, options: Options) -> Study | None:
    """The study as `run` would have it, if the experiment's usual folder holds a run that it would resume."""
    folder = _out_folder(None, file.experiment.name)
    with suppress(InputError):
        kept = Kept.of(folder)
        if kept.rows.items:
            with Study(file, options, kept) as study:
                design = design_of(study)
                settings = decisive_settings(study, design.settings(), search=None)
                return None if any(changed_settings(folder.read(), settings, design)) else study
    return None


def _out_folder(out: str | Path | None, name: str) -> RunFolder:
    return RunFolder(Path(out or Path("results") / name).expanduser())


@overload
def report(
    run: str | Path | Run, *, scoring: Rule | None = None, measure: str | None = None, labels: str | Path | None = None
) -> Run: ...
@overload
def report(
    run: str | Path | Run,
    second: str | Path | Run,
    /,
    *others: str | Path | Run,
    scoring: Rule | None = None,
    measure: str | None = None,
    labels: str | Path | None = None,
) -> "SeveralRuns": ...
@rare_collections()
def report(
    run: str | Path | Run,
    *others: str | Path | Run,
    scoring: Rule | None = None,
    measure: str | None = None,
    labels: str | Path | None = None,
) -> "Run | SeveralRuns":
    """Score a run folder's responses again, with no model and no data set. Several runs give one table.

    `labels` names a file of corrected labels, which are joined on `id`. The folder keeps them from then on.
    """
    if others:
        from selfinstruct.api.several import report_several

        return report_several([run, *others], scoring, measure, labels)
    if scoring not in (None, "stated", "last-word"):
        raise InputError(f"--scoring {scoring}: choose stated or last-word.")
    folder = find_folder(run)
    try:
        if labels:
            from selfinstruct.runs.relabelling import correct_labels

            correct_labels(folder, Path(labels).expanduser())
        return Run(folder.path, folder.read().rescored(scoring, measure))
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
