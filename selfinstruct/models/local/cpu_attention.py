"""Attention for a packed step on a CPU: a compiled loop that reads keys and values straight from the KV cache.

It needs no padding and no copies, and a token's result does not depend on the batch. That matters in 8 bits, where one
last bit in an early layer can change a response, since a library's matrix product orders its sums by the batch's shape.
Neighbouring queries read the slots that they have in common together, which is faster and changes no bit.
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

from selfinstruct.models.local.attention import KVCache, Span, written_slots
from selfinstruct.models.local.threads import use_threads
from selfinstruct.models.local.vectors import FLOAT, FLOATS, LANES, Code, vectorized

_TOGETHER = 4  # queries
_KEYS_AT_ONCE = 4
_AHEAD = 16  # a row's slots are scattered, so they are fetched from memory this many before their turn
_FLOATS_IN_REGISTERS = 256 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 64
_INT64 = ir.IntType(64)


class CpuAttention:
    """The attention of one forward pass. Each token reads so many of the slots, from its start."""

    cache_type = torch.float32

    def __init__(self, spans: Sequence[Span], kv_cache: KVCache, device: torch.device) -> None:
        use_threads(torch.get_num_threads())
        self.kv_cache = kv_cache
        padding = np.zeros(_AHEAD + _KEYS_AT_ONCE, np.int64)
        self.slots = np.concatenate([*(span.slots for span in spans), padding])
        firsts = np.cumsum([0, *(len(span.slots) for span in spans)])[:-1]
        new = [span.new for span in spans]
        self.starts = np.repeat(firsts, new)
        self.lengths = np.concatenate([len(span.slots) - np.arange(span.new)[::-1] for span in spans])
        self.common = self.lengths.copy()  # how many of its slots a token may have in common with the one before
        self.common[np.cumsum(new)[:-1]] = [_in_common(*pair) for pair in itertools.pairwise(spans)]
        self.written = torch.from_numpy(written_slots(spans))

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        keys, values = _array(self.store(self.kv_cache, layer, self.written, key, value))
        queries = torch.unflatten(_by_token(query).float(), 1, (len(keys), -1))  # token, key head, its heads, width
        outputs = torch.empty_like(queries)
        groups = _groups(self.lengths, self.common, queries.shape[2])
        loop = _compiled(width=queries.shape[3])
        loop(queries.numpy(), scale, keys, values, self.slots, self.starts, self.lengths, groups, outputs.numpy())
        return outputs.flatten(1, 2)[None].to(query.dtype)

    @classmethod
    def store(cls, kv_cache: KVCache, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> Any:
        """A layer's keys and values with the new ones. Each head's lie together, and so fit a processor's cache."""
        if layer not in kv_cache.layers:
            _, heads, _, width = key.shape
            kv_cache.layers[layer] = torch.empty((2, heads, kv_cache.capacity, width), dtype=cls.cache_type)
        for stored, new in zip(kv_cache.layers[layer], (key, value), strict=True):
            _put(_array(stored), slots.numpy(), _array(_by_token(new).to(cls.cache_type)))
        return kv_cache.layers[layer]


class HalfCacheAttention(CpuAttention):
    """For a model in 8 bits, which rounds far more than float16 does."""

    cache_type = torch.float16


def _array(states: torch.Tensor) -> Any:
    """Numba has no float16 on a CPU, so it gets those as integers."""
    return (states.view(torch.uint16) if states.dtype == torch.float16 else states).numpy()


def _by_token(states: torch.Tensor) -> torch.Tensor:
    return states[0].detach().transpose(0, 1).contiguous()


def _in_common(first: Span, second: Span) -> int:
    length = min(len(first.slots), len(second.slots) - second.new)
    return int(np.append(first.slots[:length] != second.slots[:length], True).argmax())


@numba.njit(parallel=True, cache=True)
def _put(stored: Any, slots: Any, new: Any) -> None:
    """About twice as fast as torch's `index_copy_`."""
    for head in numba.prange(len(stored)):
        for token in range(len(slots)):
            slot = slots[token]
            for place in range(stored.shape[2]):
                stored[head, slot, place] = new[token, head, place]


@numba.njit(cache=True)
def _groups(lengths: Any, common: Any, heads_to_a_key: int) -> Any:
    """For each group of neighbouring queries: its first query, their number, and the slots that they share."""
    groups = np.empty((len(lengths) * heads_to_a_key, 3), np.int64)
    count = size = shared = 0
    for query in range(len(groups)):
        token, head = divmod(query, heads_to_a_key)
        still_shared = shared if head else min(shared, common[token])
        if 0 < size < _TOGETHER and 2 * still_shared > shared:
            size += 1
            shared = still_shared
        else:
            count += 1
            size = 1
            shared = lengths[token]
        groups[count - 1] = query + 1 - size, size, shared if size > 1 else 0
    return groups[:count]


