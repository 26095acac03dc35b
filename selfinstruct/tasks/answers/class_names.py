"""Tell a class's name from the same word in ordinary use: the class `Other` from "other categories"."""

import re

from selfinstruct.core.types import Answer

# Words of grammar, which any explanation is full of.
_GRAMMAR = frozenset(
    "a i it other others another none no not any all both either neither some same different general more less "  # noqa: SIM905
    "most many few one two first second last else maybe unknown unclear on off in out up down before after "
    "who what when where why how which can may will so".split()
)
_SET_OFF = ('"', "'", "“", "‘", "«", "*", "`", "[", "{", ">")
_MID_SENTENCE = re.compile(r"[a-z,] \Z")
_POINTED_AT = re.compile(r"(?:\b(?:the|his|her|their|its|my|your|our)|(?<!\bit)(?<!that)['’]s) \Z", re.IGNORECASE)
_PREDICATE = re.compile(r"\b(?:(?:is|are|be|was) the|(?:it|that|he|she|there)['’]s(?: the)?) \Z", re.IGNORECASE)
_QUANTIFIED = re.compile(r"\b(?:the|each|any|no|some|an|one|every|at|of) \Z", re.IGNORECASE)
_CALLED_A_CLASS = re.compile(r" (?:category|class|label|intent|team|queue|department|sentiment|option|one)\b")
_NEW_CLAUSE = (
    r"because|since|as|or|and|but|here|given|for|it|he|she|they|we|this|(?<=[Nn]o )the|there|is (?:the|correct|right)"
)
_GOES_ON = re.compile(rf"-\w| (?!(?:{_NEW_CLAUSE})\b)\w")


def used_as_names(text: str, mentions: list[Answer]) -> list[Answer]:
    return [mention for mention in mentions if _is_name(text, mention)]


def _is_name(text: str, mention: Answer) -> bool:
    word = text[mention.start : mention.end]
    before = text[max(0, mention.start - 12) : mention.start]
    is_capitalised = len(word) > 1 and (word.isupper() or (word[0].isupper() and _MID_SENTENCE.search(before)))
    is_set_off = before.endswith(_SET_OFF) and not text.startswith(" ", mention.end)
    if is_capitalised or is_set_off or "_" in word:
        return True
    goes_on = _GOES_ON.match(text, mention.end)
    if _PREDICATE.search(before) and not goes_on:
        return True
    if word.lower() in _GRAMMAR:
        return not goes_on and not _QUANTIFIED.search(before)
    # "Their account" is the customer's; "the account category" is the class.
    return not _POINTED_AT.search(before) or bool(_CALLED_A_CLASS.match(text, mention.end))
