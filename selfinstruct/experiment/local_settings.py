"""The keys of a model that runs on this machine."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from selfinstruct.experiment.section import FreeForm, Section, Text

# Engine options are listed one by one because others, such as vLLM's `worker_cls`, can run code.
VLLM_OPTIONS = {
    "tensor_parallel_size",
    "gpu_memory_utilization",
    "enforce_eager",
    "max_num_seqs",
    "quantization",
    "kv_cache_dtype",
}
_SHARED_KEYS = {"dtype", "chat_template_kwargs", "max_model_len"}
TRANSFORMERS_KEYS = _SHARED_KEYS | {"device", "batch_size", "share_prefixes", "quantization"}
VLLM_KEYS = _SHARED_KEYS | VLLM_OPTIONS


class LocalSettings(Section):
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    max_model_len: PositiveInt | None = None
    chat_template_kwargs: FreeForm = Field(default_factory=dict)
    quantization: Text | None = None
    """For transformers on a CPU: int8. For vLLM: any of its methods."""
    device: Text | None = None
    batch_size: PositiveInt | None = None
    share_prefixes: bool = True

    tensor_parallel_size: PositiveInt | None = None
    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] | None = None
    enforce_eager: bool | None = None
    max_num_seqs: PositiveInt | None = None
    kv_cache_dtype: Text | None = None
