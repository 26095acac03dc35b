"""An experiment with its data read. No model is involved yet."""

from dataclasses import dataclass
from functools import cached_property

from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.files import cache_folder, data_folder
from selfinstruct.corpus.load import Corpus, fingerprint, load_corpus
from selfinstruct.corpus.locate import DataSources
from selfinstruct.experiment.condition import RationaleColumn
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.lineup import targets_of
from selfinstruct.experiment.load import Loaded
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Experiment
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.wording import Wordings
from selfinstruct.runs.options import Options
from selfinstruct.tasks.base import Task

MAX_REQUESTS = 5_000_000
MAX_SLICES = 100


@dataclass(frozen=True)
class Study:
    loaded: Loaded
    corpus: Corpus
    pool: Pool
    wordings: Wordings

    @property
    def experiment(self) -> Experiment:
        return self.loaded.experiment

    @property
    def variants(self) -> list[Variant]:
        return self.loaded.grid.variants

    @property
    def task(self) -> Task:
        return self.corpus.task

    @cached_property
    def targets(self) -> dict[str, Model]:
        return targets_of(self.loaded)

    @cached_property
    def warnings(self) -> list[str]:
        """What a reader of its results should know about the experiment itself."""
        classes = len(self.task.labels)
        drawn = [variant for variant in self.variants if variant.condition.choose == "random"]
        few = [variant.name for variant in drawn if 0 < (variant.condition.examples or 0) < classes]
        if not few:
            return []
        return [
            f"A draw cannot show all {classes} classes in {listed(few)}, and a class that is not shown is seldom "
            "answered. Use more `examples`, or `choose: similar`."
        ]

    @cached_property
    def pool_fingerprint(self) -> str:
        return fingerprint(self.corpus.pool)


def open_study(loaded: Loaded, options: Options) -> Study:
    """Read the data, and refuse a template that cannot show it."""
    cache_dir = cache_folder(options.get("cache_dir"))
    sources = DataSources(data_folder(options.get("data_dir")), cache_dir, loaded.locate, loaded.frames)
    corpus = load_corpus(loaded.experiment.task, loaded.experiment.data, sources, _pool_columns(loaded))
    wordings = Wordings(corpus.task, loaded.locate)
    for variant in loaded.grid.variants:
        with loaded.errors_at(variant):
            wordings.of(variant.condition).render("item", corpus.items[0])
    _check_size(loaded, corpus)
    study = Study(loaded, corpus, Pool(corpus.pool, corpus.task.labels), wordings)
    for warning in study.warnings:
        log.warning("%s", warning)
    return study


def _check_size(loaded: Loaded, corpus: Corpus) -> None:
    experiment = loaded.experiment
    samples = sum(variant.condition.samples for variant in loaded.grid.variants)
    requests = max(1, len(experiment.target)) * samples * len(experiment.seeds) * len(corpus.items)
    if requests > MAX_REQUESTS:
        raise InputError(
            f"{loaded.origin}: targets × conditions × samples × seeds × items come to {requests:,} requests, "
            f"and the limit is {MAX_REQUESTS:,}. Lower one of them, such as with --limit."
        )
    for column in experiment.data.slices:
        values = {(item.columns or {})[column] for item in corpus.test}
        if len(values) > MAX_SLICES:
            raise InputError(
                f"{loaded.origin}: data.slices: {column!r} has {len(values):,} values, and the limit is {MAX_SLICES}."
            )


def _pool_columns(loaded: Loaded) -> set[str]:
    """The pool's further columns that conditions take their rationales from."""
    columns = set()
    for variant in loaded.grid.variants:
        source = variant.condition.rationale
        if isinstance(source, RationaleColumn) and source.column and not source.file:
            columns.add(source.column)
    return columns
