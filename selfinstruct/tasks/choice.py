"""Multiple choice. Each item has its own options, and a label is an option's letter.

Where the right text is listed twice, the label holds both letters: "A/C".
"""

import re
import string
from collections.abc import Sequence

from selfinstruct.core.text import label_key
from selfinstruct.core.types import Answer, Example
from selfinstruct.tasks.answers.choices import ChoiceResponse, find_letters
from selfinstruct.tasks.answers.labels import last_word
from selfinstruct.tasks.answers.stated import committed
from selfinstruct.tasks.base import NO_LABEL, Task

LETTERS = string.ascii_uppercase
_LETTERED = re.compile(r"(?:(?:option|choice) )?[(\[]?(?P<letter>[a-z])(?:[.):\]] ?(?P<text>.*))?", re.DOTALL)


class Choice(Task):
    template = "choice.jinja"
    has_working = True
    explicit_first = True

    def read_label(self, text: str, options: Sequence[str]) -> str | None:
        letters = self._letters_of(text, dict(zip(LETTERS, options, strict=False)))
        if letters:
            return "/".join(letters)
        if label_key(text) in NO_LABEL:
            return None
        raise ValueError(
            f"Write the letter or the text of one of the {len(options)} options. "
            "If it is an option's number, set `task.first_option` to 0 or 1."
        )

    def _letters_of(self, text: str, options: dict[str, str]) -> list[str]:
        """The options that a cell names: by number, by letter, by text, or as in "B) basalt"."""
        key = label_key(text)
        first = self.spec.first_option
        if first is not None and key.isdecimal():
            return [letter for number, letter in enumerate(options, first) if str(number) == (key.lstrip("0") or "0")]
        letter = key.strip("(). ").upper()
        if letter in options:
            return [letter]
        by_text = [letter for letter, option in options.items() if label_key(option) == key]
        if by_text:  # "CO" and "Co" are two options, where the cell is one of them
            return [letter for letter in by_text if options[letter] == text] or by_text
        lettered = _LETTERED.fullmatch(key)
        if not lettered or lettered["letter"].upper() not in options:
            return []
        letter = lettered["letter"].upper()
        agrees = not lettered["text"] or label_key(lettered["text"]) == label_key(options[letter])
        return [letter] if agrees else []

    def shown_label(self, label: str) -> str:
        return label.partition("/")[0]

    def is_right(self, answer: str, label: str) -> bool:
        return answer in label.split("/")

    def stated(self, text: str, options: Sequence[str], explicit_only: bool = False) -> Answer | None:
        lettered = dict(zip(LETTERS, options, strict=False))
        answer = committed(text, ChoiceResponse(text, lettered).claims(), explicit_only)
        return answer if answer and answer.label in lettered else None

    def last_word(self, text: str, options: Sequence[str]) -> str | None:
        return last_word(text, [letter for letter in find_letters(text) if letter.label in LETTERS[: len(options)]])

    def wrong_labels(self, example: Example) -> Sequence[str]:
        return [letter for letter in LETTERS[: len(example.options)] if not self.is_right(letter, example.label)]
