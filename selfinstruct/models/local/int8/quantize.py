"""Quantise weights and inputs to 8 bits, and multiply them with a kernel that is exact on this processor.

Both are first rotated by a Hadamard matrix, which leaves their product as it is and spreads the outliers (the idea
of QuaRot, Ashkboos et al. 2024). Weights then get a scale for each output channel, and inputs one for each token.
The loops take one row at a time, so no result depends on the batch.

Without VNNI, x86 adds two neighbouring products of an unsigned input and a signed weight in 16 bits, and clips
the sum. Weights are therefore rounded so that each such pair adds up to at most 128, as 255 × 128 still fits.
That costs under half a bit, and lets every kernel compute the same integers.
"""
# mypy: allow-untyped-decorators

import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch

_WIDEST_ROTATION = 1024
_CHANNELS_AT_ONCE = 256
_TINY = 1e-20  # in place of zero, as a divisor
_LARGEST = 127
_LARGEST_PAIR = 128
_ZERO_POINT = 128  # the kernels take inputs without a sign, around this value

# From unsigned 8-bit inputs to outputs in the weights' units.
Product = Callable[[torch.Tensor], torch.Tensor]
# From 8-bit weights and a scale for each output channel.
Kernel = Callable[[torch.Tensor, torch.Tensor], Product]


def quantize_weights(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotated weights in 8 bits, and each output channel's scale."""
    follow_torchs_threads()
    block = _block_size(weights)
    integers = torch.empty(weights.shape, dtype=torch.int8)
    scales = torch.empty(len(weights))
    for start in range(0, len(weights), _CHANNELS_AT_ONCE):
        channels = slice(start, start + _CHANNELS_AT_ONCE)
        rotated = torch.from_numpy(_rotated_rows(weights[channels].float().contiguous().numpy(), block))
        pairs = rotated[:, :-1:2] + rotated[:, 1::2]
        # A pair within 127 steps is within 128 once both are rounded.
        largest = torch.maximum(rotated.abs().amax(1) / _LARGEST, pairs.abs_().amax(1) / (_LARGEST_PAIR - 1))
        scales[channels] = largest.clamp_min(_TINY)
        integers[channels] = rotated.div_(scales[channels, None]).round_()
    return integers, scales / block


def quantize_inputs(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotated inputs in steps around `_ZERO_POINT`, and the size of each row's step."""
    unsigned = torch.empty(rows.shape, dtype=torch.uint8)
    steps = torch.empty(len(rows), 1)
    _quantize_rows(rows.contiguous().numpy(), _block_size(rows), unsigned.numpy(), steps.numpy())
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
        sums, differences = spare[:half], spare[half:]
        for i in range(half):
            sums[i] = rotated[2 * i] + rotated[2 * i + 1]
            differences[i] = rotated[2 * i] - rotated[2 * i + 1]
        rotated, spare = spare, rotated
    return rotated


@numba.njit(parallel=True, cache=True)
def _rotated_rows(rows: Any, block: int) -> Any:
    rotated = np.empty_like(rows)
    for row in numba.prange(len(rows)):
        rotated[row] = _rotated(rows[row], block)
    return rotated


@numba.njit(parallel=True, fastmath={"nnan", "nsz"}, cache=True)
def _quantize_rows(rows: Any, block: int, unsigned: Any, steps: Any) -> None:
    for row in numba.prange(len(rows)):
        rotated = _rotated(rows[row], block)
        largest = np.float32(_TINY)
        for i in range(len(rotated)):
            largest = max(largest, abs(rotated[i]))
        step = largest / np.float32(_LARGEST)
        steps[row, 0] = step
        per_step = np.float32(1) / step
        for i in range(len(rotated)):
            unsigned[row, i] = np.int32(np.rint(rotated[i] * per_step)) + _ZERO_POINT


def follow_torchs_threads() -> None:
    """Give Numba's loops as many threads as torch has."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # the two share OpenMP, which Numba sets to every core when it starts
        torch.set_num_threads(threads)


def onednn(weights: torch.Tensor, scales: torch.Tensor) -> Product:
    packed = torch.ops.onednn.qlinear_prepack(weights, [64, weights.shape[1]])
    zeros = torch.zeros(len(scales), dtype=torch.long)

    def product(unsigned: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, _ZERO_POINT, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return outputs

    return product


def fbgemm(weights: torch.Tensor, scales: torch.Tensor) -> Product:
    zeros = torch.zeros(len(scales), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):  # torch means to drop these tensors; `is_exact` will then notice
        quantized = torch._make_per_channel_quantized_tensor(weights, scales.double(), zeros, 0)
    packed = torch.ops.quantized.linear_prepack(quantized, None)
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    return lambda unsigned: multiply(_signed(unsigned), 1.0, _ZERO_POINT, packed)


def portable(weights: torch.Tensor, scales: torch.Tensor) -> Product:
    """The same integers on any processor, through float32, which holds a sum of 1,024 products exactly."""

    def product(unsigned: torch.Tensor) -> torch.Tensor:
        inputs = _signed(unsigned)
        outputs = torch.zeros((len(inputs), len(weights)), dtype=torch.float64)
        for start, first in itertools.product(range(0, inputs.shape[1], 1024), range(0, len(weights), 2048)):
            columns = slice(start, start + 1024)
            channels = slice(first, first + 2048)
            outputs[:, channels] += inputs[:, columns] @ weights[channels, columns].float().T
        return outputs.float() * scales

    return product


def _signed(unsigned: torch.Tensor) -> torch.Tensor:
    return unsigned.float().sub_(_ZERO_POINT)


def fast_kernels() -> list[Kernel]:
    """In their likely order of speed. With AVX2 alone, oneDNN reorders the weights in every call."""
    return [fbgemm, onednn] if torch.backends.cpu.get_cpu_capability() == "AVX2" else [onednn, fbgemm]


def is_exact(kernel: Kernel) -> bool:
    """Whether a kernel runs here and agrees with float32, on the largest values that it can be given."""
    generator = torch.Generator().manual_seed(0)
    first = torch.randint(1, _LARGEST + 1, (96, 128), generator=generator)
    signs = 2 * torch.randint(2, (96, 128, 1), generator=generator) - 1
    weights = (torch.stack((first, _LARGEST_PAIR - first), dim=-1) * signs).flatten(1)
    for rows in (1, 5, 70):  # libraries choose their code by the shape
        inputs = torch.randint(-_LARGEST, _LARGEST + 1, (rows, 256), generator=generator).float()
        inputs[:, :128] = _LARGEST
        try:
            outputs = kernel(weights.to(torch.int8), torch.ones(len(weights)))((inputs + _ZERO_POINT).to(torch.uint8))
        except (RuntimeError, AttributeError):  # this build of torch lacks it
            return False
        if not torch.equal(outputs, inputs @ weights.float().T):
            return False
    return True


def choose_kernel() -> Kernel:
    return next(filter(is_exact, fast_kernels()), portable)
