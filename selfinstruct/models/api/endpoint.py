"""Where requests go, and whether a key may go with them."""

import ipaddress
import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from selfinstruct.core.errors import InputError
from selfinstruct.experiment.model import Model
from selfinstruct.models.backend import Permissions

_OPENAI_URL = "https://api.openai.com/v1"
_USUAL_KEY = "OPENAI_API_KEY"


@dataclass(frozen=True)
class Endpoint:
    model: Model

    @property
    def _users_url(self) -> str:
        return (os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL).rstrip("/")

    @property
    def url(self) -> str:
        return self.model.base_url or self._users_url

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
        return self.host == urlsplit(_OPENAI_URL).hostname

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def key(self, permissions: Permissions) -> str | None:
        variable = self.model.api_key_env
        users_own = self.url in (self._users_url, _OPENAI_URL) and variable == _USUAL_KEY
        if not (users_own or self.is_loopback or self.host in permissions.hosts):
            raise InputError(
                f"{self.model.title}: the experiment would send your data, and any key in {variable}, to "
                f"{self.host}. If you trust that host, pass --allow-host {self.host}."
            )
        key = os.environ.get(variable, "").strip()
        if not key and not self.is_loopback and (self.is_openai or variable != _USUAL_KEY):
            elsewhere = "" if self.model.base_url else " For a server of your own, set OPENAI_BASE_URL."
            raise InputError(
                f"{self.model.title}: {self.host} needs a key. Set the environment variable {variable}.{elsewhere}"
            )
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{self.model.title}: {variable} holds characters that no key has. Set it again.")
        return key or None
