"""Have the model answer rows of the pool after the full prefix, and keep what its attention gave meanwhile."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from tqdm import tqdm

from selfinstruct.core.types import Request
from selfinstruct.models.local.attention import Span, attention_of, run_step
from selfinstruct.models.local.hardware import usual_limits
from selfinstruct.models.local.jobs import after_prefix
from selfinstruct.models.local.packed import PackedGenerator
from selfinstruct.models.local.transformers import Transformers

_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class Rehearsal:
    """Rows that follow one prefix, each with the model's response. The tensors are by layer, and then by head."""

    prefix_length: int
    rows: list[list[int]]
    responding: list[bool]  # for each token of the rows, whether it leads to a token of a response
    prefix: dict[int, torch.Tensor]  # its keys and values
    outputs: dict[int, torch.Tensor]  # of attention, for each token of the rows


def rehearse(backend: Transformers, requests: Sequence[Request]) -> Rehearsal:
    """Generate and record the responses to requests that share one prefix."""
    recorder = _Recorder(backend, requests)
    for _ in tqdm(recorder.generate(recorder.jobs), "compact: rows", len(requests), leave=False):
        pass
    recorder.kv_cache.layers.clear()
    rows = []
    responding = []
    for job in recorder.jobs:
        row = recorder.read[job.index]
        rows.append(row)
        responding += [recorder.prefix_length + place >= len(job.tokens) - 1 for place in range(len(row))]
    places = [recorder.places[tuple(row[: end + 1])] for row in rows for end in range(len(row))]
    layers = sorted(recorder.outputs)
    prefix = {layer: torch.cat(recorder.prefix.pop(layer), dim=2) for layer in layers}
    outputs = {layer: torch.cat(recorder.outputs.pop(layer))[places].transpose(0, 1) for layer in layers}
    return Rehearsal(recorder.prefix_length, rows, responding, prefix, outputs)


class _Recorder(PackedGenerator):
    """Records as the responses are written, so that no token is read twice. It keeps 16 bits, to save memory."""

    def __init__(self, backend: Transformers, requests: Sequence[Request]) -> None:
        model = backend.exact_model(requests)
        prefix = backend.prefix_tokens(requests[0].prompt.prefix)
        self.prefix_length = len(prefix)
        self.jobs = [
            replace(job, tokens=prefix + after_prefix(job.tokens, prefix), shared=len(prefix))
            for job in backend.jobs(requests)
        ]
        own = sorted(len(job.tokens) - self.prefix_length + job.sampling.max_tokens for job in self.jobs)
        limits = usual_limits(backend.device, backend.in_8_bits, backend.bytes_per_token).with_rows(_ROWS_AT_ONCE)
        limits = replace(limits, slots=self.prefix_length + sum(own[-_ROWS_AT_ONCE - 1 :]), soft_slots=None)
        # Without drafts, each token that is read is one of a row's.
        super().__init__(model, backend.detokenizer, replace(limits, free_tokens=0), {})
        self.prefix: dict[int, list[torch.Tensor]] = defaultdict(list)
        self.outputs: dict[int, list[torch.Tensor]] = defaultdict(list)
        self.read: dict[int, list[int]] = {}  # each job's tokens after the prefix
        self.places: dict[tuple[int, ...], int] = {}  # in `outputs`, by a row's tokens up to there
        self.tokens_read = 0

    def _logits(self, spans: Sequence[Span], tokens: list[int], scored: list[int]) -> torch.Tensor:
        # The prefix is read once, by the first row, so what is left of it opens the step.
        self.in_prefix = max(0, self.prefix_length - self.tokens_read)
        for row, span in zip(self.rows, spans, strict=True):
            own = (row.job.tokens + row.output)[self.prefix_length : len(span.slots)]
            self.read[row.job.index] = own
            for end in range(len(span.slots) - span.new, len(span.slots)):
                if end >= self.prefix_length:
                    self.places[tuple(own[: end + 1 - self.prefix_length])] = self.tokens_read - self.prefix_length
                self.tokens_read += 1
        self.attention = attention_of(self.model)(spans, self.kv_cache, self.model.device)
        return run_step(self.model, self.kv_cache, spans, tokens, scored, self)

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> Any:
        output = self.attention.attend(layer, query, key, value, scale)
        self.prefix[layer].append(torch.cat((key, value))[:, :, : self.in_prefix].to(torch.float16, copy=True))
        self.outputs[layer].append(output[0, self.in_prefix :].to(torch.float16, copy=True))
        return output
