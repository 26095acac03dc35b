"""Find where a response names a label, and apply the study's last-word rule."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from selfinstruct.core.types import Answer

# Scripts that put no space between words, or join particles to them, have no word edges to respect.
LETTER = r"[^\W_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff]"
# What may stand between the words of a name: a space, an underscore or any dash.
JOINT = r"[\s_\-\u2010-\u2015\u2212]"
_ANY_LETTER = re.compile(r"[^\W_]")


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
            (unicodedata.normalize(form, name), label)
            for label, spellings in names.items()
            for name in spellings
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
    ends_text = not _ANY_LETTER.search(text, mentions[-1].end)
    all_agree = len({mention.label for mention in mentions}) == 1
    return mentions[-1].label if ends_text or all_agree else None
