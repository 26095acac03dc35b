"""Multiple choice. Each item has its own options, and a label is an option's letter."""

import re
import string
from collections.abc import Sequence
from functools import lru_cache

from selfinstruct.core.types import Answer, Example
from selfinstruct.tasks.answers.labels import LabelFinder, last_word
from selfinstruct.tasks.base import NO_LABEL, Task
from selfinstruct.tasks.classification import label_key, stated_label

LETTERS = string.ascii_uppercase
_LETTER = re.compile(
    r"(?<![\w'’-])[A-Z](?![\w'’-])|(?<=\()[a-z](?=\))|(?:(?<=answer is )|(?<=nswer: )|\A)[a-z](?=\.?\s*\Z)"
)
# "A dog" and "I think" are words; "A because" and "A is right" are letters.
_WORD_FOLLOWS = re.compile(r" (?!(?:because|since|is|or|and|as)\b)[a-z\d]")


@lru_cache(maxsize=4096)
def _option_finder(options: tuple[str, ...]) -> LabelFinder:
    return LabelFinder(
        {letter: [text] for letter, text in zip(LETTERS, options, strict=False) if not text.isalpha() or text[1:]}
    )


def _letters(text: str, options: Sequence[str]) -> list[Answer]:
    return [
        Answer(match[0].upper(), *match.span())
        for match in _LETTER.finditer(text)
        if match[0].upper() in LETTERS[: len(options)]
        and not (match[0] in "AI" and _WORD_FOLLOWS.match(text, match.end()))
    ]


class Choice(Task):
    template = "choice.jinja"

    def read_label(self, text: str, options: Sequence[str]) -> str | None:
        key, first = label_key(text), self.spec.first_option
        if first is not None and key.isdecimal():
            matches = [int(key) - first]
        elif len(letter := key.strip("(). ").upper()) == 1 and letter in LETTERS[: len(options)]:
            matches = [LETTERS.index(letter)]
        else:
            matches = [index for index, option in enumerate(options) if label_key(option) == key]
        if len(matches) == 1 and 0 <= matches[0] < len(options):
            return LETTERS[matches[0]]
        if key in NO_LABEL:
            return None
        raise ValueError(
            f"Write the letter or the text of one of the {len(options)} options. "
            "If it is an option's number, set `task.first_option` to 0 or 1."
        )

    def stated(self, text: str, options: Sequence[str], explicit_only: bool = False) -> Answer | None:
        letters = _letters(text, options)
        if answer := stated_label(text, letters, explicit_only=True):
            return answer
        mentions = sorted([*letters, *_option_finder(tuple(options))(text)], key=lambda mention: mention.start)
        return stated_label(text, mentions, explicit_only)

    def last_word(self, text: str, options: Sequence[str]) -> str | None:
        return last_word(text, _letters(text, options))

    def wrong_labels(self, example: Example) -> Sequence[str]:
        return [letter for letter in LETTERS[: len(example.options)] if letter != example.label]
