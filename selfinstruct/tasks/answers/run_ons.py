"""Find a run-on: another example, which a model invents or recites, beside or in place of its answer."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from selfinstruct.core.types import Prefix
from selfinstruct.tasks.answers.sentences import has_words

_NEW_TURN = r"^[ \t]*#{2,4} ?(?:Instruction|Input)\b|<\|(?:im_start|user|endoftext)\|>|\[INST\]|^(?:User|Human|USER):"
_QUESTION = (
    r"^Q:|^[ *#【]{0,5}(?:问题|题目|問題|質問|질문|문제|Frage|Pregunta|Pergunta|Domanda|Вопрос) ?\d{0,2}[*]{0,2}[:：】]"
)
# An invented example has its response's heading right below its fields.
_CUE = re.compile(r"\bResponse[*_ ]{0,3}:|^[*_ ]{0,3}(?i:(?:\w+ )?answer|label|reasonings?|rationale)[*_ ]{0,3}:", re.M)
_AS_DEMONSTRATED = re.compile(r"^(?:### )?Response:|^Because ", re.MULTILINE)
_LEAD_IN = re.compile(
    r"\W*+(?:(?:let|sure|ok|okay|here|given|consider|to|first|(?:i|we) (?:will|need|must|am|are))\b"
    r"|(?:the|my|our) (?:task|objective|goal)\b)",
    re.IGNORECASE,
)
_MOST_ECHOES = 4
_FIELD_OPENING = 200  # characters
_NGRAM = 4  # characters, as not every script has spaces
_LEAST_OVERLAP = 0.5  # an echo with a few words changed has over 0.8, and another example mostly under 0.3
_RETYPED_WORDS = 6  # so many of an instruction's first words show that it is being typed again
_FEWEST_RETYPED_WORDS = 3


def instructions_of(prefix: Prefix) -> tuple[str, ...]:
    """The first words of a prompt's opening paragraphs: its system message and its instruction."""
    asked = [turn.content for turn in prefix.turns[:2] if turn.role != "assistant"] + [prefix.text]
    paragraphs = [paragraph for text in asked for paragraph in text.split("\n\n", 2)[:2]][:3]
    lines = [paragraph.removeprefix("### Instruction:").strip().partition("\n")[0] for paragraph in paragraphs]
    # A line with a heading is an item or a response's form, and a short one could be anyone's.
    return tuple(
        " ".join(line.split()[:_RETYPED_WORDS])[:60]
        for line in lines
        if not re.match(r"\W*\w+(?: \w+)?\W*[:：]", line)
        and (len(line.split()) >= _FEWEST_RETYPED_WORDS or (len(line) > 8 and not line.isascii()))
    )


def may_hold_examples(text: str) -> bool:
    """An example has a heading, and so has its response."""
    return sum(map(text.count, ":：】")) > 1


def _is_echo(written: str, field: str) -> bool:
    """Whether a line is mostly taken from an item's field."""
    written = written.strip()[:_FIELD_OPENING].casefold()
    field = " ".join(field.casefold().split())
    ngrams = [written[start : start + _NGRAM] for start in range(len(written) - _NGRAM + 1)]
    return sum(ngram in field for ngram in ngrams) >= _LEAST_OVERLAP * len(ngrams)


class RunOnFinder:
    """Tells an invented next example from an echo of this one."""

    def __init__(self, headings: Sequence[str], instructions: Sequence[str]) -> None:
        first = re.escape(headings[0])
        heading = (
            rf"(?:^[ \t>#*_\-\d.)]{{0,8}}(?i:{first})|(?<=[.!?。\"*] ){first}|(?<=[.!?。]){first})[*_ ]{{0,3}}\d?[:：]"
        )
        retyped = "|".join(map(re.escape, instructions)) or "(?!)"
        instruction = rf"(?:^[ \t>#*_]{{0,8}}|(?<=[.!?。] ))(?:{retyped})"
        self.boundary = re.compile(
            rf"(?:^|(?![a-z ]))(?:(?P<turn>{_NEW_TURN})|(?P<instruction>{instruction})|{heading}|{_QUESTION})",
            re.MULTILINE,
        )
        self.retyped = re.compile(rf"{instruction}.*\n?", re.MULTILINE)
        self.fields = [re.compile(rf"^ ?{re.escape(name)}:(.*)", re.MULTILINE) for name in headings]
        names = "|".join(map(re.escape, headings))
        self.echo = re.compile(rf"^[ \t>#*_\-]{{0,8}}(?:{names})[*_ ]{{0,3}}[:：].*\n", re.I | re.MULTILINE)

    def find(self, text: str, has_answer: Callable[[str], bool], inputs: Sequence[str]) -> int | None:
        """Where the first example starts that is not the item, which has these `inputs`."""
        boundaries = list(itertools.islice(self.boundary.finditer(text), _MOST_ECHOES + 1))
        ends = [boundary.start() for boundary in boundaries[1:]] + [len(text)]
        for boundary, end in zip(boundaries[:_MOST_ECHOES], ends, strict=False):
            if self._is_another_example(text, boundary, end, inputs):
                return boundary.start()
            before = self.retyped.sub("", text[: boundary.start()]).strip()
            if not before.strip("#*_:- ") or before.lower() == "response:":
                continue
            if has_answer(text[: boundary.start()].strip()):
                return boundary.start()
            if before.endswith(":") or (_LEAD_IN.match(before) and before[-1] in ".!*"):
                continue
            whole_example = _CUE.search(text[boundary.end() :].partition("\n\n")[0])
            if boundary["turn"] or boundary["instruction"] or whole_example or before.startswith("Because"):
                return boundary.start()
        return boundaries[-1].start() if len(boundaries) > _MOST_ECHOES else None

    def _is_another_example(self, text: str, boundary: re.Match[str], end: int, inputs: Sequence[str]) -> bool:
        """Whether a field is not the item's. Outside a demonstration's layout, that may be a mere paraphrase."""
        cue = _AS_DEMONSTRATED.search(text, boundary.end(), end)
        if not cue:
            return False
        lines = [field.search(text, boundary.start(), cue.start()) for field in self.fields]
        return any(line and own and not _is_echo(line[1], own) for line, own in zip(lines, inputs, strict=False))

    def item_start(self, text: str, inputs: Sequence[str]) -> int:
        """Where a response that opens by reciting other examples turns to the item."""
        own = text.find(inputs[0][:_FIELD_OPENING]) if inputs else 0
        earlier = list(self.boundary.finditer(text, 0, own)) if own > 0 else []
        recites = len(earlier) > 1 and not has_words(text, 0, earlier[0].start())
        return earlier[-1].start() if recites and not has_words(text, earlier[-1].end(), own) else 0

    def without_echo(self, text: str) -> str:
        """Blank the lines that repeat the item, whose words are not the model's own."""
        return self.echo.sub(lambda line: " " * (len(line[0]) - 1) + "\n", text)


run_on_finder = lru_cache(maxsize=256)(RunOnFinder)
