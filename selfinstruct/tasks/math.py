"""Problems with a number or an expression for an answer. A label in GSM8K: "... <<2+1=3>>3 bolts\\n#### 3"."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import ClassVar

from selfinstruct.core.types import Answer, Example
from selfinstruct.tasks.answers.expressions import canonical, equal_in_value, evaluated, find_values, is_expression
from selfinstruct.tasks.answers.numbers import find_numbers, in_english_notation, parse_number
from selfinstruct.tasks.answers.sentences import (
    Announcement,
    announcements,
    blanked,
    boxes,
    declines,
    has_words,
    sentence_end,
    sentence_start,
)
from selfinstruct.tasks.answers.stated import Claim, Force, claims, committed
from selfinstruct.tasks.base import Task

_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
_IN_LATEX = re.compile(r"-?\\\$.+|.+\\%|-?[\dA-F]+_\{?\d+\}?")  # \$41, 10\% and 52_8

_MARKER = re.compile(r"(?:#### ?|(?:^|\n)A: ?)[ $€£*]{0,4}\Z")
_BOLD = re.compile(r"\*\*[ $€£]{0,2}\Z")
_STEP = re.compile(r"[.)]\** \S")  # after the number of a step, as in "**2.** Add"
_NOTHING_YET = re.compile(r"(?:\banswer(?: is)?:?|[=+/-]|[^*]\*)[\s$]*\Z", re.IGNORECASE)
_NO_VALUE = re.compile(r"\W*(?:unknown|undefined|none|n/a|no (?:solution|answer)|not (?:possible|known|given))\b", re.I)

_UNIT = r"(?:%|(?: ?[a-zA-Z/]{1,20}){0,2}?)(?: \([^()\n]{1,30}\))?"
_OPERAND = r"[ ($€£]{0,4}\d[\d.,]{0,20}\)?"
_WORKING = re.compile(rf"(?:(?:{_UNIT} ?[-+*/x×÷]{_OPERAND}){{1,12}}{_UNIT})? ?[=≈][ $€£*]{{0,4}}")
_EQUALS = re.compile(r"(?:[=≈]|\\approx)[ \\$€£*]{0,5}\Z")
_ABOUT = r"(?: (?:about|approximately|exactly|only|just))? [\\$€£*]{0,4}\Z"
_COPULA = re.compile(rf"\b(?:is|are|was|were|be|equals){_ABOUT}")
_PREPOSITION = re.compile(
    rf"\b(?:after|in|for|over|per|on|from|during|across|among|within|the|all|each|every|than){_ABOUT}", re.I
)
_OF = re.compile(rf"\b(?:of|with|at|by|to){_ABOUT}", re.IGNORECASE)
_PREMISE = re.compile(r"\W*(?:(?:so|thus|therefore),? )?(?:since|if|because|given|with|after|when|as)\b.*?, ", re.I)
_ASIDE = re.compile(r"(?<!\\)\([^()]*\)|(?:,? (?:because|since|if|when)|, which is)\b.*")
_CONFIDENCE = re.compile(
    r"\b(?:confidence|certainty)(?: level| score)?[*:= ]{1,6}(?:is )?[\d.]+(?:/\d+)?"
    r"|\b[\d.]{1,5} ?% (?:sure|certain|confiden)",
    re.IGNORECASE,
)
# What follows a sentence's subject, as in "48 has 10 divisors" or "5 pens cost $10".
_IS_SUBJECT = re.compile(
    r"\$? (?:has|contains|equals|gives|leaves|divided by|times|plus|minus|mod\w*|squared|can be)\b"
    r"|%? of \$?\d[\d.,]* is\b"
    r"|(?: [a-z]+){0,2} (?:costs?|weighs?|takes?|equals?|is equal to) \$?\d| is \$?\d"
)
_CHECK = re.compile(
    r"(?:^|(?<=[.!] ))[ *#(]{0,5}(?:(?:to|let['’]s|let|me|us|I|we|can|will|as a|now|quick|sanity|double)[ -]){0,4}"
    r"(?:(?:check|verif|confirm|validat|proof)\w*(?: it| this| of)?"
    r"|(?:plug|substitut|test)\w*(?: in| back)?(?= \w+ answer))"
    r"(?: (?:the|our|my|this) (?:answer|result|solution|work))?(?:\**(?:[:,.]|$)| by\b)",
    re.IGNORECASE | re.MULTILINE,
)
_CONCLUDES = re.compile(r"(?m)(?:^|[.!] )\W{0,3}(?:So|Therefore|Thus|Hence|Wait|But)\b.{0,200}\d")
_DIVISION = re.compile(
    r"(?:\d[\d,]*+\$? (?:is )?divided by|\b[Dd]ivid\w+ (?:\$?\d[\d,]*+\$? )?by|\bmod(?:ulo)?) \$?\d++"
)
_SURELY_A_DECIMAL = re.compile(r"-?(?:0,\d+|\d+,[2-9]0|\d+,0\d)")


class Math(Task):
    template = "math.jinja"
    has_working = True
    explicit_first = True
    default_inputs = ("question",)
    synonyms: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "question": ("problem",),
        "label": ("answer",),
        "rationale": ("solution", "explanation"),
    }

    def read_label(self, text: str, options: Sequence[str]) -> str | None:
        if text in ("", "-"):
            return None
        answer = text.rpartition("####")[2].strip()
        boxed = boxes(answer)
        if boxed:
            answer = answer[slice(*boxed[-1])]
        value = parse_number(answer)
        if value is None and (boxed or is_expression(answer) or _IN_LATEX.fullmatch(answer)):
            value = canonical(answer)
        if value is None:
            raise ValueError(
                "Write a number such as 1250 or 0.5, an expression such as 3\\sqrt{2}, "
                "or a solution that ends in '#### NUMBER'. Answers in words need `kind: text`."
            )
        return evaluated(value)

    def is_right(self, answer: str, label: str) -> bool:
        return equal_in_value(label, answer)

    def same_answer(self, first: str, second: str) -> bool:
        # Both ways round, since math-verify is more lenient with an answer than with a gold label.
        return equal_in_value(first, second) and equal_in_value(second, first)

    def rationale_in_label(self, text: str) -> str | None:
        boxed = boxes(text)
        if boxed and "####" not in text:  # a whole solution, as in MATH
            start, end = boxed[-1]
            return text if " " in (text[:start] + text[end:]).strip() else None
        return _CALCULATOR_NOTE.sub("", text.rpartition("####")[0]).strip() or None

    def stated(self, text: str, options: Sequence[str], explicit_only: bool = False) -> Answer | None:
        answer = _stated_result(_without_check(text), explicit_only)
        if answer and _SURELY_A_DECIMAL.fullmatch(answer.label):
            return Answer(parse_number(answer.label.replace(",", ".")) or answer.label, answer.start, answer.end)
        return answer and Answer(evaluated(answer.label), answer.start, answer.end)

    def normalised(self, text: str) -> str:
        return in_english_notation(blanked(_CONFIDENCE, super().normalised(text)))

    def read_value(self, value: str, options: Sequence[str]) -> Answer | None:
        is_formula = is_expression(value) and not boxes(value)
        return self._framed(r"\boxed{%s}" if is_formula else "Final answer: %s", value, options)

    def last_word(self, text: str, options: Sequence[str]) -> str | None:
        numbers = find_numbers(text)
        return numbers[-1].label if numbers else None

    def wrong_labels(self, example: Example) -> Sequence[str]:
        """Whole numbers of a like size and the same sign, so that a wrong label is not plainly absurd."""
        if parse_number(example.label) is None:
            return ()  # an expression has no neighbours
        right = Fraction(example.label)
        step = max(1, abs(int(right)) // 10)
        near = (int(right) + step * distance for distance in range(-9, 10))
        return [str(number) for number in near if number != right and (number >= 0 or right < 0)]


def _without_check(text: str) -> str:
    """The text up to a check of its result, as in "x = 21. Check: 21 * 3 = 63", unless a new result follows."""
    check = _CHECK.search(text)
    if not check or not find_numbers(text[: check.start()]):
        return text
    rest = text[check.end() :]
    if announcements(rest) or boxes(rest) or "####" in rest or _CONCLUDES.search(rest):
        return text[: check.start()] + " " * len(check[0]) + rest
    return text[: check.start()]


def _stated_result(text: str, explicit_only: bool) -> Answer | None:
    """The last answer statement; else the last bold number; else the main number of the last sentence with one."""
    announced = announcements(text)
    values = find_values(text, announced)
    found = claims(text, _without_subject(text, values, announced))
    statements = [claim for claim in found if claim.force == Force.STATEMENT]
    marked = [value for value in values if _stands_after(_MARKER, value, text)]
    last_statement = statements[-1].answer.start if statements else -1
    last_marked = marked[-1].start if marked else -1

    # An answer's sentence whose value, if it has one, does not come first.
    if announced and announced[-1].start > max(last_statement, last_marked):
        sentence = announced[-1]
        if _gives_up(text, sentence) and (sentence.is_final or not statements):
            return None
        inside = [claim for claim in found if sentence.start <= claim.answer.start < sentence.end]
        if inside and sentence.is_final:
            return _announced_value(text, sentence, inside)
    if marked and last_marked >= last_statement:
        return marked[-1]
    statement = committed(text, statements)
    if statement:
        return _worked_out(text, statement, values)
    if any(not statement.denied for statement in statements):  # it hedged, or took its answer back
        return None
    if values and _opens_alone(values[0], text) and not (explicit_only and len(values) > 1):
        return values[0]
    return None if explicit_only else _unannounced_value(text, found)


def _unannounced_value(text: str, found: list[Claim]) -> Answer | None:
    if not found or _NOTHING_YET.search(text[-20:]):
        return None
    bold = [claim for claim in found if _stands_after(_BOLD, claim.answer, text)]
    last = (bold or found)[-1]
    if last.hedged or (last.denied and last.force > Force.MENTION):
        return None
    start = sentence_start(text, last.answer.start)
    if _ends_by_declining(text, start, last.answer):
        return None
    if bold:
        return last.answer
    main = _outside_asides(text, start, [claim.answer for claim in found if claim.answer.start >= start])
    plain = [value for value in main if not _follows(_PREPOSITION, value, text)]
    return (plain or main)[-1]


def _opens_alone(value: Answer, text: str) -> bool:
    """Whether a value is all of the text, or its first line and then explained."""
    line, _, rest = text[value.end :].partition("\n")
    is_explained = re.match(r"[\s*#]*(?:Explanation|Reason|Because|Here|\w+[*]{0,2}:)", rest)
    return not has_words(text, 0, value.start) and not has_words(line) and bool(is_explained or not has_words(rest))


def _without_subject(text: str, values: list[Answer], announced: list[Announcement]) -> list[Answer]:
    """Leave out a number that opens the answer's sentence only to be spoken of."""
    if not (announced and announced[-1].is_final):
        return values
    inside = [value for value in values if announced[-1].start <= value.start < announced[-1].end]
    is_subject = len(inside) > 1 and _IS_SUBJECT.match(text, inside[0].end)
    return [value for value in values if value != inside[0]] if is_subject else values


