"""How an experiment names a model and sets its generation."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from selfinstruct.core.types import Sampling
from selfinstruct.experiment.api_settings import ApiSettings
from selfinstruct.experiment.local_settings import TRANSFORMERS_KEYS, VLLM_KEYS, LocalSettings
from selfinstruct.experiment.section import Section, Text, as_list, refusal

Format = Literal["chat", "plain", "alpaca"]
StopStrings = Annotated[
    list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list, json_schema_input_type=str | list[str])
]

_API_KEYS = set(ApiSettings.model_fields) - {"concurrency", "timeout", "retries"}
_LOCAL_KEYS = set(LocalSettings.model_fields)
_FOREIGN_KEYS = {
    "openai": _LOCAL_KEYS,
    "transformers": _API_KEYS | (_LOCAL_KEYS - TRANSFORMERS_KEYS),
    "vllm": _API_KEYS | (_LOCAL_KEYS - VLLM_KEYS),
    "auto": _API_KEYS,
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
    cache_write: NonNegativeFloat | None = None
    """For prompt tokens that the provider puts in its cache. By default 1.25 times `input`."""


class Model(ApiSettings, LocalSettings):
    """A helper or a target, with the settings of its backend."""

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

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        backend, colon, model = value.partition(":")
        return {"backend": backend, "model": model} if colon else {"model": value}

    @model_validator(mode="after")
    def _keys_fit_backend(self) -> Self:
        foreign = sorted(self.model_fields_set & _FOREIGN_KEYS.get(self.backend, set()))
        if foreign:
            raise refusal(f"the {self.backend} backend has no such setting. Remove it.", foreign[0])
        return self

    @property
    def title(self) -> str:
        return self.name or f"{self.backend}:{self.model}"


ModelOrName = Annotated[Model, BeforeValidator(Model.long_form, json_schema_input_type=str | Model)]
