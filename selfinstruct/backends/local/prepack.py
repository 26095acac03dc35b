"""Reorder float32 weights once for oneDNN, which on x86 multiplies them faster than torch's default."""

import platform
from typing import Any

import torch


class _PrepackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)
        self.bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")


def prepack(model: Any) -> None:
    """One layer at a time, so that the weights are never in memory twice."""
    on_x86 = platform.machine().lower() in ("x86_64", "amd64") and model.device.type == "cpu"
    if not (on_x86 and model.dtype == torch.float32 and torch.backends.mkldnn.is_available()):  # type: ignore[no-untyped-call]
        return
    for name in [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]:
        model.set_submodule(name, _PrepackedLinear(model.get_submodule(name)))
