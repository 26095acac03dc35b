"""Where a response ends, the same for every backend: at a stop string, or before it has left its thinking."""

from dataclasses import replace

from selfinstruct.core.types import Completion, Sampling
from selfinstruct.tasks.answers.spans import after_thinking, is_thinking

_AS_REASONING = "the server gave the JSON as reasoning and left the response empty, so the answer is read from there"
_STOPPED = "responses ended before any answer, perhaps at a string in `generation.stop`. Remove it, or choose another"
_ONLY_REASONING = "the server gave only reasoning, and an empty response. Check its reasoning parser"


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


def with_empty_explained(completion: Completion, sampling: Sampling) -> Completion:
    """A response that ended before it began gets a note with the cause. JSON that came as reasoning is its text."""
    has_own_stop = bool(sampling.stop) and not sampling.patient_stop
    reasoning = (completion.reasoning or "").strip()
    if completion.finish_reason != "stop" or not (has_own_stop or reasoning) or has_begun(completion.text):
        return completion
    note = _STOPPED if has_own_stop else _ONLY_REASONING
    unfenced = reasoning.strip("`").removeprefix("json").strip()
    if unfenced.startswith("{") and unfenced.endswith("}"):
        completion = replace(completion, text=reasoning)
        note = _AS_REASONING
    return completion if note in completion.notes else replace(completion, notes=(*completion.notes, note))
