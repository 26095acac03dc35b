"""Get completions through the cache, with one model in memory at a time."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import GeneratorType, TracebackType
from typing import Self, TypeVar

from tqdm import tqdm

from selfinstruct.backends import make_backend
from selfinstruct.backends.base import Backend, Outcome, Permissions
from selfinstruct.backends.workers import Cluster, Workers
from selfinstruct.errors import InputError, RunError, counted
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Budget
from selfinstruct.spending import Spending
from selfinstruct.store.cache import Cache, request_keys
from selfinstruct.types import Completion, Failure, Request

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


class Completer:
    def __init__(self, cache_dir: Path, permissions: Permissions, budget: Budget, cluster: Cluster | None) -> None:
        self.cache_dir, self.permissions, self.cluster = cache_dir, permissions, cluster
        self.cache = Cache(cache_dir)
        self.spending, self.usage = Spending(budget), Usage()
        self.completions: dict[str, Completion] = {}
        self.failures: dict[str, Failure] = {}
        self._backends: dict[str, Backend] = {}
        self._counted: set[str] = set()
        self._loaded: tuple[Backend, Backend | Workers] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.unload()
        self.cache.close()

    def backend(self, model: Model) -> Backend:
        """One for all that name a model alike, so that a helper that is also the target loads once."""
        settings = model.model_dump_json(exclude={"name", "generation", "demos_as"})
        if settings not in self._backends:
            self._backends[settings] = make_backend(model, self.permissions, self.cache_dir)
        return self._backends[settings]

    def restore(self, completions: Mapping[str, Completion]) -> None:
        """A run folder's responses outrank the cache's, and refill a cache that has lost them."""
        self.completions |= completions
        cached = self.cache.get(list(completions)).keys()
        self.cache.put({key: completion for key, completion in completions.items() if key not in cached})

    def look_up(self, model: Model, requests: Sequence[Request]) -> list[str]:
        """Each request's key. Whatever is cached is then in `completions`."""
        keys = request_keys(self.backend(model).identity(), requests)
        self.completions |= self.cache.get([key for key in keys if key not in self.completions])
        for key, request in zip(keys, requests, strict=True):
            if key in self.completions:
                self._count(model, key, request)
        return keys

    def pending(self, keys: Sequence[str], requests: Sequence[Request]) -> dict[str, Request]:
        return {key: request for key, request in zip(keys, requests, strict=True) if key not in self.completions}

    def check(self, model: Model, requests: Sequence[Request], places: Sequence[str]) -> None:
        """Refuse what cannot run, before the model is loaded. `places` name the requests."""
        backend = self.backend(model)
        backend.check_access()
        if overlong := backend.overlong(requests):
            worst = max(overlong, key=overlong.__getitem__)
            raise InputError(
                f"{model.title}: {counted(len(overlong), 'prompt')} will not fit its context of "
                f"{backend.context_length():,} tokens. The longest, for {places[worst]}, has "
                f"{overlong[worst]:,} tokens, and its response may take {requests[worst].sampling.max_tokens:,}. "
                "Use fewer shots, a lower generation.max_tokens, or a model with a longer context."
            )

    def complete(self, model: Model, pending: Mapping[str, Request], title: str) -> None:
        """Each outcome is in `completions` or `failures` as it arrives, whatever stops the rest."""
        keys = [key for key in pending if key not in self.completions]
        wanted = len(keys)
        if model.batch:  # paid for all at once, so the budget must be met beforehand
            keys = keys[: self.spending.affordable(model, (pending[key] for key in keys))]
        arrived = 0
        if keys and not self.spending.exhausted:
            backend = self.backend(model)
            (engine := self._engine(backend)).load()
            started = time.monotonic()
            outcomes = engine.generate([pending[key] for key in keys])
            try:
                with tqdm(total=len(keys), desc=title, unit="req", smoothing=0.05, mininterval=0.5) as bar:
                    for index, outcome in _checked(outcomes, model):
                        self._store(model, keys[index], pending[keys[index]], outcome)
                        arrived += 1
                        bar.update()
                        if self.spending.exhausted and arrived < len(keys) and not backend.wind_down():
                            break
            finally:
                if isinstance(outcomes, GeneratorType):
                    outcomes.close()
                self.usage.seconds += time.monotonic() - started
        if arrived < wanted and (self.spending.exhausted or len(keys) < wanted):
            raise RunError(f"The budget is used up ({self.spending}). Raise `budget` to go on.")
        if arrived < wanted:
            raise RunError(f"{model.title}: the backend answered {arrived:,} of {counted(wanted, 'request')}.")

    def answer(self, model: Model, requests: Sequence[Request], places: Sequence[str], title: str) -> list[str]:
        """Look up, check and complete. Each of the keys is then in `completions` or `failures`."""
        keys = self.look_up(model, requests)
        if pending := self.pending(keys, requests):
            self.check(model, requests, places)
            self.complete(model, pending, title)
        return keys

    def hold(self, backend: B) -> B:
        """Give this backend the memory, for work other than completing."""
        self._engine(backend)
        return backend

    def unload(self) -> None:
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None

    def _engine(self, backend: Backend) -> Backend | Workers:
        if not self._loaded or self._loaded[0] is not backend:
            self.unload()
            cluster = None if backend.model.backend == "openai" else self.cluster  # an API has `concurrency`
            self._loaded = backend, Workers(backend, cluster) if cluster else backend
        return self._loaded[1]

    def _store(self, model: Model, key: str, request: Request, outcome: Completion | Failure) -> None:
        if isinstance(outcome, Failure):
            self.failures[key] = outcome
            return
        self.completions[key] = outcome
        self.cache.put({key: outcome})
        self.usage.add(outcome)
        self._count(model, key, request)

    def _count(self, model: Model, key: str, request: Request) -> None:
        if key not in self._counted:
            self._counted.add(key)
            self.spending.add(model, request, self.completions[key])


def _checked(outcomes: Iterable[Outcome], model: Model) -> Iterable[Outcome]:
    for outcome in outcomes:
        if not (isinstance(outcome, tuple) and isinstance(outcome[1], Completion | Failure)):
            raise RunError(f"{model.title}: `generate` must give (index, Completion) pairs, not {outcome!r:.80}.")
        yield outcome
