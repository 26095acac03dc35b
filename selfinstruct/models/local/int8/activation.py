"""An activation whose result does not depend on the batch.

torch's own rounds differently at the end of each thread's share. Computing in float64 hides that, and SiLU, which
most models use, has a faster loop of its own.
"""
# mypy: allow-untyped-decorators

from typing import Any

import numba
import torch
from transformers.activations import SiLUActivation

from selfinstruct.models.local.vectors import FLOATS, LANES, Code, vectorized


class BatchInvariantActivation(torch.nn.Module):
    def __init__(self, activation: torch.nn.Module) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, inputs: torch.Tensor) -> Any:
        if inputs.shape[-1] % LANES or not isinstance(self.activation, torch.nn.SiLU | SiLUActivation):
            return self.activation(inputs.double()).float()
        rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
        outputs = torch.empty_like(rows)
        _silu_of_rows(rows.numpy(), outputs.numpy())
        return outputs.view(inputs.shape)


@numba.njit(parallel=True, cache=True)
def _silu_of_rows(rows: Any, outputs: Any) -> None:
    for row in numba.prange(len(rows)):
        _silu(rows[row], outputs[row], rows.shape[1] // LANES)


@vectorized
def _silu(code: Code, inputs: Any, outputs: Any, vectors: Any) -> None:
    with code.loop(vectors) as vector:
        values = code.read(FLOATS, inputs, (vector, LANES))
        small = code.exp(code.fneg(code.absolute(values)))
        scaled = code.select(code.fcmp_ordered(">", values, FLOATS(0.0)), values, code.fmul(values, small))
        code.write(code.fdiv(scaled, code.fadd(small, FLOATS(1.0))), outputs, (vector, LANES))
