"""Attention for a packed step, over keys and values that are stored once.

Every computed token has a slot in one KV cache, and a row is a list of slots, so rows share tokens by sharing
slots. On a CPU, a query attends to its cell's prefix and to the rest of its row apart; the two are joined by their
log-sum-exps. The prefix then costs one large product for the whole cell, as in Hydragen (Juravsky et al. 2024).
A GPU's attention is in `tiled.py`.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface

IMPLEMENTATION = "selfinstruct_packed"
_PIECE_TOKENS = 64
_BUCKET_WIDTH = 16  # slots by which the rows of a bucket may differ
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

    def pieces(self, most: int) -> Iterator["Span"]:
        """The span in parts. The earlier ones read fewer slots, which spares up to half of a long prompt's work."""
        for start in range(len(self.slots) - self.new, len(self.slots), most):
            slots = self.slots[: start + most]
            yield self._replace(slots=slots, new=len(slots) - start)


class KVCache:
    """Keys and values by layer and slot. Pages that are never written take no memory on a CPU."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.layers: dict[int, torch.Tensor] = {}
        self._buffer = torch.empty(0)

    @torch.inference_mode()
    def write(self, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        pairs = torch.stack((key[0].transpose(0, 1), value[0].transpose(0, 1)), dim=1)
        if layer not in self.layers:
            self.layers[layer] = pairs.new_empty((self.capacity, *pairs.shape[1:]))
        if pairs.is_mps:  # where `index_copy_` is reported to be very slow
            return self.layers[layer].index_put_((slots,), pairs)
        return self.layers[layer].index_copy_(0, slots, pairs)

    def gather(self, stored: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        """The slots' keys and values, valid until the next call. Fresh memory would cost more than the copy."""
        size = slots.numel() * stored[0].numel()
        if self._buffer.numel() < size:
            self._buffer = stored.new_empty(2 * size)
        gathered = self._buffer[:size].view(-1, *stored.shape[1:])
        return torch.index_select(stored, 0, slots.flatten(), out=gathered).view(*slots.shape, *stored.shape[1:])

    @property
    def bytes_per_slot(self) -> int:
        return sum(stored.nbytes for stored in self.layers.values()) // self.capacity


@dataclass
class Bucket:
    """The rows of one call to a fused kernel, padded to one shape."""

    queries: torch.Tensor  # rows × new, places in the step
    slots: torch.Tensor  # rows × length
    hidden: torch.Tensor  # rows × new × length, true where a query may not see a slot
    _masks: dict[int, torch.Tensor] = field(default_factory=dict)

    def attend(
        self, kernel: Callable[..., Any], queries: torch.Tensor, pairs: torch.Tensor, scale: float
    ) -> list[torch.Tensor]:
        """`queries` are the whole step's, and `pairs` the keys and values in this bucket's slots."""
        return attend_with(kernel, take(queries, self.queries), pairs, self._mask(queries), scale)

    def _mask(self, queries: torch.Tensor) -> torch.Tensor:
        """What is added to the scores. Layers share it, unless they differ in their key heads, as Gemma 4's do."""
        heads_to_a_key = queries.shape[2]
        if heads_to_a_key not in self._masks:
            hidden = self.hidden[:, None].repeat_interleave(heads_to_a_key, dim=2)
            self._masks[heads_to_a_key] = queries.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[heads_to_a_key]


