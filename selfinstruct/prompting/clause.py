"""Make a rationale read well inside "Because ..., the answer is"."""

import re
from collections.abc import Iterable

_CONNECTIVE = re.compile(r"^(?:(?:this|that|it)(?: is|'s) )?because\b[\s,:]*", re.IGNORECASE)
_FIRST_WORD = re.compile(r"[A-Z][a-z]*\b")
_COMMON = re.compile(
    r"an?|the|this|that|these|those|there|it|its|he|she|they|we|you|his|her|their|my|our|one|two|three|four|five"
    r"|some|someone|no|nobody|not|all|both|several|many|people|men|women|children|kids|if|in|on|at|while|when"
)


def clause(rationale: str, inputs: Iterable[str] = ()) -> str:
    """One line, with no "Because" before it, no capital at its start and no full stop at its end."""
    text = " ".join(rationale.split())
    text = _CONNECTIVE.sub("", text)
    text = re.sub(r"\.(?=[\"”']$)", "", text.rstrip(" .,;:!。"))
    first = _FIRST_WORD.match(text)
    if first and not _is_name(first[0], " ".join(inputs), text):
        text = text[0].lower() + text[1:]
    return text


def _is_name(word: str, item: str, rationale: str) -> bool:
    """A word that the item has, and that is never written in lower case."""
    if word == "I" or _COMMON.fullmatch(word.lower()):
        return word == "I"
    return bool(re.search(rf"\b{word}\b", item)) and not re.search(rf"\b{word.lower()}\b", f"{item} {rationale}")
