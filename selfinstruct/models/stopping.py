"""Where a stop string ends a response, the same for every backend."""

from selfinstruct.core.types import Sampling
from selfinstruct.tasks.answers.region import after_thinking, is_thinking


def stop_position(text: str, sampling: Sampling) -> int | None:
    start = 0
    while positions := [at for stop in sampling.stop if (at := text.find(stop, start)) >= 0]:
        first = min(positions)
        if not sampling.patient_stop or has_begun(text[:first]):
            return first
        start = first + 1
    return None


def has_begun(text: str) -> bool:
    start, end = after_thinking(text)
    return not is_thinking(text) and bool(text[start:end].strip())
