"""Layers in 8 bits."""

from typing import Any

import torch
from transformers.activations import SiLUActivation

from selfinstruct.models.local.int8.kernels import Kernel
from selfinstruct.models.local.int8.rounding import rounded_inputs, rounded_weights


class InputQuantizer:
    """Rounds a layer's inputs. It remembers the last, since neighbouring layers read the same."""

    def __init__(self) -> None:
        self._inputs: torch.Tensor | None = None

    def __call__(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if inputs is not self._inputs:
            self._inputs = inputs
            self._result = rounded_inputs(inputs.reshape(-1, inputs.shape[-1]))
        return self._result


class Int8Linear(torch.nn.Module):
    def __init__(self, weights: torch.Tensor, bias: Any, kernel: Kernel, quantizer: InputQuantizer) -> None:
        super().__init__()
        self.product = kernel(*rounded_weights(weights))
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
        unsigned, steps = self.quantizer(inputs)
        outputs = self.product(unsigned).mul_(steps)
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
