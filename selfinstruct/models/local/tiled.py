"""Attention for a packed step on a GPU, where each call costs more than some padding does.

Neighbouring rows are put together in tiles. A tile lists its rows' slots, with each prefix once, and a mask lets each
query see only its own prefix and row. All tiles of decoding rows go through torch's fused attention in one call, and
all tiles of prompts in another, however many rows and prefixes there are.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from selfinstruct.models.local.attention import KVCache, Span, written_slots

_TILE_QUERIES = 512
_TILE_SLOTS = 2048  # or twice the longest row, so that many rows share each copy of a long prefix
_MOST_DECODED = 16  # new tokens of a decoding row, with its draft
_ALIGNMENT = 16  # of a mask's rows, which CUDA's kernel would otherwise copy at every layer
# Not cuDNN's, which builds a plan for each new shape, since the shapes change at every step.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass
class _Tile:
    places: list[int] = field(default_factory=list)  # of its queries in the step
    bounds: list[tuple[int, int, int, int]] = field(default_factory=list)  # the two runs of `slots` that each sees
    slots: list[NDArray[np.int64]] = field(default_factory=list)
    length: int = 0  # of `slots`, laid end to end
    prefixes: dict[int | None, range] = field(default_factory=dict)

    def has_room(self, span: Span, most_slots: int) -> bool:
        added = len(span.slots) - (span.shared if span.prefix in self.prefixes else 0)
        return len(self.places) + span.new <= _TILE_QUERIES and self.length + added <= most_slots

    def add(self, span: Span, start: int) -> None:
        if span.prefix not in self.prefixes:
            self.prefixes[span.prefix] = self._append(span.slots[: span.shared])
        prefix = self.prefixes[span.prefix]
        own = self._append(span.slots[span.shared :])
        self.places += range(start, start + span.new)
        self.bounds += [(prefix.start, prefix.stop, own.start, itself + 1) for itself in own[-span.new :]]

    def _append(self, slots: NDArray[np.int64]) -> range:
        self.slots.append(slots)
        self.length += len(slots)
        return range(self.length - len(slots), self.length)


@dataclass
class _Bucket:
    """The tiles of one call to the fused kernel, padded to one shape."""

    queries: torch.Tensor  # tiles × queries, places in the step
    slots: torch.Tensor  # tiles × length
    hidden: torch.Tensor  # tiles × queries × length, true where a query may not see a slot
    _masks: dict[int, torch.Tensor] = field(default_factory=dict)

    def attend(self, queries: torch.Tensor, stored: torch.Tensor, scale: float) -> torch.Tensor:
        """The outputs by token. Heads that share a key go in as further queries, so that no key is repeated."""
        own = _take(queries, self.queries)
        _, count, _, heads_to_a_key, _ = own.shape
        keys, values = _take(stored, self.slots).transpose(1, 3).unbind(2)
        with sdpa_kernel(_KERNELS):
            outputs = torch.nn.functional.scaled_dot_product_attention(
                own.transpose(1, 2).flatten(2, 3), keys, values, self._mask(queries), scale=scale
            )
        return torch.unflatten(outputs, 2, (count, heads_to_a_key)).transpose(1, 2).flatten(0, 1)

    def _mask(self, queries: torch.Tensor) -> torch.Tensor:
        """What is added to the scores. Layers share it, unless they differ in their key heads, as Gemma 4's do."""
        heads_to_a_key = queries.shape[2]
        if heads_to_a_key not in self._masks:
            hidden = self.hidden[:, None].repeat_interleave(heads_to_a_key, dim=2)
            self._masks[heads_to_a_key] = queries.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[heads_to_a_key]


