"""Connect to a saved program's models, and check that they are the ones that the run measured."""

import copy
import json
import threading
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from selfinstruct.core.errors import InputError, log
from selfinstruct.core.rows import Json
from selfinstruct.core.text import differences
from selfinstruct.experiment.load import with_overrides
from selfinstruct.experiment.model import FOREIGN_KEYS, Model, ModelOrName
from selfinstruct.experiment.schema import Budget
from selfinstruct.experiment.validation import Section, SettingError
from selfinstruct.models.backend import Backend
from selfinstruct.models.engines import Engines
from selfinstruct.runs.study import Options, open_engines
from selfinstruct.serving.saved import SavedProgram

_PROMPT_KEYS = ("format", "demos_as", "generation")  # a model's keys that a stored prompt has already taken in
_KEY_BEHIND = {"endpoint": "base_url"}  # where a part of an identity is set under another name


class _Settings(Section):
    target: ModelOrName
    helper: ModelOrName | None = None
    budget: Budget = Budget()


class Connection:
    def __init__(
        self, saved: SavedProgram, origin: str, typed: Mapping[str, Any], options: Options, is_service: bool
    ) -> None:
        """`typed` has the overrides that the user has just given. Any host that is not among them needs consent.

        A service must answer each call at once, so it uses neither the Batch API nor the run's budget.
        """
        self.saved = saved
        settings = model_settings(saved, origin, is_service)
        self.target = settings.target
        self.helper = settings.helper
        models = [self.target, *filter(None, [self.helper])]
        texts = [value for value in typed.values() if isinstance(value, str)]
        self.engines = open_engines(models, settings.budget, texts, origin, options)
        self._backends: dict[str, Backend] = {}
        self._checking = threading.Lock()

    def checked(self, *roles: str) -> list[Backend]:
        """The backends of the `target` and any `helper`. Each is checked when it is first asked for."""
        models = {"target": self.target, "helper": self.helper}
        with self._checking:
            for role in roles:
                if (model := models[role]) and role not in self._backends:
                    self._backends[role] = check_model(self.saved, role, model, self.engines)
        return [self._backends[role] for role in roles if role in self._backends]


def check_model(saved: SavedProgram, role: str, model: Model, engines: Engines) -> Backend:
    """The model's backend, if it is the one that the run measured. A server must then answer under the same name."""
    backend = engines.backend(model)
    overrides = saved.overrides
    measured = saved.models[role]
    _check_same_model(role, measured.identity, backend, overrides)
    if role == "target":
        served = engines.served
        served.verifies = _names_another_model(overrides, role)
        served.advice = "Run the experiment again to measure the new model, or accept it with --set target.model=NAME."
        if measured.served_as and not (served.verifies or "target.base_url" in overrides):
            served.names[backend] = measured.served_as
    return backend


def model_settings(saved: SavedProgram, origin: str, is_service: bool = False) -> _Settings:
    """The models and the budget as the run had them, with the user's overrides."""
    settings: Json = {}
    for role, model in saved.models.items():
        settings[role] = without_defaults(model.settings)
        if not _names_another_model(saved.overrides, role):
            settings[role] = _pinned(settings[role], model.identity) | (
                {"name": saved.target} if role == "target" else {}
            )
        names = {key: model.settings.get(key) for key in ("backend", "model")}
        if any(saved.overrides.get(f"{role}.{key}", name) != name for key, name in names.items()):
            settings[role].pop("price", None)  # it is that of the run's model
    for key in saved.overrides:
        section, _, rest = key.partition(".")
        if section not in (*saved.models, "budget") or not rest or rest.startswith(_PROMPT_KEYS):
            raise InputError(
                f"--set {key}: the run's prompt cannot be changed. You can set only the connection to the model and "
                "the budget, as in target.concurrency=32 or budget.money=20."
            )
    settings = with_overrides(
        copy.deepcopy(settings | {"budget": None if is_service else saved.budget}), saved.overrides
    )
    for role in saved.models if is_service else ():
        settings[role].pop("batch", None)
    try:
        return _Settings.model_validate(settings)
    except ValidationError as error:
        fault = SettingError.first_of(error)
        raise InputError(f"{origin}: {'.'.join(map(str, fault.path))}: {fault.cause}") from error


def _check_same_model(role: str, stored: Json, backend: Backend, overrides: Collection[str]) -> None:
    """Refuse a model that is not the run's. Where the user asked for the difference, only say what it is."""
    now = json.loads(json.dumps(backend.identity()))  # as it would be stored
    asked_for = {key.split(".")[1] for key in overrides if key.startswith(f"{role}.")}
    if _names_another_model(overrides, role):
        asked_for |= (stored | now).keys()  # but not `base_url`: data goes to no other server unasked
    for key in stored | now:
        change = "; ".join(differences(stored.get(key), now.get(key), key))
        setting = _KEY_BEHIND.get(key, key)
        if change and setting in asked_for:
            log.warning("This is not the run's model (%s), so its accuracy may differ too.", change)
        elif change:
            raise InputError(
                f"{backend.model.title}: this is not the model that the run measured ({change}). Say which to use "
                f"with --set {role}.{setting}=VALUE, or choose another model with --set {role}.model=NAME."
            )


def _names_another_model(overrides: Collection[str], role: str) -> bool:
    return f"{role}.model" in overrides or f"{role}.backend" in overrides


def without_defaults(stored: Json) -> Json:
    """A manifest has every backend's defaults, and an experiment may set only those of its own."""
    defaults = Model(model="-").model_dump(mode="json")
    return {key: value for key, value in stored.items() if key == "model" or value != defaults.get(key)}


def _pinned(model: Json, identity: Json) -> Json:
    model = model | _pins(identity)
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
