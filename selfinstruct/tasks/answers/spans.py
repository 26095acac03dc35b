"""The span of a response that answers its item: after any thinking, and before a recap of the demonstrations."""

import itertools
import re
from collections.abc import Callable, Iterator

_OPENS = (
    r"(?i:<\|?(?:seed:|start_|begin_of_)?(?:think|thinking|thought)\|?>|\[THINK\])|◁think▷|<\|channel>thought"
    r"|<\|channel\|>(?:analysis|commentary)"
    r"|\A\s{0,4}analysis(?=[A-Z\d])"  # gpt-oss, from a server that drops special tokens
)
_CLOSES = (
    r"(?i:<(?:/|/seed:|\|end_(?:of_)?)(?:think|thinking|thought)\|?>|\[/THINK\])|◁/think▷|<channel\|>"
    r"|<\|channel\|>final(?:[^\n]{0,40}?<\|message\|>)?"
    r"|assistantfinal"
)
_TAG = re.compile(rf"(?:\A|(?=[<\[◁a]))(?:{_OPENS}|(?P<closes>{_CLOSES}))")
_LAST_SENTENCE = re.compile(r".*(?:[.!?。]\W{0,3}\n|[^A-Z][.!?。] )\s*(?=\w|\W+\w)", re.DOTALL)
_DOUBT = re.compile(r"\b(?:perhaps|maybe|might|could|possibly|guess|but|wait|hmm+|let me|let['’]s|if)\b|\?", re.I)
_LONGEST_CLOSING = 300
_THINKING_ALOUD = re.compile(
    r"(?m)\A\s*(?:(?:Okay|Alright), (?:so|let|I|the user|we)\b|嗯)|(?:^|[.!?] )(?:Hmm+\b|(?:But w|W)ait[,.!])"
)
# After an answer, in a response that was then cut off: the answer did not stand yet.
SECOND_THOUGHTS = re.compile(r"(?i)(?:[.!?\n]\s*(?:but )?|, but )(?:actually|hold on|maybe|alternatively|let me)\b")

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


def _tags(text: str) -> Iterator[re.Match[str]]:
    """The tags that open or close thinking. Most texts have none, which is far quicker to see than to search."""
    may_have_tag = "<" in text or "[" in text or "◁" in text or "analysis" in text or "assistantfinal" in text
    return _TAG.finditer(text) if may_have_tag else iter(())


def after_thinking(text: str) -> tuple[int, int]:
    """The span that follows the last thinking block. A block that never closes takes the rest."""
    start, end = 0, len(text)
    before = None
    for tag in _tags(text):
        if tag["closes"]:
            before = before or (start, end)
            start, end = tag.end(), len(text)
        else:
            end = min(end, tag.start())
    if before and before[1] < len(text) and not text[start:end].strip():  # it answered first, and mused after
        return before
    return start, end


def thinking_span(text: str) -> tuple[int, int]:
    """What stands inside the first thinking block, which a template may have opened. Empty if none is closed."""
    start = 0
    for tag in _tags(text):
        if tag["closes"]:
            return start, tag.start()
        start = start or tag.end()
    return 0, 0


def is_thinking(text: str) -> bool:
    """Whether the text ends inside a thinking block."""
    return _open_tag(text) is not None


def without_open_thinking(text: str) -> str:
    return text[: tag.start()] if (tag := _open_tag(text)) else text


def only_closes_thinking(text: str) -> bool:
    """Whether the text closes a thinking block that it did not open, which a server's template then did."""
    first = next(_tags(text), None)
    return bool(first and first["closes"])


def without_cut_thinking(text: str, was_opened: bool) -> str:
    """What stands of a text that was cut off. Without a tag, all is thinking if that `was_opened`, or it reads so."""
    if _TAG.search(text):
        return without_open_thinking(text)
    return "" if was_opened or _THINKING_ALOUD.search(text) else text


def closing_sentence(text: str) -> int | None:
    """Where the last sentence of a thinking block that never closed starts, unless it is in doubt."""
    if not (tag := _open_tag(text)):
        return None
    start = max(tag.end(), len(text.rstrip()) - _LONGEST_CLOSING)
    if earlier := _LAST_SENTENCE.match(text, start):
        start = earlier.end()
    return None if _DOUBT.search(text, start) else start


def _open_tag(text: str) -> re.Match[str] | None:
    """The tag that began the thinking in which the text ends."""
    opened = None
    for tag in _tags(text):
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
