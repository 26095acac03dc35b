"""`load` and `predict`: put a run's program to work on new items."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from selfinstruct.api.data import sources_for
from selfinstruct.api.failures import with_advice_to_resume
from selfinstruct.api.run import Run, find_folder
from selfinstruct.core.errors import RunError, counted, log
from selfinstruct.core.rows import Json
from selfinstruct.corpus.items import NewRows
from selfinstruct.corpus.tables.writing import OutputTable, stored_values
from selfinstruct.models.budget import cost
from selfinstruct.models.completer import Completer
from selfinstruct.reports.numbers import money
from selfinstruct.serving.deployment import Deployment, ServingOptions
from selfinstruct.serving.predicting import Gaps, label_rows
from selfinstruct.serving.router import Router

if TYPE_CHECKING:
    import pandas


def load(run: str | Path | Run, **options: Unpack[ServingOptions]) -> Router:
    """Load a run's prompt as a function that takes one item's inputs and returns the answer.

    `run` may also be a folder that `Router.save` wrote. Inputs and responses are not written to disk, unless
    `cache_dir` names a cache.
    """
    deployment = Deployment(find_folder(run).path, options, is_service=True)
    log.info("Using %s.", deployment)
    return Router(deployment, caches=bool(options.get("cache_dir")))


def predict(
    run: str | Path | Run,
    source: Any,
    *,
    out: str | Path | None = None,
    encoding: str | None = None,
    **options: Unpack[ServingOptions],
) -> "pandas.DataFrame":
    """Label the rows of a file or a DataFrame, adding the columns `predicted` and `response`. `out` also saves them.

    The result's `attrs` name the prompt, and list the lines that were `skipped`, `unanswered` or `failed`.
    """
    import pandas

    file = OutputTable(out, _files(source)) if out else None
    with _opened(run, source, file, encoding, options) as job, closing(job.records()) as stream:
        records = list(stream)
    if file:
        file.write(job.columns, records)
    if isinstance(source, pandas.DataFrame):  # its index and types stay
        result = source.rename(columns=job.renamed)
        for column in job.added:
            result[column] = [record[column] for record in records]
    else:
        result = pandas.DataFrame(map(stored_values, records), columns=job.columns)
    saved = job.deployment.saved
    result.attrs = {"condition": saved.condition, "target": saved.target, "draw": saved.draw}
    result.attrs |= job.gaps.lines()
    for sentence in job.gaps.sentences(job.rows.unit):
        log.warning("%s", sentence)
    return result


def predict_into(
    run: Path, source: str, out: Path, *, encoding: str | None, **options: Unpack[ServingOptions]
) -> "Job":
    """`predict` for the command line: each row goes to the file, and none stays in memory."""
    file = OutputTable(out, _files(source))
    with _opened(run, source, file, encoding, options) as job, closing(job.records()) as stream:
        file.write(job.columns, stream)
    return job


@dataclass
class Job:
    """One `predict` command: the rows to label, and the program and models that label them."""

    rows: NewRows
    deployment: Deployment
    models: Completer
    added: list[str]
    renamed: dict[str, str]  # the rows' own columns that have the name of an added one
    gaps: Gaps = field(default_factory=Gaps)

    @property
    def columns(self) -> list[str]:
        return [self.renamed.get(column, column) for column in self.rows.columns] + self.added

    def records(self) -> Generator[Json, None, None]:
        for row, prediction in label_rows(self.deployment, self.rows, self.models, self.gaps):
            cells = {self.renamed.get(column, column): cell for column, cell in row.cells.items()}
            yield cells | {column: getattr(prediction, column, None) for column in self.added}

    def outcome(self) -> list[str]:
        gaps = self.gaps
        labelled = self.rows.count - sum(map(len, gaps.lines().values()))
        usage = self.models.usage
        work = f"{counted(usage.requests, 'response')} came from the model, and any others from the cache."
        return [f"Labelled {labelled:,} of {counted(self.rows.count, 'row')}. {work}", *gaps.sentences(self.rows.unit)]


@contextmanager
def _opened(
    run: str | Path | Run, source: Any, out: OutputTable | None, encoding: str | None, options: ServingOptions
) -> Iterator[Job]:
    """Check the program, the rows and the model, all before the first request."""
    deployment = Deployment(find_folder(run).path, options, is_service=False)
    connection = deployment.connection
    sources, name = sources_for(source, None, options.get("cache_dir"), encoding)
    rows = NewRows(sources, name, deployment.program.task)
    if out:
        out.check(rows.columns, (row.cells for row in rows))
    with Completer(connection.engines) as models:
        connection.checked("target", "helper")
        if connection.helper:
            log.info(
                "The helper %s will write a rationale for each retrieved row that has none yet.",
                connection.helper.title,
            )
        log.info("Using %s. %s", deployment, _estimate(deployment, rows.items))
        added = ["predicted", "response"]
        if deployment.program.decide != "text":
            added.append("confidence")
        try:
            yield Job(rows, deployment, models, added, _renamed(rows, added))
        except RunError as error:
            raise RunError(f"{with_advice_to_resume(error)} No file was written.") from error


def _estimate(deployment: Deployment, items: int) -> str:
    """What the rows will take, if they are like the run's items."""
    model = deployment.connection.target
    one = deployment.saved.tokens
    tokens = price = ""
    if one:
        tokens = f" with about {items * one.prompt_tokens:,.0f} prompt tokens"
    if one and model.price:
        counts = one.prompt_tokens, one.completion_tokens, one.cached_tokens, one.cache_write_tokens
        price = f", costing about {money(items * cost(model.price, model.batch, *counts), model.price.currency)}"
    requests = counted(items * deployment.program.reader.samples, "request")
    return f"This will take {requests}{tokens}{price}, less any that are cached."


def _files(source: Any) -> list[Path]:
    return [Path(source).expanduser()] if isinstance(source, str | Path) else []


def _renamed(rows: NewRows, added: Sequence[str]) -> dict[str, str]:
    renamed = {}
    for column in added:
        name = column
        while name in rows.columns:
            name = f"input_{name}"
        if name != column:
            log.warning(
                "%s already has a column %r, so that column is renamed to %r in the output.", rows.origin, column, name
            )
            renamed[column] = name
    return renamed
