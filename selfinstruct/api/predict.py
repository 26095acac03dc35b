"""`predict`: label new rows with a run's prompt."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast

from selfinstruct.analysis.measures import costs_of
from selfinstruct.api.data import sources_for
from selfinstruct.api.run import Run, find_folder
from selfinstruct.core.errors import RunError, counted, log
from selfinstruct.core.files import cache_folder
from selfinstruct.core.manifest import StoredModel
from selfinstruct.core.rows import Json
from selfinstruct.corpus.items import NewRows
from selfinstruct.corpus.tables.writing import OutputTable, stored_values
from selfinstruct.experiment.load import COPIES
from selfinstruct.experiment.model import Model
from selfinstruct.reports.numbers import money
from selfinstruct.runs.predicting import Predictor, servable
from selfinstruct.runs.saved_pool import SavedRetrieval
from selfinstruct.runs.saved_prompt import SavedPrompt, pick_prompt
from selfinstruct.runs.saved_target import check_same_model, names_another_model, stored_target
from selfinstruct.runs.study import Options, assigned, open_models, refuse_unknown

if TYPE_CHECKING:
    import pandas


class PredictOptions(TypedDict, total=False):
    """Each is the flag of the same name."""

    condition: str | None
    target: str | None
    draw: int | None
    encoding: str | None
    cache_dir: str | Path | None
    set: Mapping[str, Any] | Sequence[str] | None
    allow_host: str | Sequence[str] | None
    trust_remote_code: bool
    workers: int | None
    ray_address: str | None


def predict(
    run: str | Path | Run, source: Any, *, out: str | Path | None = None, **options: Unpack[PredictOptions]
) -> "pandas.DataFrame":
    """The rows of a file or a DataFrame, with `predicted` and `response`. `out` saves them too.

    The result's `attrs` name the prompt, and list the lines that were `skipped`, `unanswered` or `failed`.
    """
    import pandas

    file = OutputTable(out, _files(source)) if out else None
    with _opened(run, source, file, options) as job, closing(job.records()) as stream:
        records = list(stream)
    if file:
        file.write(job.columns, records)
    if isinstance(source, pandas.DataFrame):  # its index and types stay
        result = source.rename(columns=job.renamed)
        for column in job.added:
            result[column] = [record[column] for record in records]
    else:
        result = pandas.DataFrame(map(stored_values, records), columns=job.columns)
    first = job.predictor.chosen.response
    result.attrs = {"condition": first.condition, "target": first.target, "draw": first.draw}
    result.attrs |= job.predictor.gaps.lines()
    for sentence in job.predictor.gaps.sentences(job.rows.unit):
        log.warning("%s", sentence)
    return result


def predict_into(run: Path, source: str, out: Path, **options: Unpack[PredictOptions]) -> "Job":
    """`predict` for the command line: each row goes to the file, and none stays in memory."""
    file = OutputTable(out, _files(source))
    with _opened(run, source, file, options) as job, closing(job.records()) as stream:
        file.write(job.columns, stream)
    return job


@dataclass
class Job:
    """Rows, and what labels them."""

    rows: NewRows
    predictor: Predictor
    added: list[str]
    renamed: dict[str, str]  # the rows' own columns that have the name of an added one

    @property
    def columns(self) -> list[str]:
        return [self.renamed.get(column, column) for column in self.rows.columns] + self.added

    def records(self) -> Generator[Json, None, None]:
        for labelled in self.predictor.label(self.rows):
            cells = {self.renamed.get(column, column): cell for column, cell in labelled.row.cells.items()}
            yield cells | {column: getattr(labelled, column) for column in self.added}

    def outcome(self) -> list[str]:
        gaps = self.predictor.gaps
        labelled = self.rows.count - sum(map(len, gaps.lines().values()))
        usage = self.predictor.models.usage
        work = f"{counted(usage.requests, 'response')} came from the model, and any others from the cache."
        return [f"Labelled {labelled:,} of {counted(self.rows.count, 'row')}. {work}", *gaps.sentences(self.rows.unit)]


@contextmanager
def _opened(run: str | Path | Run, source: Any, out: OutputTable | None, options: PredictOptions) -> Iterator[Job]:
    """Check the prompt, the rows and the model, all before the first request."""
    refuse_unknown(options, PredictOptions.__optional_keys__)
    folder = find_folder(run)
    record = folder.read()
    chosen = pick_prompt(record, options.get("condition"), options.get("target"), choose=True, draw=options.get("draw"))
    prompt = servable(chosen)
    if prompt.prefix.compression:
        from selfinstruct.methods.compression.serving import with_its_fit

        folders = folder.path / COPIES, cache_folder(options.get("cache_dir")) / "compression"
        record.prefixes[chosen.response.prefix] = with_its_fit(prompt.prefix, folders)
    sources, name = sources_for(source, None, options.get("cache_dir"), options.get("encoding"))
    rows = NewRows(sources, name, prompt.layout.template.task)
    if out:
        out.check(rows.columns, (row.cells for row in rows))
    overrides = assigned(options.get("set"))
    manifest = record.manifest
    target, condition = chosen.response.place
    file = stored_target(manifest, target, condition, overrides, folder.path)
    (model,) = file.experiment.target
    helper = file.experiment.helper
    retrieval = None
    if record.retrieves(condition):
        retrieval = SavedRetrieval(manifest, condition, folder.pool(manifest), prompt, helper)
    with open_models(file, cast(Options, options)) as models:
        check_same_model("target", manifest.settings.target[target], models.backend(model), overrides)
        if helper and (measured := manifest.settings.conditions[condition].helper):
            check_same_model("helper", measured, models.backend(helper), overrides)
            log.info("%s is also asked, for each retrieved row that has no rationale yet.", helper.title)
        served = record.served_models().get(target)
        if served and not (names_another_model(overrides) or "target.base_url" in overrides):
            models.served.names[models.backend(model)] = served
        models.served.advice = "Run the experiment again to measure it, or accept it with --set target.model=NAME."
        models.served.verifies = names_another_model(overrides)
        log.info("Using %s. %s", chosen, _estimate(chosen, model, rows.items))
        added = ["predicted", "response"]
        if prompt.decide != "text":
            added.append("confidence")
        try:
            yield Job(rows, Predictor(chosen, model, models, retrieval), added, _renamed(rows, added))
        except RunError as error:
            advice = " Here that is --set budget.tokens=N or budget.money=N." if "`budget`" in str(error) else ""
            raise RunError(
                f"{error}{advice} No file was written. The cache has the responses so far, and the command carries on."
            ) from error


def _estimate(chosen: SavedPrompt, model: Model, items: int) -> str:
    """What the rows will take, if they are like the run's items."""
    responses = [row for row in chosen.record.responses if row.place == chosen.response.place]
    pricing = StoredModel(**model.model_dump(include={"price", "batch"}, exclude_none=True))
    costs = costs_of(responses, chosen.samples, pricing)
    requests = items * chosen.samples
    tokens = f" with about {requests * costs.prompt_tokens:,.0f} prompt tokens" if costs.prompt_tokens else ""
    price = "" if costs.cost_per_1000 is None else f", costing about {money(costs.cost_per_1000 * items / 1000)}"
    return f"That is {counted(requests, 'request')}{tokens}{price}, less any that are cached."


def _files(source: Any) -> list[Path]:
    return [Path(source).expanduser()] if isinstance(source, str | Path) else []


def _renamed(rows: NewRows, added: Sequence[str]) -> dict[str, str]:
    renamed = {}
    for column in added:
        name = column
        while name in rows.columns:
            name = f"input_{name}"
        if name != column:
            log.warning("%s has a column %r of its own, which is kept as %r.", rows.origin, column, name)
            renamed[column] = name
    return renamed
