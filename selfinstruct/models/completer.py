"""Get completions through the cache, with one model in memory at a time."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import GeneratorType
from typing import Never, Self, TypeVar

from tqdm import tqdm

from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.text import without_escape_codes
from selfinstruct.core.types import Completion, Failure, Request
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Budget
from selfinstruct.models import make_backend, room
from selfinstruct.models.backend import Backend, Outcome, Permissions
from selfinstruct.models.budget import Spending, without_absurd_counts
from selfinstruct.models.cache import Cache, NoCache, request_keys
from selfinstruct.models.served import ServedModels
from selfinstruct.models.workers import Cluster, Workers

_LONGEST_PAUSE_SECONDS = 2  # between looks at what another run has stored
_MOST_FIRST_FAILURES = 24  # after which a model that has answered nothing gets no more requests
_REFUSALS = ("rejected", "too long")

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


class Engines:
    """The backends that are in use, with one local model in memory at a time. Several completers may share them."""

    def __init__(self, cache_dir: Path, permissions: Permissions, budget: Budget, cluster: Cluster | None) -> None:
        self.cache_dir = cache_dir
        self.permissions = permissions
        self.cluster = cluster
        self.spending = Spending(budget)
        self.served = ServedModels()
        self._backends: dict[str, Backend] = {}
        self._loaded: tuple[Backend, Backend | Workers] | None = None

    def backend(self, model: Model) -> Backend:
        """The backend for a model. All that name it alike share one, so a helper that is the target loads once."""
        settings = model.model_dump_json(exclude={"name", "generation", "demos_as"})
        if settings not in self._backends:
            self._backends[settings] = make_backend(model, self.permissions, self.cache_dir)
        return self._backends[settings]

    def engine(self, backend: Backend) -> Backend | Workers:
        """What generates for this backend: itself, or its replicas. Any other model leaves memory first."""
        if backend.remote:  # it has `concurrency` in place of workers
            return backend
        if not self._loaded or self._loaded[0] is not backend:
            self.unload()
            engine = Workers(backend, self.cluster) if self.cluster else backend
            self._loaded = backend, engine
        return self._loaded[1]

    def unload(self) -> None:
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None

    def close(self) -> None:
        self.unload()
        for backend in self._backends.values():
            if backend.remote:
                backend.close()


class Completer:
    """The one way to a model: requests in, outcomes out, each paid for once. It is for one thread."""

    def __init__(self, engines: Engines, caches: bool = True, shows_progress: bool = True) -> None:
        self.engines = engines
        self.cache = Cache(engines.cache_dir) if caches else NoCache()
        self.shows_progress = shows_progress
        self.spending = engines.spending
        self.served = engines.served
        self.usage = Usage()
        self._usages: dict[tuple[Backend, str], Usage] = defaultdict(Usage)
        self.bar: tqdm[Never] | None = None  # for a caller whose work takes many calls; else each has its own
        self._outcomes: dict[str, Completion | Failure] = {}  # by cache key
        self._deciders: set[Backend] = set()
        self._working: set[tuple[Backend, str]] = set()  # each backend and title that has had a completion
        self._failures = 0  # among the requests that are being completed
        self._counted: set[str] = set()
        self._stale: dict[str, Completion] = {}
        self._fresh: set[str] = set()  # the keys of requests that are sent even if the cache has a response
        self._shorter: dict[str, str] = {}  # the key of the try before each further one
        self._restored_caps: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engines.close()
        self.cache.close()

    def backend(self, model: Model) -> Backend:
        return self.engines.backend(model)

    def usage_of(self, model: Model, title: str) -> Usage:
        """The part of `usage` that a model spent on the work of this title."""
        return self._usages[self.backend(model), title]

    def restore(self, completions: Mapping[str, Completion]) -> None:
        """Take in a run folder's responses. They outrank the cache's, and refill a cache that has lost them."""
        self._outcomes |= {key: without_absurd_counts(completion) for key, completion in completions.items()}
        self._restored_caps = {room.first_key(key): room.cap_of(key) for key in completions if room.cap_of(key)}
        self.cache.put(completions)

    def answer(
        self, model: Model, requests: Sequence[Request], places: Sequence[str], title: str
    ) -> list[Completion | Failure]:
        """Look up, check and complete, so that every request has an outcome. `places` name the requests."""
        keys = self.look_up(model, requests)
        by_key = dict(zip(keys, requests, strict=True))
        self.check(model, by_key, dict(zip(keys, places, strict=True)))
        self.complete(model, by_key, title)
        return [self._outcomes[self._latest(model, key, by_key[key])[0]] for key in keys]

    def look_up(self, model: Model, requests: Sequence[Request], fresh: bool = False) -> list[str]:
        """Each request's key. What the cache has for them is taken in, or with `fresh` is left there unused."""
        keys = request_keys(self.backend(model), requests)
        if fresh:
            self._fresh.update(keys)
        self._take_from_cache(model, dict(zip(keys, requests, strict=True)))
        return keys

    def outcome(self, model: Model, key: str, request: Request) -> tuple[str, Completion | Failure | None]:
        """What has come back for a request so far, with the cache key of the attempt that gave it."""
        key, _ = self._latest(model, key, request)
        return key, self._outcomes.get(key)

    def without_overlong(self, model: Model, requests: Requests) -> dict[str, Request]:
        """The requests that fit the model's context. Each of the others gets a failure as its outcome."""
        keys = [key for key in requests if key not in self._outcomes]
        overlong = self.backend(model).overlong([requests[key] for key in keys]) if keys else {}
        for index, tokens in overlong.items():
            message = f"Its prompt of {tokens:,} tokens and a response do not fit the model's context."
            self._outcomes[keys[index]] = Failure("too long", message)
        too_long = {keys[index] for index in overlong}
        return {key: request for key, request in requests.items() if key not in too_long}

    def _latest(self, model: Model, key: str, request: Request) -> tuple[str, Request]:
        """The try whose outcome counts: the request itself, or after a cut-off response, one with more room."""
        restored = self._restored_caps.get(key, 0)
        while request.more_room and (room.cap_of(key) < restored or room.wants_more(self._outcomes.get(key))):
            further = room.roomier(self.backend(model), key, request)
            if not further:
                break
            self._shorter[further[0]] = key
            key, request = further
            self._take_from_cache(model, {key: request})
        return key, request

    def pending(self, model: Model, requests: Requests) -> dict[str, Request]:
        """The latest tries that have no completion yet."""
        return self._unanswered(dict(self._latest(model, key, request) for key, request in requests.items()))

    def expect_decisions(self, model: Model) -> None:
        """Have it checked that this model gives probabilities, once any model is about to be paid."""
        self._deciders.add(self.backend(model))

    def check(self, model: Model, requests: Requests, places: Mapping[str, str]) -> None:
        """Refuse what cannot run, before the model is loaded."""
        pending = self.pending(model, requests)
        if not pending:
            return
        waiting = list(pending.values())
        backend = self.backend(model)
        if not backend.takes_response_format and any(request.response_format for request in waiting):
            raise InputError(
                f"{model.title} cannot enforce `response_format`, which needs an API target. Serve the model with vLLM "
                "or llama.cpp, or remove the key: `answer_field` alone asks for JSON in the prompt."
            )
        backend.check_access()
        overlong = backend.overlong(waiting)
        if overlong:
            worst = max(overlong, key=overlong.__getitem__)
            place = places[room.first_key(list(pending)[worst])]
            raise InputError(
                f"{model.title}: {counted(len(overlong), 'prompt')} will not fit its context of "
                f"{backend.context_length():,} tokens. The longest, for {place}, has "
                f"{overlong[worst]:,} tokens, and its response may take {waiting[worst].sampling.max_tokens:,}. "
                "Use fewer shots, a lower generation.max_tokens, or a model with a longer context."
            )
        if any(request.decision for request in waiting):
            self.expect_decisions(model)
        while self._deciders:
            self._deciders.pop().check_probabilities()
        backend.warn(waiting)

    def complete(self, model: Model, requests: Requests, title: str) -> None:
        """Send what is pending. Each outcome is kept as it arrives, whatever stops the rest."""
        known = [self._outcomes.get(key) for key in requests]
        self._failures = sum(isinstance(outcome, Failure) for outcome in known)
        if any(isinstance(outcome, Completion) for outcome in known):
            self._working.add((self.backend(model), title))
        tried: set[str] = set()
        while waiting := {key: request for key, request in self.pending(model, requests).items() if key not in tried}:
            if tried:
                log.info("Asking again for %s that reached the token cap.", counted(len(waiting), "response"))
            tried.update(waiting)
            self._complete_once(model, waiting, title)

    def _complete_once(self, model: Model, waiting: dict[str, Request], title: str) -> None:
        """Requests that another run on this cache is sending are left to it, and sent only if it gives them up."""
        pause = 0.0
        while waiting:
            with self.cache.claiming(waiting) as claimed:
                # Only now is the cache's answer final: a run stores its responses before it gives up its claim.
                self._take_from_cache(model, waiting)
                waiting = self._unanswered(waiting)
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
        self._outcomes.clear()

    def hold(self, backend: B) -> B:
        """Give this backend the memory, for work other than completing."""
        self.engines.engine(backend)
        return backend

    def _unanswered(self, requests: Requests) -> dict[str, Request]:
        return {
            key: request for key, request in requests.items() if not isinstance(self._outcomes.get(key), Completion)
        }

    def _take_from_cache(self, model: Model, requests: Requests) -> None:
        """A response of another model than the one that answers now is not taken."""
        backend = self.backend(model)
        found = self.cache.get([key for key in self._unanswered(requests) if room.first_key(key) not in self._fresh])
        for key, request in requests.items():
            completion = found.get(key) or self._outcomes.get(key)
            if isinstance(completion, Completion) and self.served.must_ask(backend, completion):
                self._ask_who_answers(model, request)
        for key, completion in found.items():
            if self.served.is_current(backend, completion):
                self._outcomes[key] = without_absurd_counts(completion)
            else:
                self._stale[key] = completion
                set_aside = self.cache.get([f"{key}@{self.served.names[backend]}"])
                for earlier in set_aside.values():
                    self._outcomes[key] = without_absurd_counts(earlier)
        for key, request in requests.items():
            self._account(model, key, request)

    def _ask_who_answers(self, model: Model, request: Request) -> None:
        """Send one request again, only to learn the name under which it is answered."""
        direct = self.backend(model.model_copy(update={"batch": False}))
        direct.check_access()
        for _, outcome in _checked(direct.generate([request]), model):
            if isinstance(outcome, Failure):
                raise RunError(f"{model.title}: the request to see which model answers failed: {outcome.message}")
            self.usage.add(outcome)
            self.served.check(self.backend(model), outcome)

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
        engine = self.engines.engine(backend)
        engine.load()
        if backend.remote:
            backend.on_timeout = lambda request: self._count_timeout(backend, request)
        usages = self.usage, self.usage_of(model, title)
        arrived = 0
        started = time.monotonic()
        outcomes = engine.generate([request for _, request in requests])
        try:
            with self._progress(len(requests), title) as bar:
                for index, outcome in _checked(outcomes, model):
                    key, request = requests[index]
                    self._store(backend, key, outcome)
                    self._account(model, key, request)
                    if isinstance(outcome, Completion):
                        for usage in usages:
                            usage.add(without_absurd_counts(outcome))
                    self._stop_if_all_fail(backend, title, outcome)
                    arrived += 1
                    if bar is not None:
                        bar.update()
                    if self.spending.exhausted and arrived < len(requests) and not backend.wind_down():
                        break
        finally:
            if isinstance(outcomes, GeneratorType):
                outcomes.close()
            for usage in usages:
                usage.seconds += time.monotonic() - started
        return arrived

    def _progress(self, requests: int, title: str) -> "AbstractContextManager[tqdm[Never] | None]":
        return progress_bar(requests, title) if self.shows_progress and self.bar is None else nullcontext(self.bar)

    def _stop_if_all_fail(self, backend: Backend, title: str, outcome: Completion | Failure) -> None:
        """A batch is paid for already, and is collected whatever its first replies are."""
        work = backend, title
        if isinstance(outcome, Completion):
            self._working.add(work)
            return
        self._failures += 1
        if self._failures > _MOST_FIRST_FAILURES and work not in self._working and not backend.model.batch:
            cause = f"its first {self._failures} requests all failed ({outcome.message})"
            raise RunError(f"{backend.model.title}: {cause}.")

    def _count_timeout(self, backend: Backend, request: Request) -> None:
        """The server may have generated the whole response, and charged for it."""
        self.spending.add(backend.model, request, Completion("", completion_tokens=request.sampling.max_tokens))
        if self.spending.exhausted:
            backend.wind_down()

    def _store(self, backend: Backend, key: str, outcome: Completion | Failure) -> None:
        """Take in what the backend has just given."""
        if isinstance(outcome, Failure):
            shorter = self._outcomes.get(self._shorter.get(key, ""))
            if not (isinstance(shorter, Completion) and outcome.kind in _REFUSALS):
                self._outcomes[key] = outcome
                return
            outcome = replace(shorter, notes=(*shorter.notes, room.REFUSED))
        if not all(map(math.isfinite, (outcome.log_probabilities or {}).values())):
            raise RunError(f"{backend.model.title}: its log-probabilities are not finite. Try another `dtype`.")
        outcome = without_absurd_counts(outcome)
        if stale := self._stale.pop(key, None):  # it is kept for the day when its model answers again
            self.cache.put({f"{key}@{stale.model}": stale, key: outcome}, replace=True)
        else:
            self.cache.put({key: outcome})
        self.served.check(backend, outcome)
        self._outcomes[key] = outcome

    def _account(self, model: Model, key: str, request: Request) -> None:
        """Count a completion toward the budget, and pass on its notes, whichever run first got it."""
        completion = self._outcomes.get(key)
        if key in self._counted or not isinstance(completion, Completion):
            return
        self._counted.add(key)
        if room.REFUSED not in completion.notes:  # a copy of the shorter response
            self.spending.add(model, request, completion)
        for note in completion.notes:
            notes = self.backend(model).notes
            if note not in notes:
                notes.append(note)
                log.warning("%s: %s", model.title, note)


def progress_bar(requests: int, title: str) -> "tqdm[Never]":
    return tqdm(total=requests, desc=without_escape_codes(title), unit="req", smoothing=0.05, mininterval=0.5)


def _checked(outcomes: Iterable[Outcome], model: Model) -> Iterable[Outcome]:
    for outcome in outcomes:
        if not (isinstance(outcome, tuple) and isinstance(outcome[1], Completion | Failure)):
            raise RunError(f"{model.title}: `generate` must give (index, Completion) pairs, not {outcome!r:.80}.")
        yield outcome
