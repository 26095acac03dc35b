"""Retry a response that was cut off with a higher token limit, and learn the limit at which to start.

An attempt at a higher limit has the request's cache key with the limit after it, as in `KEY+2048`. That holds
whether or not a lower limit was tried first, so a response is found whichever limit a later command starts at.
"""

import re
import zlib
from collections import deque
from dataclasses import replace
from itertools import pairwise

from selfinstruct.core.types import Attempt, Completion, Request
from selfinstruct.models.backend import Backend

LIMITS = (2048, 16384)
REFUSED = "the provider refused a higher token cap for a response that was cut off"
_SPARE_TOKENS = 64  # of the context, for scoring labels
_REMEMBERED = 100  # responses
_LEAST_SHARE = 0.05  # of responses. Fewer are retried, since servers reserve memory and quota for the whole limit
_SHORTEST_LOOP = 250  # bytes
_NUMBER = re.compile(r"\d{1,9}")


class TokenLimit:
    """The limit at which a model's next requests start, going by its latest responses. Threads may share it."""

    def __init__(self, lowest: int, learned: int = 0) -> None:
        """`learned` is the limit that an earlier run arrived at. It weighs as much as ten responses."""
        self.lowest = lowest
        self.announced = learned  # the start that the user knows of
        # For each response: the limit of its last attempt, what that used, and whether it was cut off.
        self._recent = deque([(learned, Attempt(None, None), False)] * 10 if learned else [], _REMEMBERED)

    def add(self, key: str, completion: Completion) -> None:
        """Take note of a request's last attempt."""
        self._recent.append((limit_of(key), completion.attempts[-1], completion.is_cut_off))

    def start(self) -> int:
        """One of `LIMITS`, or 0 for the request's own. A higher start saves retries, but a loop uses all of it."""
        recent = list(self._recent)
        endless = sum(is_cut_off for _, _, is_cut_off in recent)
        start = 0
        for lower, limit in pairwise([self.lowest, *_above(self.lowest)]):
            lengths = [
                used.completion_tokens or at for at, used, is_cut_off in recent if at >= limit and not is_cut_off
            ]
            saved = lower * sum(length > lower for length in lengths)
            if len(lengths) > _LEAST_SHARE * len(recent) and saved >= endless * (limit - lower):
                start = limit
        return start

    def usual(self) -> list[Attempt]:
        """What the latest responses used in their last attempts, where that is known."""
        return [used for _, used, _ in list(self._recent) if used.completion_tokens is not None]


def first_key(key: str) -> str:
    return key.partition("+")[0]


def limit_of(key: str) -> int:
    """The higher limit in an attempt's key, or 0 for an attempt at the request's own limit."""
    limit = key.partition("+")[2]
    return int(limit) if limit.isdecimal() else 0


def attempt_keys(key: str, request: Request) -> list[str]:
    """Every key under which a response to this request may be stored, from the lowest limit up."""
    limits = _above(request.sampling.max_tokens) if request.may_retry else []
    return [key, *(f"{key}+{limit}" for limit in limits)]


def next_attempt(backend: Backend, key: str, request: Request) -> tuple[str, Request] | None:
    """The key and request for the next limit, or as much of it as the context holds. None if there is no more."""
    limits = _above(max(request.sampling.max_tokens, limit_of(key)))
    if not limits:
        return None
    prompt_tokens = backend.overlong([with_limit(request, limits[0])]).get(0)
    tokens = (backend.context_length() or 0) - prompt_tokens - _SPARE_TOKENS if prompt_tokens else limits[0]
    if tokens <= request.sampling.max_tokens:
        return None
    return f"{first_key(key)}+{limits[0]}", with_limit(request, tokens)


def with_limit(request: Request, tokens: int) -> Request:
    """The request with this token limit, unless its own limit is higher."""
    return replace(request, sampling=replace(request.sampling, max_tokens=max(tokens, request.sampling.max_tokens)))


def with_earlier_attempts(completion: Completion, key: str, lowest: int) -> Completion:
    """Reconstruct the cut-off attempts that earlier releases did not store.

    They tried every limit, and used each up.
    """
    if completion.earlier_attempts is not None or not limit_of(key):
        return completion
    limits = [limit for limit in (lowest, *_above(lowest)) if limit < limit_of(key)]
    if REFUSED in completion.notes:  # it is a copy of the last of them
        limits = limits[:-1]
    earlier = tuple(Attempt(completion.prompt_tokens, limit, completion.cached_tokens) for limit in limits)
    return replace(completion, earlier_attempts=earlier)


def needs_retry(completion: Completion, request: Request) -> bool:
    if REFUSED in completion.notes or not may_finish(completion):
        return False
    return not (request.has_answered and request.has_answered(completion))


def may_finish(completion: Completion) -> bool:
    """Whether it was cut off, and has not fallen into a loop.

    A loop compresses far better than prose or working, which keep a fifth of their size. In a short ending only
    counters are ignored, so that a table of sums is no loop. In a long ending every number is.
    """
    if not completion.is_cut_off:
        return False
    text = completion.text or completion.reasoning or ""
    short_ending = _without_counters(text[-1000:])
    long_ending = re.sub(r"\d", "0", text[-4000:]) if len(text) >= 4000 else _without_counters(text)
    return not (_compresses_to(short_ending, 0.15) or _compresses_to(long_ending, 0.1))


def _without_counters(text: str) -> str:
    """The text with zeros for each number that is one more or one less than an earlier one."""
    seen: set[int] = set()

    def blanked(number: re.Match[str]) -> str:
        value = int(number[0])
        seen.add(value)
        return "0" * len(number[0]) if value - 1 in seen or value + 1 in seen else number[0]

    return _NUMBER.sub(blanked, text)


def _compresses_to(text: str, share: float) -> bool:
    content = text.encode(errors="replace")
    return len(content) >= _SHORTEST_LOOP and len(zlib.compress(content)) < share * len(content)


def _above(tokens: int) -> list[int]:
    return [limit for limit in LIMITS if limit > tokens]
