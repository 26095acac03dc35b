"""The official SDK with its own retries off. Every fault comes out as a Fault, with the secrets removed."""

import json
import os
import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import openai

from selfinstruct.experiment.api_settings import SECRET_NAME
from selfinstruct.models.api.endpoint import Credentials, Endpoint
from selfinstruct.models.api.faults import Fault, from_status
from selfinstruct.models.api.redaction import Redactor


class Client:
    """The connections to one endpoint. Closing it ends the calls that other threads are making."""

    def __init__(self, endpoint: Endpoint, credentials: Credentials) -> None:
        self.endpoint = endpoint
        self._has_key = bool(credentials.key)
        custom_secrets = [value for name, value in _custom_headers().items() if SECRET_NAME.search(name)]
        self.redacted = Redactor([*credentials.secrets, *custom_secrets])
        self._sockets = _Sockets()
        self.sdk = openai.OpenAI(
            base_url=endpoint.url,
            api_key=credentials.key or "none",
            default_headers=_headers(endpoint, credentials),
            default_query=credentials.query,
            max_retries=0,
            timeout=endpoint.model.timeout,
            # A redirect could lead to a host that the user never allowed, and a proxy cannot reach loopback.
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=not endpoint.is_loopback,
                event_hooks={"request": [self._sockets.watch]},
            ),
        )

    def close(self) -> None:
        self._sockets.hang_up()
        self.sdk.close()

    def parsed(self, text: str) -> Any:
        """A server's text without secrets, read as JSON if it is JSON."""
        text = self.redacted(text)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Raise the SDK's errors as Faults."""
        try:
            yield
        except openai.APIStatusError as error:
            fault = from_status(error.status_code, self.parsed(error.response.text), error.response.headers)
            if fault.kind == "authentication" and not self._has_key:
                fault.message += f"; {self.endpoint.model.api_key_env} is not set"
            raise fault from None
        except openai.APITimeoutError:
            raise Fault("timeout", "no answer in time. Raise `timeout` for a slow server") from None
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            raise Fault("connection", self.redacted(f"{self.endpoint.public_url}: {cause}")) from None
        except (openai.APIError, ValueError) as error:
            raise Fault("malformed", self.redacted(str(error))) from None

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """The server's reply, or the Fault in its place.

        The body goes as it is: the SDK's typed methods take longer to check a chat than a server to read it.
        """
        try:
            with self.translating():
                content = self.sdk.post(path, body=body, cast_to=bytes)
        except Fault as fault:
            return fault
        return self.parsed(content.decode(errors="replace"))


class _Sockets:
    """A client's sockets. Closing the HTTP client does not wake a thread that is reading one; a shutdown does."""

    def __init__(self) -> None:
        self._open: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._hung_up = False

    def watch(self, request: Any) -> None:
        request.extensions["trace"] = self._trace

    def hang_up(self) -> None:
        with self._lock:
            self._hung_up = True
            for connection in self._open:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if not event.endswith(("connect_tcp.complete", "start_tls.complete")):
            return
        with self._lock:
            self._open.add(details["return_value"].get_extra_info("socket"))
        if self._hung_up:
            self.hang_up()


def _headers(endpoint: Endpoint, credentials: Credentials) -> dict[str, Any]:
    """The model's own headers. For other hosts, those that the SDK takes from the environment are struck out."""
    if endpoint.takes_openai_headers:
        return credentials.headers
    names = ["OpenAI-Organization", "OpenAI-Project", *_custom_headers()]
    struck_out: dict[str, Any] = {name: openai.Omit() for name in names if name.lower() != "authorization"}
    return struck_out | {"Authorization": f"Bearer {credentials.key or 'none'}"} | credentials.headers


def _custom_headers() -> dict[str, str]:
    """The headers that the SDK adds from OPENAI_CUSTOM_HEADERS."""
    headers = {}
    for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            headers[name.strip()] = value.strip()
    return headers
