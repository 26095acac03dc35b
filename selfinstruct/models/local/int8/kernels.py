"""Choose the 8-bit matrix product that is fastest, and exact, on this processor."""

import itertools
from collections.abc import Callable

import torch
from numba.core.codegen import get_host_cpu_features

from selfinstruct.models.local.int8.avx2 import avx2
from selfinstruct.models.local.int8.quantize import LARGEST, LARGEST_PAIR, RUN, ZERO_POINT, Product
from selfinstruct.models.local.int8.vnni import vnni
from selfinstruct.models.local.threads import on_spare_cores

# From 8-bit weights and a scale for each output channel.
Kernel = Callable[[torch.Tensor, torch.Tensor], Product]


def onednn(weights: torch.Tensor, scales: torch.Tensor) -> Product:
    packed = torch.ops.onednn.qlinear_prepack(weights, [64, weights.shape[1]])
    zeros = torch.zeros(len(scales), dtype=torch.long)

    def product(unsigned: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, ZERO_POINT, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return outputs.mul_(steps)

    return product


def portable(weights: torch.Tensor, scales: torch.Tensor) -> Product:
    """The same integers on any processor, through float32, which holds a sum of 1,024 products exactly."""

    def product(unsigned: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        inputs = unsigned.float() - ZERO_POINT
        outputs = torch.zeros((len(inputs), len(weights)), dtype=torch.float64)
        for start, first in itertools.product(range(0, inputs.shape[1], 1024), range(0, len(weights), 2048)):
            columns = slice(start, start + 1024)
            channels = slice(first, first + 2048)
            outputs[:, channels] += inputs[:, columns] @ weights[channels, columns].float().T
        return outputs.float() * scales * steps

    return product


def fast_kernels() -> list[Kernel]:
    """In their likely order of speed."""
    features = get_host_cpu_features().split(",")  # those that Numba compiles for
    if "+avx512vnni" in features:
        return [vnni, onednn]
    if "+avx512f" in features:
        return [onednn, avx2]
    return [avx2, onednn] if "+avx2" in features else [onednn]


def is_exact(kernel: Kernel) -> bool:
    """Whether a kernel runs here and agrees with float32, on the largest pairs that it can be given."""
    generator = torch.Generator().manual_seed(0)
    first = torch.randint(1, LARGEST + 1, (96, 8), generator=generator)
    signs = 2 * torch.randint(2, (96, 8, 1), generator=generator) - 1
    weights = torch.randint(-9, 10, (96, 8, RUN), generator=generator)
    weights[:, :, :2] = torch.stack((first, LARGEST_PAIR - first), dim=-1) * signs
    weights = weights.flatten(1)
    for rows in (1, 5, 70):  # libraries choose their code by the shape
        inputs = torch.randint(-20, 21, (rows, 8, RUN), generator=generator)
        inputs[:, :4, :2] = LARGEST
        inputs = inputs.flatten(1).float()
        try:
            product = kernel(weights.to(torch.int8), torch.ones(len(weights)))
            outputs = product((inputs + ZERO_POINT).to(torch.uint8), torch.ones(rows, 1))
        except (RuntimeError, AttributeError):  # this build of torch lacks it
            return False
        if not torch.equal(outputs, inputs @ weights.float().T):
            return False
    return True


@on_spare_cores()
def choose_kernel() -> Kernel:
    return next(filter(is_exact, fast_kernels()), portable)
