"""The part of a response that is not thinking."""

import re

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
_END_OF_TURN = re.compile(r"<\|(?:return|end|im_end|eot_id)\|>\s*\Z")
_LAST_SENTENCE = re.compile(r".*(?:[.!?。]\W{0,3}\n|[^A-Z][.!?。] )\s*(?=\w|\W+\w)", re.DOTALL)
_DOUBT = re.compile(r"\b(?:perhaps|maybe|might|could|possibly|guess|but|wait|hmm+|let me|let['’]s|if)\b|\?", re.I)
_LONGEST_CLOSING = 300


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
