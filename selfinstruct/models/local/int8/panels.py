"""Lay out 8-bit matrices for the x86 kernels, whose instructions take four values at a time: a word."""

from typing import Any

import numpy as np
import torch

from selfinstruct.models.local.int8.quantize import RUN


def in_words(matrix: torch.Tensor, rows: int) -> torch.Tensor:
    """The matrix, padded to whole runs and to a multiple of so many rows."""
    padding = (0, -matrix.shape[1] % RUN, 0, -len(matrix) % rows)
    return (torch.nn.functional.pad(matrix, padding) if any(padding) else matrix).view(torch.int32)


def in_panels(weights: torch.Tensor, scales: torch.Tensor, channels: int) -> tuple[Any, Any]:
    """The weights and scales by panel. A panel holds so many channels' weights, word by word.

    The weights are reordered in place, since freed copies would fragment memory by a gigabyte.
    """
    words = in_words(weights, channels)
    panels = words.view(-1, words.shape[1], channels)
    for panel in panels:
        panel.copy_(panel.view(channels, -1).T.clone(memory_format=torch.contiguous_format))
    return panels.numpy(), np.pad(scales.numpy(), (0, len(words) - len(scales))).reshape(-1, channels)