@cache
def _compiled(width: int) -> Any:
    """The loop for one width of head, which the instructions depend on."""

    def loop(
        queries: Any, scale: float, keys: Any, values: Any, slots: Any, starts: Any, lengths: Any, groups: Any, out: Any
    ) -> None:
        heads_to_a_key = queries.shape[2]
        stride = lengths.max() + LANES
        for turn in numba.prange(len(keys) * len(groups)):
            head, group = divmod(np.int64(turn), len(groups))
            first, size, shared = groups[group]
            asking = np.zeros((_TOGETHER, width), np.float32)
            sums = np.zeros((_TOGETHER, width), np.float32)
            scores = np.empty((_TOGETHER, stride), np.float32)
            totals = np.empty(_TOGETHER, np.float32)
            for query in range(size):
                token, member = divmod(first + query, heads_to_a_key)
                for place in range(width):
                    asking[query, place] = queries[token, head, member, place] * np.float32(scale)

            common = slots[starts[first // heads_to_a_key] :]
            _score(_TOGETHER, width, asking, keys[head], common, -(-shared // _KEYS_AT_ONCE), scores, stride)
            for query in range(size):
                token = (first + query) // heads_to_a_key
                length = lengths[token]
                own = slots[starts[token] + shared :]
                rounds = -((shared - length) // _KEYS_AT_ONCE)
                _score(1, width, asking[query], keys[head], own, rounds, scores[query, shared:], 0)
                scores[query, length : length + LANES] = -np.inf
                _exponentiate(scores[query], -(-length // LANES), totals[query:])

            _mix(_TOGETHER, width, sums, values[head], common, shared, scores, stride)
            for query in range(size):
                token, member = divmod(first + query, heads_to_a_key)
                own = slots[starts[token] + shared :]
                _mix(1, width, sums[query], values[head], own, lengths[token] - shared, scores[query, shared:], 0)
                factor = np.float32(1) / totals[query]
                for place in range(width):
                    out[token, head, member, place] = sums[query, place] * factor

    return numba.njit(loop, parallel=True, cache=True, error_model="numpy")


@vectorized
def _score(
    code: Code, together: int, width: int, queries: Any, keys: Any, slots: Any, rounds: Any, scores: Any, stride: Any
) -> None:
    """The products of so many queries with the keys in these slots. The last round may write a few too many."""
    lanes = ir.VectorType(FLOAT, math.gcd(width, LANES))
    with code.loop(rounds) as turn:
        sums = dict.fromkeys(itertools.product(range(together), range(_KEYS_AT_ONCE)), lanes(None))
        for number in range(_KEYS_AT_ONCE):
            slot = _slot(code, slots, keys, width, (turn, _KEYS_AT_ONCE), number)
            for start, query in itertools.product(range(0, width, lanes.count), range(together)):
                key = _widened(code, lanes, keys, (slot, width), start)
                asking = code.read(lanes, queries, query * width + start)
                sums[query, number] = code.multiply_add(asking, key, sums[query, number])
        totals = code.reduced(code.joined(list(sums.values())), code.fadd, len(sums))
        for query in range(together):
            own = code.picked(totals, totals, range(query * _KEYS_AT_ONCE, (query + 1) * _KEYS_AT_ONCE))
            code.write(own, scores, (stride, query), (turn, _KEYS_AT_ONCE))


@vectorized
def _exponentiate(code: Code, scores: Any, vectors: Any, total: Any) -> None:
    """A softmax, but for the division by the `total`."""
    best = code.variable(code.read(FLOATS, scores))
    with code.loop(vectors) as vector:
        code.store(code.larger(code.read(FLOATS, scores, (vector, LANES)), code.load(best)), best)
    highest = code.reduced(code.load(best), code.larger)
    highest = code.picked(highest, highest, [0] * LANES)
    sums = code.variable(FLOATS(None))
    with code.loop(vectors) as vector:
        weights = code.exp(code.fsub(code.read(FLOATS, scores, (vector, LANES)), highest))
        code.write(weights, scores, (vector, LANES))
        code.store(code.fadd(code.load(sums), weights), sums)
    code.write(code.reduced(code.load(sums), code.fadd), total)


@vectorized
def _mix(
    code: Code, together: int, width: int, sums: Any, values: Any, slots: Any, length: Any, shares: Any, stride: Any
) -> None:
    """Add the values in these slots to so many queries' sums, in parts of a head that fit the registers."""
    lanes = ir.VectorType(FLOAT, math.gcd(width, _FLOATS_IN_REGISTERS // together))
    for start in range(0, width, lanes.count):
        places = [query * width + start for query in range(together)]
        totals = [code.variable(code.read(lanes, sums, each)) for each in places]
        with code.loop(length) as place:
            slot = _slot(code, slots, values, width if start == 0 else 0, (place, 1))
            value = _widened(code, lanes, values, (slot, width), start)
            for query, total in enumerate(totals):
                share = code.repeated(code.read(FLOAT, shares, (stride, query), (place, 1)), lanes.count)
                code.store(code.multiply_add(share, value, code.load(total)), total)
        for total, each in zip(totals, places, strict=True):
            code.write(code.load(total), sums, each)


def _slot(code: Code, slots: Any, stored: Any, fetched_width: int, *index: Any) -> Any:
    later = code.read(_INT64, slots, *index, _AHEAD)
    for line in range(0, fetched_width, 16 if stored.type.pointee == FLOAT else 32):
        code.prefetch(stored, (later, fetched_width), line)
    return code.read(_INT64, slots, *index)


def _widened(code: Code, lanes: Any, stored: Any, *index: Any) -> Any:
    """Keys or values in float32. LLVM can read the float16 that Numba passes as integers."""
    if stored.type.pointee == FLOAT:
        return code.read(lanes, stored, *index)
    return code.fpext(code.read(ir.VectorType(ir.HalfType(), lanes.count), stored, *index), lanes)
