"""Get completions through the cache, with one model in memory at a time."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import GeneratorType, TracebackType
from typing import Self, TypeVar

from tqdm import tqdm

from selfinstruct.core.errors import InputError, RunError, counted
from selfinstruct.core.types import Completion, Failure, Request
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Budget
from selfinstruct.models import make_backend
from selfinstruct.models.backend import Backend, Outcome, Permissions
from selfinstruct.models.budget import Spending
from selfinstruct.models.cache import Cache
from selfinstruct.models.keys import request_keys
from selfinstruct.models.workers import Cluster, Workers

B = TypeVar("B", bound=Backend)


@dataclass
class Usage:
    """The work of one command. Responses from the cache are not in it."""

    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0

    def add(self, completion: Completion) -> None:
        self.requests += 1
        self.prompt_tokens += completion.prompt_tokens or 0
        self.cached_tokens += completion.cached_tokens or 0
        self.completion_tokens += completion.completion_tokens or 0


@dataclass(slots=True)
class Exchange:
    """A request, its key in the cache, and its outcome once there is one."""

    request: Request
    key: str
    outcome: Completion | Failure | None = None


class Completer:
    """The one way to a model: requests in, outcomes out, each paid for once."""

    def __init__(self, cache_dir: Path, permissions: Permissions, budget: Budget, cluster: Cluster | None) -> None:
        self.cache_dir = cache_dir
        self.permissions = permissions
        self.cluster = cluster
        self.cache = Cache(cache_dir)
        self.spending = Spending(budget)
        self.usage = Usage()
        self._completions: dict[str, Completion] = {}
        self._backends: dict[str, Backend] = {}
        self._counted: set[str] = set()
        self._loaded: tuple[Backend, Backend | Workers] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.unload()
        self.cache.close()

    def backend(self, model: Model) -> Backend:
        """The backend for a model. All that name it alike share one, so a helper that is the target loads once."""
        settings = model.model_dump_json(exclude={"name", "generation", "demos_as"})
        if settings not in self._backends:
            self._backends[settings] = make_backend(model, self.permissions, self.cache_dir)
        return self._backends[settings]

    def restore(self, completions: Mapping[str, Completion]) -> None:
        """Take in a run folder's responses. They outrank the cache's, and refill a cache that has lost them."""
        self._completions |= completions
        cached = self.cache.get(list(completions))
        self.cache.put({key: completion for key, completion in completions.items() if key not in cached})

    def answer(self, model: Model, requests: Sequence[Request], places: Sequence[str], title: str) -> list[Exchange]:
        """Look up, check and complete, so that every request has an outcome."""
        exchanges = self.look_up(model, requests)
        self.check(model, exchanges, places)
        self.complete(model, exchanges, title)
        return exchanges

    def look_up(self, model: Model, requests: Sequence[Request]) -> list[Exchange]:
        """An exchange for each request, with the outcome that the cache has. No model is called."""
        keys = request_keys(self.backend(model), requests)
        self._completions |= self.cache.get([key for key in keys if key not in self._completions])
        exchanges = []
        for key, request in zip(keys, requests, strict=True):
            completion = self._completions.get(key)
            if completion:
                self._count(model, key, request)
            exchanges.append(Exchange(request, key, completion))
        return exchanges

    def check(self, model: Model, exchanges: Sequence[Exchange], places: Sequence[str]) -> None:
        """Refuse what cannot run, before the model is loaded. `places` name the exchanges."""
        waiting: dict[str, tuple[Request, str]] = {}
        for exchange, place in zip(exchanges, places, strict=True):
            if exchange.outcome is None:
                waiting[exchange.key] = exchange.request, place
        if not waiting:
            return
        requests, names = zip(*waiting.values(), strict=True)
        backend = self.backend(model)
        backend.check_access()
        overlong = backend.overlong(requests)
        if overlong:
            worst = max(overlong, key=overlong.__getitem__)
            raise InputError(
                f"{model.title}: {counted(len(overlong), 'prompt')} will not fit its context of "
                f"{backend.context_length():,} tokens. The longest, for {names[worst]}, has "
                f"{overlong[worst]:,} tokens, and its response may take {requests[worst].sampling.max_tokens:,}. "
                "Use fewer shots, a lower generation.max_tokens, or a model with a longer context."
            )
        backend.warn(requests)

    def complete(self, model: Model, exchanges: Iterable[Exchange], title: str) -> None:
        """Give each waiting exchange its outcome as it arrives, so that those stay whatever stops the rest."""
        alike: dict[str, list[Exchange]] = defaultdict(list)
        for exchange in exchanges:
            exchange.outcome = exchange.outcome or self._completions.get(exchange.key)
            if exchange.outcome is None:
                alike[exchange.key].append(exchange)
        groups = list(alike.values())
        if model.batch:  # paid for all at once, so the budget must be met beforehand
            groups = groups[: self.spending.affordable(model, (group[0].request for group in groups))]
        arrived = 0
        if groups and not self.spending.exhausted:
            arrived = self._send(model, groups, title)
        if arrived == len(alike):
            return
        if self.spending.exhausted or len(groups) < len(alike):
            raise RunError(f"The budget is used up ({self.spending}). Raise `budget` to go on.")
        raise RunError(f"{model.title}: the backend answered {arrived:,} of {counted(len(alike), 'request')}.")

    def hold(self, backend: B) -> B:
        """Give this backend the memory, for work other than completing."""
        self._engine(backend)
        return backend

    def unload(self) -> None:
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None

    def _send(self, model: Model, groups: Sequence[list[Exchange]], title: str) -> int:
        """Send one request for each group of equal ones. Returns how many got an outcome."""
        backend = self.backend(model)
        engine = self._engine(backend)
        engine.load()
        arrived = 0
        started = time.monotonic()
        outcomes = engine.generate([group[0].request for group in groups])
        try:
            with tqdm(total=len(groups), desc=title, unit="req", smoothing=0.05, mininterval=0.5) as bar:
                for index, outcome in _checked(outcomes, model):
                    self._store(model, groups[index], outcome)
                    arrived += 1
                    bar.update()
                    if self.spending.exhausted and arrived < len(groups) and not backend.wind_down():
                        break
        finally:
            if isinstance(outcomes, GeneratorType):
                outcomes.close()
            self.usage.seconds += time.monotonic() - started
        return arrived

    def _engine(self, backend: Backend) -> Backend | Workers:
        """What generates for this backend: itself, or its replicas. Any other model leaves memory first."""
        if backend.model.backend == "openai":  # it takes no memory, and has `concurrency` in place of workers
            return backend
        if not self._loaded or self._loaded[0] is not backend:
            self.unload()
            engine = Workers(backend, self.cluster) if self.cluster else backend
            self._loaded = backend, engine
        return self._loaded[1]

    def _store(self, model: Model, group: list[Exchange], outcome: Completion | Failure) -> None:
        for exchange in group:
            exchange.outcome = outcome
        if isinstance(outcome, Completion):
            key = group[0].key
            self._completions[key] = outcome
            self.cache.put({key: outcome})
            self.usage.add(outcome)
            self._count(model, key, group[0].request)

    def _count(self, model: Model, key: str, request: Request) -> None:
        if key not in self._counted:
            self._counted.add(key)
            self.spending.add(model, request, self._completions[key])


def _checked(outcomes: Iterable[Outcome], model: Model) -> Iterable[Outcome]:
    for outcome in outcomes:
        if not (isinstance(outcome, tuple) and isinstance(outcome[1], Completion | Failure)):
            raise RunError(f"{model.title}: `generate` must give (index, Completion) pairs, not {outcome!r:.80}.")
        yield outcome
