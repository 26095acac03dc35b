"""Calls through OpenAI's SDK or Anthropic's. Every failure comes out as an ApiError, and no secret comes out at all."""

import importlib
import json
import os
import re
import ssl
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from html.entities import codepoint2name
from types import ModuleType
from typing import Any, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from selfinstruct.experiment.model import SECRET_NAME
from selfinstruct.models.api.dispatch import Dispatcher, Pace
from selfinstruct.models.api.endpoint import Credentials, Endpoint
from selfinstruct.models.api.errors import ApiError, from_status
from selfinstruct.models.backend import Permissions

_SHORTEST_SECRET = 8  # a placeholder such as "none" is also a word
_SECONDS_TO_STOP = 5  # a lookup of a host's name cannot be cancelled, and may hang for longer

T = TypeVar("T")


def _start_event_loop() -> tuple[BlockingPortal, threading.Thread]:
    """An event loop in a thread of its own, since a notebook already runs one in the caller's.

    anyio's `start_blocking_portal` waits for that thread when it is collected, which hangs a forked process.
    """
    started: Future[BlockingPortal] = Future()

    async def serve() -> None:
        async with BlockingPortal() as portal:
            started.set_result(portal)
            await portal.sleep_until_stopped()

    thread = threading.Thread(target=anyio.run, args=(serve,), daemon=True)
    thread.start()
    return started.result(), thread


class Client:
    """The connections to one endpoint."""

    def __init__(self, endpoint: Endpoint, permissions: Permissions) -> None:
        credentials = endpoint.credentials(permissions)
        self._library = importlib.import_module(endpoint.sdk_name)  # the two have the same names for what is used here
        self.endpoint = endpoint
        self.model = endpoint.model
        self.portal, self._thread = _start_event_loop()
        self.pace = Pace()
        self._has_key = bool(credentials.key)
        custom_secrets = [value for name, value in _custom_headers(endpoint).items() if SECRET_NAME.search(name)]
        self._secrets = _secret_patterns([*credentials.secrets, *custom_secrets])
        sdk_class = self._library.AsyncAnthropic if endpoint.sdk_name == "anthropic" else self._library.AsyncOpenAI
        self.sdk = sdk_class(
            base_url=endpoint.url,
            api_key=credentials.key or "none",
            default_headers=_headers(self._library, endpoint, credentials),
            default_query=credentials.query,
            max_retries=0,  # the SDK's retries go by status alone, and the dispatcher would not learn of a rate limit
            timeout=self.model.timeout,
            http_client=_http_client(self._library, endpoint),
        )

    def close(self) -> None:
        self.portal.call(self.sdk.close)
        self.portal.call(self.portal.stop, True)
        self._thread.join(_SECONDS_TO_STOP)

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        """The server's reply, or the ApiError in its place.

        The body goes as it is: the SDK's typed methods take longer to check a chat than a server to read it.
        """
        try:
            # A reply that trickles in never trips the SDK's timeout, which is for each read.
            with self._as_api_errors(), anyio.fail_after(self.model.timeout):
                content = await self.sdk.post(path, body=body, cast_to=bytes)
        except ApiError as error:
            return error
        return self.parse(content.decode(errors="replace"))

    def call(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Wait for `function(client, *arguments)`, with its retries. Raises an ApiError once they are spent."""

        async def attempt(_: int) -> T:
            with self._as_api_errors():
                return await function(self, *arguments)

        ((_, result),) = Dispatcher(self.model, self.portal, attempt, self.pace).run([[0]])
        if isinstance(result, ApiError):
            raise result
        return result

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = secret.sub("[key]", text)
        return text

    def parse(self, text: str) -> Any:
        """A server's text without secrets, read as JSON if it is JSON."""
        text = self.redact(text)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    @contextmanager
    def _as_api_errors(self) -> Iterator[None]:
        library = self._library
        try:
            yield
        except library.APIStatusError as error:
            failed = from_status(error.status_code, self.parse(error.response.text), error.response.headers)
            if failed.kind == "authentication" and not self._has_key:
                failed.message += f"; {self.model.api_key_env} is not set"
            raise failed from None
        except (library.APITimeoutError, TimeoutError):
            raise ApiError("timeout", f"no complete reply in {self.model.timeout:g} s. Raise `timeout`") from None
        except library.APIConnectionError as error:
            cause = str(error.__cause__ or "") or error.message
            raise ApiError("connection", self.redact(f"{self.endpoint.public_url}: {cause}")) from None
        except (library.APIError, ValueError) as error:
            raise ApiError("malformed", self.redact(str(error))) from None


def _http_client(library: ModuleType, endpoint: Endpoint) -> Any:
    """A redirect could lead to a host that the user never allowed, and a proxy cannot reach loopback."""
    needs_certificates = endpoint.url.startswith("https:") or not endpoint.is_loopback
    verify = needs_certificates or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # which trusts nobody, and is quick to make
    return library.DefaultAsyncHttpxClient(follow_redirects=False, trust_env=not endpoint.is_loopback, verify=verify)


def _headers(library: ModuleType, endpoint: Endpoint, credentials: Credentials) -> dict[str, Any]:
    """The model's own headers. For other hosts, those that the SDK takes from the environment are struck out."""
    if endpoint.takes_sdk_headers:
        return credentials.headers
    names = ["OpenAI-Organization", "OpenAI-Project", *_custom_headers(endpoint)]
    struck_out: dict[str, Any] = {name: library.Omit() for name in names if name.lower() != "authorization"}
    return struck_out | {"Authorization": f"Bearer {credentials.key or 'none'}"} | credentials.headers


def _custom_headers(endpoint: Endpoint) -> dict[str, str]:
    """The headers that the SDK adds from OPENAI_CUSTOM_HEADERS or ANTHROPIC_CUSTOM_HEADERS."""
    headers = {}
    for line in os.environ.get(f"{endpoint.sdk_name.upper()}_CUSTOM_HEADERS", "").split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            headers[name.strip()] = value.strip()
    return headers


def _secret_patterns(secrets: Iterable[str]) -> list[re.Pattern[str]]:
    """Patterns that find the secrets in a server's text, in whatever way it has escaped them."""
    # A server may echo `Bearer KEY` without its first word.
    forms = {form for secret in secrets for form in (secret, secret.rpartition(" ")[2])}
    longest_first = sorted(forms, key=len, reverse=True)
    return [re.compile("".join(map(_escaped_forms, form))) for form in longest_first if len(form) >= _SHORTEST_SECRET]


def _escaped_forms(character: str) -> str:
    """A pattern for a character: as it is, or escaped for JSON (nested up to three deep), a URL or HTML."""
    code = ord(character)
    forms = [rf"\\{{1,7}}u(?i:{code:04x})", f"%(?:25)?(?i:{code:02x})", f"&#0*{code};", f"&#(?i:x0*{code:x});"]
    if code in codepoint2name:
        forms.append(f"&{codepoint2name[code]};")
    backslashes = "" if character.isalnum() else r"\\{0,7}"
    forms.append(backslashes + re.escape(character))
    return f"(?:{'|'.join(forms)})"
