"""Have the model answer rows of the pool after the full prefix, and keep what its attention was asked meanwhile."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch

from selfinstruct.core.types import Request
from selfinstruct.methods.compression.matching import Reference
from selfinstruct.models.local.attention import KVCache, PackedAttention, Span, run_step
from selfinstruct.models.local.hardware import usual_limits
from selfinstruct.models.local.packed import PackedGenerator
from selfinstruct.models.local.transformers import Transformers

_RESPONSES_SHARE = 0.4  # of the fit's weight, beyond their due, however short they are beside the items
_ROWS_AT_ONCE = 32


class Rehearsal(PackedGenerator):
    """The requests share one prefix. Queries are recorded as the responses are written, so no token is read twice."""

    def __init__(self, backend: Transformers, requests: Sequence[Request]) -> None:
        model = backend.exact_model(backend.can_pack(requests))
        self.jobs = list(backend.jobs(requests))
        own = sorted(len(job.tokens) - job.shared + job.sampling.max_tokens for job in self.jobs)
        limits = usual_limits(backend.device, backend.in_8_bits, backend.bytes_per_token).with_rows(_ROWS_AT_ONCE)
        limits = replace(limits, slots=self.jobs[0].shared + sum(own[-_ROWS_AT_ONCE - 1 :]), soft_slots=None)
        super().__init__(model, backend.detokenizer, limits, {})
        self.heard: dict[int, list[tuple[torch.Tensor, ...]]] = defaultdict(list)  # by layer
        self.prefix: dict[int, torch.Tensor] = {}
        self.responding: list[torch.Tensor] = []  # whether each query leads to a token of a response

    def _logits(self, spans: Sequence[Span], tokens: list[int], scored: list[int]) -> torch.Tensor:
        listener = _Listener(spans, self.kv_cache, self.model.device, self)
        responding = torch.zeros(len(tokens), device=self.model.device)
        responding[scored] = 1
        self.responding += [responding[places] for places, _ in listener.prefixes]
        return run_step(self.model, self.kv_cache, spans, tokens, scored, listener)

    def take_layer(self, layer: int) -> tuple[torch.Tensor, torch.Tensor, Reference]:
        """The prefix's keys and values, and what was asked of them. Heads that share a key are further queries."""
        parts = map(torch.cat, zip(*self.heard.pop(layer), strict=True))
        queries, outputs, log_sums = (part.float().transpose(0, 1).flatten(1, 2) for part in parts)
        responding = torch.cat(self.responding)
        importance = _RESPONSES_SHARE * responding / responding.sum() + (1 - _RESPONSES_SHARE) / len(responding)
        heads_to_a_key = queries.shape[1] // len(importance)
        importance = importance.repeat_interleave(heads_to_a_key) / heads_to_a_key
        keys, values = self.prefix.pop(layer).float().permute(1, 2, 0, 3).contiguous()
        return keys, values, Reference(queries, outputs, log_sums, importance)


class _Listener(PackedAttention):
    def __init__(self, spans: Sequence[Span], kv_cache: KVCache, device: torch.device, rehearsal: Rehearsal) -> None:
        super().__init__(spans, kv_cache, device)
        self.rehearsal = rehearsal

    def observe(self, layer: int, prefix: torch.Tensor, scale: float, *own: torch.Tensor) -> None:
        queries, outputs, log_sums = own
        if layer not in self.rehearsal.prefix:
            self.rehearsal.prefix[layer] = prefix.clone()
        # In 16 bits, since these are as large as the rows' keys and values.
        self.rehearsal.heard[layer].append(((queries * scale).half(), outputs.half(), log_sums))
