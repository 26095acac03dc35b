"""Read a server's reply as a completion, or say what is wrong with it."""

from typing import Any

from selfinstruct.core.text import shortened
from selfinstruct.core.types import Completion, FinishReason, Prompt, Request
from selfinstruct.models.api.faults import Fault, from_status
from selfinstruct.models.stopping import stop_position

_USUAL_CONTEXTS = {2048, 4096, 8192, 16384, 32768}


def read_reply(reply: Any, request: Request, check_truncation: bool) -> Completion:
    if isinstance(reply, dict) and reply.get("error"):
        raise from_status(200, reply, {})
    try:
        choice = reply["choices"][0]
        message = choice["message"] if request.prompt.prefix.chat else {"content": choice["text"]}
        text = message.get("content")
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        if not isinstance(text, str | None):
            raise TypeError
        reasoning = message.get("reasoning") or message.get("reasoning_content")
    except (KeyError, IndexError, TypeError, AttributeError):
        raise Fault("malformed", f"the reply is not a completion: {shortened(str(reply), 120)}") from None

    ended = choice.get("finish_reason")
    reason: FinishReason = "length" if ended == "length" else "stop"
    if message.get("refusal") or ended == "content_filter":
        text, reason = str(message.get("refusal") or text or ""), "refusal"
    elif ended in ("error", "abort"):
        raise Fault("server", f"the server ended the response with {ended!r}")
    elif ended == "length" and not (text or "").strip():
        text, reason = "", "reasoning_length"
    elif text is None:
        raise Fault("no content", f"the reply's content is null (finish_reason {ended!r})")
    elif (stop := stop_position(text, request.sampling)) is not None:  # servers may ignore or keep a stop string
        text, reason = text[:stop], "stop"

    prompt_tokens = _count(reply, "usage", "prompt_tokens") or None
    if check_truncation and prompt_tokens and _seems_truncated(request.prompt, prompt_tokens):
        raise Fault(
            "truncated prompt",
            f"the server counted only {prompt_tokens:,} prompt tokens, so it seems to have cut the prompt. "
            "Raise its context size, or set `check_truncation: false` if its count is wrong",
        )
    return Completion(
        text,
        reason,
        prompt_tokens,
        _count(reply, "usage", "completion_tokens"),
        _count(reply, "usage", "prompt_tokens_details", "cached_tokens"),
        reasoning if isinstance(reasoning, str) else None,
    )


def _count(value: Any, *keys: str) -> int | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, int) else None


def _seems_truncated(prompt: Prompt, counted: int) -> bool:
    """No tokenizer gives far fewer tokens than words; and a count of just a context's size is no accident."""
    words = sum(len(message["content"].split()) for message in prompt.messages)
    return counted < 0.7 * words or (counted in _USUAL_CONTEXTS and counted < 1.1 * words)
