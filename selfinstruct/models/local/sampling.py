"""Choose each next token, and draft the ones after it for speculative decoding. Neither depends on the batch."""

import heapq
from collections.abc import Sequence

import numpy as np
import torch

from selfinstruct.core.errors import RunError
from selfinstruct.core.types import Sampling
from selfinstruct.models.local.jobs import Job

_GROUP = 256  # tokens of the vocabulary
_LOOK_BACK = 400
_LONGEST_MATCH = 8
_LONGEST_DRAFT = 12


def sample(logits: torch.Tensor, places: Sequence[tuple[Job, int]]) -> list[int]:
    """A token for each row of `logits`. A place is a job and the position in its response.

    All rows go together, and the host waits for the device's result only once.
    """
    if logits.device.type == "cpu" and logits.dtype == torch.float32:
        tokens = torch.from_numpy(logits.numpy().argmax(-1))  # NumPy's argmax is vectorised, and torch's is not
    else:
        tokens = logits.argmax(-1)
    is_finite = logits.gather(1, tokens[:, None])[:, 0].isfinite()  # argmax finds any NaN
    if sampled := [row for row, (job, _) in enumerate(places) if job.sampling.temperature]:
        rows = torch.tensor(sampled, device=logits.device)
        tokens[rows] = _draw(logits[rows], [places[row] for row in sampled])
    chosen: list[int] = tokens.where(is_finite, -1).tolist()
    if -1 in chosen:
        raise RunError("The model's logits are not finite. Set `dtype` to float32 or bfloat16, or check its weights.")
    return chosen


def _draw(logits: torch.Tensor, places: Sequence[tuple[Job, int]]) -> torch.Tensor:
    """Sample by the Gumbel-max trick, in its exponential form, which rounding in the logits seldom changes.

    It draws a group of tokens, and then a token of that group. A row so needs hundreds of random numbers in place of
    one for each token of the vocabulary: few enough for the host to make from that row's own seed.
    """
    weights = _weights(logits, [job.sampling for job, _ in places])
    groups = torch.nn.functional.pad(weights, (0, -weights.shape[1] % _GROUP)).view(len(places), -1, _GROUP)
    generators = (np.random.default_rng((job.seed, position)) for job, position in places)
    drawn = np.stack([each.standard_exponential(_GROUP + groups.shape[1], np.float32) for each in generators])
    noise = torch.from_numpy(drawn).to(logits.device).clamp_min(1e-30)
    group = (groups.sum(-1) / noise[:, _GROUP:]).argmax(-1)
    members = groups[torch.arange(len(places), device=logits.device), group]
    return group * _GROUP + (members / noise[:, :_GROUP]).argmax(-1)


def _weights(logits: torch.Tensor, settings: Sequence[Sampling]) -> torch.Tensor:
    """Each token's probability at its row's temperature, or 0 outside its row's `top_p`."""
    temperatures = torch.tensor([[each.temperature] for each in settings], device=logits.device)
    weights = (logits.float() / temperatures).softmax(-1)
    if all(each.top_p == 1 for each in settings):
        return weights
    # A rounded sum can pass 1, and must not cut the tail of a row that has no `top_p`.
    top_p = torch.tensor([[each.top_p if each.top_p < 1 else torch.inf] for each in settings], device=logits.device)
    ordered = weights.sort(descending=True).values
    last = (ordered.cumsum(-1)[:, :-1] < top_p).sum(-1, keepdim=True)
    return weights.masked_fill_(weights < ordered.gather(1, last), 0)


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
