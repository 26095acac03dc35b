"""The openai backend: any model behind an OpenAI-compatible API."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfinstruct.core.errors import InputError, RunError
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Completion, Decision, Prefix, Prompt, Request, Sampling
from selfinstruct.experiment.model import Model
from selfinstruct.models.api.dispatch import Dispatcher
from selfinstruct.models.api.endpoint import Endpoint
from selfinstruct.models.api.errors import ApiError
from selfinstruct.models.api.request import RequestBuilder, api_path
from selfinstruct.models.api.response import detect_server, parse_reply
from selfinstruct.models.backend import Backend, Outcome, Permissions, by_prefix
from selfinstruct.models.stopping import has_begun

if TYPE_CHECKING:  # the SDK is slow to import, and a cached run does without it
    from selfinstruct.models.api.client import Client

_TRIAL_TEXT = "One, two, three,"
_TRIAL_SAMPLING = Sampling(max_tokens=16)  # some models refuse a lower cap
_TRIAL_DECISION = Decision(("four", "five"), lead="", inputs=("text",))


class OpenAI(Backend):
    """A model behind any OpenAI-compatible API."""

    remote = True
    gives_probabilities = True
    takes_response_format = True

    def __init__(self, model: Model, permissions: Permissions, cache_dir: Path) -> None:
        super().__init__(model, permissions, cache_dir)
        self.endpoint = Endpoint(model)
        self.builder = RequestBuilder(self.endpoint, self.notes)
        self._dispatcher: Dispatcher[Completion] | None = None
        self._gave_probabilities = False
        self._connecting = threading.Lock()
        self._clients: dict[int, Client] = {}  # by process id, since a fork does not inherit the client's thread

    def identity(self) -> dict[str, Any]:
        identity = super().identity() | {"endpoint": self.endpoint.public_url, "extra_body": self.model.extra_body}
        # These join only where they are set. Secrets do not, so a new key keeps the cached responses.
        for key, values in (("headers", self.model.headers), ("query", self.model.query)):
            written_out = {name: value for name, value in (values or {}).items() if isinstance(value, str)}
            if written_out:
                identity[key] = written_out
        if self.model.server:
            identity["server"] = self.model.server
        return identity

    def check_access(self) -> None:
        self.endpoint.credentials(self.permissions)

    def check_probabilities(self) -> None:
        """Only the server knows whether it gives any, so it gets one request of a few tokens, which is not kept."""
        if self._gave_probabilities:
            return
        trial = Request(Prompt(Prefix(self.format() == "chat"), _TRIAL_TEXT), _TRIAL_SAMPLING, _TRIAL_DECISION)
        try:
            self._client().call(self._complete, trial)
        except RunError as error:
            raise InputError(f"{self.model.title}: the trial request for log-probabilities failed: {error}") from None
        self._gave_probabilities = True

    def generate(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        batches = self.cache_dir / "batches" / digest(self.identity())[:24]
        try:
            if self.model.batch or batches.exists():
                yield from self._with_batches(batches, requests)
            else:
                yield from self._directly(self._client(), requests, ())
        except RunError as error:
            raise RunError(f"{self.model.title}: {error}") from None

    def close(self) -> None:
        if client := self._clients.pop(os.getpid(), None):
            client.close()

    def _client(self) -> "Client":
        """The connections stay open between calls, since making them takes longer than a request."""
        from selfinstruct.models.api.client import Client

        with self._connecting:
            if os.getpid() not in self._clients:
                self._clients[os.getpid()] = Client(self.endpoint, self.permissions)
            return self._clients[os.getpid()]

    def _with_batches(self, folder: Path, requests: Sequence[Request]) -> Iterator[Outcome]:
        from selfinstruct.models.api.batch import BatchRunner
        from selfinstruct.models.api.batch.receipts import Receipts

        runner = BatchRunner(self._client(), self.builder, Receipts(folder), requests)
        if self.model.batch:
            return runner.run(self._post)
        return self._directly(self._client(), requests, runner.already_paid_for())  # `batch` was on before

    def wind_down(self) -> bool:
        if self._dispatcher:
            self._dispatcher.winding_down = True
        return True

    def _directly(self, client: "Client", requests: Sequence[Request], pending: Iterable[Outcome]) -> Iterator[Outcome]:
        """Take the outcomes of pending batches, and send the other requests one by one."""
        dispatcher = Dispatcher(self.model, client.portal, lambda index: self._complete(client, requests[index]))
        self._dispatcher = dispatcher
        paid_for = set()
        for index, completion in pending:
            paid_for.add(index)
            yield index, completion
        for stage in _sending_order(requests, self.builder):
            for index, result in dispatcher.run(index for index in stage if index not in paid_for):
                yield index, result.failure() if isinstance(result, ApiError) else result

    async def _complete(self, client: "Client", request: Request) -> Completion:
        """One attempt at a request. Raises an ApiError if it fails."""
        first = await self._post(client, request, with_stop=True)
        if not (request.sampling.patient_stop and first.finish_reason == "stop") or has_begun(first.text):
            return first
        # A server stops at once, where the default stop should have waited.
        second = await self._post(client, request, with_stop=False)
        return replace(second, finish_reason="stop") if second.finish_reason == "reasoning_length" else second

    async def _post(self, client: "Client", request: Request, with_stop: bool) -> Completion:
        while True:  # each turn changes the payload for good
            payload = self.builder.build(request, with_stop, self.builder.dropped)
            started = time.monotonic()
            reply = await client.post(api_path(request), payload.body)
            seconds = round(time.monotonic() - started, 4)
            if self.builder.recognise(detect_server(reply), payload):
                continue
            try:
                completion = parse_reply(reply, payload, self.model)
            except ApiError as error:
                if error.kind == "timeout" and self.on_timeout:
                    self.on_timeout(request)
                if not self.builder.adapt(error, payload):
                    raise
            else:
                self.builder.succeeded(payload)
                return replace(completion, seconds=seconds)


def _sending_order(requests: Sequence[Request], builder: RequestBuilder) -> list[list[int]]:
    """The requests' indices, in stages that must not overlap.

    A prefix is in the provider's cache only once its first request is done. So that one goes ahead: alone for
    the first cell, and beside the cell before for the others.
    """
    leaders: list[list[int]] = []
    followers: list[list[int]] = []
    for group in by_prefix(requests):
        ahead = 1 if builder.uses_breakpoint(requests[group[0]].prompt.prefix) else 0
        leaders.append(group[:ahead])
        followers.append(group[ahead:])
    rest: list[int] = []
    for next_leader, own_followers in zip([*leaders[1:], []], followers, strict=False):
        rest += next_leader + own_followers
    return [*leaders[:1], rest]
