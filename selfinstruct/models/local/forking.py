"""One forward pass over a stem and several branches, each of which is read as if it alone followed the stem."""

from collections.abc import Sequence

import torch


def forked(stem: int, branches: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
    """With the branches laid end to end after the stem: each token's position, and which tokens it sees."""
    owners = torch.tensor([0] * stem + [n for n, branch in enumerate(branches, start=1) for _ in branch])
    positions = torch.tensor([*range(stem), *(stem + step for branch in branches for step in range(len(branch)))])
    return positions, ((owners == 0) | (owners == owners[:, None])).tril()
