"""The threads of torch and Numba. A model in 8 bits takes as many as other programs leave cores free.

A step is hundreds of small parallel loops, and each waits for its slowest thread. So one thread that has to share its
core holds up all the others. In 8 bits, no result depends on the number of threads.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import psutil
import torch

_SECONDS_MEASURED = 0.25
_SLACK = 0.3  # a core counts as free if other programs use less than this share of it


class SpareCores:
    """The cores that other processes have lately left unused."""

    def __init__(self) -> None:
        self._cores = self._spare = psutil.cpu_count() or 1
        self._since = time.monotonic()
        self._used_before = _used_by_others()

    def count(self) -> int:
        seconds = time.monotonic() - self._since
        if seconds > _SECONDS_MEASURED:
            used = _used_by_others()
            self._spare = int(self._cores - (used - self._used_before) / seconds + _SLACK)
            self._since += seconds
            self._used_before = used
        return max(1, self._spare)


def _used_by_others() -> float:
    """In seconds of CPU time, since some fixed moment."""
    times = psutil.cpu_times()
    return float(times.user + times.system + getattr(times, "nice", 0) - time.process_time())


_spare_cores = SpareCores()


@contextmanager
def on_spare_cores() -> Iterator[None]:
    """Use only the spare cores, and no more threads than torch had."""
    most = torch.get_num_threads()
    use_threads(min(most, _spare_cores.count()))
    try:
        yield
    finally:
        use_threads(most)


def use_threads(threads: int) -> None:
    """Give torch and Numba the same number. Numba goes first, since it sets their shared OpenMP when it starts."""
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # since setting them empties torch's caches
        torch.set_num_threads(threads)
