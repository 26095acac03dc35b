"""Which model a server's name stands for. A provider can change it, and two models' responses must never mix."""

from selfinstruct.core.errors import RunError
from selfinstruct.core.types import Completion
from selfinstruct.models.backend import Backend


class ServedModels:
    """Remembers the model name that each server first reports, and requires the same for the whole command."""

    def __init__(self) -> None:
        self.verifies = False  # whether the server is asked who answers before any cached response is used
        self.advice = "Pass --overwrite to measure the model that answers now."
        self.names: dict[Backend, str] = {}
        self._verified: set[Backend] = set()

    def must_ask(self, backend: Backend, cached: Completion) -> bool:
        """Whether this cached response may be another model's. Earlier releases stored no name."""
        may_have_name = bool(cached.model) or (cached.model is None and backend.remote)
        return self.verifies and may_have_name and backend not in self._verified

    def is_current(self, backend: Backend, cached: Completion) -> bool:
        if cached.model is None:
            return not (self.verifies and backend in self._verified and backend in self.names)
        return not cached.model or self.names.setdefault(backend, cached.model) == cached.model

    def check(self, backend: Backend, fresh: Completion) -> None:
        """Record the model name in a reply, and raise if it differs from the earlier one."""
        self._verified.add(backend)
        if not self.is_current(backend, fresh) and fresh.model:
            raise RunError(
                f"{backend.model.title}: the server now answers as {fresh.model!r}, and the responses so far are "
                f"from {self.names[backend]!r}. {self.advice}"
            )
