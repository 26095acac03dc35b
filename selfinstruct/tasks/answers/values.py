"""Find the values in a solution. An expression is one value, so that no part of it is taken for the whole."""

import re

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.expressions import LONGEST, canonical, is_expression
from selfinstruct.tasks.answers.markup import BRACES, boxes
from selfinstruct.tasks.answers.numbers import find_numbers, number_in_words
from selfinstruct.tasks.answers.sentences import Announcement
from selfinstruct.tasks.answers.stated import without_overlaps

# Only the last formulas can decide, and working out no more keeps a long response quick.
_MOST_FORMULAS = 20

_SYMBOL = r"\\(?:sqrt(?:\[\d\])?|pi|[dt]?frac)(?![a-z])|[√π]|(?<![a-z\\])(?:sqrt(?=\()|pi\b)"
_OPERAND = rf"(?:\d{{1,30}}+(?:\.\d{{1,30}}+)?+|{_SYMBOL}|\([\d+\-*/^.√π ]{{1,30}}\))"
_OPERATOR = r" ?(?:[+*/^×·]|\\times|\\cdot) ?-?| - | x | (?=[\\√π]|pi\b|sqrt)"
_FORMULA = re.compile(
    rf"(?:(?<![\w)}}])-)?(?<![\d.,^]){_OPERAND}(?:(?:{_OPERATOR})?(?:{_OPERAND}|{BRACES})|[²³]){{0,30}}+"
)
_SYMBOLIC = re.compile(rf"{_SYMBOL}|[\^²³]")
_DELIMITED = re.compile(r"\$\$?([^$]{1,200})\$(?!\d)|\\[(\[](.{1,200}?)\\[)\]]", re.DOTALL)
_SUM = re.compile(r"\$?[\d.,]+(?:(?: ?[+*/×÷] ?| [-x] )\$?[\d.,]+)+")
_OPENING_MARKS = re.compile(r"[*_\"' ]*")
_WORD = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{2}")


def find_values(text: str, announced: list[Announcement]) -> list[Answer]:
    spans = [span for span in boxes(text)[-_MOST_FORMULAS:] if not _is_number_and_words(text, span)]
    in_words = []
    for announcement in announced:
        marks = _OPENING_MARKS.match(text, announcement.start)
        start = marks.end() if marks else announcement.start
        formula = _announced_formula(text, start, announcement.end)
        number = number_in_words(text, start)
        if formula:
            spans.append(formula)
        elif number:
            in_words.append(number)
    if _SYMBOLIC.search(text):
        formulas = [match.span() for match in _FORMULA.finditer(text) if _SYMBOLIC.search(match[0])]
        spans += formulas[-_MOST_FORMULAS:]

    values = []
    for start, end in spans:
        value = canonical(text[start:end])
        if value:
            values.append(Answer(value, start, end))
    return without_overlaps(values + in_words + find_numbers(text))


def _is_number_and_words(text: str, span: tuple[int, int]) -> bool:
    r"""As in `\boxed{18 dollars}`, which is read like any other words."""
    content = text[span[0] : span[1]]
    is_prose = content.startswith("\\text") or (_WORD.search(content) and not is_expression(content))
    return bool(is_prose and find_numbers(content))


def _announced_formula(text: str, start: int, end: int) -> tuple[int, int] | None:
    """The formula that follows "the answer is": between LaTeX's delimiters, or as the whole rest of the sentence."""
    delimited = _DELIMITED.match(text, start)
    if delimited and is_expression(delimited[delimited.lastindex or 0]):
        start, end = delimited.span(delimited.lastindex or 0)
    rest = text[start:end]
    if end - start > LONGEST or "\\boxed" in rest:
        return None
    return (start, end) if is_expression(rest) or _SUM.fullmatch(rest) else None
