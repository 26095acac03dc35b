"""A model's keys: those of an API, those of a local engine, and its generation settings."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from selfinstruct.core.types import Sampling
from selfinstruct.experiment.providers import PROVIDERS, published_price
from selfinstruct.experiment.validation import FreeForm, Section, Text, as_list, refusal

# The name of a header or field that holds a secret. `max_tokens` and `stop_token` do not.
SECRET_NAME = re.compile(
    r"(?:api|access|secret|subscription|functions|virtual)[-_]?key$|secret$|password$|authorization$|[-_]auth$"
    r"|(?:api|access|auth|bearer|session|security|[-_]ad)[-_]?token$|^cookie$",
    re.I,
)
_SECRET_VALUE = re.compile(r"\b(?:sk-|hf_|gsk_|xai-|AIza|Bearer )[\w.+/-]{20,}")
_USUAL_VARIABLE = re.compile(r"[A-Z0-9]{0,19}(?:_[A-Z0-9]{0,19})*")
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_FIXED_FIELDS = {"model", "messages", "prompt", "stream", "n"}
_FIXED_HEADERS = {"host", "content-length", "content-type", "transfer-encoding"}


def _not_a_key(name: str) -> str:
    """Refuse a key that is pasted in place of its variable's name, without repeating it."""
    if name not in os.environ and not _USUAL_VARIABLE.fullmatch(name):
        raise refusal("no such environment variable is set. Give the variable's name, not its value.")
    return name


VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_not_a_key)]


class FromEnvironment(Section):
    """A secret, by the name of the environment variable that holds it."""

    env: VariableName


def _one_form(value: Any, either: ValidatorFunctionWrapHandler) -> Any:
    """Check a mapping as a mapping alone, so that its fault is not reported as "not text"."""
    if isinstance(value, dict):
        return FromEnvironment.model_validate(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float | FromEnvironment):
        raise refusal("give text, or {env: VARIABLE} for a secret.")
    return either(value)


TextsOrSecrets = dict[str, Annotated[str | FromEnvironment, WrapValidator(_one_form)]]


class ApiSettings(Section):
    base_url: Text | None = None
    api_key_env: VariableName = "OPENAI_API_KEY"
    """The name of the environment variable that holds the key. By default the provider's usual one."""
    headers: TextsOrSecrets | None = None
    """Further HTTP headers. Write a secret as {env: VARIABLE}."""
    query: TextsOrSecrets | None = None
    """Query parameters to add to every URL. Write a secret as {env: VARIABLE}."""
    server: Literal["vllm", "llama.cpp"] | None = None
    """The program that serves the model. Naming it lets requests turn off that server's own sampling defaults."""
    concurrency: Annotated[int, Field(ge=1, le=1024)] = 8
    timeout: PositiveFloat = 300
    """Seconds that one request may take."""
    retries: NonNegativeInt = 6
    extra_body: FreeForm = Field(default_factory=dict)
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    prompt_cache: bool | None = None
    """Mark the demonstrations for the provider's prompt cache. By default they are marked if long enough."""
    check_truncation: bool = True
    batch: bool = False
    """Use the Batch API: half the price, within a day."""

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise refusal("give a whole URL, such as http://127.0.0.1:8000/v1.")
        if "@" in parts.netloc or "\\" in url or parts.query:
            raise refusal("the URL may hold no password or query. Use `api_key_env` and `query`.")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _extra_body_only_adds(self) -> Self:
        fixed = sorted(self.extra_body.keys() & _FIXED_FIELDS)
        if fixed:
            raise refusal("this field of the request cannot be replaced. Remove it.", "extra_body", fixed[0])
        return self

    @model_validator(mode="after")
    def _headers_can_be_sent(self) -> Self:
        for name, value in (self.headers or {}).items():
            if name.lower() in _FIXED_HEADERS:
                raise refusal("this header cannot be replaced. Remove it.", "headers", name)
            if not _HEADER_NAME.fullmatch(name):
                raise refusal("a header's name may hold only letters, digits and the marks _ . -", "headers")
            if isinstance(value, str) and not (value.isascii() and value.isprintable() and value == value.strip()):
                raise refusal("a header holds one line of ASCII, with no space around it.", "headers", name)
        return self

    @model_validator(mode="after")
    def _no_secret_is_written_out(self) -> Self:
        """The settings are stored with every run, and run folders get shared."""
        for key in ("extra_body", "headers", "query"):
            places = list(_secret_places(getattr(self, key), (key,)))
            if places:
                raise refusal(
                    "a secret here would be stored with the run. Put it in an environment variable, and name that in "
                    "`api_key_env`, or as {env: VARIABLE} in `headers` or `query`.",
                    *places[0],
                )
        return self


