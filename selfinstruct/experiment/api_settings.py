"""The keys of a model behind an API."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator, model_validator

from selfinstruct.experiment.section import FreeForm, Section, Text, refusal

_FIXED_FIELDS = {"model", "messages", "prompt", "stream", "n"}


class ApiSettings(Section):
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
    def _extra_body_only_adds(self) -> Self:
        fixed = sorted(self.extra_body.keys() & _FIXED_FIELDS)
        if fixed:
            raise refusal("this field of the request cannot be replaced. Remove it.", "extra_body", fixed[0])
        return self
