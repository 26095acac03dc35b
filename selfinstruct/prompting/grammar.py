"""Fit a rationale into a response: as a clause after "Because" where it reads as one, and else as its own sentences."""

import re
from collections.abc import Iterable

_CONNECTIVE = re.compile(r"^(?:(?:this|that|it)(?: is|'s) )?because\b[\s,:]*", re.IGNORECASE)
_FIRST_WORD = re.compile(r"[A-Z][a-z]*\b")
_COMMON = re.compile(
    r"an?|the|this|that|these|those|there|it|its|he|she|they|we|you|his|her|their|my|our|one|two|three|four|five"
    r"|some|someone|no|nobody|not|all|both|several|many|people|men|women|children|kids|if|in|on|at|while|when"
)
_CLOSING = "\"”'’)"
_NO_CLAUSE = re.compile(
    rf"[.!…][{_CLOSING}]*\s+\S|[a-z]{{2}}\.[A-Za-z]{{2}}|[。！].|\n\s*[^a-z\s]|[?？;；]|:(?!\d)"  # several statements
    r"| [-–—]+ |, (?:it|they|he|she|there|we|you)\b"
    r"|(?i:\b(?:because|since|so|therefore|thus|hence|however)\b)"  # it draws a conclusion of its own
    r"|^(?:[-*•#]|(?i:just|simply|only|even|if|when|whenever|while|whereas|as|given|although|though|unless|and|but|or"
    r"|also|then|yes|well|how|why|note|let|consider|suppose|compare)\b|(?i:no|\w+ly|first|here|again),)"
)
_MAIN_CLAUSE = re.compile(r",|(?:not|n['’]?t) (?:\w+ )?(?:mean|imply)\b")


def is_clause(rationale: str) -> bool:
    """Whether it can stand in "Because ..., the answer is". In doubt it cannot, as `sentences` is always safe."""
    text = rationale.strip()
    reason = _CONNECTIVE.sub("", text)
    if reason != text and _MAIN_CLAUSE.search(reason):  # "Because A, B" is a sentence already
        return False
    return bool(reason) and not _NO_CLAUSE.search(reason)


def sentences(rationale: str) -> str:
    """A rationale as it was written, with an opening capital and a closing stop, and without blank lines."""
    lines = [" ".join(line.split()) for line in rationale.splitlines() if line.strip()]
    text = "\n".join(lines).rstrip(" ,;:")
    if re.match(r"[a-z]+\b", text):
        text = text[0].upper() + text[1:]
    return text if text.rstrip(_CLOSING).endswith((*".!?…。！？",)) else text + "."


def clause(rationale: str, inputs: Iterable[str] = ()) -> str:
    """Fit a rationale into "Because ..., the answer is": one line, with no opening capital or closing full stop."""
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
