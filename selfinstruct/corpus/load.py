"""All the data of one experiment: its task, demonstration pool, development items and test items."""

import gc
import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from selfinstruct.core.errors import InputError, counted, listed, log
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import class_name, expected_columns, read_examples
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.split import split_examples
from selfinstruct.corpus.tables.table import Table
from selfinstruct.experiment.data import Data
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks import make_task
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.classification import Classification, label_key

MAX_INFERRED_LABELS = 500


@dataclass(frozen=True)
class Corpus:
    task: Task
    pool: list[Example]
    dev: list[Example]
    test: list[Example]  # the whole test split, whatever the limit
    items: list[Example]  # its first `limit` rows
    tested: set[str]  # the keys of `test`
    dropped: dict[str, dict[str, int]]  # source: cause: rows


def load_corpus(spec: TaskSpec, data: Data, sources: DataSources, pool_columns: Collection[str] = ()) -> Corpus:
    pool_source = data.source or data.demos or ""
    task = resolve_task(spec, sources, pool_source)
    dropped: dict[str, dict[str, int]] = {}

    def read(source: str | None, columns: Collection[str] = ()) -> list[Example]:
        if source is None:
            return []
        with _without_collector():
            reading = read_examples(sources.open(source, expected_columns(task)), task, columns)
        for drop in reading.drops():
            log.warning("%s: dropped %s.", reading.origin, drop)
        dropped[source] = {cause: len(lines) for cause, lines in reading.dropped.items()}
        return reading.examples

    pool = read(pool_source, pool_columns)
    if data.source:
        parts = split_examples(pool, data.split, stratified=bool(task.labels))
        pool, dev, test = parts["demos"], parts["dev"], parts["test"]
        if not test:
            raise InputError(f"{data.source}: too few rows or clusters to leave any for the test split.")
    else:
        dev, test = read(data.dev), read(data.test)

    tested = {example.key for example in test}
    held_out = tested | {example.key for example in dev}
    kept = [example for example in pool if example.key not in held_out]
    overlap = len(pool) - len(kept)
    if overlap:
        log.warning("%s: left %s out of the pool, as they are test items too.", pool_source, counted(overlap, "row"))
        dropped[pool_source]["also a test item"] = overlap
    untested = [example for example in dev if example.key not in tested]
    overlap = len(dev) - len(untested)
    if data.dev and overlap:
        log.warning("%s: left out %s that are test items too.", data.dev, counted(overlap, "development row"))
    return Corpus(task, kept, untested, test, test[: data.limit], tested, dropped)


@contextmanager
def _without_collector() -> Iterator[None]:
    """Pause the garbage collector. Rows hold no cycles, and searching half a million of them is slow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def resolve_task(spec: TaskSpec, sources: DataSources, source: str) -> Task:
    """The task, with the data's own classes where the experiment lists none."""
    if spec.kind == "classification" and spec.inputs and not spec.labels and not spec.options:
        names = (spec.label,) if spec.label else ("label", *Classification.synonyms["label"])
        table = sources.open(source, [*spec.inputs, *names])
        labels = labels_in(table, table.require(names, "Name the column of labels in `task.label`."))
        spec = spec.model_copy(update={"labels": {label: [] for label in labels}})
    return make_task(spec)


def labels_in(table: Table, column: str) -> list[str]:
    if column in table.class_names:
        return table.class_names[column]
    labels = distinct_labels(class_name(table, column, table.text(*row, column)) for row in table.rows)
    labels = [label for label in labels if label != column]
    if not 2 <= len(labels) <= MAX_INFERRED_LABELS:
        raise InputError(
            f"{table.origin}: {column!r} has {counted(len(labels), 'distinct value')} ({listed(labels, 3)}), "
            f"and a column of labels has 2 to {MAX_INFERRED_LABELS}. Name another column, or list `task.labels`."
        )
    if "-1" in labels and {"0", "1"} <= set(labels):
        raise InputError(
            f"{table.origin}: -1 in {column!r} may be a class or mean 'no label'. List the classes in `task.labels`."
        )
    return labels


def distinct_labels(cells: Iterable[str]) -> list[str]:
    """Each label once, in its most frequent spelling."""
    spellings: dict[str, str] = {}
    for cell, _ in sorted(Counter(cells).items(), key=lambda pair: (-pair[1], pair[0].swapcase())):
        key = label_key(cell)
        if key not in ("", "-"):
            spellings.setdefault(key, key if key.lstrip("-").isdecimal() else " ".join(cell.split()))
    if any(not key.lstrip("-").isdecimal() for key in spellings):
        spellings.pop("-1", None)
    return [spellings[key] for key in sorted(spellings)]


def fingerprint(examples: Iterable[Example]) -> str:
    """A hash of the examples' content, whatever the file's format and order."""
    total = 0
    for example in examples:
        row = "\0".join((*example.inputs.values(), *example.options, example.label, example.rationale or ""))
        total += int.from_bytes(hashlib.sha256(row.encode(errors="replace")).digest())
    return f"{total % 2**256:064x}"
