"""Find a run-on: another example, which a model invents or recites, beside or in place of its answer."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from selfinstruct.core.text import folded
from selfinstruct.core.types import Prefix
from selfinstruct.tasks.answers.sentences import blanked, has_words

# Chat markers. A server that drops special tokens leaves only the role, as in "negativeassistant".
_ROLE = r"(?:<\|(?:im_start|start_header_id|start)\|>|<start_of_turn>|<\|turn>)"
_PROMPT = rf"{_ROLE}(?:system|user)|<[|｜](?i:system|user)[|｜]>|\[INST\]"
_BARE = r"(?<![ _-])assistant(?=\n\s{0,9}\S)|(?<=[^\W_]|[.!?])assistant(?=\s{0,9}\Z)"
_REPLY = rf"{_ROLE}(?:assistant(?!<\|ch)|model)(?:<\|end_header_id\|>)?|<[|｜](?i:assistant)[|｜]>|\[/INST\]"
_NEW_TURN = r"^[ \t]*#{2,4} ?(?:Instruction|Input)\b|^(?:User|Human|USER):|^user\n(?=\s{0,9}\S)"
_OPENS_PROMPT = re.compile(rf"(?m)(?:\A\s*(?:<[^<>]{{1,30}}>\s*)?)?(?:{_PROMPT}|{_NEW_TURN}|(?:system|user)\n)")
_OPENS_REPLY = re.compile(rf"(?m)(?=[<\[aAm#])(?:{_REPLY}|({_BARE}|^(?:Assistant:|model$|### Response:)|ASSISTANT:))")
_END_OF_TURN = re.compile(
    r"(?=[<\[au])(?:<\|(?i:return|im_end|eo[tm](?:_id)?|end_?of_?(?:text|turn\w*)|end_response|end(?!\|>\s?<\|(?:start|ch)))\|>"
    rf"|</s>|<end_of_turn>|<turn\|>|<eo[as]>|<｜end▁of▁sentence｜>|{_PROMPT}|{_REPLY}|{_BARE}|(?<=[a-z.!?])user\n\n)"
)
_SIGNS_OF_A_TURN = ("<", "[", "##", "ssistant", "ASSISTANT", "model", "user\n", "system\n")
_COLON = "[:：】]"  # every heading ends in one
_QUESTION = (
    r"^(?:Q|[ *#【]{0,5}(?:问题|题目|問題|質問|질문|문제|Frage|P(?:re|er)gunta|Domanda|Вопрос) ?\d*\**)" + _COLON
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
_LONGEST_LABEL = 20  # characters. A shorter line after the heading may be the answer, as in "Review: positive"
_NGRAM = 4  # characters, as not every script has spaces
_LEAST_OVERLAP = 0.5  # an echo with a few words changed has over 0.8, and another example mostly under 0.3
_FEWEST_RETYPED_WORDS, _RETYPED_WORDS = 3, 6  # an instruction's first words, which show that it is typed again


@lru_cache(maxsize=256)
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
    """Whether reading the text can depend on the item's inputs: only a heading or a chat marker is held to them."""
    if re.search(_COLON, text):
        return True
    return _may_mark_a_turn(text) and bool(_OPENS_PROMPT.search(text) or _OPENS_REPLY.search(text))


def _may_mark_a_turn(text: str) -> bool:
    """Most texts have no chat marker, which is far quicker to see than to search for."""
    return any(map(text.__contains__, _SIGNS_OF_A_TURN))


def turn_end(text: str, start: int) -> tuple[int, bool]:
    """Where the turn that begins at `start` ends, and whether the model wrote on after that."""
    marker = _may_mark_a_turn(text) and _END_OF_TURN.search(text, start)
    return (marker.start(), has_words(_END_OF_TURN.sub("", text[marker.start() :]))) if marker else (len(text), False)


def _is_echo(written: str, field: str) -> bool:
    """Whether a line is mostly taken from an item's field, and does not put other numbers in place of the field's."""
    written, field = folded(written[:_FIELD_OPENING]), folded(field)
    numbers, own_numbers = (set(re.findall(r"\d+", each.replace(",", ""))) for each in (written, field))
    ngrams = [written[start : start + _NGRAM] for start in range(len(written) - _NGRAM + 1)]
    is_renumbered = len(field) < _FIELD_OPENING and numbers - own_numbers and own_numbers - numbers
    return not is_renumbered and sum(ngram in field for ngram in ngrams) >= _LEAST_OVERLAP * len(ngrams)


