"""Memory that is quick to use on a CPU. The first touch of each page is slow, above all in a virtual machine."""

import mmap
from contextlib import suppress

import numpy as np
import torch

_LARGEST_REUSED = 31 * 2**20  # just under the most that glibc's threshold can rise to


def in_huge_pages(shape: torch.Size) -> torch.Tensor:
    """A tensor of bytes, in huge pages where the system has them. A processor reads those faster."""
    memory = mmap.mmap(-1, shape.numel(), access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8).view(shape)


def reuse_freed_memory() -> None:
    """Have one layer's temporary tensors take the memory of the last one's.

    glibc hands a freed block back to the system, unless it has already seen a larger one freed (see mallopt(3)).
    """
    np.empty(_LARGEST_REUSED, np.uint8)
