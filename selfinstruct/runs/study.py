"""The context that every stage of a run is given: the experiment, its data and its models."""

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypedDict
from urllib.parse import urlsplit

from selfinstruct.analysis.measures import check_measure
from selfinstruct.analysis.plan import family_of
from selfinstruct.core.errors import InputError, collecting_warnings, listed, suggest, warn
from selfinstruct.core.files import cache_folder, data_folder
from selfinstruct.core.types import Example, Place
from selfinstruct.corpus.load import fingerprint, load_corpus
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.split import shuffled_clusters
from selfinstruct.experiment.condition import RationaleColumn
from selfinstruct.experiment.load import ExperimentFile, ExperimentSource, assigned, load
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Budget
from selfinstruct.models import is_local
from selfinstruct.models.backend import Permissions
from selfinstruct.models.completer import Completer
from selfinstruct.models.engines import Engines
from selfinstruct.models.workers import Cluster
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.rationales import Demonstrator
from selfinstruct.prompting.retrieval import Retriever
from selfinstruct.prompting.template import PromptTemplates
from selfinstruct.runs.evaluate import Evaluator
from selfinstruct.runs.kept import Kept

MAX_REQUESTS = 5_000_000
MAX_SLICES = 100
_MOST_HELD_OUT = 500  # rows of the pool, for a search that has no development split


class ModelOptions(TypedDict, total=False):
    """What every function that calls a model accepts. Each is the flag of the same name."""

    cache_dir: str | Path | None
    set: Mapping[str, Any] | Sequence[str] | None
    allow_host: str | Sequence[str] | None
    trust_remote_code: bool
    workers: int | None
    ray_address: str | None


class Options(ModelOptions, total=False):
    """What every function that takes an experiment accepts. Each is the flag of the same name."""

    target: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
    helper: str | Mapping[str, Any] | None
    limit: int | None
    data_dir: str | Path | None
    fresh: bool


