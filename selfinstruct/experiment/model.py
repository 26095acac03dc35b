"""How an experiment names a model and sets its generation."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from selfinstruct.experiment.section import FreeForm, Section, Text, as_list, refusal
from selfinstruct.types import Sampling

Format = Literal["chat", "plain", "alpaca"]
StopStrings = Annotated[
    list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list, json_schema_input_type=str | list[str])
]

# Engine options are listed one by one because others, such as vLLM's `worker_cls`, can run code.
VLLM_OPTIONS = {
    "tensor_parallel_size",
    "gpu_memory_utilization",
    "enforce_eager",
    "max_num_seqs",
    "quantization",
    "kv_cache_dtype",
}
_LOCAL = {"revision", "dtype", "chat_template_kwargs", "max_model_len"}
_TRANSFORMERS = {"device", "batch_size", "share_prefixes"}
_API = {"base_url", "api_key_env", "extra_body", "max_tokens_field", "prompt_cache", "check_truncation", "batch"}
_FOREIGN_KEYS = {
    "openai": (_LOCAL - {"revision"}) | _TRANSFORMERS | VLLM_OPTIONS,
    "transformers": _API | VLLM_OPTIONS,
    "vllm": _API | _TRANSFORMERS,
    "auto": _API,
}


class Generation(Section):
    max_tokens: PositiveInt = 256
    temperature: NonNegativeFloat = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    stop: StopStrings | None = None
    """Left out: stop at the next example, in plain and Alpaca formats. [] for none."""

    def overridden_by(self, other: "Generation") -> "Generation":
        return self.model_copy(update=other.model_dump(exclude_unset=True))

    def sampling(self, seed: int, default_stop: tuple[str, ...], sample: int = 0) -> Sampling:
        greedy = self.temperature == 0
        return Sampling(
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            top_p=1.0 if greedy else self.top_p,
            stop=default_stop if self.stop is None else tuple(self.stop),
            patient_stop=self.stop is None and bool(default_stop),
            seed=None if greedy else seed,
            sample=sample,
        )


class Price(Section):
    """Money for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None


class Model(Section):
    backend: Text = "auto"
    """vllm, transformers, openai, or auto: vLLM where it is installed and has a GPU, else transformers."""
    model: Text
    name: Text | None = None
    """Its name in tables. By default BACKEND:MODEL."""
    format: Format | None = None
    """By default chat, where the model has a chat template."""
    demos_as: Literal["turns", "single"] = "turns"
    generation: Generation = Generation()
    price: Price | None = None
    revision: Text | None = None

    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    max_model_len: PositiveInt | None = None
    chat_template_kwargs: FreeForm = Field(default_factory=dict)
    device: Text | None = None
    batch_size: PositiveInt | None = None
    share_prefixes: bool = True

    tensor_parallel_size: PositiveInt | None = None
    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] | None = None
    enforce_eager: bool | None = None
    max_num_seqs: PositiveInt | None = None
    quantization: Text | None = None
    kv_cache_dtype: Text | None = None

    base_url: Text | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] = "OPENAI_API_KEY"
    """The name of the environment variable that holds the key."""
    concurrency: Annotated[int, Field(ge=1, le=1024)] = 8
    timeout: PositiveFloat = 300
    """Seconds that one request may take."""
    retries: NonNegativeInt = 6
    extra_body: FreeForm = Field(default_factory=dict)
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    prompt_cache: bool | None = None
    """Mark the demonstrations for the provider's prompt cache. By default, where they are long enough."""
    check_truncation: bool = True
    batch: bool = False
    """Use the Batch API: half the price, within a day."""

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        backend, colon, model = value.partition(":")
        return {"backend": backend, "model": model} if colon else {"model": value}

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise refusal("give a whole URL, such as http://127.0.0.1:8000/v1.")
        if "@" in parts.netloc or "\\" in url or parts.query:
            raise refusal("the URL may hold no password or query. Name a key's variable in `api_key_env`.")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _keys_fit_backend(self) -> Self:
        for key in sorted(self.model_fields_set & _FOREIGN_KEYS.get(self.backend, set())):
            raise refusal(f"the {self.backend} backend has no such setting. Remove it.", key)
        for key in sorted(self.extra_body.keys() & {"model", "messages", "prompt", "stream", "n"}):
            raise refusal("this field of the request cannot be replaced. Remove it.", "extra_body", key)
        return self

    @property
    def title(self) -> str:
        return self.name or f"{self.backend}:{self.model}"


ModelOrName = Annotated[Model, BeforeValidator(Model.long_form, json_schema_input_type=str | Model)]
