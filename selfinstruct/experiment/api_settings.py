"""The keys of a model behind an API."""

import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from selfinstruct.experiment.section import FreeForm, Section, Text, refusal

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
        raise refusal("no such environment variable is set. Give the name of one, not its value.")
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
    """The name of the environment variable that holds the key."""
    headers: TextsOrSecrets | None = None
    """Further HTTP headers. Write a secret as {env: VARIABLE}."""
    query: TextsOrSecrets | None = None
    """A query for every URL. Write a secret as {env: VARIABLE}."""
    server: Literal["vllm", "llama.cpp"] | None = None
    """The program that serves the model, which is then told not to use sampling defaults of its own."""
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
