"""Short free-text answers, matched exactly, but for case, punctuation and an opening article.

A gold label is one reference, or several as a JSON list: ["Mumbai", "Bombay"].
"""

import json
from collections.abc import Sequence

from selfinstruct.core.text import parsed
from selfinstruct.core.types import Answer, Example
from selfinstruct.tasks.answers.phrases import last_phrase, normalised, stated_phrase
from selfinstruct.tasks.base import Task


def references(label: str) -> list[str]:
    """The right answers that a label holds."""
    if not label.startswith('["'):
        return [label]
    try:
        value = json.loads(label)
    except (ValueError, RecursionError):
        return [label]
    if isinstance(value, list) and all(isinstance(reference, str) for reference in value):
        return value
    return [label]


def _listed(cell: str) -> list[str]:
    """The references in a cell, which may be a list as JSON or pandas writes it, or SQuAD's {"text": [...]}."""
    value = parsed(cell)
    if isinstance(value, dict):
        value = value.get("text")
    if isinstance(value, list) and all(isinstance(reference, str) for reference in value):
        return list(dict.fromkeys(value))
    return [cell]


class FreeText(Task):
    template = "text.jinja"
    has_working = True
    default_inputs = ("question",)

    def read_label(self, text: str, options: Sequence[str]) -> str | None:
        found = [reference for reference in _listed(text) if reference.strip() not in ("", "-")]
        if not found:
            return None
        if len(found) == 1 and references(found[0]) == found:
            return found[0]
        return json.dumps(found, ensure_ascii=False)

    def shown_label(self, label: str) -> str:
        return references(label)[0]

    def is_right(self, answer: str | None, label: str) -> bool:
        return answer is not None and normalised(answer) in map(normalised, references(label))

    def stated(self, text: str, options: Sequence[str], explicit_only: bool = False) -> Answer | None:
        return stated_phrase(text, explicit_only)

    def last_word(self, text: str, options: Sequence[str]) -> str | None:
        return last_phrase(text)

    def wrong_labels(self, example: Example) -> Sequence[str]:
        """None: only other examples' answers are plausible."""
        return ()
