"""The one retry layer: concurrent calls with exponential backoff, and fewer at a time under a rate limit."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from selfinstruct.core.errors import RunError, counted, log
from selfinstruct.experiment.model import Model
from selfinstruct.models.api.errors import ApiError

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

FIRST_WAIT_SECONDS = 0.5
NOTICE_SECONDS = 5  # the user is told of a wait or a silence that is longer
_FIRST_TIMEOUTS = 3  # after which a server that has never answered is given up
_LONGEST_BACKOFF_SECONDS = 30
_LONGEST_WAIT_SECONDS = 900
_GRACE_SECONDS = 2  # for calls in flight when the run must stop
_SERVER_TROUBLE = ("connection", "timeout", "throttled", "server")

T = TypeVar("T")


def wait_before_retry(error: ApiError, failures: int) -> float:
    """Seconds to wait after a call's latest failure: a growing, jittered pause, or what the server asked for."""
    if (error.retry_after or 0) > _LONGEST_WAIT_SECONDS:
        raise RunError(f"the server asks for a wait of {error.retry_after:,.0f} s ({error.message}).")
    doublings = min(failures - 1, 20)
    backoff = min(_LONGEST_BACKOFF_SECONDS, FIRST_WAIT_SECONDS * 2**doublings)
    return max(error.retry_after or 0, backoff * random.uniform(0.5, 1))


@dataclass
class Pace:
    """A server's recent latency and rate limits. It outlives a dispatcher, which may make only one call."""

    slowest: float | None = None  # the seconds that its slowest answer took
    announced_until: float = 0.0  # the end of the latest wait that the user was told of


class _Attempt(NamedTuple):
    number: int  # which `call` is given
    failures: int = 0
    started: float = 0.0
    followers: Sequence[int] = ()  # the rest of its group, which waits for its answer


def _leader(group: Sequence[int]) -> _Attempt:
    return _Attempt(group[0], followers=group[1:])