class PackedAttention:
    """The attention of one forward pass on a CPU, planned once for all its layers. A CPU pays for padding."""

    def __init__(self, spans: Sequence[Span], kv_cache: KVCache, device: torch.device) -> None:
        self.kv_cache = kv_cache
        pieces = placed_pieces(spans, _PIECE_TOKENS)
        self.written = torch.from_numpy(written_slots(spans))
        shapes = defaultdict(list)
        for span, start in pieces:
            # Bucketed by size, so that one long row does not pad all the others.
            shape = (span.new - 1).bit_length(), (len(span.slots) - span.shared) // _BUCKET_WIDTH
            shapes[shape].append((span, start))
        self.order = np.empty(len(self.written), dtype=np.int64)  # from the buckets' padded output to the step's order
        self._padded = 0
        self.buckets = [self._bucket(rows) for rows in shapes.values()]
        self.unpad = torch.from_numpy(self.order)
        neighbours = itertools.groupby(pieces, lambda piece: piece[0].prefix)
        self.prefixes = [self._prefix(list(rows)) for prefix, rows in neighbours if prefix is not None]

    @staticmethod
    def _prefix(rows: list[tuple[Span, int]]) -> tuple[slice, slice | torch.Tensor]:
        """The places in the step of the queries that share a prefix, and its slots: a slice, if that spares a copy."""
        first, start = rows[0]
        places = slice(start, start + sum(span.new for span, _ in rows))
        slots = first.slots[: first.shared]
        if (np.diff(slots) == 1).all():
            return places, slice(slots[0], slots[-1] + 1)
        return places, torch.from_numpy(slots)

    def _bucket(self, rows: list[tuple[Span, int]]) -> Bucket:
        new = np.array([span.new for span, _ in rows])[:, None]
        lengths = np.array([len(span.slots) - span.shared for span, _ in rows])[:, None]
        offsets = np.minimum(np.arange(new.max()), new - 1)
        slots = np.empty((len(rows), lengths.max()), dtype=np.int64)
        for row, (span, start) in enumerate(rows):
            slots[row] = span.slots[-1]  # padding must point at written memory, or it may hold NaN
            slots[row, : lengths[row, 0]] = span.slots[span.shared :]
            self.order[start : start + span.new] = self._padded + np.arange(span.new)
            self._padded += offsets.shape[1]
        hidden = np.arange(slots.shape[1]) > (lengths - new + offsets)[:, :, None]
        starts = np.array([start for _, start in rows])[:, None]
        return Bucket(torch.from_numpy(starts + offsets), torch.from_numpy(slots), torch.from_numpy(hidden))

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        stored = self.kv_cache.write(layer, self.written, key, value)
        queries = by_key_head(query, key)
        gather = self.kv_cache.gather
        parts = [each.attend(fused_attention, queries, gather(stored, each.slots), scale) for each in self.buckets]
        output, weight = (torch.cat(each).index_select(0, self.unpad) for each in zip(*parts, strict=True))
        for places, slots in self.prefixes:
            pairs = stored[slots] if isinstance(slots, slice) else gather(stored, slots)
            shared, shared_weight = attend_with(fused_attention, queries[None, places], pairs[None], None, scale)
            share = torch.sigmoid(shared_weight - weight[places]).unsqueeze(-1)
            output[places].lerp_(shared, share.to(output.dtype))
        return output.flatten(1, 2)[None]

    store = staticmethod(KVCache.write)


def placed_pieces(spans: Sequence[Span], most: int) -> list[tuple[Span, int]]:
    """The spans in pieces of at most so many new tokens, each with the place of its first token in the step."""
    pieces = [piece for span in spans for piece in span.pieces(most)]
    return list(zip(pieces, itertools.accumulate((piece.new for piece in pieces), initial=0), strict=False))


def written_slots(spans: Sequence[Span]) -> NDArray[np.int64]:
    return np.concatenate([span.slots[-span.new :] for span in spans])


def by_key_head(query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    """The queries as tokens × key heads × heads to a key × width."""
    return torch.unflatten(query[0].transpose(0, 1), 1, (key.shape[1], -1))


def take(tensor: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return torch.unflatten(tensor.index_select(0, index.flatten()), 0, index.shape)


def attend_with(
    kernel: Callable[..., Any], queries: torch.Tensor, pairs: torch.Tensor, mask: torch.Tensor | None, scale: float
) -> list[torch.Tensor]:
    """Each of the kernel's results, by token. Heads that share a key go in as further queries, so none is repeated."""
    _, new, _, heads_to_a_key, _ = queries.shape
    keys, values = pairs.transpose(1, 3).unbind(2)
    results = kernel(queries.transpose(1, 2).flatten(2, 3), keys, values, mask, scale)
    return [result.unflatten(2, (new, heads_to_a_key)).transpose(1, 2).flatten(0, 1) for result in results]


def fused_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor | None, scale: float
) -> Any:
    """The outputs and their log-sum-exps, which torch's public function does not return."""
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        queries, keys, values, attn_mask=mask, scale=scale
    )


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
    return getattr(model, "step_attention", PackedAttention)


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
