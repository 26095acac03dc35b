"""Find where a response names a label, and apply the study's last-word rule."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from selfinstruct.core.text import JOINT
from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.sentences import has_words, narrowed

# Scripts that put no space between words, or join particles to them, have no word edges to respect.
LETTER = r"[^\W_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff]"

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


def _word_pattern(word: str) -> str:
    """Either apostrophe matches, and so does a sign such as the one in "Billing/Refund", with or without spaces."""
    pattern = ""
    for index, part in enumerate(re.split(r"(?<=\w) ?([/:>&'’]) ?(?=\w)", word)):
        if index % 2 == 0:
            pattern += re.escape(part)
        else:
            pattern += "['’]" if part in "'’" else f" ?{part} ?"
    return pattern


def _pattern(name: str) -> str:
    """Matches a name as whole words, however they are joined."""
    body = f"{JOINT}{{1,4}}".join(map(_word_pattern, re.split(rf"(?<=\w){JOINT}+(?=\w)", name)))
    left = f"(?={re.escape(name[0])})(?<!{LETTER})" if re.match(LETTER, name[0]) else ""
    right = f"(?!{LETTER})" if re.match(LETTER, name[-1]) else ""
    if name[0].isdigit():  # the label 5 is not in 3.5
        left += r"(?<!\d[.,/])"
    if name[-1].isdigit():
        right += r"(?![.,]\d)"
    return left + body + right


class LabelFinder:
    """Finds the longest name at each place, so that "very positive" is never also "positive"."""

    def __init__(self, names: Mapping[str, Iterable[str]]) -> None:
        pairs = {
            (unicodedata.normalize(form, spelling), label)
            for label, spellings in names.items()
            for name in spellings
            for spelling in (name, narrowed(name))
            for form in ("NFC", "NFD")
        }
        ordered = sorted(pairs, key=lambda pair: (-len(pair[0]), pair))
        self.labels = [label for _, label in ordered]
        # Testing the first character alone lets the search skip most of a text.
        initials = re.escape("".join(sorted({name[0] for name, _ in ordered})))
        names_pattern = "|".join(f"({_pattern(name)})" for name, _ in ordered)
        self.pattern = re.compile(f"(?=[{initials}])(?:{names_pattern})" if ordered else "(?!)", re.IGNORECASE)

    def __call__(self, text: str) -> list[Answer]:
        return [Answer(self.labels[(m.lastindex or 1) - 1], *m.span()) for m in self.pattern.finditer(text)]


def last_word(text: str, mentions: list[Answer]) -> str | None:
    """The last word if that is a label; else the one label that is mentioned."""
    if not mentions:
        return None
    ends_text = not has_words(text, mentions[-1].end)
    all_agree = len({mention.label for mention in mentions}) == 1
    return mentions[-1].label if ends_text or all_agree else None


def is_class_name(text: str, mention: Answer) -> bool:
    """Tell a class's name from the same word in ordinary use: the class `Other` from "other categories"."""
    word = text[mention.start : mention.end]
    before = text[max(0, mention.start - 12) : mention.start]
    is_capitalised = len(word) > 1 and (word.isupper() or (word[0].isupper() and _MID_SENTENCE.search(before)))
    is_set_off = before.endswith(_SET_OFF) and not text.startswith(" ", mention.end)
    if is_capitalised or is_set_off or "_" in word:
        return True
    if word.lower() in ("true", "false") and text.startswith(" that ", mention.end):
        return False  # "it is true that" speaks of something else
    goes_on = _GOES_ON.match(text, mention.end)
    if _PREDICATE.search(before) and not goes_on:
        return True
    if word.lower() in _GRAMMAR:
        return not goes_on and not _QUANTIFIED.search(before)
    # "Their account" is the customer's; "the account category" is the class.
    return not _POINTED_AT.search(before) or bool(_CALLED_A_CLASS.match(text, mention.end))
