"""Where a stop string ends a response, the same for every backend."""

from selfinstruct.core.types import Sampling
from selfinstruct.tasks.answers.spans import after_thinking, is_thinking


def stop_position(text: str, sampling: Sampling) -> int | None:
    """Where the response ends, or None. With `patient_stop`, a stop string counts only once it has begun."""
    start = 0
    while True:
        positions = [text.find(stop, start) for stop in sampling.stop]
        first = min((position for position in positions if position >= 0), default=None)
        if first is None or not sampling.patient_stop or has_begun(text[:first]):
            return first
        start = first + 1


def has_begun(text: str) -> bool:
    """Whether a response holds more than blanks and thinking."""
    start, end = after_thinking(text)
    return not is_thinking(text) and bool(text[start:end].strip())
