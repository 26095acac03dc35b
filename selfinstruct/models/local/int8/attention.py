"""Attention whose result for a token does not depend on the batch.

Quantising to 8 bits magnifies the least difference: one last bit in an early layer can change a response. A library's
matrix product orders its sums by the shape of the batch. So this is a compiled loop, in which each query reads its keys
and values in their order, straight from the KV cache's float16. Neighbouring queries read the slots that they have in
common together, which is faster and changes no bit.
"""
# mypy: allow-untyped-decorators

import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils

from selfinstruct.models.local.attention import KVCache, Span
from selfinstruct.models.local.int8.vectors import Code, vectorized

_TOGETHER = 4  # queries
_AHEAD = 8  # a row's slots are scattered, so they are fetched from memory this many before their turn
# The compiler may reorder a sum, but does so once, for all tokens alike.
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "nnan"}
_FLOAT, _INT64 = ir.FloatType(), ir.IntType(64)


class BatchInvariantAttention:
    """The attention of one forward pass. Each token reads so many of the slots, from its start."""

    def __init__(self, spans: Sequence[Span], kv_cache: KVCache, device: torch.device) -> None:
        self.kv_cache = kv_cache
        self.slots = np.concatenate([*(span.slots for span in spans), np.zeros(_AHEAD, np.int64)])
        firsts = np.cumsum([0, *(len(span.slots) for span in spans)])[:-1]
        new = [span.new for span in spans]
        self.starts = np.repeat(firsts, new)
        self.lengths = np.concatenate([len(span.slots) - np.arange(span.new)[::-1] for span in spans])
        self.common = self.lengths.copy()  # how many of its slots a token may have in common with the one before
        self.common[np.cumsum(new)[:-1]] = [_in_common(*pair) for pair in itertools.pairwise(spans)]
        self.written = torch.from_numpy(self.slots[self.starts + self.lengths - 1])

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        keys, values = self.store(self.kv_cache, layer, self.written, key, value).view(torch.uint16).numpy()
        # By head of keys, with each token's heads as further queries.
        queries = torch.unflatten(query[0] * scale, 0, (len(keys), -1)).transpose(1, 2).contiguous()
        outputs = torch.zeros_like(queries)
        loop = _compiled(width=queries.shape[3])
        loop(queries.numpy(), keys, values, self.slots, self.starts, self.lengths, self.common, outputs.numpy())
        return outputs.transpose(0, 1).flatten(1, 2)[None]

    @staticmethod
    def store(kv_cache: KVCache, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> Any:
        """A layer's keys and values with the new ones. Each head's lie together, and so fit a processor's cache."""
        if layer not in kv_cache.layers:
            _, heads, _, width = key.shape
            kv_cache.layers[layer] = torch.empty((2, heads, kv_cache.capacity, width), dtype=torch.float16)
        return kv_cache.layers[layer].index_copy_(2, slots, torch.cat((key, value)).half())


def _in_common(first: Span, second: Span) -> int:
    length = min(len(first.slots), len(second.slots) - second.new)
    return int(np.append(first.slots[:length] != second.slots[:length], True).argmax())


@cache
def _compiled(width: int) -> Any:
    """The loop for one width of head, which the instructions depend on."""

    def loop(
        queries: Any, keys: Any, values: Any, slots: Any, starts: Any, lengths: Any, common: Any, outputs: Any
    ) -> None:
        heads, tokens, to_a_key, _ = queries.shape
        count = tokens * to_a_key
        groups = -(-count // _TOGETHER)
        longest = lengths.max()
        for turn in numba.prange(heads * groups):
            head, group = divmod(np.int64(turn), groups)
            first = group * _TOGETHER
            size = min(_TOGETHER, count - first)
            asking = queries[head].reshape(count, width)[first:]
            sums = outputs[head].reshape(count, width)[first:]
            scores = np.empty((size, longest), np.float32)

            shared = lengths[first // to_a_key] if size == _TOGETHER else 0
            for token in range(first // to_a_key + 1, (first + size - 1) // to_a_key + 1):
                shared = min(shared, common[token])
            seen = slots[starts[first // to_a_key] :]
            _score(_TOGETHER, width, asking, keys[head], seen, shared, scores, longest)
            for query in range(size):
                token = (first + query) // to_a_key
                own = slots[starts[token] + shared :]
                _score(1, width, asking[query], keys[head], own, lengths[token] - shared, scores[query, shared:], 0)
                _softmax(scores[query, : lengths[token]])
            if shared:  # or it would touch the sums of a fourth query where there are fewer
                _mix(_TOGETHER, width, sums, values[head], seen, shared, scores, longest)
            for query in range(size):
                token = (first + query) // to_a_key
                own = slots[starts[token] + shared :]
                _mix(1, width, sums[query], values[head], own, lengths[token] - shared, scores[query, shared:], 0)

    return numba.njit(loop, parallel=True, cache=True)


@vectorized
def _score(
    code: Code, together: int, width: int, queries: Any, keys: Any, slots: Any, length: Any, scores: Any, stride: Any
) -> None:
    """The products of so many queries with the keys in these slots."""
    lanes = ir.VectorType(_FLOAT, math.gcd(width, 8))
    with code.loop(length) as place:
        slot = _slot(code, slots, place, keys, width)
        sums = [lanes(None)] * together
        for start, query in itertools.product(range(0, width, lanes.count), range(together)):
            key = _widened(code, lanes, keys, (slot, width), start)
            sums[query] = code.multiply_add(code.read(lanes, queries, query * width + start), key, sums[query])
        for query, total in enumerate(code.totals(sums)):
            code.write(total, scores, (stride, query), (place, 1))


@vectorized
def _mix(
    code: Code, together: int, width: int, sums: Any, values: Any, slots: Any, length: Any, shares: Any, stride: Any
) -> None:
    """Add the values in these slots to so many queries' sums, in parts of a head that fit the registers."""
    lanes = ir.VectorType(_FLOAT, math.gcd(width, 64 // together))
    for start in range(0, width, lanes.count):
        places = [query * width + start for query in range(together)]
        totals = [cgutils.alloca_once_value(code.builder, code.read(lanes, sums, each)) for each in places]
        with code.loop(length) as place:
            slot = _slot(code, slots, place, values, width if start == 0 else 0)
            value = _widened(code, lanes, values, (slot, width), start)
            for query, total in enumerate(totals):
                share = code.repeated(code.read(_FLOAT, shares, (stride, query), (place, 1)), lanes.count)
                code.store(code.multiply_add(share, value, code.load(total)), total)
        for total, each in zip(totals, places, strict=True):
            code.write(code.load(total), sums, each)


def _slot(code: Code, slots: Any, place: Any, stored: Any, fetched_width: int) -> Any:
    later = code.read(_INT64, slots, (place, 1), _AHEAD)
    for line in range(0, fetched_width, 32):
        code.prefetch(stored, (later, fetched_width), line)
    return code.read(_INT64, slots, (place, 1))


def _widened(code: Code, lanes: Any, stored: Any, *index: Any) -> Any:
    """Numba has no float16 on a CPU, though LLVM does."""
    return code.fpext(code.read(ir.VectorType(ir.HalfType(), lanes.count), stored, *index), lanes)


@numba.njit(fastmath=_FASTMATH_FLAGS)
def _softmax(scores: Any) -> None:
    best = scores[0]
    for place in range(len(scores)):
        best = max(best, scores[place])
    total = np.float32(0)
    for place in range(len(scores)):
        scores[place] = _exp(scores[place] - best)
        total += scores[place]
    factor = np.float32(1) / total
    for place in range(len(scores)):
        scores[place] *= factor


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