class Dispatcher(Generic[T]):
    """Runs `call(number)` for many numbers on the portal's event loop, and retries those that fail.

    The caller's thread decides what starts, and only after it has taken the results so far. So a kill loses at most
    one window of calls.
    """

    def __init__(
        self, model: Model, portal: "BlockingPortal", call: Callable[[int], Awaitable[T]], pace: Pace | None = None
    ) -> None:
        self.model = model
        self.portal = portal
        self.call = call
        self.pace = pace or Pace()
        self.window = float(model.concurrency)  # how many calls may be in flight
        self.winding_down = False
        self._narrowed_at = 0.0
        self._given_up_in_a_row = 0
        self._timed_out: list[int] = []  # the numbers of the calls that have, since the last answer
        self._in_flight: dict[Future[T], _Attempt] = {}
        self._backing_off: dict[Future[Any], _Attempt] = {}  # by the sleep that it waits for
        self._due: deque[_Attempt] = deque()  # retries whose pause is over
        self._ready: deque[_Attempt] = deque()  # first attempts that wait only for room in the window
        self._backlog = 0  # the calls of the groups that are open, which have not yet been started

    def run(self, groups: Iterable[Sequence[int]]) -> Iterator[tuple[int, T | ApiError]]:
        """Each number with its result, or with the error on which it was given up. A fatal error is raised.

        The first call of a group goes ahead, and the others start once it has been answered.
        """
        fresh = map(_leader, groups)
        try:
            while self._fill_window(fresh):
                for future in self._next_done():
                    if future in self._backing_off:
                        self._due.append(self._backing_off.pop(future))
                    else:
                        yield from self._settle(future)
        except RunError:
            with suppress(TimeoutError):  # the calls in flight are paid for
                for future in as_completed(self._in_flight, _GRACE_SECONDS):
                    if not future.exception():
                        yield self._in_flight[future].number, future.result()
            raise
        finally:
            for future in (*self._in_flight, *self._backing_off):
                future.cancel()

    def _next_done(self) -> set[Future[Any]]:
        """Wait until a call or a pause ends. A silence that is unusual for this server is announced."""
        futures = [*self._in_flight, *self._backing_off]
        usual = max(NOTICE_SECONDS, 2 * (self.pace.slowest or 0))
        done, _ = wait(futures, usual, FIRST_COMPLETED)
        if not done and self._in_flight:
            log.warning(
                "%s: no reply to %s for %.0f s. Waiting up to `timeout`, which is %g s.",
                self.model.title,
                counted(len(self._in_flight), "request"),
                usual,
                self.model.timeout,
            )
        return done or wait(futures, return_when=FIRST_COMPLETED).done

    def _fill_window(self, fresh: Iterator[_Attempt]) -> bool:
        """Start calls until the window is full. False once there is nothing left to wait for."""
        while len(self._in_flight) < int(self.window) and not self.winding_down:
            # Many waiting retries mean that the server is in trouble, and more requests would only join them.
            if not self._due and len(self._backing_off) >= 2 * int(self.window):
                break
            attempt = self._due.popleft() if self._due else self._next_first_attempt(fresh)
            if attempt is None:
                break
            future = self.portal.start_task_soon(self.call, attempt.number)
            self._in_flight[future] = attempt._replace(started=time.monotonic())
        return bool(self._in_flight or (self._backing_off and not self.winding_down))

    def _next_first_attempt(self, fresh: Iterator[_Attempt]) -> _Attempt | None:
        """Groups are opened early enough to keep the window full, and no earlier, since a prompt cache expires."""
        while self._backlog < 2 * self.window and (leader := next(fresh, None)):
            self._backlog += 1 + len(leader.followers)
            if leader.followers:
                self._ready.appendleft(leader)
            else:
                self._ready.append(leader)
        if not self._ready:
            return None
        self._backlog -= 1
        return self._ready.popleft()

    def _settle(self, future: Future[T]) -> Iterator[tuple[int, T | ApiError]]:
        """A finished call's result, or nothing if it will be retried."""
        attempt = self._in_flight.pop(future)
        error = future.exception()
        if error is None:
            self._ready.extend(map(_Attempt, attempt.followers))
            self.window = min(self.model.concurrency, self.window + 1 / self.window)
            self._given_up_in_a_row = 0
            self._timed_out.clear()
            self.pace.slowest = max(self.pace.slowest or 0, time.monotonic() - attempt.started)
            yield attempt.number, future.result()
            return
        if not isinstance(error, ApiError) or error.fatal:
            raise error
        if attempt.followers:  # the next one leads, so that one bad request does not hold up its group
            self._ready.appendleft(_leader(attempt.followers))
        if error.kind == "timeout" and not self.winding_down:
            self._stop_if_silent(attempt, error)
        if error.kind == "throttled" and attempt.started >= self._narrowed_at:  # once for each burst
            self.window = max(1.0, self.window / 2)
            self._narrowed_at = time.monotonic()
        if error.retryable and attempt.failures < self.model.retries:
            retry = _Attempt(attempt.number, attempt.failures + 1)
            seconds = wait_before_retry(error, retry.failures)
            self._announce_wait(seconds, error)
            self._backing_off[self.portal.start_task_soon(asyncio.sleep, seconds)] = retry
            return
        if error.kind in _SERVER_TROUBLE:
            self._given_up_in_a_row += 1
        if self._given_up_in_a_row > max(20, self.model.concurrency):
            raise RunError(f"the server keeps failing ({error.message}).")
        yield attempt.number, error

    def _stop_if_silent(self, attempt: _Attempt, error: ApiError) -> None:
        """A server that has answered before may only be slow on some items, so a whole window of them must time out."""
        self._timed_out.append(attempt.number)
        if self.pace.slowest is None:
            is_silent = len(self._timed_out) >= _FIRST_TIMEOUTS
        else:
            is_silent = len(set(self._timed_out)) >= max(_FIRST_TIMEOUTS, self.model.concurrency)
        if is_silent:
            calls = counted(len(self._timed_out), "request")
            raise RunError(f"the server answered none of the last {calls} ({error.message}, or check the server).")

    def _announce_wait(self, seconds: float, error: ApiError) -> None:
        """The calls of one burst wait together, and are announced once."""
        until = time.monotonic() + seconds
        if seconds >= NOTICE_SECONDS and until > self.pace.announced_until + seconds / 2:
            self.pace.announced_until = until
            cause = ", as the server asks" if seconds == error.retry_after else ""
            log.warning("%s: waiting %.0f s to try again%s (%s).", self.model.title, seconds, cause, error.message)
