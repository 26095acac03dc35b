"""The reasoning that stands before a response's answer, and the places where it can be cut or spoilt."""

import itertools
import re
from dataclasses import dataclass

from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Example
from selfinstruct.prompting.helper_checks import ANSWER_LEAD
from selfinstruct.tasks.answers.spans import thinking_span
from selfinstruct.tasks.base import Context, Task

Span = tuple[int, int]

_WORD = re.compile(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+")  # Chinese and Japanese count by the character
# The number of a step, as in "2. Add them", ends no sentence.
_SENTENCE = re.compile(r"(?:\d{1,2}\. )?\S.*?(?:[.!?][\"'”’)*]*(?=\s|\Z)|[。！？]|(?=\s*?\n)|\Z)")
_BECAUSE = re.compile(r"(?:Because|Since|As) ")
_FEWEST_WORDS = 3
_FEWEST_SENTENCES = 4  # with fewer, reasoning is cut between words


@dataclass(frozen=True)
class Reasoning:
    """A response begins with `opening + text`. Where the text is thinking, `closing` ends that."""

    opening: str
    text: str
    closing: str = ""
    lead: str = ""  # the response's own words from the text to its answer, if they say no more than ", the answer is"

    def before_answer(self, text: str, usual_lead: str) -> str:
        """A changed text, with the words after which only the answer can follow."""
        text = text.rstrip()
        if not text:
            return self.closing + usual_lead
        if self.lead.startswith(","):
            return text.rstrip(".,") + self.lead
        has_lines = "\n" in self.text
        stop = "." if text[-1].isalnum() and not has_lines else ""
        return text + stop + (self.lead or (self.closing or ("\n" if has_lines else " ")) + usual_lead)

    def cut(self, share: float) -> str:
        """About this share of the text."""
        sentences = _spans(_SENTENCE, self.text)
        parts = sentences if len(sentences) >= _FEWEST_SENTENCES else _spans(_WORD, self.text)
        kept = int(share * len(parts))
        return self.text[: parts[kept - 1][1]] if kept else ""

    def step(self) -> Span:
        """A sentence to spoil. One with a calculation comes first, and a heading last."""

        def order(span: Span) -> tuple[bool, bool, int]:
            sentence = self.text[slice(*span)]
            is_heading = sentence.rstrip("*").endswith(":") or not _has_words(sentence)
            return is_heading, "=" not in sentence, stable_hash("mistake", self.text, span)

        return self._without_because(*min(_spans(_SENTENCE, self.text), key=order))

    def whole(self) -> Span:
        return self._without_because(0, len(self.text))

    def _without_because(self, start: int, end: int) -> Span:
        """In "Because X, the answer is Y", a helper gets X, which can stand as a sentence."""
        because = _BECAUSE.match(self.text, start)
        return (because.end() if because and self.text[end - 1] not in ".!?" else start), end


def reasoning_of(response: str, answer_start: int, item: Example, task: Task) -> Reasoning | None:
    """A response's thinking, or else what it writes before it first states an answer. None if that is too little."""
    start, end = thinking_span(response[:answer_start])
    closing = response[end : task.own_span(response, item.options, Context.of(item))[0]]
    if not response[start:end].strip():
        start = min(answer_start, task.own_span(response, item.options, Context.of(item))[0])
        end = start + _statement_start(response[start:answer_start])
        closing = ""
    text = response[start:end]
    while (stated := statement_in(text, item, task)) is not None:
        text = text[: _statement_start(text[:stated])]
    start += len(text) - len(text.lstrip())
    text = text.strip()
    if not _has_words(text):
        return None
    if closing:
        return Reasoning(response[:start], text, closing=f"\n{closing.strip()}\n\n")
    lead = response[start + len(text) : answer_start].rstrip()
    return Reasoning(response[:start], text, lead=lead if ANSWER_LEAD.match(lead.lstrip()) else "")


def statement_in(text: str, item: Example, task: Task) -> int | None:
    """Where a text states an answer outright, as "the answer is 5" does."""
    answer = task.stated(task.normalised(text), item.options, explicit_only=True)
    return answer.start if answer and answer.start < len(text) else None


def _statement_start(before_answer: str) -> int:
    """Where the words that lead up to an answer begin."""
    sentence = max(itertools.chain([0], (start for start, _ in _spans(_SENTENCE, before_answer + "x"))))
    lead = ANSWER_LEAD.search(before_answer.rstrip("*$( "), sentence)
    if lead:
        return lead.start()
    has_clause = _BECAUSE.match(before_answer, sentence) and ", " in before_answer[sentence:]
    return before_answer.rindex(", ") if has_clause else sentence


def _spans(pattern: re.Pattern[str], text: str) -> list[Span]:
    return [match.span() for match in pattern.finditer(text)]


def _has_words(text: str) -> bool:
    return len(_WORD.findall(text)) >= _FEWEST_WORDS
