"""Quantise weights and inputs to 8 bits.

Both are first rotated by a Hadamard matrix, which leaves their product as it is and spreads the outliers (the idea
of QuaRot, Ashkboos et al. 2024). Weights then get a scale for each output channel, and inputs one for each token.
The loops take one row at a time, so no result depends on the batch.

Without VNNI, x86 adds products in 16 bits. Two limits keep such sums from overflowing. They cost about half a bit,
and let every kernel compute the same integers:

- Two neighbouring weights add up to at most 128, since an unsigned input of 255 times that still fits.
- The even pairs of a run, and its odd pairs, have a limited norm. The weights' limit times the inputs' is under
  2 ** 15, and so, by the Cauchy-Schwarz inequality, is the sum of their products.
"""
# mypy: allow-untyped-decorators

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch

from selfinstruct.models.local.int8.vectors import FLOATS, Code, vectorized

RUN = 32
ZERO_POINT = 128  # the kernels take inputs without a sign, around this value
LARGEST = 127
LARGEST_PAIR = 128
WEIGHTS_NORM, INPUTS_NORM = 160, 204
_WIDEST_ROTATION = 1024
_CHANNELS_AT_ONCE = 256
_TINY = 1e-20  # in place of zero, as a divisor

# From unsigned 8-bit inputs to outputs in the weights' units.
Product = Callable[[torch.Tensor], torch.Tensor]


def quantize_weights(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotated weights in 8 bits, and each output channel's scale."""
    block = _block_size(weights)
    integers = torch.empty(weights.shape, dtype=torch.uint8)
    scales = torch.empty(len(weights), 1)
    for start in range(0, len(weights), _CHANNELS_AT_ONCE):
        channels = slice(start, start + _CHANNELS_AT_ONCE)
        rows = weights[channels].float().contiguous().numpy()
        _quantize_rows(rows, block, True, integers[channels].numpy(), scales[channels].numpy())
    return integers.view(torch.int8), scales.flatten() / block


def quantize_inputs(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotated inputs in steps around `ZERO_POINT`, and the size of each row's step."""
    unsigned = torch.empty(rows.shape, dtype=torch.uint8)
    steps = torch.empty(len(rows), 1)
    _quantize_rows(rows.contiguous().numpy(), _block_size(rows), False, unsigned.numpy(), steps.numpy())
    return unsigned, steps


def _block_size(rows: torch.Tensor) -> int:
    return math.gcd(rows.shape[1], _WIDEST_ROTATION)


@numba.njit(cache=True)
def _rotated(row: Any, block: int) -> Any:
    """The fast Walsh-Hadamard transform, in Pease's form: every pass is the same, and easy to vectorise."""
    rotated = row.copy()
    spare = np.empty_like(row)
    half = len(row) // 2
    for _ in range(int(np.log2(block))):
        _butterflies(rotated, rotated[half:], spare, half // 8)
        for i in range(half - half % 8, half):
            spare[2 * i] = rotated[i] + rotated[half + i]
            spare[2 * i + 1] = rotated[i] - rotated[half + i]
        rotated, spare = spare, rotated
    return rotated


@vectorized
def _butterflies(code: Code, first_half: Any, second_half: Any, outputs: Any, vectors: Any) -> None:
    in_turns = [lane + side for lane in range(8) for side in (0, 8)]
    with code.loop(vectors) as vector:
        first, second = (code.read(FLOATS, half, (vector, 8)) for half in (first_half, second_half))
        code.write(code.picked(code.fadd(first, second), code.fsub(first, second), in_turns), outputs, (vector, 16))


@numba.njit(parallel=True, fastmath={"nnan", "nsz"}, cache=True)
def _quantize_rows(rows: Any, block: int, are_weights: bool, integers: Any, steps: Any) -> None:
    zero_point = 0 if are_weights else ZERO_POINT
    for row in numba.prange(len(rows)):
        rotated = _rotated(rows[row], block)
        steps[row, 0] = _step(rotated, are_weights)
        per_step = np.float32(1) / steps[row, 0]
        for i in range(len(rotated)):
            integers[row, i] = np.int32(np.rint(rotated[i] * per_step)) + zero_point


@numba.njit(fastmath={"nnan", "nsz"}, cache=True)
def _step(row: Any, are_weights: bool) -> Any:
    """The least that keeps a row within the limits. Rounding adds at most 1 to a pair, and 2 to a norm."""
    largest = largest_pair = largest_square = np.float32(_TINY)
    for i in range(len(row)):
        largest = max(largest, abs(row[i]))
    squares = np.zeros(len(row) // 2 + RUN, np.float32)  # of the pairs
    squares[len(row) // 2] = len(row) % 2 * row[-1] ** 2
    for i in range(len(row) // 2):
        largest_pair = max(largest_pair, abs(row[2 * i] + row[2 * i + 1]))
        squares[i] = row[2 * i] ** 2 + row[2 * i + 1] ** 2
    for start in range(0, len(squares) - RUN // 2, RUN // 2):
        run = squares[start:]
        even = odd = np.float32(0)
        for i in range(RUN // 4):
            even += run[2 * i]
            odd += run[2 * i + 1]
        largest_square = max(largest_square, even, odd)
    norm = np.sqrt(largest_square)
    if are_weights:
        return max(largest / LARGEST, largest_pair / (LARGEST_PAIR - 1), norm / (WEIGHTS_NORM - 2))
    return max(largest / LARGEST, norm / (INPUTS_NORM - 2))
