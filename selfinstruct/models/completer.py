"""Get completions through the cache, with one model in memory at a time."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import GeneratorType, TracebackType
from typing import Never, Self, TypeVar

from tqdm import tqdm

from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.types import Completion, Failure, Request
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Budget
from selfinstruct.models import make_backend
from selfinstruct.models.backend import Backend, Outcome, Permissions
from selfinstruct.models.budget import Spending, without_absurd_counts
from selfinstruct.models.cache import Cache
from selfinstruct.models.claims import claiming
from selfinstruct.models.keys import request_keys
from selfinstruct.models.workers import Cluster, Workers

_LONGEST_PAUSE_SECONDS = 2  # between looks at what another run has stored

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
        self.bar: tqdm[Never] | None = None  # for a caller whose work takes many calls; else each has its own
        self._completions: dict[str, Completion] = {}
        self._backends: dict[str, Backend] = {}
        self._deciders: set[Backend] = set()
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
        self._remember(completions)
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
        backend = self.backend(model)
        keys = request_keys(backend, requests)
        self._remember(self.cache.get([key for key in keys if key not in self._completions]))
        exchanges = []
        for key, request in zip(keys, requests, strict=True):
            completion = self._completions.get(key)
            if completion:
                self._count(model, key, request)
                _pass_on_notes(completion, backend)
            exchanges.append(Exchange(request, key, completion))
        return exchanges

    def expect_decisions(self, model: Model) -> None:
        """Have it checked that this model gives probabilities, once any model is about to be paid."""
        self._deciders.add(self.backend(model))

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
        if any(request.decision for request in requests):
            self.expect_decisions(model)
        while self._deciders:
            self._deciders.pop().check_probabilities()
        backend.warn(requests)

    def complete(self, model: Model, exchanges: Iterable[Exchange], title: str) -> None:
        """Give each waiting exchange its outcome as it arrives, so that those stay whatever stops the rest.

        Requests that another run on this cache is sending are left to it, and sent here only if it gives them up.
        """
        waiting: dict[str, list[Exchange]] = defaultdict(list)
        for exchange in exchanges:
            exchange.outcome = exchange.outcome or self._completions.get(exchange.key)
            if exchange.outcome is None:
                waiting[exchange.key].append(exchange)
        pause = 0.0
        while waiting:
            with claiming(self.cache_dir, waiting) as claimed:
                # Only now is the cache's answer final: a run stores its responses before it gives up its claim.
                self._take_from_cache(model, waiting)
                own = [waiting.pop(key) for key in claimed if key in waiting]
                if own:
                    self._complete_claimed(model, own, title)
            if waiting and not own:
                if not pause:
                    log.info("Another run on this cache is sending %s. Waiting.", counted(len(waiting), "request"))
                pause = min(_LONGEST_PAUSE_SECONDS, 2 * pause + 0.02)
                time.sleep(pause)

    def forget(self) -> None:
        """Free the completions so far. The cache has them, and the budget still counts them."""
        self._completions.clear()

    def hold(self, backend: B) -> B:
        """Give this backend the memory, for work other than completing."""
        self._engine(backend)
        return backend

    def unload(self) -> None:
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None

    def _take_from_cache(self, model: Model, waiting: dict[str, list[Exchange]]) -> None:
        """Settle the exchanges that another run has got responses for, and take them out of `waiting`."""
        found = self.cache.get(list(waiting))
        self._remember(found)
        for key in found:
            self._settle(model, waiting.pop(key), self._completions[key])

    def _complete_claimed(self, model: Model, groups: list[list[Exchange]], title: str) -> None:
        affordable = groups
        if model.batch:  # paid for all at once, so the budget must be met beforehand
            affordable = groups[: self.spending.affordable(model, (group[0].request for group in groups))]
        arrived = 0
        if affordable and not self.spending.exhausted:
            arrived = self._send(model, affordable, title)
        if arrived == len(groups):
            return
        if self.spending.exhausted or len(affordable) < len(groups):
            raise RunError(f"The budget is used up ({self.spending}). Raise `budget` to go on.")
        raise RunError(f"{model.title}: the backend answered {arrived:,} of {counted(len(groups), 'request')}.")

    def _send(self, model: Model, groups: Sequence[list[Exchange]], title: str) -> int:
        """Send one request for each group of equal ones. Returns how many got an outcome."""
        backend = self.backend(model)
        engine = self._engine(backend)
        engine.load()
        arrived = 0
        started = time.monotonic()
        outcomes = engine.generate([group[0].request for group in groups])
        try:
            with progress_bar(len(groups), title) if self.bar is None else nullcontext(self.bar) as bar:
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
        """Take in what the backend has just given."""
        if isinstance(outcome, Failure):
            for exchange in group:
                exchange.outcome = outcome
            return
        key = group[0].key
        self._remember({key: outcome})
        completion = self._completions[key]
        self._settle(model, group, completion)
        self.cache.put({key: completion})
        self.usage.add(completion)

    def _remember(self, completions: Mapping[str, Completion]) -> None:
        for key, completion in completions.items():
            self._completions[key] = without_absurd_counts(completion)

    def _settle(self, model: Model, group: list[Exchange], completion: Completion) -> None:
        for exchange in group:
            exchange.outcome = completion
        self._count(model, group[0].key, group[0].request)
        if completion.notes:
            _pass_on_notes(completion, self.backend(model))

    def _count(self, model: Model, key: str, request: Request) -> None:
        if key not in self._counted:
            self._counted.add(key)
            self.spending.add(model, request, self._completions[key])


def progress_bar(requests: int, title: str) -> "tqdm[Never]":
    return tqdm(total=requests, desc=title, unit="req", smoothing=0.05, mininterval=0.5)


def _pass_on_notes(completion: Completion, backend: Backend) -> None:
    """Tell the user and the manifest of a response's notes, whichever run first got it."""
    for note in completion.notes:
        if note not in backend.notes:
            backend.notes.append(note)
            log.warning("%s: %s", backend.model.title, note)


def _checked(outcomes: Iterable[Outcome], model: Model) -> Iterable[Outcome]:
    for outcome in outcomes:
        if not (isinstance(outcome, tuple) and isinstance(outcome[1], Completion | Failure)):
            raise RunError(f"{model.title}: `generate` must give (index, Completion) pairs, not {outcome!r:.80}.")
        yield outcome
