"""Problems with a number or an expression for an answer. A label in GSM8K: "... <<2+1=3>>3 bolts\\n#### 3"."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import ClassVar

from selfinstruct.core.types import Answer, Example
from selfinstruct.tasks.answers.expressions import canonical, equal_in_value, is_expression
from selfinstruct.tasks.answers.markup import boxes
from selfinstruct.tasks.answers.numbers import find_numbers, parse_number
from selfinstruct.tasks.answers.results import stated_result
from selfinstruct.tasks.base import Task

_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")


class Math(Task):
    template = "math.jinja"
    has_working = True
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
        if value is None and (boxed or is_expression(answer)):
            value = canonical(answer)
        if value is None:
            raise ValueError(
                "Write a number such as 1250 or 0.5, an expression such as 3\\sqrt{2}, "
                "or a solution that ends in '#### NUMBER'. Answers in words need `kind: text`."
            )
        return value

    def is_right(self, answer: str | None, label: str) -> bool:
        return bool(answer and equal_in_value(answer, label))

    def rationale_in_label(self, text: str) -> str | None:
        boxed = boxes(text)
        if boxed and "####" not in text:  # a whole solution, as in MATH
            start, end = boxed[-1]
            return text if " " in (text[:start] + text[end:]).strip() else None
        return _CALCULATOR_NOTE.sub("", text.rpartition("####")[0]).strip() or None

    def stated(self, text: str, options: Sequence[str], explicit_only: bool = False) -> Answer | None:
        return stated_result(text, explicit_only)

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
