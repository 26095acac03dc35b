"""Find the numbers in a text, and write each value in one way."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

from selfinstruct.core.types import Answer

_MOST_DIGITS = 60
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_UNITS = (
    "zero one two three four five six seven eight nine ten "  # noqa: SIM905
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()
)
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_WORDS = {word: value for value, word in enumerate(_UNITS)} | {word: 20 + 10 * n for n, word in enumerate(_TENS)}

GROUP_MARK = r"(?:,\\!|,|\{,\}|\\,|[\u202f\u2009\xa0])"
_SIGN = r"(?P<sign>(?<![\w)%}])[-−](?:\\?[$€£])?)?"
_DIGITS = rf"\d{{1,3}}(?:{GROUP_MARK}\d{{3}}(?!\d))++(?:\.\d++)?|\d++(?:\.\d++)?|(?<![\w.])\.\d++"
_NUMBER = re.compile(
    rf"{_SIGN}(?:"
    r"(?<![\d.])(?P<whole>\d{1,20} ?)?"
    r"(?:\\[dt]?frac\{(?P<top>-?\d{1,20})\}\{(?P<bottom>\d{1,20})\}|(?P<glyph>[¼-¾⅐-⅞]))"
    rf"|(?<![\d.^])(?<!\^\{{)(?<!\^-)(?<!\^\{{-)(?P<digits>{_DIGITS})"
    r"(?:/(?P<over>\d{1,20})(?![\d.]\d)"
    r"|(?: | and )(?P<part>\d{1,2})/(?P<parts>\d{1,2})(?!\d|\.\d)"
    r"|[eE](?P<exponent>[-+]?\d{1,2})\b)?"
    rf"(?: (?P<scale>{'|'.join(_SCALES)})\b)?"
    r")|(?<=\.)(?P<after_stop>\d++)"
)
_ANY_WORD = "|".join([*_WORDS, *_SCALES])
_IN_WORDS = re.compile(
    rf"(?P<sign>(?:minus|negative) )?(?:{'|'.join(_WORDS)})\b(?:(?:[ -]|(?<=hundred) and )(?:{_ANY_WORD})\b){{0,12}}"
    r"(?!-| (?:of|that|half|thirds?|quarters?|fourths?|fifths?|point|and a)\b)",
    re.IGNORECASE,
)


def written(value: Fraction) -> str:
    """A decimal where that is exact, else a fraction: "1250", "0.5", "1/3"."""
    if value.denominator == 1:
        return str(value)
    decimal = Decimal(value.numerator) / value.denominator
    return f"{decimal:f}" if Fraction(decimal) == value else str(value)


def find_numbers(text: str) -> list[Answer]:
    """Every number, written without separators: "$1,250.00" is "1250"."""
    found = []
    for match in _NUMBER.finditer(text):
        value = _value(match)
        if value is not None:
            found.append(Answer(written(value), *match.span()))
    return found


def parse_number(text: str) -> str | None:
    """The number that the whole of a text is."""
    match = _NUMBER.fullmatch(text.strip(" $€£%"))
    value = _value(match) if match else None
    return None if value is None else written(value)


def number_in_words(text: str, start: int) -> Answer | None:
    """The number that is spelt out at `start`, as in "two hundred and five"."""
    match = _IN_WORDS.match(text, start)
    if not match:
        return None
    total = group = 0
    for word in re.findall("[a-z]+", match[0].lower()):
        if word == "hundred":
            group *= 100
        elif word in _SCALES:
            total += group * _SCALES[word]
            group = 0
        else:
            group += _WORDS.get(word, 0)
    total += group
    return Answer(str(-total if match["sign"] else total), *match.span())


def _value(match: re.Match[str]) -> Fraction | None:
    try:
        size = _fraction(match) if match["top"] or match["glyph"] else _decimal(match)
    except (ZeroDivisionError, OverflowError):
        return None
    return -size if match["sign"] else size


def _fraction(match: re.Match[str]) -> Fraction:
    if match["glyph"]:
        part = Fraction(unicodedata.numeric(match["glyph"])).limit_denominator(10)
    else:
        part = Fraction(int(match["top"]), int(match["bottom"]))
    return int(match["whole"] or 0) + part


def _decimal(match: re.Match[str]) -> Fraction:
    digits = re.sub(r"[^\d.]", "", match["digits"] or match["after_stop"])
    if len(digits) > _MOST_DIGITS:
        raise OverflowError
    value = Fraction(Decimal(digits)) / int(match["over"] or 1)
    if match["part"]:
        value += Fraction(int(match["part"]), int(match["parts"]))
    return value * Fraction(10) ** int(match["exponent"] or 0) * _SCALES.get(match["scale"], 1)