def _follows(lead: re.Pattern[str], value: Answer, text: str) -> bool:
    return bool(lead.search(text, max(0, value.start - 30), value.start))


def _stands_after(mark: re.Pattern[str], value: Answer, text: str) -> bool:
    return bool(mark.search(text, max(0, value.start - 10), value.start)) and not _STEP.match(text, value.end)


def _gives_up(text: str, announcement: Announcement) -> bool:
    return bool(_NO_VALUE.match(text, announcement.start)) or declines(text[announcement.start : announcement.end])


def _ends_by_declining(text: str, sentence: int, value: Answer) -> bool:
    """Whether the text says that it cannot answer, after its last value or as that value's sentence opens."""
    goes_on_anyway = re.search(r"\b(?:but|so|assuming)\b", text[sentence : value.start])
    return declines(text[value.end if goes_on_anyway else sentence :])


def _announced_value(text: str, announcement: Announcement, inside: list[Claim]) -> Answer | None:
    """The value that an answer's sentence is about: 30 in "Final answer: she saves 30 dollars over 6 weeks"."""
    main = _outside_asides(text, announcement.start, [claim.answer for claim in inside])
    results = [value for value in main if _follows(_EQUALS, value, text)]
    chosen = results[-1] if results else min(main, key=lambda value: _rank(value, text))
    is_hedged = any(claim.hedged and claim.answer == chosen for claim in inside)
    return None if is_hedged else chosen


