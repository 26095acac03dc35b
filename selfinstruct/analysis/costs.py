"""What a condition costs for each item: tokens, money and waiting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from selfinstruct.analysis.measures import mean
from selfinstruct.core.manifest import StoredModel
from selfinstruct.core.types import Completion
from selfinstruct.experiment.model import Price
from selfinstruct.models.budget import cost


@dataclass(frozen=True, slots=True)
class Costs:
    """Each is None where the backend gave no counts or times, or the model has no price."""

    prompt_tokens: float | None
    cost_per_1000: float | None
    latency_p50: float | None
    latency_p95: float | None


def costs_of(completions: Sequence[Completion], samples: int, target: StoredModel) -> Costs:
    """A vote pays for all its `samples`."""
    price = Price.model_validate(target.price) if target.price else None
    one_request = mean(price_of(completion, price, target.batch) for completion in completions)
    seconds = [completion.seconds for completion in completions if completion.seconds is not None]
    return Costs(
        prompt_tokens=mean(completion.prompt_tokens for completion in completions),
        cost_per_1000=None if one_request is None else 1000 * samples * one_request,
        latency_p50=float(np.percentile(seconds, 50)) if seconds else None,
        latency_p95=float(np.percentile(seconds, 95)) if seconds else None,
    )


def price_of(completion: Completion, price: Price | None, batch: bool) -> float | None:
    sent = completion.prompt_tokens
    generated = completion.completion_tokens
    if not price or sent is None or generated is None:
        return None
    return cost(price, batch, sent, generated, completion.cached_tokens or 0, completion.cache_write_tokens or 0)
