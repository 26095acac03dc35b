r"""Answers such as `3\sqrt{2}`, `x^2 + 1` or `(3, \frac{\pi}{2})`: one spelling for each, and equality by value."""

import cmath
import re
from fractions import Fraction

from selfinstruct.tasks.answers.arithmetic import evaluate
from selfinstruct.tasks.answers.numbers import GROUP_MARK, parse_number, written

LONGEST = 200  # characters
_WORDS = r"\\(?:text|mbox|mathrm)\w{0,2} ?"
_UNIT_IN_WORDS = rf"{_WORDS}\{{(?! ?(?:or|and|to|\w+illion)\b)[^{{}}]*\}}(?:\^\{{?\d\}}?)? *"
# Each pattern in turn gives way to its plainer form.
_RESPELLINGS = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\\?[$€£%]|\\[()\[\]]|\\(?:left|right|displaystyle)(?![a-z])|\*\*(?!\d)|\A\*\*|\^ ?\{?\\circ\}?|°", ""),
        (rf"(?<=\d)(?!,\d{{3}}[)\]]){GROUP_MARK}(?=\d{{3}}(?!\d))", ""),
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
_COMMAND = re.compile(r"\\(?:text|begin|end)\{[^{}]*\}|\\[a-zA-Z]+")
_PLAIN_WORD = re.compile(r"[^\W\d_]{3}|(?:\A|[\d)}] )[a-zA-Z]{2}\b(?![\^_(])|\d[a-zA-Z]{2}\Z|[^\x20-\x7e]|[?\"#@]")
_MATHEMATICAL = re.compile(r"\\[a-zA-Z]|[\^=]|\d!|\d[a-z]|[a-z] ?[-+]|[-+] ?[a-z]|\d:\d|, ?-|\d, |[(\[].*,.*[)\]]")
_PARTS = re.compile(r"(,|=|\\cup|\\\\|&|\\(?:begin|end)\{\w+\})")


def _respelt(text: str) -> str:
    text = " ".join(text.split())
    for pattern, plain in _RESPELLINGS:
        text = pattern.sub(plain, text)
    return " ".join(text.split()).removesuffix(".")


def is_expression(text: str) -> bool:
    """Whether a text is mathematics from end to end, and no plain number, word or date."""
    if len(text) > LONGEST or parse_number(text):
        return False
    formula = _respelt(text)
    if not formula or _PLAIN_WORD.search(_COMMAND.sub("1", formula)):
        return False
    return bool(_MATHEMATICAL.search(formula) or _MATHEMATICAL.search(text))


def canonical(text: str) -> str | None:
    """A number where the value is rational, and else the formula in one spelling."""
    if len(text) > LONGEST:
        return None
    formula = _result(_respelt(text))
    number = parse_number(re.sub(r"\A\\text\{(.*)\}\Z", r"\1", formula))
    if number:
        return number
    formula = _SPACE.sub(lambda space: space[1] or "", formula)
    value = evaluate(formula)
    return written(value) if isinstance(value, Fraction) else formula or None


def _result(formula: str) -> str:
    """The last side of "x = 5" or "3 + 4 = 7". An equation such as "x + y = 1" stays whole."""
    first, *others = [side.strip() for side in formula.split("=")]
    if others and "," not in formula and (first.isalpha() or not re.search("[a-z]", _COMMAND.sub("", first))):
        return others[-1]
    return formula


def equal_in_value(first: str, second: str) -> bool:
    """Whether two canonical answers are the same, part by part where they are tuples, intervals or matrices."""
    if first == second:
        return True
    if max(len(first), len(second)) > LONGEST:
        return False
    parts, others = _PARTS.split(first), _PARTS.split(second)
    if len(parts) == 1 == len(others):
        return _same_value(first, second)
    if _is_bare_list(first) and _is_bare_list(second):  # solutions, which have no order
        return len(parts) == len(others) and _all_found(parts, others) and _all_found(others, parts)
    if first[0] in "([" or second[0] in "([":
        if (first[0], first[-1]) != (second[0], second[-1]):
            return False
        parts, others = _PARTS.split(first[1:-1]), _PARTS.split(second[1:-1])
    return len(parts) == len(others) and all(map(_same_value, parts, others))


def _is_bare_list(formula: str) -> bool:
    return formula[0] not in "([" and set(_PARTS.findall(formula)) == {","}


def _all_found(parts: list[str], others: list[str]) -> bool:
    return all(any(_same_value(part, other) for other in others) for part in parts)


def _same_value(first: str, second: str) -> bool:
    if _plain(first) == _plain(second):
        return True
    for point in range(3):
        one, other = evaluate(first, point), evaluate(second, point)
        if one is None or other is None:
            return False
        if isinstance(one, Fraction) and isinstance(other, Fraction):
            return one == other
        if not _is_close(one, other):
            return False
    return True


def _plain(formula: str) -> str:
    r"""A word without its `\text`."""
    word = re.fullmatch(r"\\text\{[ (]*([^{}]*?)[ )]*\}|([A-Za-z]{3,})", formula)
    return (word[1] or word[2] or "").lower() if word else formula


def _is_close(one: Fraction | complex, other: Fraction | complex) -> bool:
    try:
        return cmath.isclose(one, other, rel_tol=1e-12, abs_tol=1e-14)
    except OverflowError:
        return False
