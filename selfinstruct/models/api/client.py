"""The official SDK with its own retries off. Every fault comes out as a Fault, with the key removed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import openai

from selfinstruct.models.api.endpoint import Endpoint
from selfinstruct.models.api.faults import Fault, from_status

_SHORTEST_SECRET = 8  # a placeholder such as "none" is also a word


class Client:
    def __init__(self, endpoint: Endpoint, key: str | None) -> None:
        self.key = key
        self.url = endpoint.public_url
        self.sdk = openai.OpenAI(
            base_url=endpoint.url,
            api_key=key or "none",
            max_retries=0,
            timeout=endpoint.model.timeout,
            # A redirect could lead to a host that the user never allowed, and a proxy cannot reach loopback.
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not endpoint.is_loopback),
        )

    def redacted(self, text: str) -> str:
        return text.replace(self.key, "[key]") if self.key and len(self.key) >= _SHORTEST_SECRET else text

    def parsed(self, text: str) -> Any:
        try:
            return json.loads(self.redacted(text))
        except (ValueError, RecursionError):
            return self.redacted(text)

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except openai.APIStatusError as error:
            raise from_status(error.status_code, self.parsed(error.response.text), error.response.headers) from None
        except openai.APITimeoutError:
            raise Fault("timeout", "no answer in time. Raise `timeout` for a slow server") from None
        except openai.APIConnectionError as error:
            raise Fault("connection", self.redacted(f"{self.url}: {error.__cause__ or error}")) from None
        except (openai.APIError, ValueError) as error:
            raise Fault("malformed", self.redacted(str(error))) from None

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """The body goes as it is: the SDK's typed methods take longer to check a chat than a server to read it."""
        with self.translating():
            return self.parsed(self.sdk.post(path, body=body, cast_to=bytes).decode(errors="replace"))
