"""The models that an experiment names, ready to be called."""

from selfinstruct.core.errors import InputError
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.load import Loaded
from selfinstruct.experiment.model import Model


def targets_of(loaded: Loaded) -> dict[str, Model]:
    """The targets, by their names in tables."""
    if not loaded.experiment.target:
        raise InputError(f"{loaded.origin}: {_unnamed('target')}")
    named: dict[str, Model] = {}
    for position, model in enumerate(loaded.experiment.target, start=1):
        name = f"{model.title} #{position}" if model.title in named else model.title
        named[name] = _located(loaded, model)
    return named


def helper_of(loaded: Loaded, condition: Condition) -> Model:
    model = condition.helper or loaded.experiment.helper
    if not model:
        raise InputError(_unnamed("helper"))
    return _located(loaded, model)


def all_models(loaded: Loaded) -> list[Model]:
    helpers = [loaded.experiment.helper, *(variant.condition.helper for variant in loaded.grid.variants)]
    return [*loaded.experiment.target, *filter(None, helpers)]


def _located(loaded: Loaded, model: Model) -> Model:
    """The model with its folder resolved, which like any path in the file is relative to the file."""
    folder = loaded.locate(model.model)
    if model.backend not in ("auto", "transformers", "vllm") or not (folder / "config.json").exists():
        return model
    return model.model_copy(update={"model": str(folder.resolve()), "name": model.title})


def _unnamed(role: str) -> str:
    return (
        f"no {role} model is named. Pass --{role} openai:MODEL for an API model (with OPENAI_API_KEY set), "
        f"--{role} auto:OWNER/NAME for a local one, or set `{role}:` in the file."
    )
