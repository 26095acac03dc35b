"""The one retry layer: a window of concurrent calls that backs off, and narrows when throttled."""

import heapq
import queue
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from selfinstruct.core.errors import RunError
from selfinstruct.core.types import Completion
from selfinstruct.experiment.model import Model
from selfinstruct.models.api.faults import Fault
from selfinstruct.models.backend import Outcome

FIRST_WAIT_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
_LONGEST_WAIT_SECONDS = 900
_GRACE_SECONDS = 2  # for calls in flight when the run must stop
_SERVER_TROUBLE = ("connection", "timeout", "throttled", "server")

_Result = Completion | Exception


def wait_before_retry(fault: Fault, failures: int) -> float:
    """Seconds to wait after a call's latest failure: a growing, jittered pause, or what the server asked for."""
    if (fault.retry_after or 0) > _LONGEST_WAIT_SECONDS:
        raise RunError(f"the server asks for a wait of {fault.retry_after:,.0f} s ({fault.message}).")
    doublings = min(failures - 1, 20)
    backoff = min(_LONGEST_BACKOFF_SECONDS, FIRST_WAIT_SECONDS * 2**doublings)
    return max(fault.retry_after or 0, backoff * random.uniform(0.5, 1))


@dataclass(order=True, unsafe_hash=True)
class _Call:
    due: float  # when to start; once started, when to give up
    index: int
    failures: int = 0
    started: float = field(default=0, compare=False)


class Dispatcher:
    """Makes calls concurrently, and retries them.

    A call starts only after the last outcome was taken, so a kill loses at most one window.
    """

    def __init__(self, model: Model, call: Callable[[int], Completion]) -> None:
        self.model = model
        self.call = call
        self.window = float(model.concurrency)
        self.winding_down = False
        self._narrowed_at = 0.0
        self._given_up_in_a_row = 0
        self._flying: set[_Call] = set()
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._retries: list[_Call] = []
        self._results: queue.SimpleQueue[tuple[_Call, _Result]] = queue.SimpleQueue()

    def run(self, indices: Iterable[int]) -> Iterator[Outcome]:
        fresh = iter(indices)
        try:
            while self._fill(fresh):
                arrived = self._next_result()
                outcome = self._settle(*arrived) if arrived else None
                if outcome:
                    yield outcome
        except RunError:
            yield from self._already_paid_for()
            raise

    def join(self) -> None:
        """Wait a moment for the calls' threads to end, once their connections are cut."""
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in list(self._threads):
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))

    @property
    def _has_room(self) -> bool:
        return len(self._flying) < int(self.window) and not self.winding_down

    def _fill(self, fresh: Iterator[int]) -> bool:
        """Start calls until the window is full. False once there is nothing left to wait for."""
        while self._has_room:
            waiting = self._next_call(fresh)
            if waiting is None:
                break
            now = time.monotonic()
            call = _Call(now + self.model.timeout, waiting.index, waiting.failures, started=now)
            self._flying.add(call)
            # A daemon, so that a hung call cannot hold up Ctrl-C.
            thread = threading.Thread(target=self._work, args=(call,), daemon=True)
            self._threads.add(thread)
            thread.start()
        return bool(self._flying or (self._retries and not self.winding_down))

    def _next_call(self, fresh: Iterator[int]) -> _Call | None:
        now = time.monotonic()
        if self._retries and self._retries[0].due <= now:
            return heapq.heappop(self._retries)
        # Many waiting retries mean that the server is in trouble, and more requests would only join them.
        if len(self._retries) >= 2 * int(self.window):
            return None
        index = next(fresh, None)
        return None if index is None else _Call(now, index)

    def _work(self, call: _Call) -> None:
        try:
            self._results.put((call, self.call(call.index)))
        except Exception as error:
            self._results.put((call, error))

    def _next_result(self) -> tuple[_Call, _Result] | None:
        awaited = list(self._flying)
        if self._has_room:
            awaited += self._retries[:1]
        soonest = min(awaited)
        try:
            call, result = self._results.get(timeout=max(0, soonest.due - time.monotonic()))
        except queue.Empty:
            # A reply that trickles in never trips the socket's own timeout.
            call = soonest
            result = Fault("timeout", f"no whole answer in {self.model.timeout:g} s. Raise `timeout`")
        if call not in self._flying:
            return None
        self._flying.remove(call)
        return call, result

    def _settle(self, call: _Call, result: _Result) -> Outcome | None:
        """A call's outcome, or None if it will be tried again."""
        if isinstance(result, Completion):
            self.window = min(self.model.concurrency, self.window + 1 / self.window)
            self._given_up_in_a_row = 0
            return call.index, result
        if not isinstance(result, Fault):
            raise result
        if result.fatal_cause:
            raise RunError(f"{result.fatal_cause}.")
        now = time.monotonic()
        if result.kind == "throttled" and call.started >= self._narrowed_at:  # once for each burst
            self.window = max(1.0, self.window / 2)
            self._narrowed_at = now
        if result.retryable and call.failures < self.model.retries:
            due = now + wait_before_retry(result, call.failures + 1)
            heapq.heappush(self._retries, _Call(due, call.index, call.failures + 1))
            return None
        if result.kind in _SERVER_TROUBLE:
            self._given_up_in_a_row += 1
        if self._given_up_in_a_row > max(20, self.model.concurrency):
            raise RunError(f"the server keeps failing ({result.message}).")
        return call.index, result.failure()

    def _already_paid_for(self) -> Iterator[Outcome]:
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._flying:
            try:
                call, result = self._results.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                return
            if call in self._flying and isinstance(result, Completion):
                yield call.index, result
            self._flying.discard(call)
