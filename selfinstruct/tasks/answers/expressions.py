r"""Answers such as `3\sqrt{2}`, `x^2 + 1` or `(3, \frac{\pi}{2})`: find them, spell each one way, and compare them."""

import re
from fractions import Fraction

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.numbers import GROUP_MARK, find_numbers, number_in_words, parse_number, written
from selfinstruct.tasks.answers.sentences import BRACES, Announcement, boxes
from selfinstruct.tasks.answers.stated import without_overlaps
from selfinstruct.tasks.answers.symbolic import equivalent, rational_value

_LONGEST = 200  # characters
_WORDS = r"\\(?:text|mbox|mathrm)\w{0,2} ?"
_UNIT_IN_WORDS = rf"{_WORDS}\{{(?! ?(?:or|and|to|\w+illion)\b)[^{{}}]*\}}(?:\^\{{?\d\}}?)? *"
# Each pattern in turn gives way to its plainer form.
_RESPELLINGS = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\\?[$€£%]|\\[()\[\]]|\\(?:left|right|displaystyle)(?![a-z])|\*\*(?!\d)|\A\*\*|\^ ?\{?\\circ\}?|°", ""),
        (rf"(?<=\d)(?<!\b0)(?!,\d{{3}}[)\]]){GROUP_MARK}(?=\d{{3}}(?!\d))", ""),
        (r"(?<=\d)\{,\}(?=\d)", "."),
        (r"(?<!\\)\\[,;:! ]|\\quad|~", " "),
        (rf"(?<=[\d}})π]|(?<=\\p)i) *(?:{_UNIT_IN_WORDS})+\Z", ""),
        (r"(?<=\d)(?: ?[mgshL]| [A-Za-z])(?:/[a-z])?(?:\^\d)? *\Z(?<![xyzni])", ""),  # a unit of one letter
        (r"\\(?:textbf|mathbf) ?\{([^{}]*)\}", r"\1"),
        (rf"(?<=\d) *{_WORDS}\{{ ?(\w+illion)[^{{}}]*\}}", r" \1"),
        (_WORDS, r"\\text"),
        (r"\\[dt]frac", r"\\frac"),
        (r"[−–]", "-"),
        (r"\\times|\*(?!\*)(?<!\*\*)|[×·]|(?<=\d) x (?=\d)", r"\\cdot "),
        (r"\*\*", "^"),
        (r"\\div|÷", "/"),
        (r"≈|\\approx", "="),
        (r"π|(?<![\\a-z])pi\b", r"\\pi "),
        (r"√|(?<![\\a-z])sqrt", r"\\sqrt "),
        (r"∞", r"\\infty "),
        (r"²", "^2"),
        (r"³", "^3"),
        (r"\\sqrt *(?:(\d+(?:\.\d+)?|[a-z])|\(([^()]*)\))", r"\\sqrt{\1\2}"),
        (r"\\frac *(\w)", r"\\frac{\1}"),
        (r"(\\frac\{[^{}]*\}) *(\w)", r"\1{\2}"),
        (r"\^\{(\w)\}", r"^\1"),
        (r"\A *[a-zA-Z] *\\in(?![a-z])", ""),
    )
]
_SPACE = re.compile(r"(\\[a-zA-Z]+ (?=[a-zA-Z])|\d (?=\d)|\\text\{[^{}]*\})| ")
_ARITHMETIC = re.compile(r"(?:[\d.+\-/^!(){}]|\\frac|\\cdot)+")
_COMMAND = re.compile(r"\\(?:text|begin|end)\{[^{}]*\}|\\[a-zA-Z]+")
_PLAIN_WORD = re.compile(r"[^\W\d_]{3}|(?:\A|[\d)}] )[a-zA-Z]{2}\b(?![\^_(])|\d[a-zA-Z]{2}\Z|[^\x20-\x7e]|[?\"#@]")
_MATHEMATICAL = re.compile(r"\\[a-zA-Z]|[\^=]|\d!|\d[a-z]|[a-z] ?[-+]|[-+] ?[a-z]|\d:\d|, ?-|\d, |[(\[].*,.*[)\]]")

