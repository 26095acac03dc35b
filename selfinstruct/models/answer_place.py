"""Where a response gives its answer, which is where labels' probabilities are taken, on every backend."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from selfinstruct.core.types import Decision
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks.classification import Classification

# Ways in which a model respells a label. One that writes "Neutral" would have written "Entailment" too.
_STYLES: tuple[Callable[[str], str], ...] = (
    str,
    str.capitalize,
    str.title,
    str.lower,
    str.upper,
    lambda label: label.replace("_", " "),
    lambda label: label.replace("_", " ").capitalize(),
    lambda label: label.replace("_", " ").title(),
    lambda label: f"({label})",
    lambda label: label.strip("()"),
)


@dataclass(frozen=True, slots=True)
class AnswerPlace:
    """The text `before` the answer, and each label as it would be spelt there."""

    before: str
    spellings: dict[str, str]
    is_added: bool = False  # the response has no such place, so `before` ends in words that the model did not write


def answer_place(response: str, decision: Decision) -> AnswerPlace:
    """Find the label that the response states, or else the end of its "The answer is", which is added if missing."""
    reader = _reader(decision)
    score = reader.read_response(response)
    if score.predicted_stated and score.answer_span:
        start, end = score.answer_span
        style = next((style for style in _STYLES if style(score.predicted_stated) == response[start:end]), str)
        return AnswerPlace(response[:start], {label: style(label) for label in decision.labels})

    spellings = {label: label for label in decision.labels}
    start, end, _ = reader.own_span(response)
    lead = re.compile(re.escape(decision.lead), re.IGNORECASE).search(response, start, end)
    if lead and decision.lead:
        return AnswerPlace(response[: lead.end()], spellings)
    return AnswerPlace(f"{response[:end].rstrip()}\n{decision.lead}", spellings, is_added=True)


@lru_cache(maxsize=64)
def _reader(decision: Decision) -> Classification:
    """The task that reads a decision's labels.

    A decision does not carry its task, as it is sent to workers and hashed.
    """
    labels: dict[str, list[str]] = {label: [] for label in decision.labels}
    no_input = "".join(decision.inputs) + " label"  # an input may itself be named "label"
    return Classification(TaskSpec(labels=labels, inputs=list(decision.inputs), label=no_input))
