"""The compiled loops take as many threads as torch was given."""

import numba
import torch


def follow_torchs_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # the two share OpenMP, which Numba sets to every core when it starts
        torch.set_num_threads(threads)
