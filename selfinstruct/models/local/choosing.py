"""Choose a token from logits, in a way that does not depend on the batch."""

from collections.abc import Sequence

import torch

from selfinstruct.core.hashing import stable_hash
from selfinstruct.models.local.jobs import Job


def choose(logits: torch.Tensor, places: Sequence[tuple[Job, int]]) -> list[int]:
    """A token for each row of `logits`. A place is a job and the position in its response."""
    # NumPy's argmax is vectorised, and torch's on a CPU is not.
    on_cpu = logits.device.type == "cpu" and logits.dtype == torch.float32
    tokens: list[int] = (logits.numpy() if on_cpu else logits).argmax(-1).tolist()
    for row, (job, position) in enumerate(places):
        if job.sampling.temperature:
            tokens[row] = _sample(logits[row], job, position)
    return tokens


def _sample(logits: torch.Tensor, job: Job, position: int) -> int:
    """Draw a token by a race of exponential clocks, which rounding in the logits seldom changes."""
    weights = (logits.float() / job.sampling.temperature).softmax(-1)
    if job.sampling.top_p < 1:
        ordered, order = weights.sort(descending=True)
        weights[order[ordered.cumsum(0) - ordered >= job.sampling.top_p]] = 0
    seed = stable_hash(job.seed, position) >> 1
    generator = torch.Generator(weights.device).manual_seed(seed)
    clocks = torch.empty_like(weights).exponential_(generator=generator)
    return int((weights / clocks.clamp_min(1e-30)).argmax())
