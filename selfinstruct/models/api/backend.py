"""The openai backend."""

import copy
import threading
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfinstruct.core.errors import RunError, log
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Completion, Request
from selfinstruct.experiment.model import Model
from selfinstruct.models.api.dialect import Dialect
from selfinstruct.models.api.dispatch import Dispatcher
from selfinstruct.models.api.endpoint import Endpoint
from selfinstruct.models.api.faults import Fault
from selfinstruct.models.api.reply import read_reply
from selfinstruct.models.backend import Backend, Outcome, Permissions, by_prefix
from selfinstruct.models.stopping import has_begun

if TYPE_CHECKING:
    from selfinstruct.models.api.client import Client


class OpenAI(Backend):
    """A model behind any OpenAI-compatible API."""

    def __init__(self, model: Model, permissions: Permissions, cache_dir: Path) -> None:
        super().__init__(model, permissions, cache_dir)
        self.endpoint = Endpoint(model)
        self.dialect = Dialect(self.endpoint)
        self._adapting = threading.Lock()
        self._dispatcher: Dispatcher | None = None

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"endpoint": self.endpoint.public_url, "extra_body": self.model.extra_body}

    def check_access(self) -> None:
        self.endpoint.key(self.permissions)

    @cached_property
    def client(self) -> "Client":
        from selfinstruct.models.api.client import Client

        return Client(self.endpoint, self.endpoint.key(self.permissions))

    def generate(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        try:
            yield from self._in_batches(requests) if self.model.batch else self._directly(requests)
        except RunError as error:
            raise RunError(f"{self.model.title}: {error}") from None

    def wind_down(self) -> bool:
        if self._dispatcher:
            self._dispatcher.winding_down = True
        return True

    def _directly(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        client = self.client
        self._dispatcher = Dispatcher(self.model, lambda index: self._complete(client, requests[index]))
        groups = by_prefix(requests)
        # A marked prefix is in the provider's cache only once its first request is done. So that one goes
        # ahead: alone for the first cell, and beside the cell before for the others.
        leaders: list[list[int]] = []
        followers: list[list[int]] = []
        for group in groups:
            ahead = 1 if self.dialect.marks(requests[group[0]].prompt.prefix) else 0
            leaders.append(group[:ahead])
            followers.append(group[ahead:])
        order: list[int] = []
        for next_leader, rest in zip([*leaders[1:], []], followers, strict=False):
            order += next_leader + rest
        if leaders:
            yield from self._dispatcher.run(leaders[0])
        yield from self._dispatcher.run(order)

    def _complete(self, client: "Client", request: Request) -> Completion:
        first = self._post(client, request, with_stop=True)
        if not (request.sampling.patient_stop and first.finish_reason == "stop") or has_begun(first.text):
            return first
        # A server stops at once, where the default stop should have waited.
        second = self._post(client, request, with_stop=False)
        return replace(second, finish_reason="stop") if second.finish_reason == "reasoning_length" else second

    def _post(self, client: "Client", request: Request, with_stop: bool) -> Completion:
        while True:  # each turn takes something out of the body
            body = self.dialect.body(request, with_stop)
            try:
                return read_reply(client.post(self.dialect.path(request), body), request, self.model.check_truncation)
            except Fault as fault:
                if not self._adapt(fault, body):
                    raise

    def _adapt(self, fault: Fault, sent: dict[str, Any]) -> bool:
        with self._adapting:
            adapted = self.dialect.adapt(fault, sent)
            for change in self.dialect.changes[len(self.notes) :]:
                log.warning("%s: %s", self.model.title, change)
                self.notes.append(change)
            return adapted

    def _in_batches(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        from selfinstruct.models.api.batch import Batches

        batches = Batches(self.client, self.cache_dir / "batches" / digest(self.identity())[:24], self.model.retries)
        pending = {
            digest([requests[index].prompt.messages, astuple(requests[index].sampling)])[:32]: index
            for group in by_prefix(requests)
            for index in group
        }
        while pending:
            sent_as = copy.deepcopy(self.dialect)
            rejected = {}
            fatal = None
            # No second try is to be had, so a stop that must wait is applied here and not by the server.
            bodies = {
                name: partial(sent_as.body, requests[index], not requests[index].sampling.patient_stop)
                for name, index in pending.items()
            }
            for name, reply in batches.replies(self.dialect.path(requests[0]), bodies):
                try:
                    if isinstance(reply, Fault):
                        raise reply
                    yield (pending[name], read_reply(reply, requests[pending[name]], self.model.check_truncation))
                except Fault as fault:
                    fatal = fatal or fault.fatal_cause
                    if self._adapt(fault, bodies[name]()):
                        rejected[name] = pending[name]
                    else:
                        yield pending[name], fault.failure()
            if fatal:
                raise RunError(f"{fatal}.")
            pending = rejected
