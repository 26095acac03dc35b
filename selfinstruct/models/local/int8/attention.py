"""Attention whose result for a token does not depend on the batch.

Rounding to 8 bits magnifies the least difference: one last bit in an early layer can change a response. A library's
matrix product orders its sums by the shape of the batch. So this is a compiled loop, which takes one token at a time
and reads its keys and values in their order, straight from the store's float16.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic

from selfinstruct.models.local.attention import Span, Store


class SteadyStep:
    """The attention of one forward pass. Each token reads the slots from its `start` to its `end`."""

    def __init__(self, spans: Sequence[Span], store: Store, device: torch.device) -> None:
        self.store = store
        self.slots = np.concatenate([span.slots for span in spans])
        lengths = np.array([len(span.slots) for span in spans])
        ends = lengths.cumsum()
        self.starts = np.repeat(ends - lengths, [span.new for span in spans])
        self.ends = np.concatenate([end - np.arange(span.new)[::-1] for span, end in zip(spans, ends, strict=True)])
        self.written = torch.from_numpy(self.slots[self.ends - 1])
        numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        stored = self.store.write(layer, self.written, key.half(), value.half())
        queries = (query[0].transpose(0, 1) * scale).contiguous()
        _, heads, width = queries.shape
        outputs = torch.empty_like(queries)
        loop = _compiled(heads, key.shape[1], width)
        loop(queries.numpy(), stored.view(torch.uint16).numpy(), self.slots, self.starts, self.ends, outputs.numpy())
        return outputs[None]


@cache
def _compiled(heads: int, key_heads: int, width: int) -> Any:
    """The loop for one shape of model, since sizes that the compiler knows make it several times as fast."""
    heads_to_a_key = heads // key_heads

    def loop(queries: Any, stored: Any, slots: Any, starts: Any, ends: Any, outputs: Any) -> None:
        for token in numba.prange(len(queries)):
            seen = slots[starts[token] : ends[token]]
            scores = np.empty((len(seen), heads), np.float32)
            best = np.full(heads, -np.inf, np.float32)
            for place, slot in enumerate(seen):
                for head in range(heads):
                    score = np.float32(0)
                    for i in range(width):
                        score += queries[token, head, i] * _widened(stored[slot, 0, head // heads_to_a_key, i])
                    scores[place, head] = score
                    best[head] = max(best[head], score)
            totals = np.zeros(heads, np.float32)
            sums = np.zeros((heads, width), np.float32)
            for place, slot in enumerate(seen):
                for head in range(heads):
                    weight = np.exp(scores[place, head] - best[head])
                    totals[head] += weight
                    for i in range(width):
                        sums[head, i] += weight * _widened(stored[slot, 1, head // heads_to_a_key, i])
            for head in range(heads):
                for i in range(width):
                    outputs[token, head, i] = sums[head, i] / totals[head]

    # The compiler may reorder a sum, but does so once, for all tokens alike.
    return numba.njit(loop, parallel=True, fastmath={"reassoc", "contract", "nsz"}, cache=True)


@intrinsic  # type: ignore[untyped-decorator]
def _widened(_typing: Any, _bits: Any) -> Any:
    """A float16's bits as a float32. Numba has no such type on a CPU, though LLVM does."""

    def instructions(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return numba.float32(numba.uint16), instructions
