"""The one retry layer: a window of concurrent calls that backs off, and narrows when throttled."""

import heapq
import queue
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from selfinstruct.core.errors import RunError
from selfinstruct.core.types import Completion
from selfinstruct.experiment.model import Model
from selfinstruct.models.api.faults import Fault
from selfinstruct.models.backend import Outcome

FIRST_WAIT_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
_LONGEST_WAIT_SECONDS = 900
_GRACE_SECONDS = 2  # for calls in flight when the run must stop


def wait_before_retry(fault: Fault, failures: int) -> float:
    if (fault.retry_after or 0) > _LONGEST_WAIT_SECONDS:
        raise RunError(f"the server asks for a wait of {fault.retry_after:,.0f} s ({fault.message}).")
    backoff = min(_LONGEST_BACKOFF_SECONDS, FIRST_WAIT_SECONDS * 2 ** min(failures - 1, 20)) * random.uniform(0.5, 1)
    return max(fault.retry_after or 0, backoff)


@dataclass(order=True, unsafe_hash=True)
class _Call:
    due: float  # when to start; once started, when to give up
    index: int
    failures: int = 0
    started: float = field(default=0, compare=False)


class Dispatcher:
    """A call starts only after the last outcome was taken, so a kill loses at most one window."""

    def __init__(self, model: Model, call: Callable[[int], Completion]) -> None:
        self.model, self.call = model, call
        self.window = float(model.concurrency)
        self.winding_down = False
        self._narrowed_at = 0.0
        self._given_up_in_a_row = 0
        self._flying: set[_Call] = set()
        self._retries: list[_Call] = []
        self._results: queue.SimpleQueue[tuple[_Call, Any]] = queue.SimpleQueue()

    def run(self, indices: Iterable[int]) -> Iterator[Outcome]:
        fresh = iter(indices)
        try:
            while self._fill(fresh):
                if (arrived := self._next_result()) and (outcome := self._settle(*arrived)):
                    yield outcome
        except RunError:
            yield from self._already_paid_for()
            raise

    def _fill(self, fresh: Iterator[int]) -> bool:
        while len(self._flying) < int(self.window) and not self.winding_down:
            now = time.monotonic()
            if self._retries and self._retries[0].due <= now:
                waiting = heapq.heappop(self._retries)
            # Many waiting retries mean that the server is in trouble, and more requests would only join them.
            elif len(self._retries) < 2 * int(self.window) and (index := next(fresh, None)) is not None:
                waiting = _Call(now, index)
            else:
                break
            call = _Call(now + self.model.timeout, waiting.index, waiting.failures, started=now)
            self._flying.add(call)
            # A daemon, so that a hung call cannot hold up Ctrl-C.
            threading.Thread(target=self._work, args=(call,), daemon=True).start()
        return bool(self._flying or (self._retries and not self.winding_down))

    def _work(self, call: _Call) -> None:
        try:
            self._results.put((call, self.call(call.index)))
        except Exception as error:
            self._results.put((call, error))

    def _next_result(self) -> tuple[_Call, Any] | None:
        has_room = len(self._flying) < int(self.window) and not self.winding_down
        soonest = min([*self._flying, *(self._retries[:1] if has_room else ())])
        try:
            call, result = self._results.get(timeout=max(0, soonest.due - time.monotonic()))
        except queue.Empty:
            # A reply that trickles in never trips the socket's own timeout.
            call, result = (soonest, Fault("timeout", f"no whole answer in {self.model.timeout:g} s. Raise `timeout`"))
        if call not in self._flying:
            return None
        self._flying.remove(call)
        return call, result

    def _settle(self, call: _Call, result: Any) -> Outcome | None:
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
            self.window, self._narrowed_at = max(1.0, self.window / 2), now
        if result.retryable and call.failures < self.model.retries:
            due = now + wait_before_retry(result, call.failures + 1)
            heapq.heappush(self._retries, _Call(due, call.index, call.failures + 1))
            return None
        self._given_up_in_a_row += result.kind in ("connection", "timeout", "throttled", "server")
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
