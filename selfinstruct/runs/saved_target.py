"""A finished run's models, opened again from its folder."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from selfinstruct.core.errors import InputError, log
from selfinstruct.core.manifest import Manifest, ModelSettings
from selfinstruct.core.rows import Json
from selfinstruct.core.text import differences
from selfinstruct.experiment.load import ExperimentFile, load
from selfinstruct.experiment.model import FOREIGN_KEYS, Model
from selfinstruct.models.backend import Backend

_PROMPT_KEYS = ("format", "demos_as", "generation")  # a model's keys that a stored prompt has already taken in
_UNUSED: Json = {"data": {"source": "-"}, "conditions": {"-": {}}}  # keys that an experiment must have
_KEY_BEHIND = {"endpoint": "base_url"}  # where a part of an identity is set under another name


def stored_target(
    manifest: Manifest, target: str, condition: str, overrides: Mapping[str, Any], origin: Path
) -> ExperimentFile:
    """An experiment that has only this target, any helper that retrieval needs, and the budget, with overrides."""
    experiment = manifest.experiment.model_dump()
    model = _without_defaults(experiment["target"][manifest.targets.index(target)])
    if not names_another_model(overrides):
        model = _pinned(model, manifest.settings.target[target]) | {"name": target}
    models = {"target": model}
    retrieval = manifest.pool and manifest.pool.conditions.get(condition)
    measured = manifest.settings.conditions[condition].helper
    if retrieval and retrieval.helper and measured:
        is_other = names_another_model(overrides, "helper")
        models["helper"] = retrieval.helper if is_other else _pinned(retrieval.helper, measured)
    for key in overrides:
        section, _, rest = key.partition(".")
        if section not in (*models, "budget") or not rest or rest.startswith(_PROMPT_KEYS):
            raise InputError(
                f"--set {key}: the prompt is the run's own. Only how the model is reached and the budget can be "
                "set, as in target.concurrency=32 or budget.money=20."
            )
    settings = _UNUSED | models | {"budget": experiment.get("budget")}
    try:
        file = load(settings, overrides)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
    # A folder may come from anybody, so a host that it names needs consent.
    typed = frozenset(value for value in overrides.values() if isinstance(value, str))
    return replace(file, origin=str(origin), typed_by_user=typed)


def check_same_model(role: str, measured: ModelSettings, backend: Backend, overrides: Collection[str]) -> None:
    """Refuse a model that is not the run's. Where the user asked for the difference, only say what it is."""
    stored = measured.identity
    now = json.loads(json.dumps(backend.identity()))  # as it would be stored
    asked_for = {key.split(".")[1] for key in overrides if key.startswith(f"{role}.")}
    if names_another_model(overrides, role):
        asked_for |= (stored | now).keys()  # but not `base_url`: data goes to no other server unasked
    for key in stored | now:
        change = "; ".join(differences(stored.get(key), now.get(key), key))
        setting = _KEY_BEHIND.get(key, key)
        if change and setting in asked_for:
            log.warning("This is not the run's model (%s), so its accuracy may differ too.", change)
        elif change:
            raise InputError(
                f"{backend.model.title}: this is not the model that the run measured ({change}). "
                f"Say which to use with --set {role}.{setting}=VALUE, or take another with --set {role}.model=NAME."
            )


def names_another_model(overrides: Collection[str], role: str = "target") -> bool:
    return f"{role}.model" in overrides or f"{role}.backend" in overrides


def _without_defaults(stored: Json) -> Json:
    """A manifest has every backend's defaults, and an experiment may set only those of its own."""
    defaults = Model(model="-").model_dump(mode="json")
    return {key: value for key, value in stored.items() if key == "model" or value != defaults.get(key)}


def _pinned(model: Json, measured: ModelSettings) -> Json:
    model = model | _pins(measured.identity)
    foreign = FOREIGN_KEYS.get(model.get("backend", "auto"), set())  # `auto` may have had the other engine's keys
    return {key: value for key, value in model.items() if key not in foreign}


def _pins(identity: Json) -> Json:
    """What the run's machine chose for a local model: the engine, the folder or the commit, and the precision."""
    if identity.get("backend") not in ("transformers", "vllm"):
        return {}
    pins = {"backend": identity["backend"], "model": identity["model"], "quantization": identity.get("quantization")}
    if not Path(identity["model"]).is_absolute():  # a folder's revision is a hash of its files
        pins["revision"] = identity["revision"]
    if not identity.get("quantization"):
        pins["dtype"] = identity["dtype"]
    elif identity["backend"] == "transformers":
        pins["device"] = "cpu"
    return pins
