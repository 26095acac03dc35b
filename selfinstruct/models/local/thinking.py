"""Keep a model's thinking apart from its answer, where it marks the two with special tokens.

Decoding drops special tokens, which would glue the two together. So these markers are kept, and those that the
scorer does not know are written as `<think>` and `</think>`.
"""

import re

_WRITTEN_AS = {
    "<think>": "<think>",
    "</think>": "</think>",
    "[THINK]": "[THINK]",  # Mistral
    "[/THINK]": "[/THINK]",
    "<|channel>": "<think>",  # Gemma 4
    "<channel|>": "</think>",
    "<|START_THINKING|>": "<think>",  # Cohere
    "<|END_THINKING|>": "</think>",
}
# gpt-oss writes messages to channels, of which only the final one is its answer.
_CHANNEL = "<|channel|>"
_CHANNEL_MARKERS = (_CHANNEL, "<|start|>", "<|message|>", "<|end|>")
_HEADER = re.compile(r"(?:<\|end\|>|<\|start\|>[^<]*|<\|channel\|>[^<]*|<\|message\|>)+")
_FINAL_HEADER = re.compile(r"<\|channel\|>\s*final[^<]*<\|message\|>")

OPENERS = ("<think>", "[THINK]", "<|channel>", "<|START_THINKING|>", _CHANNEL)


def markers_among(special_tokens: frozenset[str]) -> frozenset[str]:
    """Those of a model's special tokens that decoding must keep."""
    channels = _CHANNEL_MARKERS if _CHANNEL in special_tokens else ()
    return special_tokens & {*_WRITTEN_AS, *channels}


def in_plain_tags(text: str) -> str:
    """A response with its markers as the scorer reads them. Thinking that was cut off stays unclosed."""
    if _CHANNEL in text:
        before, *final = _FINAL_HEADER.split(text, maxsplit=1)
        thinking = _HEADER.sub("\n", before).strip()
        if not final:
            return f"<think>{thinking}"
        answer = _HEADER.sub("\n", final[0])
        return f"<think>{thinking}</think>{answer}" if thinking else answer
    for marker, tag in _WRITTEN_AS.items():
        text = text.replace(marker, tag)
    return text


def left_open(ending: str) -> str:
    """The thinking tag that a chat template leaves open at the end of a prompt, if any."""
    tags = re.findall(r"</?think>|\[/?THINK\]", in_plain_tags(ending))
    return tags[-1] if tags and "/" not in tags[-1] else ""
