"""Read a server's reply as a completion, or say what is wrong with it."""

from dataclasses import replace
from typing import Any

from selfinstruct.core.errors import log
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Completion, FinishReason, Request
from selfinstruct.experiment.model import Model
from selfinstruct.models.api.faults import Fault, from_status
from selfinstruct.models.api.logprobs import with_probabilities
from selfinstruct.models.api.servers import server_notes
from selfinstruct.models.api.truncation import check_not_cut
from selfinstruct.models.budget import is_token_count
from selfinstruct.models.stopping import stop_position


def read_reply(reply: Any, request: Request, model: Model, notes: tuple[str, ...]) -> Completion:
    """The completion that a server's reply, or a call's Fault, stands for. Raises a Fault where there is none."""
    try:
        completion = _first_choice(reply, request)
    except Fault as fault:
        if fault.finish_reason is None:
            raise
        log.debug("%s: %s", model.title, fault.message)
        return Completion("", fault.finish_reason, notes=notes)
    notes += server_notes(reply, request, model.server)
    if model.check_truncation and completion.prompt_tokens:
        check_not_cut(request.prompt, completion.prompt_tokens)
    completion = replace(completion, notes=notes)
    if request.decision:
        return with_probabilities(completion, reply["choices"][0].get("logprobs"), request.decision)
    return completion


def _first_choice(reply: Any, request: Request) -> Completion:
    if isinstance(reply, Fault):
        raise reply
    if isinstance(reply, dict) and reply.get("error"):
        raise from_status(200, reply, {})
    try:
        choice = reply["choices"][0]
        if choice.get("error"):
            raise from_status(200, choice, {})
        message = (choice.get("message") or {}) if request.prompt.prefix.chat else {"content": choice.get("text")}
        text, reason = _text_and_ending(message, choice.get("finish_reason"), request)
        reasoning = message.get("reasoning") or message.get("reasoning_content")
    except (KeyError, IndexError, TypeError, AttributeError):
        raise Fault("malformed", f"the reply is not a completion: {shortened(str(reply), 120)}") from None

    usage = reply.get("usage")
    written = _count(usage, "prompt_tokens_details", "cache_write_tokens")
    return Completion(
        text,
        reason,
        prompt_tokens=_count(usage, "prompt_tokens") or None,
        completion_tokens=_generated_tokens(usage),
        cached_tokens=_count(usage, "prompt_tokens_details", "cached_tokens"),
        reasoning=reasoning if isinstance(reasoning, str) else None,
        cache_write_tokens=written or _count(usage, "cache_creation_input_tokens") or None,
    )


def _text_and_ending(message: dict[str, Any], ended: object, request: Request) -> tuple[str, FinishReason]:
    text = message.get("content")
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    if not isinstance(text, str | None):
        raise TypeError
    if message.get("refusal") or str(ended).startswith(("content_filter", "refusal")):  # Gemini adds ": REASON"
        return str(message.get("refusal") or text or ""), "refusal"
    if ended in ("error", "abort"):
        raise Fault("server", f"the server ended the response with {ended!r}")
    if ended == "length" and not (text or "").strip():
        return "", "reasoning_length"
    if text is None:
        raise Fault("no content", f"the reply's content is null (finish_reason {ended!r:.40})")
    stop = stop_position(text, request.sampling)
    if stop is not None:  # servers may ignore or keep a stop string
        return text[:stop], "stop"
    return text, "length" if ended == "length" else "stop"


def _generated_tokens(usage: Any) -> int | None:
    """The tokens billed as output. Gemini counts its thinking only in the total."""
    stated = _count(usage, "completion_tokens")
    prompt = _count(usage, "prompt_tokens")
    total = _count(usage, "total_tokens")
    if prompt and total and total - prompt > (stated or 0):
        return total - prompt
    return stated


def _count(value: Any, *keys: str) -> int | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return int(value) if is_token_count(value) else None
