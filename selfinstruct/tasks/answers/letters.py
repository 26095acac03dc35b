"""Find where a response names an option, by its letter or by its text."""

import re
from collections.abc import Iterator, Mapping

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.labels import LETTER

_ALONE = re.compile(rf"(?<!{LETTER})(?<!{LETTER}['’-])[A-Za-z](?!{LETTER}|['’-]{LETTER})")
_CALLED = re.compile(r"\b(?:option|choice|answer|letter)s? [*_\"']{0,2}\Z", re.IGNORECASE)
_LEADS_SMALL_LETTER = re.compile(
    r"(?:\banswer\W{0,4}(?:is|be)?|\b(?:option|choice)(?: is)?|boxed(?:\{\\text\w*)?)\W*\Z", re.I
)
_ONLY_MARKS = re.compile(r"\W*")
# "A dog" and "I think" are words; "A because" and "A is right" are letters.
_WORD_FOLLOWS = re.compile(r" (?!(?:because|since|is|or|and|as|fits|seems|matches)\b)[*_\"]{0,2}[a-z\d]")
_VERB_FOLLOWS = re.compile(r" [a-z]")
_SYMBOL_BEFORE = re.compile(r"(?:[°\\^]|\w_\{?|\^\{|(?:\d|\\circ\}?|°) ?|[a-z\d]/|[+×·] ?|\b[a-z]\.|\b[A-Za-z]\()\Z")
_SYMBOL_AFTER = re.compile(
    r"\^|_[\w{]|\(\w|\.[a-z]\b|/[a-z\d]|\$? ?(?:[=+×·<>≈](?![/\w|]*>)|\\(?:times|cdot|approx))| \* \w"
)
_IN_A_SUM = re.compile(r" ?[+×*/÷^] ?\$?\d| [-x] \$?\d")
_AFTER_A_SIGN = re.compile(r"(?:\d ?[+×*/÷^] ?|\d [-x] |\d[.,]|-)\$?\Z")
_GOES_ON = re.compile(r"[.,]\d")
_EDGE = re.compile(LETTER)


def find_letters(text: str) -> list[Answer]:
    """Every letter that could stand for an option, as a capital."""
    found = []
    for match in _ALONE.finditer(text):
        letter = Answer(match[0].upper(), *match.span())
        is_letter = _is_small_letter if match[0].islower() else _is_capital_letter
        if is_letter(text, letter) and not _is_symbol(text, letter):
            found.append(letter)
    return found


def is_marked(text: str, letter: Answer) -> bool:
    """Whether a letter is set off as an option's: "(B)", "B)", "**B**" or "option B"."""
    before = text[max(0, letter.start - 12) : letter.start]
    return text.startswith((")", "]", "**"), letter.end) or bool(_CALLED.search(before))


def _is_capital_letter(text: str, letter: Answer) -> bool:
    could_be_word = letter.label in "AI" and _WORD_FOLLOWS.match(text, letter.end)
    return not could_be_word or is_marked(text, letter)


def _is_small_letter(text: str, letter: Answer) -> bool:
    """A small letter is mostly a word, a variable or a question's part, so it must be announced or stand alone."""
    if letter.label in "AI" and _WORD_FOLLOWS.match(text, letter.end):
        return False
    before = text[max(0, letter.start - 30) : letter.start]
    if _LEADS_SMALL_LETTER.search(before):
        return True
    opens_text = letter.start < 30 and _ONLY_MARKS.fullmatch(before)
    rest_of_line = text[letter.end : letter.end + 60].partition("\n")[0]
    if opens_text:
        return len(rest_of_line) < 30 and not _VERB_FOLLOWS.match(rest_of_line)
    ends_text = len(text) - letter.end < 10 and _ONLY_MARKS.fullmatch(text, letter.end)
    return bool(ends_text) and before.endswith(("(", "\n", "so ", "**"))


def _is_symbol(text: str, letter: Answer) -> bool:
    """Whether a letter is a unit or a variable: "25°C", "75 J/K", "F = ma"."""
    before = text[max(0, letter.start - 8) : letter.start]
    return bool(_SYMBOL_BEFORE.search(before) or _SYMBOL_AFTER.match(text, letter.end))


def find_option_texts(text: str, options: Mapping[str, str]) -> list[Answer]:
    """Every place where an option's own text stands, under that option's letter."""
    lowered = _lowered(text)
    found = []
    for letter, option in options.items():
        wanted = _lowered(option).strip().removesuffix(".").removeprefix("$")
        if len(wanted) > 1 or wanted.isdigit() or not wanted.isascii():
            found += [Answer(letter, start, start + len(wanted)) for start in _places(lowered, wanted)]
    # Of options that differ only in case, such as "CO" and "Co", the one that is spelt alike comes first.
    return sorted(found, key=lambda mention: text[mention.start : mention.end] not in options[mention.label])


def _lowered(text: str) -> str:
    return text.replace("İ", "I").replace("’", "'").lower()  # the one capital whose small form is longer


def _places(text: str, wanted: str) -> Iterator[int]:
    start = text.find(wanted)
    while start >= 0:
        end = start + len(wanted)
        if _is_whole(text, start, end):
            yield start
        start = text.find(wanted, end)


def _is_whole(text: str, start: int, end: int) -> bool:
    """Whether a span is no part of a longer word, a longer number or a sum."""
    if start and _EDGE.match(text, start) and _EDGE.match(text, start - 1):
        return False
    if _EDGE.match(text, end - 1) and _EDGE.match(text, end):
        return False
    if text[start].isdigit() and _AFTER_A_SIGN.search(text, max(0, start - 5), start):
        return False
    return not (text[end - 1].isdigit() and (_GOES_ON.match(text, end) or _IN_A_SUM.match(text, end)))
