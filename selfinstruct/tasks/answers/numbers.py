"""Find the numbers in a text, and write each value in one way."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

from selfinstruct.core.types import Answer

_MOST_DIGITS = 60
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_OTHER_SCALES = {
    r" (?:Tausend|mil(?! mill)|mille|тыс\w{0,4})|k|K": 10**3,
    r" lakhs?": 10**5,
    r" (?:Million(?:en)?|millions|Mio|mill[oó]n(?:es)?|milh[ãõ]\w+|milion[ei]|млн|миллион\w{0,2})|M": 10**6,
    r" crores?": 10**7,
    r" (?:Milliarden?|milliards?|Mrd|mil millones|млрд)|bn|B": 10**9,
}
_ANY_SCALE = {f" {word}": size for word, size in _SCALES.items()} | _OTHER_SCALES
_MYRIADS = dict(zip("十百千万萬亿億兆백천만억", (10**n for n in (1, 2, 3, 4, 4, 8, 8, 12, 2, 3, 4, 8)), strict=True))
_NUMERALS = dict(zip("零〇一二两三四五六七八九", "001223456789", strict=True))
_MYRIAD = rf"[{''.join(_MYRIADS)}](?![克米瓦卡焦帕分])"  # 千克 is a unit, the kilogram
UNITS = (
    "zero one two three four five six seven eight nine ten "  # noqa: SIM905
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()
)
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_WORDS = {word: value for value, word in enumerate(UNITS)} | {word: 20 + 10 * n for n, word in enumerate(_TENS)}

GROUP_MARK = r"(?:,\\!|,|\{,\}|\\,|[\u202f\u2009\xa0'’])"
_SIGN = r"(?P<sign>(?<![\w)%}])[-−](?:\\?[$€£])?)?"
# A comma before anything but three digits is a decimal point, unless it stands in a list or a tuple.
_DECIMAL_COMMA = r"(?:,|\{,\})\d++(?!,\d|[)\]])"
_DIGITS = (
    rf"[1-9]\d{{0,2}}(?:(?:\.\d{{3}}){{2,}}+(?!\.?\d)|\.\d{{3}}(?=,\d\d?\b| ?(?:€|[Ee]uro)))(?:{_DECIMAL_COMMA})?"
    rf"|\d\d?(?:,\d\d){{1,8}},\d{{3}}(?!\d)(?:\.\d++)?"  # in lakhs
    rf"|(?!0)\d{{1,3}}(?:(?:{GROUP_MARK}| )\d{{3}}(?!\d|-[a-z]))++(?:\.\d++|{_DECIMAL_COMMA})?"
    rf"|(?<![(\[])(?<!\d,)\d++{_DECIMAL_COMMA}"
    r"|\d++(?:\.\d++)?|(?<![\w.])\.\d++"
)
_BY_COMMA = re.compile(r"(?:,|\{,\})(?=(?:\d\d?|\d{4,})\Z)|(?<=\A0)(?:,|\{,\})")
_BY_DOTS = re.compile(r"\.\d{3}[.,]")
_ONE_DOTTED_GROUP = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_EUROS = re.compile(" ?(?:€|[Ee]uro)")
_NUMBER = re.compile(
    rf"(?![a-zA-Z ])(?:{_SIGN}(?:"
    r"(?<![\d.])(?P<whole>\d{1,20} ?)?"
    r"(?:\\[dt]?frac\{(?P<top>-?\d{1,20})\}\{(?P<bottom>\d{1,20})\}|(?P<glyph>[¼-¾⅐-⅞]))"
    rf"|(?<![\d.^])(?<!\^\{{)(?<!\^-)(?<!\^\{{-)(?P<digits>{_DIGITS})"
    rf"(?:(?P<myriads>(?: ?{_MYRIAD}){{1,2}}(?:[\d{''.join(_NUMERALS)}]{{1,4}}+(?:{_MYRIAD}){{0,2}}){{0,6}})"
    r"|/(?P<over>\d{1,20})(?![\d.]\d)"
    r"|(?: | and )(?P<part>\d{1,2})/(?P<parts>\d{1,2})(?!\d|\.\d)"
    r"|[eE](?P<exponent>[-+]?\d{1,2})\b)?"
    rf"(?:(?P<scale>{'|'.join(_ANY_SCALE)})\b)?"
    r")|(?<=\.)(?P<after_stop>\d++))"
)
_ANY_WORD = "|".join([*_WORDS, *_SCALES])
_IN_WORDS = re.compile(
    rf"(?P<sign>(?:minus|negative) )?(?:{'|'.join(_WORDS)})\b(?:(?:[ -]|(?<=hundred) and )(?:{_ANY_WORD})\b){{0,12}}"
    r"(?!-| (?:of|that|half|thirds?|quarters?|fourths?|fifths?|point|and a)\b)",
    re.IGNORECASE,
)
_IN_NUMERALS = re.compile(rf"[十{''.join(_NUMERALS)}](?:[{''.join(_NUMERALS)}]|{_MYRIAD}){{0,20}}+(?![分点點共])")
_CONTINENTAL = re.compile(
    r"\b(?:ist|und|der|das|Antwort|beträgt|es|los|las|[Rr]espuesta|é|são|[Rr]esposta|è|[Rr]isposta|het|een)\b"
)
_WITH_DECIMAL_COMMAS = re.compile(rf"{_CONTINENTAL.pattern}|\b(?:est|donc|[Rr]éponse)\b|[а-я]{{3}}")


def in_english_notation(text: str) -> str:
    """In a language that writes 14.400 and 2,5, those become 14,400 and 2.5."""
    if _CONTINENTAL.search(text):
        text = re.sub(r"(?<![\d.,])([1-9]\d{0,2})\.(?=\d{3}(?![.,]?\d))", r"\1,", text)
    if _WITH_DECIMAL_COMMAS.search(text):
        text = re.sub(r"(?<![\d.,(\[])(\d++),(?=\d\d?(?![.,]?\d|[)\]]))", r"\1.", text)
    return text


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
        if match[0].isdecimal() and len(match[0]) <= _MOST_DIGITS:  # as most are, and this is far quicker
            found.append(Answer(str(int(match[0])), *match.span()))
        elif (value := _value(match)) is not None:
            found.append(Answer(written(value), *match.span()))
    return found


def parse_number(text: str) -> str | None:
    """The number that the whole of a text is. By itself, "3,8" is none: it may as well be a list."""
    match = _NUMBER.fullmatch(text.strip(" $€£%"))
    value = _value(match) if match and not re.fullmatch(r"\d+,(?:\d\d?|\d{4,})|0,\d+", match["digits"] or "") else None
    return None if value is None else written(value)


def number_in_words(text: str, start: int) -> Answer | None:
    """The number that is spelt out at `start`, as in "two hundred and five"."""
    if match := _IN_NUMERALS.match(text, start):
        return Answer(written(_in_myriads(match[0])), *match.span())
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
    digits = match["digits"] or match["after_stop"]
    is_in_euros = _ONE_DOTTED_GROUP.fullmatch(digits) and _EUROS.match(match.string, match.end())
    if is_in_euros or _BY_DOTS.search(digits):
        digits = digits.replace(".", "")
    digits = re.sub(r"[^\d.]", "", _BY_COMMA.sub(".", digits))
    if len(digits) > _MOST_DIGITS:
        raise OverflowError
    if match["myriads"]:
        return _in_myriads(digits + match["myriads"])
    value = Fraction(Decimal(digits)) / int(match["over"] or 1)
    if match["part"]:
        value += Fraction(int(match["part"]), int(match["parts"]))
    return value * Fraction(10) ** int(match["exponent"] or 0) * _scale(match)


def _scale(match: re.Match[str]) -> int:
    word = match["scale"]
    is_money = match.string.endswith(("$", "€", "£"), 0, match.start("digits"))
    if not word or (word in "KMB" and not is_money):  # as 300K is a temperature
        return 1
    return next(size for pattern, size in _ANY_SCALE.items() if re.fullmatch(pattern, word))


def _in_myriads(text: str) -> Fraction:
    """A Chinese, Japanese or Korean number, such as 1亿2000万 or 四十二."""
    parts: list[Fraction] = []
    for part in re.findall(r"[\d.]+|\S", text.translate(str.maketrans(_NUMERALS))):
        size = _MYRIADS.get(part)
        if size is None:
            parts.append(Fraction(Decimal(part)))
            continue
        count = Fraction(0)
        while parts and parts[-1] < size:  # a scale multiplies all the smaller parts before it
            count += parts.pop()
        parts.append((count or 1) * Fraction(size))
    return sum(parts, Fraction(0))
