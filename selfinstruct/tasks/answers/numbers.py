"""Numbers as answers."""

import re
from decimal import Decimal
from fractions import Fraction

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.cues import Force
from selfinstruct.tasks.answers.stated import claims, committed

_MOST_DIGITS = 60
_GROUP = r"(?:,|\{,\}|\\,|,\\!|[\u202f\u2009\xa0])"
_NUMBER = re.compile(
    r"\\[dt]?frac\{(?P<top>-?\d{1,20})\}\{(?P<bottom>\d{1,20})\}"
    rf"|(?P<sign>(?<![\w)%])[-−](?:\\?[$€£])?)?(?<![\d.])"
    rf"(?P<digits>\d{{1,3}}(?:{_GROUP}\d{{3}}(?!\d))++(?:\.\d++)?|\d++(?:\.\d++)?|(?<![\w.])\.\d++)"
    r"(?:/(?P<over>\d{1,20})(?![\d.]\d))?"
    r"|(?<=\.)(?P<after_stop>\d++)"
)
_MARKER = re.compile(r"(?:#### ?|(?:^|\n)A: ?)[ $€£*]{0,4}\Z")
_RESULT = re.compile(r"[\d\s+\-*/x×÷().,$%]{1,80}=[ $*]{0,4}")
_BOLD = re.compile(r"\*\*[ $€£]{0,2}\Z")
_STEP = re.compile(r"[.)]\** \S")  # after the number of a step, as in "**2.** Add"
_NOTHING_YET = re.compile(r"(?:\banswer(?: is)?:?|[=+*/-])[\s$]*\Z", re.IGNORECASE)


def _canonical(match: re.Match[str]) -> str | None:
    digits = match["top"] or re.sub(r"[^\d.]", "", match["digits"] or match["after_stop"])
    divisor = int(match["bottom"] or match["over"] or 1)
    if len(digits) > _MOST_DIGITS or not divisor:
        return None
    if divisor == 1:
        whole, _, part = digits.partition(".")
        text = f"{int(whole or 0)}.{part}".rstrip("0").rstrip(".")
    else:
        value = Fraction(digits) / divisor
        decimal = Decimal(value.numerator) / value.denominator
        text = f"{decimal:f}" if Fraction(decimal) == value else str(value)
    return f"-{text}" if match["sign"] and text != "0" else text


def find_numbers(text: str) -> list[Answer]:
    """Every number, written without separators: "$1,250.00" is "1250"."""
    return [Answer(value, *match.span()) for match in _NUMBER.finditer(text) if (value := _canonical(match))]


def parse_number(text: str) -> str | None:
    match = _NUMBER.fullmatch(text.strip(" $€£%"))
    return _canonical(match) if match else None


def stated_number(text: str, explicit_only: bool = False) -> Answer | None:
    """The last answer statement; else the last bold number; else the last number."""
    numbers = find_numbers(text)
    found = claims(text, numbers)
    statements = [claim for claim in found if claim.force == Force.STATEMENT]
    marked = [number for number in numbers if _stands_after(_MARKER, number, text)]
    if marked and (not statements or marked[-1].start >= statements[-1].answer.start):
        return marked[-1]
    if statements:
        claim = committed(text, statements)
        if claim or not all(statement.denied for statement in statements):
            return _worked_out(text, claim.answer, numbers) if claim else None
    if explicit_only or not found or _NOTHING_YET.search(text[-20:]):
        return None
    bold = [claim for claim in found if _stands_after(_BOLD, claim.answer, text)]
    last = (bold or found)[-1]
    return None if last.hedged or (last.denied and last.force > Force.MENTION) else last.answer


def _stands_after(mark: re.Pattern[str], number: Answer, text: str) -> bool:
    return bool(mark.search(text, max(0, number.start - 10), number.start)) and not _STEP.match(text, number.end)


def _worked_out(text: str, answer: Answer, numbers: list[Answer]) -> Answer:
    """The result, where the statement is a sum: "the answer is 3 + 4 = 7"."""
    starts = {number.start: number for number in numbers}
    while (working := _RESULT.match(text, answer.end)) and not re.search(r"\n|[.,] ", working[0]):
        if working.end() not in starts:
            break
        answer = starts[working.end()]
    return answer
