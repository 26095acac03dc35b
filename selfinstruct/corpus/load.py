"""All the data of one experiment: its task, demonstration pool, development items and test items."""

import gc
import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from selfinstruct.core.errors import InputError, counted, warn
from selfinstruct.core.types import Example
from selfinstruct.corpus.classes import classes_in
from selfinstruct.corpus.examples import LabelledRows, expected_columns
from selfinstruct.corpus.leakage import leaking_inputs
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.split import Placed, rearranged, sample, split_examples
from selfinstruct.experiment.data import Data
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks import make_task
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.classification import Classification


@dataclass(frozen=True)
class Corpus:
    task: Task
    pool: list[Example]
    dev: list[Example]
    test: list[Example]  # the whole test split, whatever the limit
    items: list[Example]  # a random sample of `limit` of them, in the file's order
    tested: set[str]  # the keys of `test`
    dropped: dict[str, dict[str, int]]  # source: cause: rows
    split: dict[str, int] | None  # where one source was divided: the rows that `demos` and `test` got
    source: Sequence[Example]  # all the rows of such a source


def load_corpus(
    spec: TaskSpec, data: Data, sources: DataSources, pool_columns: Collection[str] = (), placed: Placed | None = None
) -> Corpus:
    placed = placed or Placed()
    spec, data = with_known_defaults(spec, data, sources)
    sources = replace(sources, encoding=data.encoding)
    pool_source = data.source or data.demos or data.test or ""
    task = resolve_task(spec, sources, pool_source, data.drop_labels)
    dropped: dict[str, dict[str, int]] = {}

    def read(source: str | None, columns: Collection[str] = ()) -> list[Example]:
        if source is None:
            return []
        with _without_collector():
            rows = LabelledRows(sources.open(source, expected_columns(task)), task, columns, data.drop_labels)
        rows.warn_of_drops()
        dropped[source] = {cause: len(lines) for cause, lines in rows.dropped.items()}
        return rows.examples

    examples: list[Example] = []
    sizes = None
    if data.source:
        examples = read(data.source, [*pool_columns, *data.slices])
        parts = split_examples(examples, data.split, stratified=bool(task.labels))
        parts = rearranged(parts, placed)
        pool, dev, test = parts["demos"], parts["dev"], parts["test"]
        sizes = {"demos": len(pool), "test": len(test)}
        if not test:
            raise InputError(
                f"{data.source}: too few rows or clusters to leave any for the test split. Add rows with other texts."
            )
    else:
        pool = read(data.demos, pool_columns)
        dev = read(data.dev)
        test = read(data.test, data.slices)
    for name, how in leaking_inputs(task, test).items():
        warn(f"The input {name!r} {how}, so a model may just copy it. If so, take it out of `task.inputs`.")
    if cause := task.why_unscorable([example.label for example in test]):
        warn(cause)

    tested = {example.key for example in test}
    held_out = tested | {example.key for example in dev}
    kept = [example for example in pool if example.key not in held_out]
    overlap = len(pool) - len(kept)
    if overlap:
        warn(f"{pool_source}: left {counted(overlap, 'row')} out of the pool, as they are also test items.")
        dropped[pool_source]["also a test item"] = overlap
    untested = [example for example in dev if example.key not in tested]
    overlap = len(dev) - len(untested)
    if data.dev and overlap:
        warn(f"{data.dev}: left out {counted(overlap, 'development row')} that are test items too.")
    return Corpus(task, kept, untested, test, sample(test, data.limit, placed.items), tested, dropped, sizes, examples)


def with_known_defaults(spec: TaskSpec, data: Data, sources: DataSources) -> tuple[TaskSpec, Data]:
    """Fill in what a known set brings: its task, unless the experiment describes one, and its own splits."""
    known = sources.known(data.source or data.test or "")
    if not known:
        return spec, data
    if spec.kind == "nli" and not spec.inputs:  # the default, or keys that only adjust it
        spec = known.spec.model_copy(update=spec.model_dump(exclude_defaults=True, exclude={"kind"}))
    data = data.model_copy(update={"drop_labels": [*data.drop_labels, *known.faulty_labels]})
    if not data.source or ":" in data.source:
        return spec, data
    test = f"{data.source}:{known.test}"
    if not known.demos:
        return spec, data.model_copy(update={"source": test})
    if "split" in data.model_fields_set:
        raise InputError(
            f"data.split: {data.source} comes already split. To divide one of its splits further, name that split as "
            f"the source: {test}."
        )
    return spec, data.model_copy(update={"source": None, "demos": f"{data.source}:{known.demos}", "test": test})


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


def resolve_task(spec: TaskSpec, sources: DataSources, source: str, drop_labels: Collection[str] = ()) -> Task:
    """The task, with the data's own classes where the experiment lists none."""
    if spec.kind == "classification" and spec.inputs and not spec.labels and not spec.options:
        names = (spec.label,) if spec.label else ("label", *Classification.synonyms["label"])
        table = sources.open(source, [*spec.inputs, *names])
        column = table.require(names, "Name the column of labels in `task.label`.")
        spec = spec.model_copy(update={"labels": classes_in(table, column, drop_labels)})
    return make_task(spec)


def fingerprint(examples: Iterable[Example]) -> str:
    """A hash of the examples' content, whatever the file's format and order."""
    total = 0
    for example in examples:
        row = "\0".join((*example.inputs.values(), *example.options, example.label, example.rationale or ""))
        total += int.from_bytes(hashlib.sha256(row.encode(errors="replace")).digest())
    return f"{total % 2**256:064x}"
