"""The span of a response that answers its item: after any thinking, and before a run-on or a recap.

A run-on is a next example that the model invents. A recap goes over the answers of the demonstrations.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from selfinstruct.core.types import Prefix
from selfinstruct.tasks.answers.sentences import has_words

_OPENS = (
    r"(?i:<(?:seed:)?(?:think|thinking|thought)>|\[THINK\])|◁think▷|<\|channel>thought"
    r"|<\|channel\|>(?:analysis|commentary)"
    r"|\A\s{0,4}analysis(?=[A-Z\d])"  # gpt-oss, from a server that drops special tokens
)
_CLOSES = (
    r"(?i:</(?:seed:)?(?:think|thinking|thought)>|\[/THINK\])|◁/think▷|<channel\|>"
    r"|<\|channel\|>final(?:[^\n]{0,40}?<\|message\|>)?"
    r"|assistantfinal"
)
_TAG = re.compile(rf"(?:\A|(?=[<\[◁a]))(?:{_OPENS}|(?P<closes>{_CLOSES}))")
_END_OF_TURN = re.compile(r"<\|(?:return|end|im_end|eot_id)\|>\s*\Z|(?:</s>|<end_of_turn>|<eo[as]>)\s*\Z")
_LAST_SENTENCE = re.compile(r".*(?:[.!?。]\W{0,3}\n|[^A-Z][.!?。] )\s*(?=\w|\W+\w)", re.DOTALL)
_DOUBT = re.compile(r"\b(?:perhaps|maybe|might|could|possibly|guess|but|wait|hmm+|let me|let['’]s|if)\b|\?", re.I)
_LONGEST_CLOSING = 300
_THINKING_ALOUD = re.compile(
    r"\A\s*(?:(?:Okay|Alright), (?:so|let|I|the user|we)\b|嗯)|(?:^|[.!?] )(?:Hmm+\b|(?:But w|W)ait[,.!])", re.MULTILINE
)

_NEW_TURN = r"^[ \t]*#{2,4} ?(?:Instruction|Input)\b|<\|(?:im_start|user|endoftext)\|>|\[INST\]|^(?:User|Human|USER):"
_QUESTION = (
    r"^Q:|^[ *#【]{0,5}(?:问题|题目|問題|質問|질문|문제|Frage|Pregunta|Pergunta|Domanda|Вопрос) ?\d{0,2}[*]{0,2}[:：】]"
)
# An invented example has its response's heading right below its fields.
_CUE = re.compile(r"\bResponse[*_ ]{0,3}:|^[*_ ]{0,3}(?i:(?:\w+ )?answer|label|reasonings?|rationale)[*_ ]{0,3}:", re.M)
_LEAD_IN = re.compile(
    r"\W*+(?:(?:let|sure|ok|okay|here|given|consider|to|first|(?:i|we) (?:will|need|must|am|are))\b"
    r"|(?:the|my|our) (?:task|objective|goal)\b)",
    re.IGNORECASE,
)
_MOST_ECHOES = 4
_RETYPED_WORDS = 6  # so many of an instruction's first words show that it is being typed again
_FEWEST_RETYPED_WORDS = 3

_GATHER = r"\b(?:combin|collect|gather|compil|summar|recap|put|list)\w*"
_RECAP = re.compile(
    rf"{_GATHER}(?: \w+){{0,2}} (?:all|every|each|the|our|these)(?: \w+){{0,3}} answers\b"
    rf"|{_GATHER} (?:every|each) answer\b"
    r"|\banswers (?:to|for|of|from) (?:\w+ ){0,3}(?:questions|examples|problems)\b"
    r"|\b(?:earlier|previous|preceding|other) (?:questions|examples|problems)\W{0,3}:"
    r"|(?<=\n)\W{0,3}(?:Q|Question )?1[.):]\W{1,4}(?:the )?answer\b.{0,60}\n+\W{0,3}(?:Q|Question )?2[.):]"
    r"|(?:总结|汇总|综合|整合)[^\n。]{0,12}(?:答案|问题)",
    re.IGNORECASE,
)
# Far quicker to search for than the recap itself.
_IN_EVERY_RECAP = re.compile(r"nswers|very answer|ach answer|答案|问题|(?:ions|ples|lems)\W{0,3}:|\n.{0,12}2[.):]")
_SUM = re.compile(r"[^\n]{0,100}\n{0,2}[^\n]{0,100}\d ?[+=]")
_SENTENCE_END = re.compile(r".*(?:\n|[.!?。] )", re.DOTALL)
_MOST_RECAPS = 2


def after_thinking(text: str) -> tuple[int, int]:
    """The span that follows the last thinking block. A block that never closes takes the rest."""
    last_token = _END_OF_TURN.search(text, max(0, len(text) - 20))
    length = last_token.start() if last_token else len(text)
    start, end = 0, length
    before = None
    for tag in _TAG.finditer(text):
        if tag["closes"]:
            before = before or (start, end)
            start, end = tag.end(), length
        else:
            end = min(end, tag.start())
    if before and before[1] < length and not text[start:end].strip():  # it answered first, and mused after
        return before
    return start, end


def is_thinking(text: str) -> bool:
    """Whether the text ends inside a thinking block."""
    return _open_tag(text) is not None


def without_open_thinking(text: str) -> str:
    tag = _open_tag(text)
    return text[: tag.start()] if tag else text


def only_closes_thinking(text: str) -> bool:
    """Whether the text closes a thinking block that it did not open, which a server's template then did."""
    first = _TAG.search(text)
    return bool(first and first["closes"])


