"""Word problems with a number for an answer, as in GSM8K: "... <<2+1=3>>3 bolts\\n#### 3"."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import ClassVar

from selfinstruct.core.types import Answer, Example
from selfinstruct.tasks.answers.numbers import find_numbers, parse_number, stated_number
from selfinstruct.tasks.base import Task

_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")


class Math(Task):
    template = "math.jinja"
    default_inputs = ("question",)
    synonyms: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "question": ("problem",),
        "label": ("answer",),
        "rationale": ("solution", "explanation"),
    }

    def read_label(self, text: str, options: Sequence[str]) -> str | None:
        if text in ("", "-"):
            return None
        number = parse_number(text.rpartition("####")[2].strip())
        if number is None:
            raise ValueError("Write a number such as 1250 or 0.5, or a solution that ends in '#### NUMBER'.")
        return number

    def rationale_in_label(self, text: str) -> str | None:
        return _CALCULATOR_NOTE.sub("", text.rpartition("####")[0]).strip() or None

    def stated(self, text: str, options: Sequence[str], explicit_only: bool = False) -> Answer | None:
        return stated_number(text, explicit_only)

    def last_word(self, text: str, options: Sequence[str]) -> str | None:
        numbers = find_numbers(text)
        return numbers[-1].label if numbers else None

    def wrong_labels(self, example: Example) -> Sequence[str]:
        """Whole numbers of a like size and the same sign, so that a wrong label is not plainly absurd."""
        right = Fraction(example.label)
        step = max(1, abs(int(right)) // 10)
        near = (int(right) + step * distance for distance in range(-9, 10))
        return [str(number) for number in near if number != right and (number >= 0 or right < 0)]
