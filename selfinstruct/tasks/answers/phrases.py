"""Free text as an answer."""

import re

from selfinstruct.core.text import folded
from selfinstruct.core.types import Answer

_STATED = re.compile(r"\banswer(?: is\b:?|:)\s*([^\n]+)", re.IGNORECASE)


def normalised(text: str) -> str:
    """One form for the spellings of an answer."""
    words = re.findall(r"\w+", folded(text))
    if len(words) > 1 and words[0] in ("a", "an", "the"):
        words = words[1:]
    return " ".join(words)


def stated_phrase(text: str, explicit_only: bool = False) -> Answer | None:
    statements = list(_STATED.finditer(text))
    if statements:
        return Answer(normalised(statements[-1][1]), *statements[-1].span(1))
    phrase = normalised(text)
    return Answer(phrase, 0, len(text)) if phrase and not explicit_only else None


def last_line(text: str) -> str | None:
    return normalised(text.strip().rpartition("\n")[2]) or None
