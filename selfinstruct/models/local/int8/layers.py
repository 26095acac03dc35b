"""Linear layers in 8 bits.

Weights and inputs are both turned by a Hadamard matrix, which leaves their product as it is and spreads the
outliers (the idea of QuaRot, Ashkboos et al. 2024). Weights then get a scale for each output channel, and
inputs one for each token.
"""

import math
from functools import cache
from typing import Any

import torch
from transformers.activations import SiLUActivation

from selfinstruct.models.local.int8.kernels import LARGEST, LARGEST_PAIR, Kernel

_WIDEST_ROTATION = 1024
_CHANNELS_AT_ONCE = 256
_TINY = 1e-20  # in place of zero, as a divisor


@cache
def _hadamard(size: int) -> torch.Tensor:
    """A matrix of ±1 with orthogonal rows, for a power of two."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), _hadamard(size // 2))


def _block_size(width: int) -> int:
    return math.gcd(width, _WIDEST_ROTATION)


def rotated(rows: torch.Tensor) -> torch.Tensor:
    """Each block of each row times a Hadamard matrix, as the Kronecker product of two small ones."""
    block = _block_size(rows.shape[1])
    inner = min(block, 32)
    turned = rows.view(-1, inner) @ _hadamard(inner)
    if block > inner:
        turned = _hadamard(block // inner) @ turned.view(-1, block // inner, inner)
    return turned.view(rows.shape)


def quantized_weights(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotated weights in 8 bits, and each output channel's scale."""
    integers = torch.empty(weights.shape, dtype=torch.int8)
    scales = torch.empty(len(weights))
    for start in range(0, len(weights), _CHANNELS_AT_ONCE):
        channels = slice(start, start + _CHANNELS_AT_ONCE)
        turned = rotated(weights[channels].float().contiguous())
        pairs = turned[:, :-1:2] + turned[:, 1::2]
        # A pair within 127 steps is within 128 once both are rounded.
        largest = torch.maximum(turned.abs().amax(1) / LARGEST, pairs.abs_().amax(1) / (LARGEST_PAIR - 1))
        scales[channels] = largest.clamp_min(_TINY)
        integers[channels] = turned.div_(scales[channels, None]).round_()
    return integers, scales / _block_size(weights.shape[1])


class InputQuantizer:
    """Rotates and scales a layer's inputs. It remembers the last, since neighbouring layers read the same."""

    def __init__(self) -> None:
        self._inputs: torch.Tensor | None = None

    def __call__(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each token's inputs in steps, from -127 to 127, and the size of its step."""
        if inputs is not self._inputs:
            self._inputs = inputs
            self._result = self._quantized(inputs.reshape(-1, inputs.shape[-1]).contiguous())
        return self._result

    def _quantized(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # Whole numbers whose sums stay below 2²⁴ rotate exactly, in whatever order a batch's shape adds them up.
        lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_min_(_TINY)
        units = lengths * (math.sqrt(_block_size(rows.shape[1])) / 2**23)
        turned = rotated((rows / units).round_())
        largest = torch.maximum(turned.amax(1, keepdim=True), -turned.amin(1, keepdim=True))
        steps = largest.clamp_min_(1) / LARGEST
        return turned.div_(steps), steps * units


class Int8Linear(torch.nn.Module):
    def __init__(self, weights: torch.Tensor, bias: Any, kernel: Kernel, quantizer: InputQuantizer) -> None:
        super().__init__()
        self.product = kernel(*quantized_weights(weights))
        self.bias = bias
        self.quantizer = quantizer
        self.spared: tuple[torch.Tensor, torch.Tensor] | None = None

    def spare(self, channels: torch.Tensor, weights: torch.Tensor) -> None:
        """Multiply these few input channels unrounded, as their values are large enough to drown the rest."""
        self.spared = channels, weights[:, channels].T.double()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.spared is None:
            return self._rounded(inputs)
        channels, weights = self.spared
        outputs = self._rounded(inputs.index_fill(-1, channels, 0))
        return outputs.add_((inputs[..., channels].double() @ weights).float())

    def _rounded(self, inputs: torch.Tensor) -> torch.Tensor:
        in_steps, steps = self.quantizer(inputs)
        outputs = self.product(in_steps).mul_(steps)
        if self.bias is not None:
            outputs += self.bias
        return outputs.view(*inputs.shape[:-1], -1)


class SteadyActivation(torch.nn.Module):
    """An activation whose result does not depend on the batch.

    torch's own rounds differently at the end of each thread's share, which float64 hides and `exp` does not do.
    """

    def __init__(self, activation: torch.nn.Module) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, inputs: torch.Tensor) -> Any:
        if isinstance(self.activation, torch.nn.SiLU | SiLUActivation):
            divisors = inputs.neg().exp_().add_(1)
            return torch.div(inputs, divisors, out=divisors)
        return self.activation(inputs.double()).float()
