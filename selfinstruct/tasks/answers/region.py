"""The part of a response that speaks of this item: after any thinking, before any run-on."""

import itertools
import re
from collections.abc import Callable, Sequence

_THINKING_TAG = re.compile(r"<(/?)(?:think|thinking|thought)>|\[(/?)THINK\]", re.IGNORECASE)
_NEW_TURN = r"^[ \t]*#{2,4} ?(?:Instruction|Input)\b|<\|(?:im_start|user|endoftext)\|>|\[INST\]|^(?:User|Human|USER):"
# An invented example has its response's heading right below its fields.
_CUE = re.compile(r"\bResponse[*_ ]{0,3}:|^[*_ ]{0,3}(?i:(?:\w+ )?answer|label|reasonings?|rationale)[*_ ]{0,3}:", re.M)
_LEAD_IN = re.compile(
    r"\W*+(?:(?:let|sure|ok|okay|here|given|consider|to|first|(?:i|we) (?:will|need|must|am|are))\b"
    r"|(?:the|my|our) (?:task|objective|goal)\b)",
    re.IGNORECASE,
)
_MOST_ECHOES = 4


def after_thinking(text: str) -> tuple[int, int]:
    """The span that follows the last thinking block. A block that never closes takes the rest."""
    start, end = 0, len(text)
    before = None
    for tag in _THINKING_TAG.finditer(text):
        if tag[1] or tag[2]:
            before = before or (start, end)
            start, end = tag.end(), len(text)
        else:
            end = min(end, tag.start())
    if before and before[1] < len(text) and not text[start:end].strip():  # it answered first, and mused after
        return before
    return start, end


def is_thinking(text: str) -> bool:
    tags = list(_THINKING_TAG.finditer(text))
    return bool(tags) and not (tags[-1][1] or tags[-1][2])


class RunOnFinder:
    """Tells an invented next example from an echo of this one."""

    def __init__(self, headings: Sequence[str]) -> None:
        first = re.escape(headings[0])
        heading = (
            rf"(?:^[ \t>#*_\-\d.)]{{0,8}}(?i:{first})|(?<=[.!?。\"*] ){first}|(?<=[.!?。]){first})[*_ ]{{0,3}}\d?[:：]"
        )
        self.boundary = re.compile(rf"(?:^|(?![a-z ]))(?:(?P<turn>{_NEW_TURN})|{heading}|^Q:)", re.MULTILINE)
        names = "|".join(map(re.escape, headings))
        self.echo = re.compile(rf"^[ \t>#*_\-]{{0,8}}(?:{names})[*_ ]{{0,3}}[:：].*\n", re.I | re.MULTILINE)

    def find(self, text: str, has_answer: Callable[[str], bool]) -> int | None:
        boundaries = list(itertools.islice(self.boundary.finditer(text), _MOST_ECHOES + 1))
        for boundary in boundaries[:_MOST_ECHOES]:
            before = text[: boundary.start()].strip()
            if not before.strip("#*_:- ") or before.lower() == "response:":
                continue
            if has_answer(before):
                return boundary.start()
            if before.endswith(":") or (_LEAD_IN.match(before) and before[-1] in ".!*"):
                continue
            whole_example = _CUE.search(text[boundary.end() :].partition("\n\n")[0])
            if boundary["turn"] or whole_example or before.startswith("Because"):
                return boundary.start()
        return boundaries[-1].start() if len(boundaries) > _MOST_ECHOES else None

    def without_echo(self, text: str) -> str:
        """Blank the lines that repeat the item, whose words are not the model's own."""
        return self.echo.sub(lambda line: " " * (len(line[0]) - 1) + "\n", text)
