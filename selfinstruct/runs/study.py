"""An experiment with its data read and its demonstrations drawn. No model is involved yet."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import urlsplit

from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.files import cache_folder, data_folder
from selfinstruct.core.types import Example
from selfinstruct.corpus.load import load_corpus
from selfinstruct.corpus.locate import DataSources
from selfinstruct.experiment.condition import RationaleColumn
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.load import ExperimentSource, Loaded, load, parse_overrides
from selfinstruct.experiment.model import Model
from selfinstruct.models.backend import Permissions
from selfinstruct.models.completer import Completer
from selfinstruct.models.workers import Cluster
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.wording import Wording, template_text


class Options(TypedDict, total=False):
    """What `run`, `plan` and `rationales` all take. Each is the flag of the same name."""

    target: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
    helper: str | Mapping[str, Any] | None
    limit: int | None
    data_dir: str | Path | None
    cache_dir: str | Path | None
    set: Mapping[str, Any] | Sequence[str] | None
    allow_host: str | Sequence[str] | None
    trust_remote_code: bool
    workers: int | None
    ray_address: str | None


def _strings(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def load_with(source: ExperimentSource, options: Options) -> Loaded:
    for name in options.keys() - Options.__optional_keys__:
        raise TypeError(f"unknown argument {name!r}. {suggest(name, sorted(Options.__optional_keys__))}")
    flags = {"target": options.get("target"), "helper": options.get("helper"), "data.limit": options.get("limit")}
    given = options.get("set")
    assigned = dict(given) if isinstance(given, Mapping) else parse_overrides(_strings(given))
    return load(source, {key: value for key, value in flags.items() if value is not None} | assigned)


class Study:
    def __init__(self, source: ExperimentSource | Loaded, options: Options) -> None:
        self.options = options
        self.loaded = source if isinstance(source, Loaded) else load_with(source, options)
        self.experiment, self.variants = self.loaded.experiment, self.loaded.grid.variants
        self.cache_dir = cache_folder(options.get("cache_dir"))

        sources = DataSources(
            data_folder(options.get("data_dir")), self.cache_dir, self.loaded.locate, self.loaded.frames
        )
        origins = (variant.condition.rationale for variant in self.variants)
        columns = {o.column for o in origins if isinstance(o, RationaleColumn) and o.column and not o.file}
        self.corpus = load_corpus(self.experiment.task, self.experiment.data, sources, columns)
        self.task = self.corpus.task

        self.pool = Pool(self.corpus.pool, self.task.labels)
        self._wordings: dict[str | None, Wording] = {}
        self.draws: dict[tuple[str, int], list[Example]] = {}
        for variant in self.variants:
            with self.blaming(variant):
                self.wording(variant).render("item", self.corpus.items[0])
                for seed in self.experiment.seeds:
                    self.draws[variant.name, seed] = self.pool.draw(variant.condition, seed)

    @contextmanager
    def blaming(self, variant: Variant) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.loaded.origin}: condition {variant.name}: {error}") from error

    def wording(self, variant: Variant) -> Wording:
        if (own := variant.condition.template) not in self._wordings:
            texts = (template_text(written, self.loaded.locate) for written in (self.experiment.task.template, own))
            self._wordings[own] = Wording(self.task, *texts)
        return self._wordings[own]

    def targets(self) -> dict[str, Model]:
        """By their names in tables."""
        if not self.experiment.target:
            raise InputError(f"{self.loaded.origin}: {_unnamed('target')}")
        named: dict[str, Model] = {}
        for position, model in enumerate(self.experiment.target, start=1):
            named[f"{model.title} #{position}" if model.title in named else model.title] = self._located(model)
        return named

    def helper(self, variant: Variant) -> Model:
        if not (model := variant.condition.helper or self.experiment.helper):
            raise InputError(_unnamed("helper"))
        return self._located(model)

    def _located(self, model: Model) -> Model:
        """A model's folder, like any path in the file, is relative to the file."""
        folder = self.loaded.locate(model.model)
        if model.backend not in ("auto", "transformers", "vllm") or not (folder / "config.json").exists():
            return model
        return model.model_copy(update={"model": str(folder.resolve()), "name": model.title})

    def completer(self) -> Completer:
        options = self.options
        allowed = [*_strings(options.get("allow_host")), *os.environ.get("SELFINSTRUCT_ALLOW_HOSTS", "").split(",")]
        # A URL that the user typed is their own choice.
        allowed += [url for url in self._base_urls() if url in {text.rstrip("/") for text in self.loaded.typed_by_user}]
        hosts = frozenset(urlsplit(host if "//" in host else f"//{host.strip()}").hostname or "" for host in allowed)
        permissions = Permissions(hosts, options.get("trust_remote_code", False))
        workers, address = options.get("workers"), options.get("ray_address")
        if workers is not None and workers < 1:
            raise InputError("--workers: give 1 or more.")
        cluster = Cluster(workers or 1, address) if workers or address else None
        budget = self.experiment.budget
        for model in (
            model for model in self._models() if budget.money and model.backend == "openai" and not model.price
        ):
            raise InputError(f"{self.loaded.origin}: budget.money needs a `price` for {model.title}.")
        return Completer(self.cache_dir, permissions, budget, cluster)

    def _models(self) -> list[Model]:
        helpers = [self.experiment.helper, *(variant.condition.helper for variant in self.variants)]
        return [*self.experiment.target, *filter(None, helpers)]

    def _base_urls(self) -> list[str]:
        return [model.base_url for model in self._models() if model.base_url]


def _unnamed(role: str) -> str:
    return (
        f"no {role} model is named. Pass --{role} openai:MODEL for an API model (with OPENAI_API_KEY set), "
        f"--{role} auto:OWNER/NAME for a local one, or set `{role}:` in the file."
    )