def _secret_places(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _secret_places(item, (*path, name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _secret_places(item, (*path, index))
    elif isinstance(value, str):
        name = str(path[-1])
        bare_secret = len(path) == 2 and name.lower() in ("key", "token")  # deeper down, these are ordinary words
        if bare_secret or SECRET_NAME.search(name) or _SECRET_VALUE.search(value):
            yield path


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
    """How to quantize the weights.

    `auto` means int8 on a CPU and none on a GPU. The transformers backend takes `int8` on a CPU, and vLLM takes any of
    its own methods.
    """
    device: Text | None = None
    batch_size: PositiveInt | None = None
    share_prefixes: bool = True

    tensor_parallel_size: PositiveInt | None = None
    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] | None = None
    enforce_eager: bool | None = None
    max_num_seqs: PositiveInt | None = None
    kv_cache_dtype: Text | None = None


Format = Literal["chat", "plain", "alpaca"]
StopStrings = Annotated[
    list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list, json_schema_input_type=str | list[str])
]

_API_KEYS = set(ApiSettings.model_fields) - {"concurrency", "timeout", "retries"}
_LOCAL_KEYS = set(LocalSettings.model_fields)
_OPENAI_API_KEYS = {"batch", "server", "max_tokens_field"}
FOREIGN_KEYS = {
    **dict.fromkeys(PROVIDERS, _LOCAL_KEYS),
    "anthropic": _LOCAL_KEYS | _OPENAI_API_KEYS,
    "ollama": (_LOCAL_KEYS - {"max_model_len"}) | _OPENAI_API_KEYS | {"prompt_cache"},
    "transformers": _API_KEYS | (_LOCAL_KEYS - TRANSFORMERS_KEYS),
    "vllm": _API_KEYS | (_LOCAL_KEYS - VLLM_KEYS),
    "auto": _API_KEYS,
}


class Generation(Section):
    max_tokens: PositiveInt = 256
    """The token limit of a response.

    If unset, a response that is cut off is retried with a higher limit, up to 16,384.
    """
    temperature: NonNegativeFloat = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    stop: StopStrings | None = None
    """Stop strings, or [] for none. By default the plain and Alpaca formats stop at the start of another example."""

    @property
    def retries_cut_off(self) -> bool:
        """Whether a cut-off response is retried with a higher limit: not if the user set a limit or `stop: []`."""
        return "max_tokens" not in self.model_fields_set and self.stop != []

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
    """Prices per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    """The price of prompt tokens that the provider writes to its cache. By default 1.25 times `input`."""
    currency: Text | None = None
    """A code such as EUR, which is shown after each cost."""


def shared_currency(currencies: Iterable[str | None]) -> str | None:
    """The currency of several prices, if all of them name the same one."""
    named = set(currencies)
    return named.pop() if len(named) == 1 else None


class Model(ApiSettings, LocalSettings):
    """A helper or a target, with the settings of its backend."""

    backend: Text = "auto"
    """openai, anthropic, gemini, openrouter, ollama, lmstudio, vllm or transformers.

    `auto` chooses between vllm and transformers.
    """
    model: Text
    name: Text | None = None
    """The model's name in tables. By default BACKEND:MODEL."""
    format: Format | None = None
    """The prompt format. By default chat, if the model has a chat template."""
    demos_as: Literal["turns", "single"] = "turns"
    generation: Generation = Generation()
    price: Price | None = None
    """The model's prices. By default the provider's published prices in US dollars, if they are known."""
    revision: Text | None = None

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        backend, colon, model = value.partition(":")
        return {"backend": backend, "model": model} if colon else {"model": value}

    @model_validator(mode="after")
    def _keys_fit_backend(self) -> Self:
        foreign = sorted(self.model_fields_set & FOREIGN_KEYS.get(self.backend, set()))
        if foreign:
            raise refusal(f"the {self.backend} backend has no such setting. Remove it.", foreign[0])
        if self.backend == "anthropic" and self.format not in (None, "chat"):
            raise refusal("Claude takes no raw completions. Use chat, or `demos_as: single`.", "format")
        return self

    @model_validator(mode="after")
    def _with_providers_defaults(self) -> Self:
        """Fill in the provider's defaults, so that a run stores the price that it used.

        They do not count as user-set.
        """
        provider = PROVIDERS.get(self.backend)
        if provider and "api_key_env" not in self.model_fields_set:
            vars(self)["api_key_env"] = provider.key_variable
        if provider and not self.price:
            # `openai` stands for any compatible server, so there the address says who charges.
            url = (self.base_url or provider.users_url) if self.backend == "openai" else provider.url
            published = published_price(url, self.model, self.extra_body)
            vars(self)["price"] = Price(**published, currency="USD") if published else None
        return self

    @property
    def title(self) -> str:
        return self.name or f"{self.backend}:{self.model}"


ModelOrName = Annotated[Model, BeforeValidator(Model.long_form, json_schema_input_type=str | Model)]
