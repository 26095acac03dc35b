"""Ways of reaching a model. Each is imported only when it is chosen."""

import importlib.util
from pathlib import Path

from selfinstruct.core.errors import InputError, require_extra, suggest
from selfinstruct.core.registry import Registry
from selfinstruct.experiment.model import VLLM_OPTIONS, Model
from selfinstruct.experiment.providers import PROVIDERS
from selfinstruct.models.backend import Backend, Permissions
from selfinstruct.models.local.checkpoint import Checkpoint
from selfinstruct.models.local.hardware import choose_device

BACKENDS = Registry(
    "selfinstruct.backends",
    {
        **dict.fromkeys(PROVIDERS, "selfinstruct.models.api.backend:OpenAI"),
        "transformers": "selfinstruct.models.local.transformers:Transformers",
        "vllm": "selfinstruct.models.local.vllm:Vllm",
    },
)
_REACHED_THROUGH_OPENAI = {"azure", "llama.cpp", "llamacpp"}
_OTHER_NAMES = {"google": "gemini", "claude": "anthropic"}


def register_backend(name: str, backend: type[Backend]) -> None:
    """Register a `Backend` subclass, so that experiments can use it as `NAME:MODEL`."""
    BACKENDS[name] = backend


def make_backend(model: Model, permissions: Permissions, cache_dir: Path) -> Backend:
    """The backend that a model's settings name."""
    if is_local(model):
        require_extra("local", model.title)
        model = _for_this_machine(model)
    name = model.backend
    if name not in BACKENDS and name.lower() in _REACHED_THROUGH_OPENAI:
        raise InputError(
            f"{model.title}: {name} is reached through the openai backend, with a `base_url`. "
            "See the recipes in docs/models.md."
        )
    if name not in BACKENDS:
        advice = suggest(_OTHER_NAMES.get(name.lower(), name), [*BACKENDS, "auto"])
        raise InputError(f"{model.title}: there is no backend {name!r}. {advice}")
    backend: type[Backend] = BACKENDS.resolve(name)
    return backend(model, permissions, cache_dir)


def is_local(model: Model) -> bool:
    """Whether it is known to run on this machine, without its backend being imported."""
    return model.backend in ("transformers", "vllm", "auto")


def _for_this_machine(model: Model) -> Model:
    """A local model's settings, with `backend: auto` and `quantization: auto` decided."""
    if model.backend == "auto":
        model = model.model_copy(update={"backend": "vllm" if _suits_vllm(model) else "transformers"})
    if model.quantization == "auto":
        allowed = model.backend == "transformers" and model.dtype == "auto" and model.share_prefixes
        in_8_bits = allowed and choose_device(model.device) == "cpu"
        chosen = {"quantization": "int8", "device": "cpu"} if in_8_bits else {"quantization": None}
        model = model.model_copy(update=chosen)
    return model


def _suits_vllm(model: Model) -> bool:
    """Whether vLLM is installed, has a GPU, and can do what the settings ask."""
    if not importlib.util.find_spec("vllm"):
        return False
    if model.device not in (None, "cuda", "cuda:0") or model.quantization == "int8":
        return False
    tunes_transformers = model.batch_size or not model.share_prefixes
    if tunes_transformers and not model.model_fields_set & VLLM_OPTIONS:
        return False
    return choose_device(None) == "cuda" and not Checkpoint(model, remote_code=False).is_encoder_decoder
