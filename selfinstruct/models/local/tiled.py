"""Attention for a packed step on a GPU, where each call costs more than some padding does.

Neighbouring rows are put together in tiles. A tile lists its rows' slots, with each prefix once, and a mask lets each
query see only its own prefix and row. All tiles of decoding rows go through torch's fused attention in one call, and
all tiles of prompts in another, however many rows and prefixes there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from selfinstruct.models.local.attention import Bucket, KVCache, Span, by_key_head, placed_pieces, take, written_slots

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


class TiledAttention:
    """The attention of one forward pass, planned once for all its layers."""

    def __init__(self, spans: Sequence[Span], kv_cache: KVCache, device: torch.device) -> None:
        self.kv_cache = kv_cache
        self.device = device
        self.written = self._tensor(written_slots(spans))
        pieces = placed_pieces(spans, _TILE_QUERIES)
        # A decoding row has few queries for its slots, and a prompt has many. Together, each would pad the other.
        decoding = [(span, start) for span, start in pieces if span.new <= _MOST_DECODED]
        prompts = [(span, start) for span, start in pieces if span.new > _MOST_DECODED]
        self.buckets: list[Bucket] = []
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
        self.buckets.append(Bucket(self._tensor(places), self._tensor(slots), ~(in_prefix | in_own)))
        self._places.append(places)

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        stored = self.kv_cache.write(layer, self.written, key, value)
        queries = by_key_head(query, key)
        outputs = []
        for bucket in self.buckets:
            outputs += bucket.attend(_fused_attention, queries, take(stored, bucket.slots), scale)
        return torch.cat(outputs).index_select(0, self.unpad).flatten(1, 2)[None]

    store = staticmethod(KVCache.write)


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


def _fused_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor, scale: float
) -> list[torch.Tensor]:
    with sdpa_kernel(_KERNELS):
        return [torch.nn.functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)]
