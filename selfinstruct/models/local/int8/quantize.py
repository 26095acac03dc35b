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
from llvmlite import ir

from selfinstruct.models.local.allocation import in_huge_pages
from selfinstruct.models.local.vectors import FLOAT, FLOATS, LANES, WORDS, Code, vectorized

RUN = 32
ZERO_POINT = 128  # the kernels take inputs without a sign, around this value
LARGEST = 127
LARGEST_PAIR = 128
WEIGHTS_NORM, INPUTS_NORM = 160, 204
_WIDEST_ROTATION = 1024
_CHANNELS_AT_ONCE = 32  # few, since larger temporary copies leave holes in memory
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_TINY = 1e-20  # in place of zero, as a divisor

# From unsigned 8-bit inputs, and the size of each row's step, to the outputs.
Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def quantize_weights(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotated weights in 8 bits, and each output channel's scale."""
    block = _block_size(weights)
    integers = in_huge_pages(weights.shape)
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


@numba.njit(parallel=True, cache=True, error_model="numpy")
def _quantize_rows(rows: Any, block: int, are_weights: bool, integers: Any, steps: Any) -> None:
    zero_point = 0 if are_weights else ZERO_POINT
    for row in numba.prange(len(rows)):
        rotated = _rotated(rows[row], block)
        steps[row, 0] = _step(rotated, are_weights)
        rounded = np.empty(len(rotated), np.uint8)
        _round(rotated, len(rotated) // LANES, np.float32(1) / steps[row, 0], np.float32(zero_point), rounded)
        for i in range(rows.shape[1]):
            integers[row, i] = rounded[i]


@vectorized
def _round(code: Code, row: Any, vectors: Any, per_step: Any, zero_point: Any, integers: Any) -> None:
    with code.loop(vectors) as vector:
        steps = code.fmul(code.read(FLOATS, row, (vector, LANES)), code.repeated(per_step, LANES))
        whole = code.fadd(code.intrinsic(f"llvm.rint.v{LANES}f32", FLOATS, steps), code.repeated(zero_point, LANES))
        code.write(code.trunc(code.fptosi(whole, WORDS), _BYTES), integers, (vector, LANES))


@numba.njit(cache=True)
def _rotated(row: Any, block: int) -> Any:
    """The fast Walsh-Hadamard transform, in Pease's form: every pass is the same, and easy to vectorise.

    The result is padded with zeros to whole runs.
    """
    width = len(row)
    half, quarter = width // 2, width // 4
    rotated, spare = np.empty((2, width + -width % RUN), np.float32)
    rotated[width:] = spare[width:] = 0
    for i in range(width):
        rotated[i] = row[i]
    passes = int(np.log2(block))
    double_passes = 0 if width % (4 * LANES) else passes // 2
    for _ in range(double_passes):
        _two_passes(rotated, spare, quarter, quarter // LANES)
        rotated, spare = spare, rotated
    for _ in range(passes - 2 * double_passes):
        for i in range(half):
            spare[2 * i] = rotated[i] + rotated[half + i]
            spare[2 * i + 1] = rotated[i] - rotated[half + i]
        rotated, spare = spare, rotated
    return rotated


@vectorized
def _two_passes(code: Code, inputs: Any, outputs: Any, quarter: Any, vectors: Any) -> None:
    """The same sums as two passes, with half of the reads and writes."""
    with code.loop(vectors) as vector:
        a, b, c, d = (code.read(FLOATS, inputs, (quarter, part), (vector, LANES)) for part in range(4))
        first_pass = [(combine(a, c), combine(b, d)) for combine in (code.fadd, code.fsub)]
        results = code.joined([combine(*pair) for pair in first_pass for combine in (code.fadd, code.fsub)])
        in_turns = [lane + part * LANES for lane in range(LANES) for part in range(4)]
        code.write(code.picked(results, results, in_turns), outputs, (vector, 4 * LANES))


@numba.njit(cache=True)
def _step(row: Any, are_weights: bool) -> Any:
    """The least that keeps a row within the limits. Rounding adds at most 1 to a pair, and 2 to a norm."""
    maxima = np.empty(3, np.float32)
    _maxima(row, len(row) // RUN, maxima)
    largest, largest_pair, largest_square = maxima
    norm = np.sqrt(largest_square)
    if are_weights:
        return max(largest / LARGEST, largest_pair / (LARGEST_PAIR - 1), norm / (WEIGHTS_NORM - 2))
    return max(largest / LARGEST, norm / (INPUTS_NORM - 2))


@vectorized
def _maxima(code: Code, row: Any, runs: Any, maxima: Any) -> None:
    """The largest value, the largest sum of a pair, and the largest squared norm of a run's even or odd pairs."""
    floats = [ir.VectorType(FLOAT, lanes) for lanes in (RUN, RUN // 2, 2)]
    largest = [code.variable(each(_TINY)) for each in floats]
    even_then_odd = [*range(0, RUN // 2, 2), *range(1, RUN // 2, 2)]
    with code.loop(runs) as run:
        values = code.read(floats[0], row, (run, RUN))
        pairs = code.reduced(values, code.fadd, RUN // 2)
        squares = code.reduced(code.fmul(values, values), code.fadd, RUN // 2)
        norms = code.reduced(code.picked(squares, squares, even_then_odd), code.fadd, 2)
        for each, found in zip(largest, (code.absolute(values), code.absolute(pairs), norms), strict=True):
            code.store(code.larger(found, code.load(each)), each)
    for place, each in enumerate(largest):
        code.write(code.reduced(code.load(each), code.larger), maxima, place)