class RunOnFinder:
    """Tells an invented next example from an echo of this one."""

    def __init__(self, headings: Sequence[str], instructions: Sequence[str]) -> None:
        first = re.escape(headings[0])
        name = rf"^[ \t>#*_\-\d.)]{{0,8}}(?i:{first})|(?<=[.!?。\"*] ){first}|(?<=[.!?。]){first}"
        heading = rf"(?:{name})[*_ ]{{0,3}}\d?{_COLON}"
        retyped = "|".join(map(re.escape, instructions)) or "(?!)"
        instruction = rf"(?:^[ \t>#*_]{{0,8}}|(?<=[.!?。] ))(?:{retyped})"
        self.boundary = re.compile(
            rf"(?:^|(?![a-z ]))(?:(?P<turn>{_NEW_TURN})|(?P<instruction>{instruction})|{heading}|{_QUESTION})",
            re.MULTILINE,
        )
        self.retyped = re.compile(rf"{instruction}.*\n?", re.MULTILINE)
        self.fields = [re.compile(rf"^ ?{re.escape(name)}:(.*)", re.MULTILINE) for name in headings]
        names = "|".join(map(re.escape, headings))
        self.echo = re.compile(rf"^[ \t>#*_\-]{{0,8}}(?:{names})[*_ ]{{0,3}}[:：].*(?=\n)", re.I | re.MULTILINE)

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
        opens_with_field = boundary.lastgroup is None and not has_words(text, 0, boundary.start())
        if opens_with_field and len(inputs) == 1 and inputs[0]:  # the answer may follow on the same line
            line = text[boundary.end() : end].lstrip("* \n").partition("\n")[0]
            return len(line) > _LONGEST_LABEL and not _is_echo(line[: len(inputs[0]) + _NGRAM], inputs[0])
        cue = _AS_DEMONSTRATED.search(text, boundary.end(), end)
        return bool(cue and self._has_other_fields(text[boundary.start() : cue.start()], inputs))

    def _has_other_fields(self, text: str, inputs: Sequence[str]) -> bool:
        lines = [field.search(text) for field in self.fields]
        return any(line and own and not _is_echo(line[1], own) for line, own in zip(lines, inputs, strict=False))

    def turn_start(self, text: str, has_answer: Callable[[str], bool], inputs: Sequence[str]) -> int:
        """Where the reply starts, in a response that first echoes its prompt with the chat markers."""
        replies = list(_OPENS_REPLY.finditer(text)) if _may_mark_a_turn(text) else []
        before = text[: replies[0].start()] if replies else ""
        if not replies or not has_words(before):
            return replies[0].end() if replies else 0
        is_plain_word = replies[0].lastindex  # which only a prompt's own marker shows to be a role
        if not _OPENS_PROMPT.match(text) and (is_plain_word or _END_OF_TURN.search(before) or has_answer(before)):
            return 0
        item = text.find(inputs[0][:_FIELD_OPENING]) if inputs else -1
        if after_item := [reply for reply in replies if 0 <= item < reply.start()]:
            return after_item[0].end()
        # Of several exchanges without the item, any may be a demonstration or an invention.
        has_several = _OPENS_PROMPT.search(text, replies[0].end(), replies[-1].start())
        return 0 if has_several or self._has_other_fields(before, inputs) else replies[0].end()

    def item_start(self, text: str, inputs: Sequence[str]) -> int:
        """Where a response that opens by reciting other examples turns to the item."""
        own = text.find(inputs[0][:_FIELD_OPENING]) if inputs else 0
        earlier = list(self.boundary.finditer(text, 0, own)) if own > 0 else []
        recites = len(earlier) > 1 and not has_words(text, 0, earlier[0].start())
        return earlier[-1].start() if recites and not has_words(text, earlier[-1].end(), own) else 0

    def without_echo(self, text: str) -> str:
        """Blank the lines that repeat the item, whose words are not the model's own."""
        return blanked(self.echo, text)


run_on_finder = lru_cache(maxsize=256)(RunOnFinder)
