"""Choose each next token, and draft the ones after it for speculative decoding. Neither depends on the batch."""

import heapq
from collections.abc import Sequence

import torch

from selfinstruct.core.errors import RunError
from selfinstruct.core.hashing import stable_hash
from selfinstruct.models.local.jobs import Job

_LOOK_BACK = 400
_LONGEST_MATCH = 8
_LONGEST_DRAFT = 12


def sample(logits: torch.Tensor, places: Sequence[tuple[Job, int]]) -> list[int]:
    """A token for each row of `logits`. A place is a job and the position in its response."""
    # NumPy's argmax is vectorised, and torch's on a CPU is not.
    on_cpu = logits.device.type == "cpu" and logits.dtype == torch.float32
    tokens: list[int] = (logits.numpy() if on_cpu else logits).argmax(-1).tolist()
    if not logits[range(len(tokens)), tokens].isfinite().all():  # argmax finds any NaN
        raise RunError("The model's logits are not finite. Set `dtype` to float32 or bfloat16, or check its weights.")
    for row, (job, position) in enumerate(places):
        if job.sampling.temperature:
            tokens[row] = _draw(logits[row], job, position)
    return tokens


def _draw(logits: torch.Tensor, job: Job, position: int) -> int:
    """Sample by the Gumbel-max trick, in its exponential form, which rounding in the logits seldom changes."""
    weights = (logits.float() / job.sampling.temperature).softmax(-1)
    if job.sampling.top_p < 1:
        ordered, order = weights.sort(descending=True)
        weights[order[ordered.cumsum(0) - ordered >= job.sampling.top_p]] = 0
    seed = stable_hash(job.seed, position) >> 1
    generator = torch.Generator(weights.device).manual_seed(seed)
    noise = torch.empty_like(weights).exponential_(generator=generator)
    return int((weights / noise.clamp_min(1e-30)).argmax())


def speculative_drafts(rows: Sequence[tuple[Job, list[int]]], spare: int) -> list[list[int]]:
    """A draft for each job and its output so far. The `spare` tokens go where they are likeliest to be right.

    Drafts come from prompt lookup, since rationales quote their item and their template. Each is checked against
    the model's own choice, so it changes the time and never the text.
    """
    if spare <= 0:
        return [[] for _ in rows]
    found = [_continuation(job.tokens[-_LOOK_BACK:] + output) for job, output in rows]
    candidates = []
    for row, ((job, output), (matched, tokens)) in enumerate(zip(rows, found, strict=True)):
        likelihood = 1.0
        for depth in range(min(len(tokens), job.sampling.max_tokens - len(output) - 1)):
            likelihood *= (matched + depth) / (matched + depth + 2)
            candidates.append((likelihood, row))
    lengths = [0] * len(rows)
    for _, row in heapq.nlargest(spare, candidates):
        lengths[row] += 1
    return [tokens[:length] for (_, tokens), length in zip(found, lengths, strict=True)]


def _continuation(tokens: list[int]) -> tuple[int, list[int]]:
    """How many of the last tokens stood together earlier, and what followed them there."""
    best = 0
    after = len(tokens)
    for end in range(len(tokens) - 2, -1, -1):
        if tokens[end] == tokens[-1]:
            length = 1
            while length < _LONGEST_MATCH and length <= end and tokens[end - length] == tokens[-1 - length]:
                length += 1
            if length > best:
                best = length
                after = end + 1
    return best, tokens[after : after + _LONGEST_DRAFT]
