"""Size the fast path's batch and cache, from the hardware and the work at hand."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

from selfinstruct.core.types import Prefix, Prompt, Request
from selfinstruct.models.local.base import most_tokens

_CROWDED_BYTES = 700 * 2**20  # of keys and values in 8 bits, whose user is likely to be short of memory
_TURN_TOKENS = 64  # more than a chat template writes around an item


@dataclass(frozen=True)
class Limits:
    rows: int
    step_tokens: int
    free_tokens: int  # a step this small waits on memory, so guessed tokens ride along for nothing
    slots: int = 0
    crowded: int | None = None  # with this many slots in use, further rows wait

    def with_rows(self, rows: int) -> "Limits":
        return replace(
            self, rows=rows, step_tokens=max(rows, self.step_tokens), free_tokens=min(rows, self.free_tokens)
        )

    def halved(self) -> "Limits":
        return replace(self, step_tokens=self.step_tokens // 2).with_rows(self.rows // 2)


def usual_limits(device: str, in_8_bits: bool, bytes_per_token: int | None) -> Limits:
    """What suits the hardware. Without `bytes_per_token` the path is the ordinary one, which takes fewer rows."""
    if in_8_bits and bytes_per_token:
        return Limits(rows=64, step_tokens=192, free_tokens=8, crowded=_CROWDED_BYTES // bytes_per_token)
    if device == "cpu":
        return Limits(rows=128 if bytes_per_token else 16, step_tokens=512, free_tokens=16)
    return Limits(rows=512 if bytes_per_token else 64, step_tokens=4096, free_tokens=64)


def cache_slots(requests: Sequence[Request], rows: int, context: int, affordable: int, shrink: int) -> int:
    """How many tokens the cache holds: what the memory can afford, and no more than the requests can fill."""
    usual = min(affordable // shrink, context + 512 * rows)
    slots = max(usual, min(affordable, context), 1)
    # One row more, for the prompt that is kept for the next to share.
    shared = heapq.nlargest(rows + 1, map(_most_shared, {request.prompt.prefix for request in requests}))
    own = heapq.nlargest(rows + 1, map(_most_own, requests))
    return min(slots, sum(shared) + sum(own))


def _most_shared(prefix: Prefix) -> int:
    return most_tokens(Prompt(prefix, "")) + (prefix.compression.tokens if prefix.compression else 0)


def _most_own(request: Request) -> int:
    return len(request.prompt.suffix.encode(errors="replace")) + _TURN_TOKENS + request.sampling.max_tokens
