"""Fit a few keys and values so that attention over them gives what it gives over a whole prefix.

The idea is attention matching (Zweiger et al. 2026). Each head is fitted alone, so nothing is propagated back through
the model. The first dimension of a tensor here is that of the heads of keys.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch

# Most heads are easy. So each round takes a smaller share of the heads, the worst, through more of Adam's steps.
_ROUNDS = (1, 50), (1 / 3, 200), (1 / 8, 600)
_CLOSE_ENOUGH = 0.002  # a layer's squared error, as a share of its outputs' variance
_BATCH_QUERIES = 128
_RATE = 0.04
_KEY_RIDGE = 0.3
_VALUE_RIDGE = 1e-3


@dataclass(frozen=True)
class Reference:
    """The attention queries that one layer got from the tokens after the prefix."""

    queries: torch.Tensor  # scaled
    own_outputs: torch.Tensor  # of each query over its own row, without the prefix
    own_log_sums: torch.Tensor
    importance: torch.Tensor  # of each query, the same for all heads

    def of_heads(self, heads: Any) -> "Reference":
        return Reference(self.queries[heads], self.own_outputs[heads], self.own_log_sums[heads], self.importance)

    def of_queries(self, rows: torch.Tensor) -> "Reference":
        parts = (part.index_select(1, rows) for part in (self.queries, self.own_outputs, self.own_log_sums))
        queries, own_outputs, own_log_sums = parts
        return Reference(queries, own_outputs, own_log_sums, self.importance[rows])

    def attention(self, keys: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each key's share of attention, and what the row's own tokens add to the output with the rest."""
        shares = torch.cat((self.queries @ keys.mT, self.own_log_sums[..., None]), dim=-1).softmax(-1)
        return shares[..., :-1], shares[..., -1:] * self.own_outputs

    def outputs(self, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        shares, rest = self.attention(keys)
        return torch.baddbmm(rest, shares, values)

    def mean_square(self, errors: torch.Tensor) -> torch.Tensor:
        return errors.square().sum(-1) @ self.importance


def compacted(
    keys: torch.Tensor, values: torch.Tensor, reference: Reference, wanted: torch.Tensor, size: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """A few keys and values that give the `wanted` outputs, initialised from the most attended ones."""
    attended = torch.empty(keys.shape[:2], device=keys.device)
    for head in range(len(keys)):  # one at a time, as a long prefix's shares would take gigabytes
        shares, _ = reference.of_heads(head).attention(keys[head])
        attended[head] = reference.importance @ shares.square()
    kept = attended.topk(size).indices[..., None]
    keys = keys.take_along_dim(kept, dim=1)
    values = _best_values(keys, values.take_along_dim(kept, dim=1), reference, wanted)

    variance = reference.mean_square(wanted - (reference.importance @ wanted)[:, None]).sum()
    for share, steps in _ROUNDS:
        errors = reference.mean_square(reference.outputs(keys, values) - wanted)
        if errors.sum() <= _CLOSE_ENOUGH * variance:
            break
        worst = errors.topk(math.ceil(share * len(keys))).indices
        own = reference.of_heads(worst)
        keys[worst], moved = _refined(keys[worst], values[worst], own, wanted[worst], steps)
        values[worst] = _best_values(keys[worst], moved, own, wanted[worst])
    return keys, values


def _best_values(keys: torch.Tensor, near: torch.Tensor, reference: Reference, wanted: torch.Tensor) -> torch.Tensor:
    """By ridge regression, which keeps the value of a key that is seldom attended to `near` what it was."""
    shares, rest = reference.attention(keys)
    weighted = (shares * reference.importance[:, None]).mT
    gram = _with_ridge(weighted @ shares, _VALUE_RIDGE)
    change: torch.Tensor = torch.linalg.solve(gram, weighted @ (wanted - rest - shares @ near))
    return near + change


def _refined(
    keys: torch.Tensor, values: torch.Tensor, reference: Reference, wanted: torch.Tensor, steps: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Queries lie mostly along a few directions, so a key moves in coordinates in which they are spread evenly."""
    moments = (reference.queries * reference.importance[:, None]).mT @ reference.queries
    whitening = torch.linalg.inv(torch.linalg.cholesky(_with_ridge(moments, _KEY_RIDGE)))
    value_size = values.square().mean((1, 2), keepdim=True).sqrt()
    key_moves = torch.zeros_like(keys, requires_grad=True)
    value_moves = torch.zeros_like(values, requires_grad=True)

    def moved() -> tuple[torch.Tensor, torch.Tensor]:
        return torch.baddbmm(keys, key_moves, whitening), torch.addcmul(values, value_moves, value_size)

    optimizer = torch.optim.Adam([key_moves, value_moves], betas=(0.8, 0.95), eps=1e-12, fused=True)
    dice = torch.Generator().manual_seed(0)
    drawn = torch.multinomial(reference.importance.cpu(), steps * _BATCH_QUERIES, replacement=True, generator=dice)
    for step, rows in enumerate(drawn.to(keys.device).view(steps, -1)):
        optimizer.param_groups[0]["lr"] = _RATE * min(1 - step / steps, (step + 1) / 10)
        outputs = reference.of_queries(rows).outputs(*moved())
        optimizer.zero_grad()
        torch.autograd.backward(outputs, outputs.detach() - wanted.index_select(1, rows))  # of the squared error
        optimizer.step()
    with torch.no_grad():
        return moved()


def _with_ridge(moments: torch.Tensor, share: float) -> torch.Tensor:
    """The matrices, with this share of their mean diagonal added to it."""
    ridge = share * moments.diagonal(dim1=1, dim2=2).mean(1) + 1e-12
    return moments + ridge[:, None, None] * torch.eye(moments.shape[1], device=moments.device)
