"""`data`: how a source is read. And `list`: what there is to run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfinstruct.api.summary import Rows, Summary, frame
from selfinstruct.core.decoding import check_encoding
from selfinstruct.core.errors import counted
from selfinstruct.core.files import cache_folder, data_folder
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import LabelledRows, expected_columns
from selfinstruct.corpus.guess.task import LIKELY_COLUMNS, guess_task
from selfinstruct.corpus.known import KNOWN_SETS
from selfinstruct.corpus.load import resolve_task, with_known_defaults
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.response_task import DescribedTask
from selfinstruct.experiment.data import Data
from selfinstruct.experiment.load import load, shipped_experiments, task_spec
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.reports.tables import Document, TextTable
from selfinstruct.tasks import TASKS

if TYPE_CHECKING:
    import pandas

TaskName = str | Path | Mapping[str, Any]


class Examples(Summary):
    """The result of `data`. Its `summary` counts the examples of each label."""

    records: Rows
    """Each example's fields, label and rationale."""
    dropped: dict[str, list[int]]
    """The lines that were dropped, by cause."""

    @property
    def examples(self) -> "pandas.DataFrame":
        return frame(self.records)


def sources_for(
    source: Any, data_dir: str | Path | None, cache_dir: str | Path | None, encoding: str | None = None
) -> tuple[DataSources, str]:
    """The data sources to open `source` with, and its name there.

    It may be a path, a data set's name, a DataFrame or a Dataset.
    """
    if encoding is not None:
        check_encoding(encoding)
    name = str(source) if isinstance(source, str | Path) else f"<{type(source).__name__}>"
    frames = {} if isinstance(source, str | Path) else {name: source}
    return DataSources(data_folder(data_dir), cache_folder(cache_dir), frames=frames, encoding=encoding), name


def described_task(task: TaskName) -> DescribedTask:
    """The task that a name, a mapping, a known set or an experiment file describes."""
    sources = DataSources(data_folder(None), cache_folder(None))
    if isinstance(task, str) and task in KNOWN_SETS and task not in TASKS:
        spec, settings = TaskSpec(kind="nli"), Data(source=task)
    elif isinstance(task, Mapping) or not Path(task).is_file():
        return DescribedTask(task_spec(task))
    else:
        loaded = load(task)
        spec, settings = loaded.experiment.task, loaded.experiment.data
        sources = replace(sources, locate=loaded.locate, encoding=settings.encoding)
    spec, settings = with_known_defaults(spec, settings, sources)
    test = settings.source or settings.test or ""
    return DescribedTask(spec, settings.drop_labels, sources, settings.demos or test, test)


def data(
    source: Any,
    *,
    task: TaskName | None = None,
    encoding: str | None = None,
    data_dir: str | Path | None = None,
    cache_dir: str | Path | None = None,
) -> Examples:
    """Show how a source is read.

    `task` is a task's name, its mapping, or an experiment file that describes it. Left out, it is guessed.
    """
    sources, name = sources_for(source, data_dir, cache_dir, encoding)
    known = sources.known(name)
    if known and name in KNOWN_SETS:
        name = f"{name}:{known.test}"
    if task:
        described = described_task(task)
        spec, drop_labels = described.spec, described.drop_labels
        if described.sources:
            sources = replace(sources, encoding=encoding or described.sources.encoding)
    elif known:
        spec, drop_labels = known.spec, known.faulty_labels
    else:
        guess = guess_task(sources.open(name, LIKELY_COLUMNS), may_assume=True)
        spec, drop_labels = guess.task, guess.drop_labels
    resolved = resolve_task(spec, sources, name, drop_labels)
    rows = LabelledRows(sources.open(name, expected_columns(resolved)), resolved, drop_labels=drop_labels)
    rows.warn_of_drops()

    counts = Counter(example.label for example in rows.examples)
    labels = [(label, counts[label]) for label in resolved.labels] or counts.most_common(10)
    title = f"{rows.table.origin}: {rows.table.format}"
    tables = [
        TextTable(title, ["field", "column"], [*map(list, rows.roles().items())], 2),
        TextTable(f"Labels ({spec.kind})", ["label", "rows"], [[label, f"{count:,}"] for label, count in labels]),
    ]
    with_rationale = sum(bool(example.rationale) for example in rows.examples)
    notes = [f"{counted(len(rows.examples), 'example')}, {with_rationale:,} with a rationale."]
    notes += [f"Dropped {drop}." for drop in rows.drops()] or ["No row was dropped."]
    result = Examples([{"label": label, "rows": count} for label, count in labels], Document(name, tables, notes))
    result.dropped = rows.dropped
    result.records = list(map(_record, rows.examples))
    return result


def _record(example: Example) -> dict[str, Any]:
    options = {"options": list(example.options)} if example.options else {}
    return {**example.inputs, **options, "label": example.label, "rationale": example.rationale}


def list_experiments() -> Summary:
    """The shipped experiments. The printed form also lists the known data sets."""
    about = {name: load(path).experiment.description for name, path in shipped_experiments().items()}
    sets = [[name, known.credit, ", ".join(known.splits)] for name, known in KNOWN_SETS.items()]
    tables = [
        TextTable("Experiments", ["name", "what it asks"], [*map(list, about.items())], 2),
        TextTable("Data sets", ["name", "by", "splits"], sets, 3),
    ]
    return Summary([{"name": name, "description": text} for name, text in about.items()], Document("Shipped", tables))
