"""A text task with a rubric. The answer is a whole reply, which only a grader can score."""

import re
from collections.abc import Sequence

from selfinstruct.core.types import Answer
from selfinstruct.tasks.text import FreeText

_FINAL = re.compile(r"^\W{0,4}final answer\W{0,2}:\**", re.IGNORECASE | re.MULTILINE)


class Reply(FreeText):
    template = "reply.jinja"
    has_working = False
    explicit_first = False

    def stated(self, text: str, options: Sequence[str], explicit_only: bool = False) -> Answer | None:
        """What follows "Final answer:", or else the whole text."""
        start = max((mark.end() for mark in _FINAL.finditer(text)), default=0)
        reply = text[start:].strip()
        if not reply or (explicit_only and not start):
            return None
        start = text.index(reply, start)
        return Answer(reply, start, start + len(reply))

    def read_value(self, value: str, options: Sequence[str]) -> Answer | None:
        return self.stated(value, options)

    def last_word(self, text: str, options: Sequence[str]) -> str | None:
        answer = self.stated(text, options)
        return answer.label if answer else None
