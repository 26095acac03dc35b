"""Fit every layer of a compacted prefix, in one forward pass over the rehearsed rows.

A layer is fitted on the queries that the compacted layers before it give, to the outputs that it gave after the
full prefix. So it makes up for some of their errors, where it would otherwise add to them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from selfinstruct.methods.compression.matching import Reference, compacted
from selfinstruct.methods.compression.rehearsal import Rehearsal
from selfinstruct.models.local.attention import KVCache, Span, attention_replaced, run_step

_QUERIES_AT_ONCE = 128
_RESPONSES_SHARE = 0.4  # of the fit's weight, beyond their due, however short they are beside the items


def fit_layers(model: Any, rehearsal: Rehearsal, size: int) -> dict[int, torch.Tensor]:
    """Fit the compacted keys and values of every layer. This consumes the rehearsal."""
    spans = [Span(np.arange(len(row)), len(row), 0, rehearsal.prefix_length) for row in rehearsal.rows]
    tokens = [token for row in rehearsal.rows for token in row]
    with tqdm(desc="compact: layers", total=len(rehearsal.prefix), leave=False) as bar, attention_replaced(model):
        attention = _FittingAttention(rehearsal, size, bar)
        run_step(model, KVCache(0), spans, tokens, [], attention)
    return attention.fitted


class _FittingAttention:
    def __init__(self, rehearsal: Rehearsal, size: int, bar: Any) -> None:
        self.rehearsal = rehearsal
        self.size = size
        self.bar = bar
        self.fitted: dict[int, torch.Tensor] = {}
        responding = torch.tensor(rehearsal.responding)
        self.importance = _RESPONSES_SHARE * responding / responding.sum() + (1 - _RESPONSES_SHARE) / len(responding)

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            reference = self._reference(query, key, value, scale)
            keys, values = self.rehearsal.prefix.pop(layer).to(torch.float32, copy=True)
            wanted = _by_key_head(self.rehearsal.outputs.pop(layer), len(keys))
            keys, values = compacted(keys, values, reference, wanted, self.size)
        self.fitted[layer] = torch.stack((keys, values))
        self.bar.update()
        return reference.outputs(keys, values).view(query.shape).transpose(1, 2).to(query.dtype)

    def _reference(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> Reference:
        key_heads = key.shape[1]
        to_a_key = query.shape[1] // key_heads
        lengths = [len(row) for row in self.rehearsal.rows]
        states = (query, key.repeat_interleave(to_a_key, dim=1), value.repeat_interleave(to_a_key, dim=1))
        parts: list[tuple[torch.Tensor, torch.Tensor]] = []
        for queries, keys, values in zip(*(torch.split(each, lengths, dim=2) for each in states), strict=True):
            parts += _causal_attention(queries.float() * scale, keys.float(), values.float())
        outputs, log_sums = (_by_key_head(torch.cat(each, dim=2)[0], key_heads) for each in zip(*parts, strict=True))
        queries = _by_key_head(query[0], key_heads) * scale
        return Reference(queries, outputs, log_sums, self.importance.to(key.device).repeat(to_a_key) / to_a_key)


def _causal_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Outputs and log-sum-exps for a few queries at a time, as a long item's whole scores would take gigabytes."""
    for start in range(0, queries.shape[2], _QUERIES_AT_ONCE):
        scores = queries[:, :, start : start + _QUERIES_AT_ONCE] @ keys.mT
        scores += scores.new_full(scores.shape[2:], -torch.inf).triu(start + 1)
        yield scores.softmax(-1) @ values, scores.logsumexp(-1)


def _by_key_head(by_head: torch.Tensor, key_heads: int) -> torch.Tensor:
    """Heads that share a key become further queries. It is a copy, since autograd refuses tensors from inference."""
    copied = by_head.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    return copied.view(key_heads, -1, *by_head.shape[2:])