def without_cut_thinking(text: str, was_opened: bool) -> str:
    """What stands of a text that was cut off. Without a tag, all is thinking if that `was_opened`, or it reads so."""
    if _TAG.search(text):
        return without_open_thinking(text)
    return "" if was_opened or _THINKING_ALOUD.search(text) else text


def closing_sentence(text: str) -> int | None:
    """Where the last sentence of a thinking block that never closed starts, unless it is in doubt."""
    tag = _open_tag(text)
    if not tag:
        return None
    start = max(tag.end(), len(text.rstrip()) - _LONGEST_CLOSING)
    earlier = _LAST_SENTENCE.match(text, start)
    if earlier:
        start = earlier.end()
    return None if _DOUBT.search(text, start) else start


def _open_tag(text: str) -> re.Match[str] | None:
    """The tag that began the thinking in which the text ends."""
    opened = None
    for tag in _TAG.finditer(text):
        opened = None if tag["closes"] else opened or tag
    return opened


def recap_start(text: str, has_answer: Callable[[str], bool]) -> int | None:
    """The sentence in which a response that has answered turns to the answers of all the questions."""
    if not _IN_EVERY_RECAP.search(text):
        return None
    for recap in itertools.islice(_RECAP.finditer(text), _MOST_RECAPS):
        earlier = _SENTENCE_END.match(text, 0, recap.start())
        adds_up_parts = _SUM.match(text, recap.end())
        if earlier and not adds_up_parts and has_answer(earlier[0]):
            return earlier.end()
    return None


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
        names = "|".join(map(re.escape, headings))
        self.echo = re.compile(rf"^[ \t>#*_\-]{{0,8}}(?:{names})[*_ ]{{0,3}}[:：].*\n", re.I | re.MULTILINE)

    def find(self, text: str, has_answer: Callable[[str], bool]) -> int | None:
        """Where the first invented example starts."""
        boundaries = list(itertools.islice(self.boundary.finditer(text), _MOST_ECHOES + 1))
        for boundary in boundaries[:_MOST_ECHOES]:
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

    def item_start(self, text: str, question: str) -> int:
        """Where a response that opens by reciting other examples turns to its own `question`."""
        own = text.find(question)
        earlier = list(self.boundary.finditer(text, 0, own)) if own > 0 else []
        recites = len(earlier) > 1 and not has_words(text, 0, earlier[0].start())
        return earlier[-1].start() if recites and not has_words(text, earlier[-1].end(), own) else 0

    def without_echo(self, text: str) -> str:
        """Blank the lines that repeat the item, whose words are not the model's own."""
        return self.echo.sub(lambda line: " " * (len(line[0]) - 1) + "\n", text)


run_on_finder = lru_cache(maxsize=256)(RunOnFinder)