class Study:
    """An experiment with its data and models. Building one calls no model, and leaving its `with` block frees them."""

    def __init__(self, file: ExperimentFile, options: Options, kept: Kept | None = None) -> None:
        self.file = file
        self.kept = kept or Kept()
        self.options = options
        self.experiment = file.experiment
        self.variants = file.grid.variants
        cache_dir = cache_folder(options.get("cache_dir"))
        sources = DataSources(data_folder(options.get("data_dir")), cache_dir, file.locate, file.frames)
        self.warnings: list[str] = []
        # A row that a condition names stays in the pool, wherever the split would put it.
        self.fixed_ids = {name for variant in self.variants for name in variant.condition.fixed_ids or ()}
        placed = replace(self.kept.rows, demos={*self.kept.rows.demos, *self.fixed_ids})
        with collecting_warnings(self.warnings):
            columns = self._rationale_columns()
            self.corpus = load_corpus(self.experiment.task, self.experiment.data, sources, columns, placed)
            self._warn_of_unshown_classes()
        self.task = self.corpus.task
        self.pool = Pool(self.corpus.pool, self.task.labels)
        self.retrievers: dict[str | None, Retriever] = {}  # by embedding model. All its designs have one pool
        self.templates = PromptTemplates(self.task, file.locate)
        self._check()

    def __enter__(self) -> Self:
        self._open = ExitStack()
        file = self.file
        engines = open_engines(file.models(), self.experiment.budget, file.typed_by_user, file.origin, self.options)
        self.models = self._open.enter_context(Completer(engines))
        self.evaluator = Evaluator(self.models, self.options.get("fresh", False))
        if grader := file.grader():
            from selfinstruct.prompting.grader import Grader

            self.evaluator.grader = Grader(self.models, grader, self.task, self.task.spec.rubric)
        self._open.enter_context(collecting_warnings(self.warnings))
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def with_file(self, file: ExperimentFile) -> Self:
        """A study of other conditions, which shares this one's data and its open models."""
        other = copy.copy(self)
        other.file, other.experiment, other.variants = file, file.experiment, file.grid.variants
        other.demonstrator = Demonstrator(file, self.templates, other.variants)
        return other

    def hold_out_development(self) -> None:
        """Move up to a third of the pool, in whole clusters, to the development split."""
        room = min(len(self.corpus.pool) // 3, _MOST_HELD_OUT)
        dev: list[Example] = []
        for cluster in shuffled_clusters(self.corpus.pool):
            if len(dev) + len(cluster) <= room and self.fixed_ids.isdisjoint(row.id for row in cluster):
                dev += cluster
        keys = {row.key for row in dev}
        self.corpus = replace(self.corpus, dev=dev, pool=[row for row in self.corpus.pool if row.key not in keys])
        self.pool = Pool(self.corpus.pool, self.task.labels)

    @cached_property
    def targets(self) -> dict[str, Model]:
        return self.file.targets()

    @property
    def family(self) -> list[tuple[Place, Place]]:
        """The family of comparisons that the experiment asks for, which share one error rate."""
        grid = self.file.grid
        return family_of(self.targets, [*grid.baselines.items(), *grid.contrasts], grid.target_contrasts)

    @cached_property
    def demonstrator(self) -> Demonstrator:
        return Demonstrator(self.file, self.templates, self.variants)

    @cached_property
    def pool_fingerprint(self) -> str:
        """The pool's hash.

        A resumed run keeps the stored one, since an earlier release's split cannot be reproduced.
        """
        return self.kept.pool_hash if self.kept.pool_hash and self.corpus.split else fingerprint(self.corpus.pool)

    def _rationale_columns(self) -> set[str]:
        """The pool's further columns that conditions take their rationales from."""
        sources = [variant.condition.rationale for variant in self.variants]
        named = [source for source in sources if isinstance(source, RationaleColumn)]
        return {source.column for source in named if source.column and not source.file}

    def _check(self) -> None:
        """Refuse a template that cannot show the data, and a run of absurd size."""
        for variant in self.variants:
            with self.file.errors_at(variant):
                self.templates.of(variant.condition).render("item", self.corpus.items[0])
                if variant.condition.size and not all(example.label for example in self.corpus.pool):
                    raise InputError("the data has no references to show. Name `task.label`, or set `examples: 0`.")
        experiment = self.experiment
        check_measure(experiment.measure, self.task.labels, self.corpus.items, f"{self.file.origin}: measure")
        samples = sum(variant.condition.samples for variant in self.variants)
        requests = max(1, len(experiment.target)) * samples * len(experiment.seeds) * len(self.corpus.items)
        if requests > MAX_REQUESTS:
            raise InputError(
                f"{self.file.origin}: targets × conditions × samples × seeds × items come to {requests:,} requests, "
                f"and the limit is {MAX_REQUESTS:,}. Lower one of them, such as with --limit."
            )
        for column in experiment.data.slices:
            values = len({(item.columns or {})[column] for item in self.corpus.test})
            if values > MAX_SLICES:
                raise InputError(
                    f"{self.file.origin}: data.slices: {column!r} has {values:,} values, and the limit is {MAX_SLICES}."
                )

    def _warn_of_unshown_classes(self) -> None:
        classes = len(self.corpus.task.labels)
        drawn = [variant for variant in self.variants if variant.condition.choose == "random"]
        few = [variant.name for variant in drawn if 0 < (variant.condition.examples or 0) < classes]
        if few:
            warn(
                f"A draw cannot show all {classes} classes in {listed(few)}, and a class that is not shown is seldom "
                "answered. Use more `examples`, or `choose: similar`."
            )


def load_with(source: ExperimentSource, options: Options) -> ExperimentFile:
    """The experiment, with the user's overrides."""
    refuse_unknown(options, Options.__optional_keys__)
    flags = {"target": options.get("target"), "helper": options.get("helper"), "data.limit": options.get("limit")}
    overrides = {key: value for key, value in flags.items() if value is not None}
    return load(source, overrides | assigned(options.get("set")))


def refuse_unknown(options: Mapping[str, object], known: Collection[str]) -> None:
    unknown = sorted(name for name in options if name not in known)
    if unknown:
        raise TypeError(f"unknown argument {unknown[0]!r}. {suggest(unknown[0], sorted(known))}")


def open_engines(
    models: Sequence[Model], budget: Budget, typed: Collection[str], origin: str, options: Options
) -> Engines:
    """The engines for these models, within the user's permissions.

    `typed` has the values that the user gave directly.
    """
    permissions = Permissions(_allowed_hosts(models, typed, options), options.get("trust_remote_code", False))
    _check_prices(models, budget, origin)
    return Engines(cache_folder(options.get("cache_dir")), permissions, budget, _cluster(options))


def _check_prices(models: Sequence[Model], budget: Budget, origin: str) -> None:
    named = {model.price.currency: model for model in models if model.price and model.price.currency}
    if len(named) > 1:
        priced = listed(f"{model.title} in {currency}" for currency, model in named.items())
        raise InputError(f"{origin}: costs are added up, so give each `price` in one currency. It has {priced}.")
    unpriced = [model for model in models if not model.price]
    if len(unpriced) < len(models):  # where other models have a price, a local one counts as free
        unpriced = [model for model in unpriced if not is_local(model)]
    if budget.money and unpriced:
        raise InputError(f"{origin}: budget.money needs a `price` for {unpriced[0].title}.")


def _allowed_hosts(models: Sequence[Model], typed: Collection[str], options: Options) -> frozenset[str]:
    allowed = _strings(options.get("allow_host")) + os.environ.get("SELFINSTRUCT_ALLOW_HOSTS", "").split(",")
    # A URL that the user typed is their own choice.
    typed = {text.rstrip("/") for text in typed}
    allowed += [model.base_url for model in models if model.base_url and model.base_url in typed]
    urls = [host if "//" in host else f"//{host.strip()}" for host in allowed]
    return frozenset(urlsplit(url).hostname or "" for url in urls)


def _cluster(options: Options) -> Cluster | None:
    workers = options.get("workers")
    address = options.get("ray_address")
    if workers is not None and workers < 1:
        raise InputError("--workers: give 1 or more.")
    return Cluster(workers or 1, address) if workers or address else None


def _strings(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())
