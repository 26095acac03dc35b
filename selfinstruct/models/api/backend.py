"""The backend for every provider, and for any other server with an OpenAI-compatible API."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfinstruct.core.errors import InputError, NoProbabilities, RunError
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Attempt, Completion, Decision, Prefix, Prompt, Request, Sampling
from selfinstruct.experiment.model import Model
from selfinstruct.models.api import claude, ollama
from selfinstruct.models.api.dispatch import Dispatcher
from selfinstruct.models.api.endpoint import Endpoint
from selfinstruct.models.api.errors import ApiError
from selfinstruct.models.api.request import Payload, RequestBuilder, api_path
from selfinstruct.models.api.response import detect_server, parse_reply
from selfinstruct.models.backend import CONTINUING_SERVERS, Backend, Outcome, Permissions, by_prefix
from selfinstruct.models.stopping import has_begun

if TYPE_CHECKING:  # the SDK is slow to import, and a cached run does without it
    from selfinstruct.models.api.batch import BatchRunner
    from selfinstruct.models.api.client import Client

_TRIAL_TEXT = "One, two, three,"
_TRIAL_SAMPLING = Sampling(max_tokens=16)  # some models refuse a lower cap
_TRIAL_DECISION = Decision(("four", "five"), lead="", inputs=("text",))


class OpenAI(Backend):
    """A model behind any OpenAI-compatible API. For Anthropic and Ollama, each call is translated into their own."""

    remote = True
    takes_response_format = True

    def __init__(self, model: Model, permissions: Permissions, cache_dir: Path) -> None:
        super().__init__(model, permissions, cache_dir)
        self.endpoint = Endpoint(model)
        self.gives_probabilities = self.endpoint.provider.api != "anthropic"
        self.continues_responses = model.server in CONTINUING_SERVERS
        self.builder = RequestBuilder(self.endpoint, self.notes)
        self._senders: dict[int, Dispatcher[Completion] | BatchRunner] = {}  # by the thread that is generating
        self._gave_probabilities = False
        self._connecting = threading.Lock()
        self._clients: dict[int, Client] = {}  # by process id, since a fork does not inherit the client's thread

    @classmethod
    def shortest_cached_prefix(cls, model: Model) -> int:
        caches_any = model.prompt_cache or Endpoint(model).is_self_hosted
        return 0 if caches_any else super().shortest_cached_prefix(model)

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
        """Send one short request, which is not cached, to find out whether the server gives log-probabilities."""
        if self._gave_probabilities:
            return
        trial = Request(Prompt(Prefix(self.format() == "chat"), _TRIAL_TEXT), _TRIAL_SAMPLING, _TRIAL_DECISION)
        try:
            self._client().call(self._complete, trial)
        except RunError as error:
            raise InputError(f"{self.model.title}: the trial request for log-probabilities failed: {error}") from None
        self._gave_probabilities = True

    def has_submitted(self, request: Request | None = None) -> bool:
        if request is None or not self._submitted:
            return bool(self._submitted)
        from selfinstruct.models.api.batch import id_in_batch

        return id_in_batch(request) in self._submitted

    @cached_property
    def _batches(self) -> Path:
        return self.cache_dir / "batches" / digest(self.identity())[:24]

    @cached_property
    def _submitted(self) -> set[str]:
        """The ids of the requests in the batches that earlier commands left uncollected."""
        if not any(self._batches.glob("*")):
            return set()
        from selfinstruct.models.api.batch.receipts import Receipts

        return {each for receipt in Receipts(self._batches).read() for each in receipt.ids}

    def generate(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        self.builder.expect(requests)
        try:
            if self.model.batch or self._batches.exists():
                yield from self._with_batches(self._batches, requests)
            else:
                yield from self._directly(self._client(), requests, ())
        except RunError as error:
            kind = NoProbabilities if isinstance(error, ApiError) and error.kind == "no probabilities" else RunError
            raise kind(f"{self.model.title}: {error}") from None
        finally:
            self._senders.pop(threading.get_ident(), None)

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
            self._senders[threading.get_ident()] = runner
            return runner.run(self._post)
        return self._directly(self._client(), requests, runner.already_paid_for())  # `batch` was on before

    def wind_down(self) -> bool:
        """A thread that is generating stops only its own requests. Any other thread stops them all."""
        own = self._senders.get(threading.get_ident())
        for sender in [own] if own else list(self._senders.values()):
            sender.winding_down = True
        return True

    def _directly(self, client: "Client", requests: Sequence[Request], pending: Iterable[Outcome]) -> Iterator[Outcome]:
        """Take the outcomes of pending batches, and send the other requests one by one."""
        dispatcher = Dispatcher(
            self.model, client.portal, lambda index: self._complete(client, requests[index]), client.pace
        )
        self._senders[threading.get_ident()] = dispatcher
        paid_for = set()
        for index, completion in pending:
            paid_for.add(index)
            yield index, completion
        for index, result in dispatcher.run(self._groups(requests, paid_for)):
            yield index, result.failure() if isinstance(result, ApiError) else result

    def _groups(self, requests: Sequence[Request], paid_for: set[int]) -> Iterator[list[int]]:
        """Group requests by prefix.

        One goes first, so that the provider has cached the prefix when the others are sent.
        """
        for sharing in by_prefix(requests):
            unpaid = [index for index in sharing if index not in paid_for]
            if unpaid and self.builder.is_cacheable(requests[unpaid[0]].prompt.prefix):
                yield unpaid
            else:
                yield from ([index] for index in unpaid)

    async def _complete(self, client: "Client", request: Request) -> Completion:
        """One attempt at a request. Raises an ApiError if it fails."""
        first = await self._post(client, request, with_stop=True)
        was_stopped = request.sampling.patient_stop and first.finish_reason == "stop"
        if not was_stopped or has_begun(first.text) or self.builder.stops_thinking:
            return first
        # A server stops at once, where the default stop should have waited.
        second = await self._post(client, request, with_stop=False)
        second = replace(second, earlier_attempts=first.attempts)
        return replace(second, finish_reason="stop") if second.finish_reason == "reasoning_length" else second

    async def _post(self, client: "Client", request: Request, with_stop: bool) -> Completion:
        earlier: tuple[Attempt, ...] | None = None
        while True:  # each turn changes the payload for good
            payload = self.builder.build(request, with_stop, self.builder.dropped)
            started = time.monotonic()
            reply = await _send(client, payload)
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
                has_only_thought = completion.reasoning and completion.finish_reason == "stop" and not completion.text
                if not (has_only_thought and "stop" in payload.body and not earlier):
                    return replace(completion, seconds=seconds, earlier_attempts=earlier)
                self.builder.stops_thinking = True
                earlier = completion.attempts


async def _send(client: "Client", payload: Payload) -> Any:
    """The reply in OpenAI's shape, or the ApiError in its place."""
    if payload.api == "anthropic":
        return await claude.post(client, payload)
    if payload.api == "ollama":
        return await ollama.post(client, payload)
    return await client.post(api_path(payload.request), payload.body)
