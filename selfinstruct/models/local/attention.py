"""Attention for a packed step, over keys and values that are stored once.

Every computed token has a slot in one KV cache, and a row is a list of slots, so rows share tokens by sharing
slots. `cpu_attention.py` has the attention for a CPU, and `tiled.py` that for a GPU.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface

IMPLEMENTATION = "selfinstruct_packed"
_UNSERVED_ARGUMENTS = ("softcap", "s_aux", "sinks", "alibi", "position_bias", "head_mask")


class Span(NamedTuple):
    """One row's part in a step: it computes its last `new` slots, and its first `shared` are its cell's."""

    slots: NDArray[np.int64]
    new: int
    shared: int
    skipped: int = 0  # positions that a compressed prefix stands for

    @property
    def prefix(self) -> int | None:
        """Its prefix's last slot, which is the same for all spans that share that prefix."""
        return int(self.slots[self.shared - 1]) if self.shared else None


class KVCache:
    """Keys and values by layer and slot. Pages that are never written take no memory on a CPU."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.layers: dict[int, torch.Tensor] = {}

    @property
    def bytes_per_slot(self) -> int:
        return sum(stored.nbytes for stored in self.layers.values()) // self.capacity


def written_slots(spans: Sequence[Span]) -> NDArray[np.int64]:
    return np.concatenate([span.slots[-span.new :] for span in spans])


def _forward(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any = None, **kwargs: Any
) -> tuple[torch.Tensor, None]:
    if attention_mask is not None or any(kwargs.get(name) is not None for name in _UNSERVED_ARGUMENTS):
        raise NotImplementedError("its attention has a bias, a cap or a mask of its own")
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    return kwargs["packed_step"].attend(module.layer_idx, query, key, value, scale), None


AttentionInterface.register(IMPLEMENTATION, _forward)


def attention_of(model: Any) -> Any:
    """A model may name a class of its own, as one in 8 bits or on a GPU does."""
    if hasattr(model, "step_attention"):
        return model.step_attention
    from selfinstruct.models.local.cpu_attention import CpuAttention  # a GPU has no need to import Numba

    return CpuAttention


def run_step(
    model: Any, kv_cache: KVCache, spans: Sequence[Span], tokens: list[int], scored: list[int], attention: Any = None
) -> torch.Tensor:
    """Run the model's own forward pass on the packed tokens. Logits are computed at `scored` only."""
    positions = np.concatenate([np.arange(-span.new, 0) + len(span.slots) + span.skipped for span in spans])
    with torch.inference_mode():
        logits: torch.Tensor = model(
            input_ids=torch.tensor([tokens], device=model.device),
            position_ids=torch.from_numpy(positions)[None].to(model.device),
            logits_to_keep=torch.tensor(scored or [0], device=model.device),
            use_cache=False,
            packed_step=attention or attention_of(model)(spans, kv_cache, model.device),
        ).logits
    return logits[0]


@contextmanager
def attention_replaced(model: Any, implementation: str = IMPLEMENTATION) -> Iterator[None]:
    original = model.config._attn_implementation
    model.config._attn_implementation = implementation
    try:
        yield
    finally:
        model.config._attn_implementation = original


def tree_mask(stem: int, branches: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
    """Positions and an attention mask for branches laid end to end, each read as if it alone followed the stem."""
    owners = torch.tensor([0] * stem + [n for n, branch in enumerate(branches, start=1) for _ in branch])
    positions = torch.tensor([*range(stem), *(stem + step for branch in branches for step in range(len(branch)))])
    return positions, ((owners == 0) | (owners == owners[:, None])).tril()
