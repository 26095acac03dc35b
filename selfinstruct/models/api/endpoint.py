"""Where requests go, and which secrets may go with them."""

import ipaddress
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from selfinstruct.core.errors import InputError
from selfinstruct.experiment.model import FromEnvironment, Model, TextsOrSecrets
from selfinstruct.experiment.providers import PROVIDERS, Provider
from selfinstruct.models.backend import Permissions

_MODEL_SERVER_PORTS = (8000, 8080, 11434, 1234)  # the defaults of vLLM, llama.cpp, Ollama and LM Studio


@dataclass(frozen=True)
class Credentials:
    """What goes with every request to an endpoint. None of it may be stored or shown."""

    key: str | None = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    query: dict[str, str] = field(repr=False)
    secrets: list[str] = field(repr=False)


@dataclass(frozen=True)
class Endpoint:
    """The server that a model's settings and the environment name."""

    model: Model

    @property
    def provider(self) -> Provider:
        return PROVIDERS.get(self.model.backend, PROVIDERS["openai"])

    @property
    def url(self) -> str:
        return self.model.base_url or self.provider.users_url

    @property
    def root(self) -> str:
        """Where the paths of Anthropic's and Ollama's own APIs start. Their URLs are written with /v1 or without."""
        return self.url.removesuffix("/v1")

    @property
    def public_url(self) -> str:
        """Without any password or query that the environment's URL may hold."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_openai(self) -> bool:
        return self.host == urlsplit(PROVIDERS["openai"].url).hostname

    @property
    def is_self_hosted(self) -> bool:
        """Whether the settings show it to be the user's own model server. Another local URL may be a gateway."""
        return bool(self.model.server) or not self.provider.is_hosted or urlsplit(self.url).port in _MODEL_SERVER_PORTS

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def sdk_name(self) -> str:
        """The package that makes the calls, which is also the name of the provider that publishes it."""
        return "anthropic" if self.provider.api == "anthropic" else "openai"

    @property
    def takes_sdk_headers(self) -> bool:
        """Whether the headers that the SDK takes from the environment, such as OPENAI_ORG_ID, are meant for it."""
        publisher = PROVIDERS[self.sdk_name]
        is_publishers = f".{self.host}".endswith(f".{urlsplit(publisher.url).hostname}")  # or a regional host
        return is_publishers or (self.provider is publisher and self.url == publisher.users_url)

    def key(self, permissions: Permissions) -> str | None:
        """The API key, if the user has agreed to this endpoint."""
        self._check_consent(permissions)
        variable = self.model.api_key_env
        is_set = bool(os.environ.get(variable, "").strip())
        if is_set or variable != self.provider.key_variable:
            return self._secret(variable)
        if self.provider.is_hosted and self.host == urlsplit(self.provider.url).hostname:
            may_mean_own = self.is_openai and not self.model.base_url
            elsewhere = " For a server of your own, set OPENAI_BASE_URL." if may_mean_own else ""
            raise InputError(self._needs(variable) + elsewhere)
        return None  # a server of one's own may want none

    def credentials(self, permissions: Permissions) -> Credentials:
        key = self.key(permissions)
        secrets = [key or "", urlsplit(self.url).password or ""]
        secrets += [self._secret(variable) for variable in self._further_variables]
        return Credentials(key, self._filled_in(self.model.headers), self._filled_in(self.model.query), secrets)

    @property
    def _further_variables(self) -> list[str]:
        values = [*(self.model.headers or {}).values(), *(self.model.query or {}).values()]
        return [value.env for value in values if isinstance(value, FromEnvironment)]

    def _check_consent(self, permissions: Permissions) -> None:
        variables = list(dict.fromkeys([self.model.api_key_env, *self._further_variables]))
        users_own = self.url == self.provider.users_url and variables == [self.provider.key_variable]
        if not (users_own or self.is_loopback or self.host in permissions.hosts):
            raise InputError(
                f"{self.model.title}: the experiment would send your data, and any key in {' and '.join(variables)}, "
                f"to {self.host}. If you trust that host, pass --allow-host {self.host}."
            )

    def _filled_in(self, values: TextsOrSecrets | None) -> dict[str, str]:
        filled = {}
        for name, value in (values or {}).items():
            filled[name] = self._secret(value.env) if isinstance(value, FromEnvironment) else value
        return filled

    def _secret(self, variable: str) -> str:
        value = os.environ.get(variable, "").strip()
        if not value:
            raise InputError(self._needs(variable))
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"{self.model.title}: {variable} holds characters that no key has. Set it again.")
        return value

    def _needs(self, variable: str) -> str:
        return f"{self.model.title}: {self.host} needs a key. Set the environment variable {variable}."
