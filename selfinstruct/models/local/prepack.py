"""Reorder float32 weights once for oneDNN, which on x86 multiplies them faster than torch's default."""

import platform
from functools import cached_property
from typing import Any

import torch


def _packed(weight: torch.Tensor) -> Any:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 64)


def _product(inputs: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")


class _PrepackedLinear(torch.nn.Linear):
    """A frozen layer. Gradients pass through it, to a soft prompt or an adapter."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, bias=False, device="meta")
        del self.weight
        self.weight = _packed(linear.weight)
        self.bias = linear.bias

    @cached_property
    def transposed(self) -> Any:
        return _packed(self.weight.to_dense().T.contiguous())

    def forward(self, inputs: torch.Tensor) -> Any:
        if inputs.requires_grad:
            return _FrozenProduct.apply(inputs, self)  # type: ignore[no-untyped-call]
        return _product(inputs, self.weight, self.bias)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, layer: _PrepackedLinear) -> Any:
        context.layer = layer
        return _product(inputs, layer.weight, layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        return _product(gradients[0], context.layer.transposed, None), None


def prepack(model: Any) -> None:
    """Replace a model's linear layers, one at a time, so that the weights are never in memory twice."""
    on_x86 = platform.machine().lower() in ("x86_64", "amd64") and model.device.type == "cpu"
    if not (on_x86 and model.dtype == torch.float32 and torch.backends.mkldnn.is_available()):  # type: ignore[no-untyped-call]
        return
    names = [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]
    for name in names:
        model.set_submodule(name, _PrepackedLinear(model.get_submodule(name)))
