"""Get completions through the cache, and retry those that reached the token limit."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean
from types import GeneratorType
from typing import NamedTuple, Never, Self, TypeVar

from tqdm import tqdm

from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.text import without_escape_codes
from selfinstruct.core.types import Completion, Failure, Request
from selfinstruct.experiment.model import Model
from selfinstruct.models import token_limits
from selfinstruct.models.backend import Backend, Outcome
from selfinstruct.models.budget import price_of_attempts, without_absurd_counts
from selfinstruct.models.cache import Cache, NoCache, request_keys
from selfinstruct.models.engines import Engines
from selfinstruct.models.stopping import with_empty_explained
from selfinstruct.models.token_limits import TokenLimit, attempt_keys, first_key, limit_of, with_limit

BUDGET_USED_UP = "The budget is used up"
_LONGEST_PAUSE_SECONDS = 2  # between checks of what another run has stored
_MOST_FIRST_FAILURES = 24  # after which a model that has answered nothing gets no more requests
_REFUSALS = ("rejected", "too long")

Requests = Mapping[str, Request]  # by cache key
B = TypeVar("B", bound=Backend)


class _Sent(NamedTuple):
    """A request, and its current attempt, which may have a higher token limit."""

    key: str
    request: Request
    attempt_key: str
    attempt: Request


@dataclass
class Usage:
    """The work of one command. Responses from the cache are not in it."""

    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0

    def add(self, completion: Completion) -> None:
        for attempt in completion.attempts:
            self.requests += 1
            self.prompt_tokens += attempt.prompt_tokens or 0
            self.cached_tokens += attempt.cached_tokens or 0
            self.completion_tokens += attempt.completion_tokens or 0


class Completer:
    """The only path to a model: requests in, outcomes out, each paid for once. It is not thread-safe."""

    def __init__(self, engines: Engines, caches: bool = True, shows_progress: bool = True) -> None:
        self.engines = engines
        self.cache = Cache(engines.cache_dir) if caches else NoCache()
        self.shows_progress = shows_progress
        self.spending = engines.spending
        self.served = engines.served
        self.usage = Usage()
        self._usages: dict[tuple[Backend, str], Usage] = defaultdict(Usage)
        self.bar: tqdm[Never] | None = None  # for a caller whose work takes many calls; else each has its own
        self._completions: dict[str, Completion] = {}  # by the attempt's key
        self._failed: dict[str, Failure] = {}  # by the request's key
        self._deciders: set[Backend] = set()
        self._working: set[tuple[Backend, str]] = set()  # each backend and title that has had a completion
        self._failures = 0  # among the requests that are being completed
        self._counted: dict[str, int] = {}  # how many of each request's attempts the budget has counted
        self._stale: dict[str, Completion] = {}
        self._fresh: set[str] = set()  # the keys of requests that are sent even if the cache has a response
        self._restored: dict[str, Completion] = {}
        self._whole: set[str] = set()  # restored requests whose only attempt was not cut off
        self._needs_retry: dict[str, bool] = {}  # by the attempt's key
        self._final: dict[str, str] = {}  # by the request's key, the key of the attempt that needs no retry
        self._starts_low: set[str] = set()  # requests for which the provider refused the learned token limit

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
        """Load a run folder's responses.

        They take precedence over the cache's, and refill a cache that has lost them.
        """
        self._restored = dict(completions)
        retried = {first_key(key) for key in completions if limit_of(key)}
        self._whole = {key for key, completion in completions.items() if not completion.is_cut_off} - retried
        self.cache.refill(completions)

    def answer(
        self, model: Model, requests: Sequence[Request], places: Sequence[str], title: str
    ) -> list[Completion | Failure]:
        """Look up, check and complete, so that every request has an outcome. `places` name the requests."""
        keys = self.look_up(model, requests)
        by_key = dict(zip(keys, requests, strict=True))
        self.check(model, by_key, dict(zip(keys, places, strict=True)))
        self.complete(model, by_key, title)
        return [self.outcome(model, key, by_key[key])[1] or self._failed[key] for key in keys]

    def look_up(self, model: Model, requests: Sequence[Request], fresh: bool = False) -> list[str]:
        """Each request's cache key. Cached responses are loaded too, unless `fresh` is set."""
        keys = request_keys(self.backend(model), requests)
        if fresh:
            self._fresh.update(keys)
        self._take_from_cache(model, dict(zip(keys, requests, strict=True)))
        return keys

    def outcome(self, model: Model, key: str, request: Request) -> tuple[str, Completion | Failure | None]:
        """What has come back for a request so far, with the cache key of the attempt that gave it."""
        latest = self._final_attempt(key, request) or self._latest(self.backend(model), key, request)[0]
        return latest, self._completions.get(latest) or self._failed.get(key)

    def without_overlong(self, model: Model, requests: Requests) -> dict[str, Request]:
        """The requests that fit the model's context. Each of the others gets a failure as its outcome."""
        keys = [key for key in requests if not self._attempts(key, requests[key])]
        overlong = self.backend(model).overlong([requests[key] for key in keys]) if keys else {}
        for index, tokens in overlong.items():
            message = f"Its prompt of {tokens:,} tokens and a response do not fit the model's context."
            self._failed[keys[index]] = Failure("too long", message)
        too_long = {keys[index] for index in overlong}
        return {key: request for key, request in requests.items() if key not in too_long}

    def pending(self, model: Model, requests: Requests) -> dict[str, Request]:
        """The next attempt at each request that has no final response yet, by that attempt's key."""
        backend = self.backend(model)
        start = cache(TokenLimit.start)
        attempts = {}
        for key, request in requests.items():
            if self._final_attempt(key, request):
                continue
            limit = 0 if key in self._starts_low else start(self.engines.token_limit(backend, request))
            if backend.has_submitted():  # a pending batch is collected, whichever limit it was sent with
                limits = map(limit_of, attempt_keys(key, request))
                limit = max(
                    (each for each in limits if backend.has_submitted(with_limit(request, each))), default=limit
                )
            latest, attempt = self._latest(backend, key, request, limit)
            if latest not in self._completions:
                attempts[latest] = attempt
        return attempts

    def _final_attempt(self, key: str, request: Request) -> str | None:
        """The key of the attempt whose response counts, once that is known for good."""
        if request.may_retry:
            return self._final.get(key)
        return key if key in self._completions else None

    def _attempt_keys(self, key: str, request: Request) -> list[str]:
        return [key] if key in self._whole else attempt_keys(key, request)

    def _attempts(self, key: str, request: Request) -> list[str]:
        """The keys of a request's attempts that have a response, from the lowest token limit up."""
        return [each for each in self._attempt_keys(key, request) if each in self._completions]

    def _latest(self, backend: Backend, key: str, request: Request, start: int = 0) -> tuple[str, Request]:
        """The attempt whose response counts, or else the one to send next, which has at least the limit `start`."""
        if not request.may_retry:
            return key, request
        made = self._attempts(key, request)
        for each in made:
            if each not in self._needs_retry:
                self._needs_retry[each] = token_limits.needs_retry(self._completions[each], request)
        kept = [each for each in made if each in self._restored]
        for each in made[made.index(kept[-1]) if kept else 0 :]:
            if not self._needs_retry[each]:
                return each, request
        lowest = max(start, limit_of(made[-1]) + 1) if made else start
        while limit_of(key) < lowest and (higher := token_limits.next_attempt(backend, key, request)):
            key, request = higher
        return key, request

    def expect_decisions(self, model: Model) -> None:
        """Schedule a check that this model gives probabilities, to run before the first paid request to any model."""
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
            place = places[first_key(list(pending)[worst])]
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

    def complete(self, model: Model, requests: Requests, title: str, planned: int = 0) -> None:
        """Send what is pending. Each outcome is kept as it arrives, whatever stops the rest.

        Retries go first, so that the other requests start at the token limit that proves to be enough. If that
        changes, the user is told what the command's `planned` requests will now cost.
        """
        self._failures = sum(self._failed.pop(key, None) is not None for key in requests)
        if any(self._attempts(key, request) for key, request in requests.items()):
            self._working.add((self.backend(model), title))
        patience = 1  # it grows, so that a model whose limit cannot be learned is seldom interrupted
        while waiting := {first_key(key) for key in self.pending(model, requests)} - self._failed.keys():
            rest = {key: request for key, request in requests.items() if key in waiting}
            retries = {key: request for key, request in rest.items() if self._attempts(key, request)}
            if retries:
                log.info(
                    "Retrying %s that reached the token limit, with a higher limit.", counted(len(retries), "response")
                )
                self._complete_once(model, retries, title, math.inf)
            else:
                self._announce_limit(model, next(iter(rest.values())), max(planned, len(requests)))
                self._complete_once(model, rest, title, patience)
                patience *= 4

    def _announce_limit(self, model: Model, request: Request, planned: int) -> None:
        limit = self.engines.token_limit(self.backend(model), request)
        start = limit.start()
        usual = limit.usual()
        if not (request.may_retry and usual) or start == limit.announced:
            return
        limit.announced = start
        price = price_of_attempts(usual, model.price, model.batch)
        tokens = fmean(attempt.completion_tokens or 0 for attempt in usual)
        total = f"{planned * price / len(usual):,.4f}" if price else f"{planned * tokens:,.0f} output tokens"
        change = f"its responses take about {tokens:,.0f} tokens, so the token limit is now {start or limit.lowest:,}"
        log.warning(
            "%s: %s. At this rate, %s will cost about %s.", model.title, change, counted(planned, "request"), total
        )

    def _complete_once(self, model: Model, waiting: dict[str, Request], title: str, patience: float) -> None:
        """Requests that another run on this cache is sending are left to it, and sent only if it gives them up."""
        pause = 0.0
        while waiting:
            with self.cache.claiming(waiting) as claimed:
                # Only now is the cache's answer final: a run stores its responses before it gives up its claim.
                self._take_from_cache(model, waiting)
                attempts = {first_key(key): (key, request) for key, request in self.pending(model, waiting).items()}
                waiting = {key: waiting[key] for key in attempts}
                own = [_Sent(key, waiting.pop(key), *attempts[key]) for key in claimed if key in waiting]
                if own:
                    self._complete_claimed(model, own, title, patience)
            if waiting and not own:
                if not pause:
                    log.info(
                        "Another run on this cache is sending %s. Waiting for its responses.",
                        counted(len(waiting), "request"),
                    )
                pause = min(_LONGEST_PAUSE_SECONDS, 2 * pause + 0.02)
                time.sleep(pause)

    def forget(self) -> None:
        """Free the outcomes so far. The cache has the completions, and the budget still counts them."""
        for known in (self._completions, self._failed, self._needs_retry, self._final):
            known.clear()

    def hold(self, backend: B) -> B:
        """Reserve the memory for this backend, for work other than generation."""
        self.engines.engine(backend)
        return backend

    def _take_from_cache(self, model: Model, requests: Requests) -> None:
        """Load cached responses, except those from a different model than the server now runs."""
        backend = self.backend(model)
        wanted = {each: request for key, request in requests.items() for each in self._attempt_keys(key, request)}
        unknown = [key for key in wanted if key not in self._completions]
        found = self.cache.get(
            [key for key in unknown if key not in self._restored and first_key(key) not in self._fresh]
        )
        for key, request in wanted.items():
            completion = found.get(key) or self._completions.get(key) or self._restored.get(key)
            if completion and self.served.must_ask(backend, completion):
                self._ask_who_answers(model, request)
        for key in unknown:
            completion = found.get(key)
            if completion and not self.served.is_current(backend, completion):
                self._stale[key] = completion
                set_aside = f"{key}@{self.served.names[backend]}"
                completion = self.cache.get([set_aside]).get(set_aside)
            if completion := completion or self._restored.get(key):
                completion = token_limits.with_earlier_attempts(completion, key, wanted[key].sampling.max_tokens)
                self._accept(backend, model, key, wanted[key], without_absurd_counts(completion))
        for key, request in requests.items():
            self._learn(backend, key, request)

    def _ask_who_answers(self, model: Model, request: Request) -> None:
        """Resend one request, only to learn which model the server now runs."""
        direct = self.backend(model.model_copy(update={"batch": False}))
        direct.check_access()
        for _, outcome in _checked(direct.generate([request]), model):
            if isinstance(outcome, Failure):
                raise RunError(f"{model.title}: the request to see which model answers failed: {outcome.message}")
            self.usage.add(outcome)
            self.served.check(self.backend(model), outcome)

    def _complete_claimed(self, model: Model, requests: Sequence[_Sent], title: str, patience: float) -> None:
        affordable = requests
        if model.batch:  # paid for all at once, so the budget must be met beforehand
            affordable = requests[: self.spending.affordable(model, (sent.attempt for sent in requests))]
        arrived, is_interrupted = 0, False
        if affordable and not self.spending.exhausted:
            arrived, is_interrupted = self._send(model, affordable, title, patience)
        if arrived == len(requests) or (is_interrupted and arrived < len(affordable)):
            return
        if self.spending.exhausted or len(affordable) < len(requests):
            raise RunError(f"{BUDGET_USED_UP} ({self.spending}). Raise `budget` to continue.")
        raise RunError(f"{model.title}: the backend answered {arrived:,} of {counted(len(requests), 'request')}.")

    def _send(self, model: Model, requests: Sequence[_Sent], title: str, patience: float) -> tuple[int, bool]:
        """Send requests. Returns how many got an outcome, and whether the rest were held back.

        A cut-off response may change the token limit, so after one, the rest are held back once `patience` have
        arrived.
        """
        backend = self.backend(model)
        engine = self.engines.engine(backend)
        engine.load()
        if backend.remote:
            backend.on_timeout = lambda request: self._count_timeout(backend, request)
        usages = self.usage, self.usage_of(model, title)
        arrived = 0
        is_limit_in_doubt = is_interrupted = False
        started = time.monotonic()
        outcomes = engine.generate([sent.attempt for sent in requests])
        try:
            with self._progress(len(requests), title) as bar:
                for index, outcome in _checked(outcomes, model):
                    sent = requests[index]
                    self._store(backend, model, sent, outcome)
                    if isinstance(outcome, Completion):
                        for usage in usages:
                            usage.add(without_absurd_counts(outcome))
                    if isinstance(outcome, Completion) or sent.key in self._failed:
                        self._stop_if_all_fail(backend, title, outcome)
                    arrived += 1
                    goes_again = self._needs_retry.get(sent.attempt_key, sent.key in self._starts_low)
                    is_wasted = isinstance(outcome, Completion) and outcome.is_cut_off and sent.key != sent.attempt_key
                    is_limit_in_doubt |= goes_again or is_wasted
                    if is_limit_in_doubt and not is_interrupted and patience <= arrived < len(requests):
                        is_interrupted = backend.wind_down()
                    if bar is not None and not (goes_again and bar is self.bar):
                        bar.update()
                    if self.spending.exhausted and arrived < len(requests) and not backend.wind_down():
                        break
        finally:
            if isinstance(outcomes, GeneratorType):
                outcomes.close()
            for usage in usages:
                usage.seconds += time.monotonic() - started
        return arrived, is_interrupted

    def _progress(self, requests: int, title: str) -> "AbstractContextManager[tqdm[Never] | None]":
        return progress_bar(requests, title) if self.shows_progress and self.bar is None else nullcontext(self.bar)

    def _stop_if_all_fail(self, backend: Backend, title: str, outcome: Completion | Failure) -> None:
        """Stop if the first requests all failed.

        A batch is exempt: it is already paid for, so it is always collected.
        """
        work = backend, title
        if isinstance(outcome, Completion):
            self._working.add(work)
            return
        self._failures += 1
        if self._failures > _MOST_FIRST_FAILURES and work not in self._working and not backend.model.batch:
            cause = f"its first {self._failures} requests all failed ({outcome.message})"
            raise RunError(f"{backend.model.title}: {cause}.")

    def _count_timeout(self, backend: Backend, request: Request) -> None:
        """Count a timed-out request toward the budget, since the server may have generated and charged for it."""
        self.spending.add(backend.model, request, Completion("", completion_tokens=request.sampling.max_tokens))
        if self.spending.exhausted:
            backend.wind_down()

    def _store(self, backend: Backend, model: Model, sent: _Sent, outcome: Completion | Failure) -> None:
        """Record an outcome that the backend has just returned."""
        key = sent.attempt_key
        keys = attempt_keys(sent.key, sent.request)
        lower = keys[: keys.index(key)]
        made = [self._completions[each] for each in lower if each in self._completions]
        if isinstance(outcome, Completion):
            if lower:
                earlier = (*(made[-1].attempts if made else ()), *(outcome.earlier_attempts or ()))
                outcome = replace(outcome, earlier_attempts=earlier)
        elif not lower or outcome.kind not in _REFUSALS or (sent.key in self._starts_low and not made):
            self._failed[sent.key] = outcome
            return
        elif lower[-1] in self._completions:
            notes = (*made[-1].notes, token_limits.REFUSED)
            outcome = replace(made[-1], notes=notes, earlier_attempts=made[-1].earlier_attempts or ())
        else:  # the learned limit is too high for this prompt or this provider
            self._starts_low.add(sent.key)
            self.engines.token_limit(backend, sent.request).add(key, Completion("", "length"))
            return
        if not all(map(math.isfinite, (outcome.log_probabilities or {}).values())):
            raise RunError(f"{backend.model.title}: its log-probabilities are not finite. Try another `dtype`.")
        outcome = without_absurd_counts(outcome)
        if stale := self._stale.pop(key, None):  # it is kept for the day when its model answers again
            self.cache.put({f"{key}@{stale.model}": stale, key: outcome}, replace=True)
        else:
            self.cache.put({key: outcome})
        self.served.check(backend, outcome)
        self._accept(backend, model, key, sent.attempt, outcome)
        self._learn(backend, sent.key, sent.request)

    def _accept(self, backend: Backend, model: Model, key: str, request: Request, completion: Completion) -> None:
        """Count a completion toward the budget, and pass on its notes, whichever run first got it."""
        self._completions[key] = completion = with_empty_explained(completion, request.sampling)
        already = self._counted.get(first_key(key), 0)
        self.spending.add(model, request, completion, already)
        self._counted[first_key(key)] = max(already, len(completion.attempts))
        for note in completion.notes:
            if note not in backend.notes:
                backend.notes.append(note)
                log.warning("%s: %s", model.title, note)

    def _learn(self, backend: Backend, key: str, request: Request) -> None:
        """Let a request's final response count toward the token limit at which later requests start."""
        if not request.may_retry or key in self._final or not self._attempts(key, request):
            return
        latest = key if key in self._whole else self._latest(backend, key, request)[0]
        if latest in self._completions:
            self._final[key] = latest
            self.engines.token_limit(backend, request).add(latest, self._completions[latest])


def progress_bar(requests: int, title: str) -> "tqdm[Never]":
    return tqdm(total=requests, desc=without_escape_codes(title), unit="req", smoothing=0.05, mininterval=0.5)


def _checked(outcomes: Iterable[Outcome], model: Model) -> Iterable[Outcome]:
    for outcome in outcomes:
        if not (isinstance(outcome, tuple) and isinstance(outcome[1], Completion | Failure)):
            raise RunError(f"{model.title}: `generate` must give (index, Completion) pairs, not {outcome!r:.80}.")
        yield outcome
