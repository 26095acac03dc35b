"""Run on as many threads as other programs leave cores free.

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
    """Give torch and Numba the same number of threads, which is at most what torch had."""
    most = torch.get_num_threads()
    threads = min(most, _spare_cores.count())
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    _set_torch_threads(threads)  # after Numba, which sets their shared OpenMP to every core when it starts
    try:
        yield
    finally:
        _set_torch_threads(most)


def _set_torch_threads(threads: int) -> None:
    if torch.get_num_threads() != threads:  # since setting them empties torch's caches
        torch.set_num_threads(threads)
