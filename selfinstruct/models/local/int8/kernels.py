"""Ways to multiply 8-bit matrices, and the trial that picks one which is exact on this processor.

Without VNNI, x86 adds two neighbouring products of an unsigned input and a signed weight in 16 bits, and clips
the sum. Weights are therefore rounded so that each such pair adds up to at most 128, as 255 × 128 still fits.
That costs under half a bit, and lets every kernel compute the same integers.
"""

import itertools
import warnings
from collections.abc import Callable

import torch

LARGEST = 127
LARGEST_PAIR = 128
ZERO = 128  # the kernels take inputs without a sign, around this value

# From unsigned 8-bit inputs to outputs in the weights' units.
Product = Callable[[torch.Tensor], torch.Tensor]
# From 8-bit weights and a scale for each output channel.
Kernel = Callable[[torch.Tensor, torch.Tensor], Product]


def onednn(weights: torch.Tensor, scales: torch.Tensor) -> Product:
    packed = torch.ops.onednn.qlinear_prepack(weights, [64, weights.shape[1]])
    zeros = torch.zeros(len(scales), dtype=torch.long)

    def product(unsigned: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, ZERO, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return outputs

    return product


def fbgemm(weights: torch.Tensor, scales: torch.Tensor) -> Product:
    zeros = torch.zeros(len(scales), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):  # torch means to drop these tensors; the trial will then notice
        quantized = torch._make_per_channel_quantized_tensor(weights, scales.double(), zeros, 0)
    packed = torch.ops.quantized.linear_prepack(quantized, None)
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    return lambda unsigned: multiply(_signed(unsigned), 1.0, ZERO, packed)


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
    return unsigned.float().sub_(ZERO)


def fast_kernels() -> list[Kernel]:
    """The likeliest to be fastest comes first. With AVX2 alone, oneDNN reorders the weights in every call."""
    return [fbgemm, onednn] if torch.backends.cpu.get_cpu_capability() == "AVX2" else [onednn, fbgemm]


def is_exact(kernel: Kernel) -> bool:
    """Whether a kernel runs here and agrees with float32, on the largest values that it can be given."""
    generator = torch.Generator().manual_seed(0)
    first = torch.randint(1, LARGEST + 1, (96, 128), generator=generator)
    signs = 2 * torch.randint(2, (96, 128, 1), generator=generator) - 1
    weights = (torch.stack((first, LARGEST_PAIR - first), dim=-1) * signs).flatten(1)
    for rows in (1, 5, 70):  # libraries choose their code by the shape
        inputs = torch.randint(-LARGEST, LARGEST + 1, (rows, 256), generator=generator).float()
        inputs[:, :128] = LARGEST
        try:
            outputs = kernel(weights.to(torch.int8), torch.ones(len(weights)))((inputs + ZERO).to(torch.uint8))
        except (RuntimeError, AttributeError):  # this build of torch lacks it
            return False
        if not torch.equal(outputs, inputs @ weights.float().T):
            return False
    return True


def choose_kernel() -> Kernel:
    return next(filter(is_exact, fast_kernels()), portable)
