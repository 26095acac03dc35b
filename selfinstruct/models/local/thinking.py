"""Keep a model's thinking apart from its answer in the stored text."""

from selfinstruct.tasks.answers.region import without_open_thinking

OPENERS = ("<think>", "[THINK]", "<seed:think>", "<|channel>", "<|channel|>")
_CLOSERS = ("</think>", "[/THINK]", "</seed:think>", "<channel|>")
_AROUND_CHANNELS = ("<|start|>", "<|message|>", "<|end|>")  # gpt-oss


def markers_among(special_tokens: frozenset[str]) -> frozenset[str]:
    """Those of a model's special tokens that decoding must keep, or thinking would be glued to the answer."""
    markers = special_tokens & {*OPENERS, *_CLOSERS}
    return markers | (special_tokens & set(_AROUND_CHANNELS)) if "<|channel|>" in markers else markers


def left_open(ending: str) -> str:
    """The start of a thinking block with which a chat template ends a prompt, if any."""
    return ending[len(without_open_thinking(ending)) :]