class TiledAttention:
    """The attention of one forward pass, planned once for all its layers."""

    def __init__(self, spans: Sequence[Span], kv_cache: KVCache, device: torch.device) -> None:
        self.kv_cache = kv_cache
        self.device = device
        self.written = self._tensor(written_slots(spans))
        parts = [piece for span in spans for piece in _pieces(span)]
        starts = itertools.accumulate((piece.new for piece in parts), initial=0)  # of their tokens in the step
        pieces = list(zip(parts, starts, strict=False))
        # A decoding row has few queries for its slots, and a prompt has many. Together, each would pad the other.
        decoding = [(span, start) for span, start in pieces if span.new <= _MOST_DECODED]
        prompts = [(span, start) for span, start in pieces if span.new > _MOST_DECODED]
        self.buckets: list[_Bucket] = []
        self._places: list[NDArray[np.int64]] = []
        for alike in filter(None, (decoding, prompts)):
            self._add_bucket(_tiles(alike))
        _, firsts = np.unique(np.concatenate(self._places, axis=None), return_index=True)
        self.unpad = self._tensor(firsts)  # from the buckets' padded output to the step's order

    def _tensor(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def _add_bucket(self, tiles: Sequence[_Tile]) -> None:
        queries = max(len(tile.places) for tile in tiles)
        length = max(tile.length for tile in tiles)
        length += -length % _ALIGNMENT
        places = _padded([tile.places for tile in tiles], queries)
        slots = _padded([np.concatenate(tile.slots) for tile in tiles], length)
        # The mask is made on the device, since it is far larger than its bounds.
        bounds = self._tensor(_padded([tile.bounds for tile in tiles], queries))
        prefix_start, prefix_stop, own_start, own_stop = bounds[..., None].unbind(2)
        columns = torch.arange(length, device=self.device)
        in_prefix = (prefix_start <= columns) & (columns < prefix_stop)
        in_own = (own_start <= columns) & (columns < own_stop)
        self.buckets.append(_Bucket(self._tensor(places), self._tensor(slots), ~(in_prefix | in_own)))
        self._places.append(places)

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        stored = self.store(self.kv_cache, layer, self.written, key, value)
        queries = torch.unflatten(query[0].transpose(0, 1), 1, (key.shape[1], -1))  # token, key head, its heads, width
        outputs = [bucket.attend(queries, stored, scale) for bucket in self.buckets]
        return torch.cat(outputs).index_select(0, self.unpad).flatten(1, 2)[None]

    @staticmethod
    @torch.inference_mode()
    def store(kv_cache: KVCache, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> Any:
        """A layer's keys and values with the new ones, by slot."""
        pairs = torch.stack((key[0].transpose(0, 1), value[0].transpose(0, 1)), dim=1)
        if layer not in kv_cache.layers:
            kv_cache.layers[layer] = pairs.new_empty((kv_cache.capacity, *pairs.shape[1:]))
        if pairs.is_mps:  # where `index_copy_` is reported to be very slow
            return kv_cache.layers[layer].index_put_((slots,), pairs)
        return kv_cache.layers[layer].index_copy_(0, slots, pairs)


def _pieces(span: Span) -> Iterator[Span]:
    """The span in parts that fit a tile. The earlier ones read fewer slots."""
    for start in range(len(span.slots) - span.new, len(span.slots), _TILE_QUERIES):
        slots = span.slots[: start + _TILE_QUERIES]
        yield span._replace(slots=slots, new=len(slots) - start)


def _tiles(pieces: Sequence[tuple[Span, int]]) -> list[_Tile]:
    most_slots = max(_TILE_SLOTS, 2 * max(len(span.slots) for span, _ in pieces))
    tiles = [_Tile()]
    for span, start in pieces:
        if not tiles[-1].has_room(span, most_slots):
            tiles.append(_Tile())
        tiles[-1].add(span, start)
    return tiles


def _padded(rows: Sequence[ArrayLike], length: int) -> NDArray[np.int64]:
    """Each row repeats its last entry, since a slot that is not written, or a query that sees nothing, gives NaN."""
    entries = np.arange(length)
    return np.stack([np.asarray(row).take(entries, axis=0, mode="clip") for row in rows])


def _take(tensor: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return torch.unflatten(tensor.index_select(0, index.flatten()), 0, index.shape)
