"""The openai backend."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfinstruct.core.errors import InputError, RunError
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Decision, Failure, Prefix, Prompt, Request, Sampling
from selfinstruct.experiment.model import Model
from selfinstruct.models.api.dialect import Dialect
from selfinstruct.models.api.direct import complete, sending_order
from selfinstruct.models.api.dispatch import Dispatcher
from selfinstruct.models.api.endpoint import Endpoint
from selfinstruct.models.api.receipts import Receipts
from selfinstruct.models.backend import Backend, Outcome, Permissions

if TYPE_CHECKING:  # the SDK is slow to import, and a cached run does without it
    from selfinstruct.models.api.batched import BatchedRequests
    from selfinstruct.models.api.client import Client

_TRIAL_TEXT = "One, two, three,"
_TRIAL_SAMPLING = Sampling(max_tokens=16)  # some models refuse a lower cap
_TRIAL_DECISION = Decision(("four", "five"), lead="", inputs=("text",))


class OpenAI(Backend):
    """A model behind any OpenAI-compatible API."""

    remote = True
    gives_probabilities = True

    def __init__(self, model: Model, permissions: Permissions, cache_dir: Path) -> None:
        super().__init__(model, permissions, cache_dir)
        self.endpoint = Endpoint(model)
        self.dialect = Dialect(self.endpoint, self.notes)
        self._dispatcher: Dispatcher | None = None
        self._winding_down = False
        self._gave_probabilities = False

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
        from selfinstruct.models.api.client import Client

        if self._gave_probabilities:
            return
        trial = Request(Prompt(Prefix(self.format() == "chat"), _TRIAL_TEXT), _TRIAL_SAMPLING, _TRIAL_DECISION)
        with closing(Client(self.endpoint, self.endpoint.credentials(self.permissions))) as client:
            dispatcher = Dispatcher(self.model, lambda _: complete(client, self.dialect, trial))
            try:
                ((_, outcome),) = dispatcher.run([0])
            except RunError as error:
                raise InputError(f"{self.model.title}: {error}") from None
        if isinstance(outcome, Failure):
            raise InputError(
                f"{self.model.title}: `decide` needs log-probabilities, and a trial request for them failed "
                f"({outcome.message})."
            )
        self._gave_probabilities = True

    def generate(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        from selfinstruct.models.api.client import Client

        self._winding_down = False
        try:
            with closing(Client(self.endpoint, self.endpoint.credentials(self.permissions))) as client:
                if self.model.batch:
                    yield from self._batched(client, requests).outcomes()
                else:
                    yield from self._directly(client, requests)
        except RunError as error:
            raise RunError(f"{self.model.title}: {error}") from None
        finally:
            if self._dispatcher:
                self._dispatcher.join()

    def wind_down(self) -> bool:
        self._winding_down = True
        if self._dispatcher:
            self._dispatcher.winding_down = True
        return True

    def _directly(self, client: "Client", requests: Sequence[Request]) -> Iterator[Outcome]:
        paid_for = set()
        if self._receipts.exist():  # `batch` was turned off while one was pending
            for index, completion in self._batched(client, requests).already_paid_for():
                paid_for.add(index)
                yield index, completion
        if self._winding_down:
            return
        self._dispatcher = Dispatcher(self.model, lambda index: complete(client, self.dialect, requests[index]))
        for stage in sending_order(requests, self.dialect):
            yield from self._dispatcher.run(index for index in stage if index not in paid_for)

    def _batched(self, client: "Client", requests: Sequence[Request]) -> "BatchedRequests":
        from selfinstruct.models.api.batched import BatchedRequests

        return BatchedRequests(client, self.dialect, self._receipts, requests)

    @property
    def _receipts(self) -> Receipts:
        return Receipts(self.cache_dir / "batches" / digest(self.identity())[:24])