def _rank(value: Answer, text: str) -> int:
    """The lower, the likelier that a value is the sentence's point."""
    for rank, lead in ((0, _BOLD), (1, _COPULA), (3, _OF), (4, _PREPOSITION)):
        if _follows(lead, value, text):
            return rank
    return 2


def _outside_asides(text: str, start: int, values: list[Answer]) -> list[Answer]:
    """A sentence's values, but for those in brackets, an opening premise or a closing reason. All, if none is left."""
    end = sentence_end(text, values[-1].start)
    premise = _PREMISE.match(text, start, end)
    main_start = premise.end() if premise else start
    asides = [range(start, main_start), *(range(*aside.span()) for aside in _ASIDE.finditer(text, main_start, end))]
    asides += [range(*division.span()) for division in _DIVISION.finditer(text, start, end)]
    main = [value for value in values if not any(value.start in aside for aside in asides)]
    last = values[-1]
    ends_in_a_sum = _follows(_EQUALS, last, text) and ")" not in text[last.end : end]
    return [*main, last] if ends_in_a_sum else main or values


def _worked_out(text: str, answer: Answer, values: list[Answer]) -> Answer:
    """The result, where the statement is a sum: "the answer is 3 apples + 4 pears = 7"."""
    starts = {value.start: value for value in values}
    while (working := _WORKING.match(text, answer.end)) and working.end() in starts:
        answer = starts[working.end()]
    return answer
