"""RMSNorm in one pass over each token, where the model's own code makes five."""
# mypy: allow-untyped-decorators

from typing import Any

import numba
import numpy as np
import torch

from selfinstruct.models.local.vectors import FLOATS, LANES, Code, vectorized


class FusedNorm(torch.nn.Module):
    def __init__(self, weight: torch.Tensor, epsilon: float) -> None:
        super().__init__()
        self.weight = weight
        self.epsilon = np.float32(epsilon)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
        outputs = torch.empty_like(rows)
        _normalize(rows.numpy(), self.weight.detach().numpy(), self.epsilon, outputs.numpy())
        return outputs.view(inputs.shape)


def fused(module: Any) -> FusedNorm | None:
    """The module's replacement, if it is a plain RMSNorm. Some that have this name compute something else."""
    weight = getattr(module, "weight", None)
    is_candidate = type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon")
    if not is_candidate or weight is None or weight.dim() != 1 or len(weight) % LANES:
        return None
    replacement = FusedNorm(weight, module.variance_epsilon)
    trial = 1 + torch.randn(3, len(weight), generator=torch.Generator().manual_seed(0))
    try:
        return replacement if torch.allclose(replacement(trial), module(trial), rtol=1e-4) else None
    except TypeError:  # it takes further inputs
        return None


@numba.njit(parallel=True, cache=True, error_model="numpy")
def _normalize(rows: Any, weights: Any, epsilon: Any, outputs: Any) -> None:
    width = rows.shape[1]
    for row in numba.prange(len(rows)):
        _sum_of_squares(rows[row], width // LANES, outputs[row])
        factor = np.float32(1) / np.sqrt(outputs[row, 0] / np.float32(width) + epsilon)
        for place in range(width):
            outputs[row, place] = rows[row, place] * factor * weights[place]


@vectorized
def _sum_of_squares(code: Code, row: Any, vectors: Any, total: Any) -> None:
    sums = code.variable(FLOATS(None))
    with code.loop(vectors) as vector:
        values = code.read(FLOATS, row, (vector, LANES))
        code.store(code.multiply_add(values, values, code.load(sums)), sums)
    code.write(code.reduced(code.load(sums), code.fadd), total)
