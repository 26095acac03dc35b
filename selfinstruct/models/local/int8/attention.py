"""Attention whose result for a token does not depend on the batch.

Quantising to 8 bits magnifies the least difference: one last bit in an early layer can change a response. A library's
matrix product orders its sums by the shape of the batch. So this is a compiled loop, which takes one token at a time
and reads its keys and values in their order, straight from the KV cache's float16.
"""
# mypy: allow-untyped-decorators

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic

from selfinstruct.models.local.attention import KVCache, Span
from selfinstruct.models.local.int8.quantize import follow_torchs_threads

# The compiler may reorder a sum, but does so once, for all tokens alike.
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "nnan"}


class BatchInvariantAttention:
    """The attention of one forward pass. Each token reads the slots from its `start` to its `end`."""

    def __init__(self, spans: Sequence[Span], kv_cache: KVCache, device: torch.device) -> None:
        self.kv_cache = kv_cache
        self.slots = np.concatenate([span.slots for span in spans])
        lengths = np.array([len(span.slots) for span in spans])
        ends = lengths.cumsum()
        self.starts = np.repeat(ends - lengths, [span.new for span in spans])
        self.ends = np.concatenate([end - np.arange(span.new)[::-1] for span, end in zip(spans, ends, strict=True)])
        self.written = torch.from_numpy(self.slots[self.ends - 1])
        follow_torchs_threads()

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        keys, values = self.store(self.kv_cache, layer, self.written, key, value).view(torch.uint16).numpy()
        queries = (query[0].transpose(0, 1) * scale).contiguous()
        outputs = torch.empty_like(queries)
        loop = _compiled(width=queries.shape[2])
        loop(queries.numpy(), keys, values, self.slots, self.starts, self.ends, outputs.numpy())
        return outputs[None]

    @staticmethod
    def store(kv_cache: KVCache, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> Any:
        """A layer's keys and values with the new ones. Each head's lie together, and so fit a processor's cache."""
        if layer not in kv_cache.layers:
            _, heads, _, width = key.shape
            kv_cache.layers[layer] = torch.empty((2, heads, kv_cache.capacity, width), dtype=torch.float16)
        return kv_cache.layers[layer].index_copy_(2, slots, torch.cat((key, value)).half())


@cache
def _compiled(width: int) -> Any:
    """The loop for one width of head, since a size that the compiler knows makes it several times as fast."""

    def loop(queries: Any, keys: Any, values: Any, slots: Any, starts: Any, ends: Any, outputs: Any) -> None:
        tokens, heads, _ = queries.shape
        for turn in numba.prange(heads * tokens):
            head, token = divmod(np.int64(turn), tokens)
            key_head = head * len(keys) // heads
            seen = slots[starts[token] : ends[token]].astype(np.uint64)  # which spares a check of the sign
            query = queries[token, head]
            scores = np.empty(len(seen), np.float32)
            for place in range(len(seen)):
                score = np.float32(0)
                for i in range(width):
                    score += query[i] * _widened(keys[key_head, seen[place], i])
                scores[place] = score
            shares = _softmax(scores)
            sums = np.zeros(width, np.float32)
            for place in range(len(seen)):
                share = shares[place]
                slot = seen[place]
                for i in range(width):
                    sums[i] += share * _widened(values[key_head, slot, i])
            outputs[token, head] = sums

    return numba.njit(loop, parallel=True, fastmath=_FASTMATH_FLAGS, cache=True)


@numba.njit(fastmath=_FASTMATH_FLAGS)
def _softmax(scores: Any) -> Any:
    best = scores[0]
    for place in range(len(scores)):
        best = max(best, scores[place])
    total = np.float32(0)
    for place in range(len(scores)):
        scores[place] = _exp(scores[place] - best)
        total += scores[place]
    return scores * (np.float32(1) / total)


@numba.njit(inline="always")
def _exp(x: Any) -> Any:
    """For x up to 0, as exp(x / 64) to the 64th power. The C library's own cannot be vectorised."""
    small = max(x, np.float32(-20)) / np.float32(64)
    power = np.float32(1)
    for term in range(4, 0, -1):  # Taylor's series
        power = np.float32(1) + power * small * np.float32(1 / term)
    for _ in range(6):
        power *= power
    return power


@intrinsic
def _widened(_typing: Any, _bits: Any) -> Any:
    """A float16's bits as a float32. Numba has no such type on a CPU, though LLVM does."""

    def instructions(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return numba.float32(numba.uint16), instructions
