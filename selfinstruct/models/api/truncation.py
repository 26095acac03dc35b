"""Tell from a server's token count that it has cut the prompt, as Ollama does without saying so."""

import re

from selfinstruct.core.types import Prompt
from selfinstruct.models.api.faults import Fault

_USUAL_CONTEXTS = [2**power for power in range(11, 19)]
_FEWEST_TOKENS_LEFT = 1000  # by a server that halves the smallest usual context
_CLOSING_MARK = re.compile(r"\w[^\w\s]+(?!\S)")  # punctuation that ends a word is a token of its own


def check_not_cut(prompt: Prompt, counted: int) -> None:
    if _seems_cut([message["content"] for message in prompt.messages], counted):
        raise Fault(
            "truncated prompt",
            f"the server counted only {counted:,} prompt tokens, so it seems to have cut the prompt. "
            "Raise its context size, or set `check_truncation: false` if its count is wrong",
        )


def fewest_tokens(texts: list[str]) -> int:
    """A count that no usual tokenizer goes below: each message's role, each word, and the marks that close words."""
    return sum(1 + len(text.split()) + len(_CLOSING_MARK.findall(text)) for text in texts)


def _seems_cut(texts: list[str], counted: int) -> bool:
    """Some servers only estimate their counts, so the test is the stricter the more a count looks like a cut."""
    words = sum(len(text.split()) for text in texts)
    if counted < _FEWEST_TOKENS_LEFT:
        return counted < 0.7 * words
    if counted < words or (counted in _USUAL_CONTEXTS and counted < 1.1 * words):
        return True
    # Dropping whole demonstrations leaves a count a little below the context's size.
    near_a_context = any(0.8 * size <= counted <= size + 2 for size in _USUAL_CONTEXTS)
    return near_a_context and counted < fewest_tokens(texts)
