"""Attention for a packed step, over keys and values that are stored once.

Every computed token has a slot in one KV cache, and a row is a list of slots, so rows share tokens by sharing
slots. A query attends to its cell's prefix and to the rest of its row apart; the two are joined by their
log-sum-exps. The prefix then costs one large product for the whole cell, as in Hydragen (Juravsky et al. 2024).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface

IMPLEMENTATION = "selfinstruct_packed"
_MOST_SCORES = 2**24  # 64 MB in float32
_UNSERVED_ARGUMENTS = ("softcap", "s_aux", "sinks", "alibi", "position_bias", "head_mask")


class Span(NamedTuple):
    """One row's part in a step: it computes its last `new` slots, and its first `shared` are its cell's."""

    slots: NDArray[np.int64]
    new: int
    shared: int
    skipped: int = 0  # positions that a compressed prefix stands for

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
        return _put(self.layers[layer], slots, pairs)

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
class _Bucket:
    """Rows of a like shape, padded for attention alone."""

    queries: torch.Tensor  # rows × new, places in the step
    slots: torch.Tensor  # rows × length
    mask: torch.Tensor  # rows × 1 × (new · heads to a key) × length


class PackedAttention:
    """The attention of one forward pass, planned once for all its layers."""

    def __init__(self, spans: Sequence[Span], kv_cache: KVCache, device: torch.device) -> None:
        self.kv_cache = kv_cache
        self.device = device
        most = 64 if device.type == "cpu" else 1024
        spans = [piece for span in spans for piece in span.pieces(most)]
        starts = np.cumsum([0, *(span.new for span in spans)])
        self.written = self._tensor(np.concatenate([span.slots[-span.new :] for span in spans]))

        width = 16 if device.type == "cpu" else 64  # a GPU pays for each call, and a CPU for padding
        shapes = defaultdict(list)
        prefixes = defaultdict(list)
        for span, start in zip(spans, starts, strict=False):
            # Bucketed by size, so that one long row does not pad all the others.
            shape = (span.new - 1).bit_length(), (len(span.slots) - span.shared) // width
            shapes[shape].append((span, start))
            if span.shared:
                prefixes[span.slots[span.shared - 1]].append((span, start))
        self.order = np.empty(starts[-1], dtype=np.int64)  # from the buckets' padded output to the step's order
        self._padded = 0
        self.buckets = [self._bucket(rows) for rows in shapes.values()]
        self.unpad = self._tensor(self.order)
        self.prefixes = [self._prefix(rows) for rows in prefixes.values()]

    def _tensor(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def _prefix(self, rows: list[tuple[Span, int]]) -> tuple[torch.Tensor, torch.Tensor]:
        """The places in the step of the queries that share a prefix, and that prefix's slots."""
        places = np.concatenate([np.arange(start, start + span.new) for span, start in rows])
        first, _ = rows[0]
        return self._tensor(places), self._tensor(first.slots[: first.shared])

    def _bucket(self, rows: list[tuple[Span, int]]) -> _Bucket:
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
        return _Bucket(self._tensor(starts + offsets), self._tensor(slots), self._tensor(hidden[:, None]))

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        stored = self.kv_cache.write(layer, self.written, key, value)
        queries = torch.unflatten(query[0].transpose(0, 1), 1, (key.shape[1], -1))  # token, key head, its heads, width
        parts = []
        for bucket in self.buckets:
            if bucket.mask.dtype == torch.bool:  # finished at the first layer, which shows the type and heads
                hidden = bucket.mask.repeat_interleave(queries.shape[2], dim=2)
                bucket.mask = query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
            pairs = self.kv_cache.gather(stored, bucket.slots)
            parts.append(self._attend(_take(queries, bucket.queries), pairs, bucket.mask, scale))
        outputs, weights = zip(*parts, strict=True)
        output = torch.cat(outputs).index_select(0, self.unpad)
        weight = torch.cat(weights).index_select(0, self.unpad)
        for places, slots in self.prefixes:
            pairs = self.kv_cache.gather(stored, slots[None])
            asking, own, own_weight = (_take(part, places) for part in (queries, output, weight))
            shared, shared_weight = self._attend(asking[None], pairs, None, scale)
            share = torch.sigmoid(shared_weight - own_weight).unsqueeze(-1)
            _put(output, places, own.lerp(shared, share.to(output.dtype)))
        return output.flatten(1, 2)[None]

    @staticmethod
    def store(kv_cache: KVCache, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> Any:
        return kv_cache.write(layer, slots, key, value)

    def _attend(
        self, queries: torch.Tensor, pairs: torch.Tensor, mask: torch.Tensor | None, scale: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Outputs and log-sum-exps by token. Heads that share a key go in as further queries, so none is repeated."""
        _, new, _, heads_to_a_key, _ = queries.shape
        keys, values = pairs.transpose(1, 3).unbind(2)
        attention = fused_attention if self.device.type == "cpu" else portable_attention
        results = attention(queries.transpose(1, 2).flatten(2, 3), keys, values, mask, scale)
        output, weight = (x.unflatten(2, (new, heads_to_a_key)).transpose(1, 2).flatten(0, 1) for x in results)
        return output, weight


def _put(tensor: torch.Tensor, places: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    if tensor.is_mps:  # where `index_copy_` is reported to be very slow
        return tensor.index_put_((places,), rows)
    return tensor.index_copy_(0, places, rows)


def _take(tensor: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return torch.unflatten(tensor.index_select(0, index.flatten()), 0, index.shape)


def fused_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor | None, scale: float
) -> Any:
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        queries, keys, values, attn_mask=mask, scale=scale
    )


def portable_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor | None, scale: float
) -> Any:
    """For any device. Queries go a few at a time, as a long prompt's whole scores would take gigabytes."""
    rows, heads, length, _ = keys.shape
    at_once = max(1, _MOST_SCORES // (rows * heads * length))
    keys = keys.float().transpose(-1, -2)
    outputs = []
    weights = []
    for start in range(0, queries.shape[2], at_once):
        scores = (queries[:, :, start : start + at_once].float() * scale) @ keys
        if mask is not None:
            scores += mask[:, :, start : start + at_once]
        outputs.append(scores.softmax(-1).to(values.dtype) @ values)
        weights.append(scores.logsumexp(-1))
    return torch.cat(outputs, dim=2), torch.cat(weights, dim=2)


def _forward(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any = None, **kwargs: Any
) -> tuple[torch.Tensor, None]:
    if attention_mask is not None or any(kwargs.get(name) is not None for name in _UNSERVED_ARGUMENTS):
        raise NotImplementedError("its attention has a bias, a cap or a mask of its own")
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    return kwargs["packed_step"].attend(module.layer_idx, query, key, value, scale), None


AttentionInterface.register(IMPLEMENTATION, _forward)


def attention_of(model: Any) -> Any:
    """A model may name a class of its own, as one in 8 bits does."""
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
