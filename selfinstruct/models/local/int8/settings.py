"""Which settings `quantization` cannot go with, in the transformers backend."""

from selfinstruct.experiment.model import Model


def conflict(model: Model, device: str) -> str | None:
    if model.quantization != "int8":
        return f"transformers has `quantization: int8` only, and not {model.quantization!r}. vLLM has others."
    if device.startswith("cuda"):
        return (
            "`quantization: int8` is for a CPU. On a GPU, use the vllm backend with its own `quantization`, "
            "such as fp8, or set `device: cpu`."
        )
    if device != "cpu":
        return "`quantization: int8` is for a CPU. Set `device: cpu`."
    if model.dtype not in ("auto", "float32"):
        return "`quantization: int8` chooses its own number types. Remove `dtype`."
    if not model.share_prefixes:
        return "`quantization: int8` needs shared prefixes. Remove `share_prefixes`."
    return None
