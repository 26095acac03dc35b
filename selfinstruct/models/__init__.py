"""Ways of reaching a model. Each is imported only when it is chosen."""

import importlib.util
from pathlib import Path

from selfinstruct.core.errors import InputError, require_extra, suggest
from selfinstruct.core.registry import Registry
from selfinstruct.experiment.model import Model
from selfinstruct.models.backend import Backend, Permissions

BACKENDS = Registry(
    "selfinstruct.backends",
    {
        "openai": "selfinstruct.models.api.backend:OpenAI",
        "transformers": "selfinstruct.models.local.transformers:Transformers",
        "vllm": "selfinstruct.models.local.vllm:Vllm",
    },
)
_LOCAL = ("transformers", "vllm")
_REACHED_THROUGH_OPENAI = {"azure", "anthropic", "gemini", "google", "openrouter", "ollama", "llama.cpp", "llamacpp"}


def register_backend(name: str, backend: type[Backend]) -> None:
    """Make `NAME:MODEL` mean this class."""
    BACKENDS[name] = backend


def make_backend(model: Model, permissions: Permissions, cache_dir: Path) -> Backend:
    """The backend that a model's settings name."""
    name = _automatic() if model.backend == "auto" else model.backend
    if name not in BACKENDS and name.lower() in _REACHED_THROUGH_OPENAI:
        raise InputError(
            f"{model.title}: {name} is reached through the openai backend, with a `base_url`. "
            "See the recipes in docs/models.md."
        )
    if name not in BACKENDS:
        raise InputError(f"{model.title}: there is no backend {name!r}. {suggest(name, [*BACKENDS, 'auto'])}")
    if name in _LOCAL:
        require_extra("local", model.title)
    backend: type[Backend] = BACKENDS.resolve(name)
    return backend(model.model_copy(update={"backend": name}), permissions, cache_dir)


def is_local(model: Model) -> bool:
    """Whether it is known to run on this machine, without its backend being imported."""
    return model.backend in (*_LOCAL, "auto")


def _automatic() -> str:
    """What `auto` means on this machine."""
    if importlib.util.find_spec("vllm") is None:
        return "transformers"
    import torch

    return "vllm" if torch.cuda.device_count() else "transformers"
