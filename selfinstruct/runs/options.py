"""What the user adds to an experiment file: overrides, folders, permissions and workers."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import urlsplit

from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.files import cache_folder
from selfinstruct.experiment.lineup import all_models
from selfinstruct.experiment.load import ExperimentSource, Loaded, load, parse_overrides
from selfinstruct.models.backend import Permissions
from selfinstruct.models.completer import Completer
from selfinstruct.models.workers import Cluster


class Options(TypedDict, total=False):
    """What every function that takes an experiment accepts. Each is the flag of the same name."""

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


def load_with(source: ExperimentSource, options: Options) -> Loaded:
    """The experiment, with the user's overrides."""
    refuse_unknown(options, Options.__optional_keys__)
    flags = {"target": options.get("target"), "helper": options.get("helper"), "data.limit": options.get("limit")}
    overrides = {key: value for key, value in flags.items() if value is not None}
    return load(source, overrides | assigned(options.get("set")))


def refuse_unknown(options: Mapping[str, object], known: Collection[str]) -> None:
    unknown = sorted(name for name in options if name not in known)
    if unknown:
        raise TypeError(f"unknown argument {unknown[0]!r}. {suggest(unknown[0], sorted(known))}")


def assigned(given: Mapping[str, Any] | Sequence[str] | None) -> dict[str, Any]:
    """The values that `set` gives, by their keys' paths."""
    return dict(given) if isinstance(given, Mapping) else parse_overrides(_strings(given))


def open_models(loaded: Loaded, options: Options) -> Completer:
    """The way to the experiment's models, within what the user allows."""
    permissions = Permissions(_allowed_hosts(loaded, options), options.get("trust_remote_code", False))
    budget = loaded.experiment.budget
    unpriced = [model for model in all_models(loaded) if model.backend == "openai" and not model.price]
    if budget.money and unpriced:
        raise InputError(f"{loaded.origin}: budget.money needs a `price` for {unpriced[0].title}.")
    return Completer(cache_folder(options.get("cache_dir")), permissions, budget, _cluster(options))


def _allowed_hosts(loaded: Loaded, options: Options) -> frozenset[str]:
    allowed = _strings(options.get("allow_host")) + os.environ.get("SELFINSTRUCT_ALLOW_HOSTS", "").split(",")
    # A URL that the user typed is their own choice.
    typed = {text.rstrip("/") for text in loaded.typed_by_user}
    allowed += [model.base_url for model in all_models(loaded) if model.base_url and model.base_url in typed]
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