# Only the last formulas can decide, and reading no more keeps a long response quick.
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
BARE_LIST = re.compile(r"-?\d+(?:,-?\d+)+")
_OPENING_MARKS = re.compile(r"[*_\"' ]*")
_WORD = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{2}")


def _normalised(text: str) -> str:
    text = " ".join(text.split())
    for pattern, plain in _RESPELLINGS:
        text = pattern.sub(plain, text)
    return " ".join(text.split()).removesuffix(".")


def is_expression(text: str) -> bool:
    """Whether a text is mathematics from end to end, and no plain number, word or date."""
    if len(text) > _LONGEST or parse_number(text):
        return False
    formula = _normalised(text)
    if not formula or _PLAIN_WORD.search(_COMMAND.sub("1", formula)):
        return False
    return bool(_MATHEMATICAL.search(formula) or _MATHEMATICAL.search(text))


def canonical(text: str) -> str | None:
    """A plain number as `parse_number` writes it, or else the formula in one spelling."""
    if len(text) > _LONGEST:
        return None
    formula = _last_side(_normalised(text))
    number = parse_number(text) or parse_number(re.sub(r"\A\\text\{(.*)\}\Z", r"\1", formula))
    formula = _SPACE.sub(lambda space: space[1] or "", formula)
    return number or parse_number(formula) or formula or None


def evaluated(value: str) -> str:
    """The number that arithmetic such as 2^5 comes to. Any other value stays as it is."""
    if parse_number(value) or not _ARITHMETIC.fullmatch(value):
        return value
    result = rational_value(value)
    return written(Fraction(result)) if result and len(result) <= _LONGEST // 2 else value


def equal_in_value(gold: str, answer: str) -> bool:
    """Whether two values, as `canonical` spells them, are equal. Plain numbers need no math-verify."""
    if gold == answer:
        return True
    if parse_number(gold) and parse_number(answer):
        return parse_number(gold) == parse_number(answer)
    if parse_number(gold) and BARE_LIST.fullmatch(answer):  # so its comma was a decimal point
        return parse_number(gold) == parse_number(answer.replace(",", "."))
    if "=" in gold and "=" not in answer:  # math-verify would take 1 for x + y = 1
        return False
    if "=" in answer and "=" not in gold:  # p + q = 13 gives its value
        return "," not in answer and equal_in_value(gold, canonical(answer.rpartition("=")[2]) or "")
    return max(len(gold), len(answer)) <= _LONGEST and equivalent(gold, answer)


def _last_side(formula: str) -> str:
    """The last side of "x = 5", "3 + 4 = 7" or a chain. "x + y = 1" stays whole, as it may be the answer itself."""
    first, *others = [side.strip() for side in formula.split("=")]
    is_worked_out = len(others) > 1 or first.isalpha() or not re.search("[a-z]", _COMMAND.sub("", first))
    if others and "," not in formula and is_worked_out:
        return others[-1]
    return formula


def find_values(text: str, announced: list[Announcement]) -> list[Answer]:
    """The numbers and formulas in a solution. A formula is one value, so that no part is taken for the whole."""
    spans = [span for span in boxes(text)[-_MOST_FORMULAS:] if not _is_number_and_words(text, span)]
    in_words = []
    for announcement in announced:
        marks = _OPENING_MARKS.match(text, announcement.start)
        start = marks.end() if marks else announcement.start
        if formula := _announced_formula(text, start, announcement.end):
            spans.append(formula)
        elif number := number_in_words(text, start):
            in_words.append(number)
    if _SYMBOLIC.search(text):
        formulas = [match.span() for match in _FORMULA.finditer(text) if _SYMBOLIC.search(match[0])]
        spans += formulas[-_MOST_FORMULAS:]

    values = [Answer(value, start, end) for start, end in spans if (value := canonical(text[start:end]))]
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
    if end - start > _LONGEST or "\\boxed" in rest:
        return None
    return (start, end) if is_expression(rest) or _SUM.fullmatch(rest) or BARE_LIST.fullmatch(rest) else None
