"""Get completions through the cache, with one model in memory at a time."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import GeneratorType
from typing import Never, Self, TypeVar

from tqdm import tqdm

from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.types import Completion, Failure, Request
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Budget
from selfinstruct.models import make_backend
from selfinstruct.models.backend import Backend, Outcome, Permissions
from selfinstruct.models.budget import Spending, without_absurd_counts
from selfinstruct.models.cache import Cache, claiming, request_keys
from selfinstruct.models.workers import Cluster, Workers

_LONGEST_PAUSE_SECONDS = 2  # between looks at what another run has stored

Requests = Mapping[str, Request]  # by cache key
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
    """The one way to a model: requests in, outcomes out, each paid for once."""

    def __init__(self, cache_dir: Path, permissions: Permissions, budget: Budget, cluster: Cluster | None) -> None:
        self.cache_dir = cache_dir
        self.permissions = permissions
        self.cluster = cluster
        self.cache = Cache(cache_dir)
        self.spending = Spending(budget)
        self.usage = Usage()
        self._usages: dict[tuple[Backend, str], Usage] = defaultdict(Usage)
        self.bar: tqdm[Never] | None = None  # for a caller whose work takes many calls; else each has its own
        self.outcomes: dict[str, Completion | Failure] = {}  # by cache key
        self._backends: dict[str, Backend] = {}
        self._deciders: set[Backend] = set()
        self._counted: set[str] = set()
        self._loaded: tuple[Backend, Backend | Workers] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.unload()
        self.cache.close()

    def backend(self, model: Model) -> Backend:
        """The backend for a model. All that name it alike share one, so a helper that is the target loads once."""
        settings = model.model_dump_json(exclude={"name", "generation", "demos_as"})
        if settings not in self._backends:
            self._backends[settings] = make_backend(model, self.permissions, self.cache_dir)
        return self._backends[settings]

    def usage_of(self, model: Model, title: str) -> Usage:
        """The part of `usage` that a model spent on the work of this title."""
        return self._usages[self.backend(model), title]

    def restore(self, completions: Mapping[str, Completion]) -> None:
        """Take in a run folder's responses. They outrank the cache's, and refill a cache that has lost them."""
        self._remember(completions)
        cached = self.cache.get(list(completions))
        self.cache.put({key: completion for key, completion in completions.items() if key not in cached})

    def answer(
        self, model: Model, requests: Sequence[Request], places: Sequence[str], title: str
    ) -> list[Completion | Failure]:
        """Look up, check and complete, so that every request has an outcome. `places` name the requests."""
        keys = self.look_up(model, requests)
        by_key = dict(zip(keys, requests, strict=True))
        self.check(model, by_key, dict(zip(keys, places, strict=True)))
        self.complete(model, by_key, title)
        return [self.outcomes[key] for key in keys]

    def look_up(self, model: Model, requests: Sequence[Request]) -> list[str]:
        """Each request's key. What the cache has for them goes into `outcomes`, and no model is called."""
        keys = request_keys(self.backend(model), requests)
        self._take_from_cache(model, dict(zip(keys, requests, strict=True)))
        return keys

    def pending(self, requests: Requests) -> dict[str, Request]:
        """Those that have no completion yet."""
        return {key: request for key, request in requests.items() if not isinstance(self.outcomes.get(key), Completion)}

    def expect_decisions(self, model: Model) -> None:
        """Have it checked that this model gives probabilities, once any model is about to be paid."""
        self._deciders.add(self.backend(model))

    def check(self, model: Model, requests: Requests, places: Mapping[str, str]) -> None:
        """Refuse what cannot run, before the model is loaded."""
        pending = self.pending(requests)
        if not pending:
            return
        waiting = list(pending.values())
        backend = self.backend(model)
        backend.check_access()
        overlong = backend.overlong(waiting)
        if overlong:
            worst = max(overlong, key=overlong.__getitem__)
            raise InputError(
                f"{model.title}: {counted(len(overlong), 'prompt')} will not fit its context of "
                f"{backend.context_length():,} tokens. The longest, for {places[list(pending)[worst]]}, has "
                f"{overlong[worst]:,} tokens, and its response may take {waiting[worst].sampling.max_tokens:,}. "
                "Use fewer shots, a lower generation.max_tokens, or a model with a longer context."
            )
        if any(request.decision for request in waiting):
            self.expect_decisions(model)
        while self._deciders:
            self._deciders.pop().check_probabilities()
        backend.warn(waiting)

    def complete(self, model: Model, requests: Requests, title: str) -> None:
        """Put each request's outcome in `outcomes` as it arrives, so that those stay whatever stops the rest.

        Requests that another run on this cache is sending are left to it, and sent here only if it gives them up.
        """
        waiting = self.pending(requests)
        pause = 0.0
        while waiting:
            with claiming(self.cache_dir, waiting) as claimed:
                # Only now is the cache's answer final: a run stores its responses before it gives up its claim.
                self._take_from_cache(model, waiting)
                waiting = self.pending(waiting)
                own = {key: waiting.pop(key) for key in claimed if key in waiting}
                if own:
                    self._complete_claimed(model, own, title)
            if waiting and not own:
                if not pause:
                    log.info("Another run on this cache is sending %s. Waiting.", counted(len(waiting), "request"))
                pause = min(_LONGEST_PAUSE_SECONDS, 2 * pause + 0.02)
                time.sleep(pause)

    def forget(self) -> None:
        """Free the outcomes so far. The cache has the completions, and the budget still counts them."""
        self.outcomes.clear()

    def hold(self, backend: B) -> B:
        """Give this backend the memory, for work other than completing."""
        self._engine(backend)
        return backend

    def unload(self) -> None:
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None

    def _take_from_cache(self, model: Model, requests: Requests) -> None:
        self._remember(self.cache.get(list(self.pending(requests))))
        for key, request in requests.items():
            self._account(model, key, request)

    def _complete_claimed(self, model: Model, requests: Requests, title: str) -> None:
        affordable = list(requests.items())
        if model.batch:  # paid for all at once, so the budget must be met beforehand
            affordable = affordable[: self.spending.affordable(model, requests.values())]
        arrived = 0
        if affordable and not self.spending.exhausted:
            arrived = self._send(model, affordable, title)
        if arrived == len(requests):
            return
        if self.spending.exhausted or len(affordable) < len(requests):
            raise RunError(f"The budget is used up ({self.spending}). Raise `budget` to go on.")
        raise RunError(f"{model.title}: the backend answered {arrived:,} of {counted(len(requests), 'request')}.")

    def _send(self, model: Model, requests: Sequence[tuple[str, Request]], title: str) -> int:
        """Returns how many of the requests got an outcome."""
        backend = self.backend(model)
        engine = self._engine(backend)
        engine.load()
        usages = self.usage, self.usage_of(model, title)
        arrived = 0
        started = time.monotonic()
        outcomes = engine.generate([request for _, request in requests])
        try:
            with progress_bar(len(requests), title) if self.bar is None else nullcontext(self.bar) as bar:
                for index, outcome in _checked(outcomes, model):
                    self._store(model, *requests[index], outcome, usages)
                    arrived += 1
                    bar.update()
                    if self.spending.exhausted and arrived < len(requests) and not backend.wind_down():
                        break
        finally:
            if isinstance(outcomes, GeneratorType):
                outcomes.close()
            for usage in usages:
                usage.seconds += time.monotonic() - started
        return arrived

    def _engine(self, backend: Backend) -> Backend | Workers:
        """What generates for this backend: itself, or its replicas. Any other model leaves memory first."""
        if backend.remote:  # it has `concurrency` in place of workers
            return backend
        if not self._loaded or self._loaded[0] is not backend:
            self.unload()
            engine = Workers(backend, self.cluster) if self.cluster else backend
            self._loaded = backend, engine
        return self._loaded[1]

    def _store(
        self, model: Model, key: str, request: Request, outcome: Completion | Failure, usages: Iterable[Usage]
    ) -> None:
        """Take in what the backend has just given."""
        if isinstance(outcome, Completion):
            outcome = without_absurd_counts(outcome)
        self.outcomes[key] = outcome
        self._account(model, key, request)
        if isinstance(outcome, Completion):
            self.cache.put({key: outcome})
            for usage in usages:
                usage.add(outcome)

    def _remember(self, completions: Mapping[str, Completion]) -> None:
        for key, completion in completions.items():
            self.outcomes[key] = without_absurd_counts(completion)

    def _account(self, model: Model, key: str, request: Request) -> None:
        """Count a completion toward the budget, and pass on its notes, whichever run first got it."""
        completion = self.outcomes.get(key)
        if key in self._counted or not isinstance(completion, Completion):
            return
        self._counted.add(key)
        self.spending.add(model, request, completion)
        for note in completion.notes:
            notes = self.backend(model).notes
            if note not in notes:
                notes.append(note)
                log.warning("%s: %s", model.title, note)


def progress_bar(requests: int, title: str) -> "tqdm[Never]":
    return tqdm(total=requests, desc=title, unit="req", smoothing=0.05, mininterval=0.5)


def _checked(outcomes: Iterable[Outcome], model: Model) -> Iterable[Outcome]:
    for outcome in outcomes:
        if not (isinstance(outcome, tuple) and isinstance(outcome[1], Completion | Failure)):
            raise RunError(f"{model.title}: `generate` must give (index, Completion) pairs, not {outcome!r:.80}.")
        yield outcome
