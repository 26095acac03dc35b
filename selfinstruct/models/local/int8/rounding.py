"""Round weights and inputs to 8 bits.

Both are first turned by a Hadamard matrix, which leaves their product as it is and spreads the outliers (the idea
of QuaRot, Ashkboos et al. 2024). Weights then get a scale for each output channel, and inputs one for each token.
The loops take one row at a time, so no result depends on the batch.
"""

import math
from typing import Any

import numba
import numpy as np
import torch

from selfinstruct.models.local.int8.kernels import LARGEST, LARGEST_PAIR, ZERO
from selfinstruct.models.local.int8.threads import follow_torchs_threads

_WIDEST_ROTATION = 1024
_CHANNELS_AT_ONCE = 256
_TINY = 1e-20  # in place of zero, as a divisor


def rounded_weights(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotated weights in 8 bits, and each output channel's scale."""
    follow_torchs_threads()
    block = _block_size(weights)
    integers = torch.empty(weights.shape, dtype=torch.int8)
    scales = torch.empty(len(weights))
    for start in range(0, len(weights), _CHANNELS_AT_ONCE):
        channels = slice(start, start + _CHANNELS_AT_ONCE)
        turned = torch.from_numpy(_rotated_rows(weights[channels].float().contiguous().numpy(), block))
        pairs = turned[:, :-1:2] + turned[:, 1::2]
        # A pair within 127 steps is within 128 once both are rounded.
        largest = torch.maximum(turned.abs().amax(1) / LARGEST, pairs.abs_().amax(1) / (LARGEST_PAIR - 1))
        scales[channels] = largest.clamp_min(_TINY)
        integers[channels] = turned.div_(scales[channels, None]).round_()
    return integers, scales / block


def rounded_inputs(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotated inputs in steps around `ZERO`, and the size of each row's step."""
    unsigned = torch.empty(rows.shape, dtype=torch.uint8)
    steps = torch.empty(len(rows), 1)
    _round_rows(rows.contiguous().numpy(), _block_size(rows), unsigned.numpy(), steps.numpy())
    return unsigned, steps


def _block_size(rows: torch.Tensor) -> int:
    return math.gcd(rows.shape[1], _WIDEST_ROTATION)


@numba.njit(cache=True)
def _rotated(row: Any, block: int) -> Any:
    """The fast Walsh-Hadamard transform, in Pease's form: every pass is the same, and easy to vectorise."""
    turned = row.copy()
    spare = np.empty_like(row)
    half = len(row) // 2
    for _ in range(int(np.log2(block))):
        sums, differences = spare[:half], spare[half:]
        for i in range(half):
            sums[i] = turned[2 * i] + turned[2 * i + 1]
            differences[i] = turned[2 * i] - turned[2 * i + 1]
        turned, spare = spare, turned
    return turned


@numba.njit(parallel=True, cache=True)
def _rotated_rows(rows: Any, block: int) -> Any:
    turned = np.empty_like(rows)
    for row in numba.prange(len(rows)):
        turned[row] = _rotated(rows[row], block)
    return turned


@numba.njit(parallel=True, fastmath={"nnan", "nsz"}, cache=True)
def _round_rows(rows: Any, block: int, unsigned: Any, steps: Any) -> None:
    for row in numba.prange(len(rows)):
        turned = _rotated(rows[row], block)
        largest = np.float32(_TINY)
        for i in range(len(turned)):
            largest = max(largest, abs(turned[i]))
        step = largest / np.float32(LARGEST)
        steps[row, 0] = step
        per_step = np.float32(1) / step
        for i in range(len(turned)):
            unsigned[row, i] = np.int32(np.rint(turned[i] * per_step)) + ZERO
