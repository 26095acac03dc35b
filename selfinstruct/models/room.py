"""More room for a response that was cut off, so that a default token cap decides nothing.

Each further try is a request of its own, whose key is the first one's with the new cap after it.
"""

from dataclasses import replace

from selfinstruct.core.types import Completion, Failure, Request
from selfinstruct.models.backend import Backend

CAPS = (2048, 16384)
REFUSED = "the provider refused a higher token cap for a response that was cut off"
_SPARE_TOKENS = 64  # of the context, for scoring labels


def first_key(key: str) -> str:
    return key.partition("+")[0]


def roomier(backend: Backend, key: str, request: Request) -> tuple[str, Request] | None:
    """The next try, with as much of the next cap as the model's context allows. None if there is no more room."""
    cap = next((cap for cap in CAPS if cap > max(request.sampling.max_tokens, cap_of(key))), None)
    if cap is None:
        return None
    prompt_tokens = backend.overlong([_with_cap(request, cap)]).get(0)
    tokens = (backend.context_length() or 0) - prompt_tokens - _SPARE_TOKENS if prompt_tokens else cap
    return (f"{first_key(key)}+{cap}", _with_cap(request, tokens)) if tokens > request.sampling.max_tokens else None


def cap_of(key: str) -> int:
    """The cap of a further try, or 0 for a first one."""
    cap = key.partition("+")[2]
    return int(cap) if cap.isdecimal() else 0


def wants_more(outcome: Completion | Failure | None) -> bool:
    return isinstance(outcome, Completion) and outcome.needs_room and REFUSED not in outcome.notes


def _with_cap(request: Request, tokens: int) -> Request:
    return replace(request, sampling=replace(request.sampling, max_tokens=tokens))
