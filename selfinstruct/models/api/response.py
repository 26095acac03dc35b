"""Parse a server's reply into a completion, and check that the server ran the request as it was sent."""

import re
from dataclasses import replace
from typing import Any

from selfinstruct.core.errors import log
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Completion, FinishReason, Prompt, Request
from selfinstruct.experiment.model import Model
from selfinstruct.models.api.errors import ApiError, from_status
from selfinstruct.models.api.logprobs import with_probabilities
from selfinstruct.models.api.request import Payload
from selfinstruct.models.budget import is_token_count
from selfinstruct.models.stopping import stop_position
from selfinstruct.tasks.answers.spans import after_thinking

# Errors that are really the provider's answer to one request.
_FINISH_REASONS: dict[str, FinishReason] = {"blocked": "refusal", "spent on reasoning": "reasoning_length"}

# Where in `usage` providers count them: OpenAI, DeepSeek, and some that host open models.
_CACHED_TOKENS = (("prompt_tokens_details", "cached_tokens"), ("prompt_cache_hit_tokens",), ("cached_tokens",))
# Gemini 3.5 Flash-Lite, 3.6 and later accept a temperature, and do nothing with it.
_IGNORES_TEMPERATURE = re.compile(r"gemini-(?:3\.5-flash-lite|3\.(?:[6-9]|\d\d)|[4-9])\b", re.I)
_USUAL_CONTEXTS = [2**power for power in range(11, 19)]
_FEWEST_TOKENS_LEFT = 1000  # by a server that halves the smallest usual context
_CLOSING_MARK = re.compile(r"\w[^\w\s]+(?!\S)")  # punctuation that ends a word is a token of its own


def parse_reply(reply: Any, sent: Payload, model: Model) -> Completion:
    """The completion in a reply, which is the server's JSON or an ApiError. Raises an ApiError if there is none."""
    request = sent.request
    try:
        completion = _first_choice(reply, request)
    except ApiError as error:
        if error.kind not in _FINISH_REASONS:
            raise
        log.debug("%s: %s", model.title, error.message)
        return Completion("", _FINISH_REASONS[error.kind], notes=sent.notes, model="")
    server = detect_server(reply)
    notes = sent.notes + _ollama_notes(sent) if server == "ollama" else sent.notes
    if "temperature" in sent.body and _IGNORES_TEMPERATURE.search(f"{model.model} {completion.model}"):
        notes += ("this model is known to ignore temperature and top_p, so its responses are sampled even at 0",)
    counted = completion.prompt_tokens
    if model.check_truncation and counted and _seems_truncated(request.prompt, counted):
        raise ApiError(
            "truncated prompt",
            f"the server counted only {counted:,} prompt tokens, so it seems to have cut the prompt. "
            "Raise its context size, or set `check_truncation: false` if its count is wrong",
        )
    completion = replace(completion, notes=notes, server=server)
    if server == "llama.cpp" and request.prompt.prefill:
        completion = replace(completion, text=_without_echo(completion.text, request.prompt.prefill))
    if request.decision:
        return with_probabilities(completion, reply["choices"][0].get("logprobs"), request.decision)
    return completion


def _without_echo(text: str, prefill: str) -> str:
    """llama.cpp repeats the turn that it continues. It may give the thinking in that turn apart."""
    start, end = after_thinking(prefill)
    echoes = (echo for echo in (prefill.lstrip(), prefill[start:end].lstrip()) if text.lstrip().startswith(echo))
    echo = next(echoes, "")
    return text.lstrip().removeprefix(echo) if echo else text


def _first_choice(reply: Any, request: Request) -> Completion:
    if isinstance(reply, ApiError):
        raise reply
    if isinstance(reply, dict) and reply.get("error"):
        raise from_status(200, reply, {})
    try:
        choice = reply["choices"][0]
        if choice.get("error"):
            raise from_status(200, choice, {})
        message = (choice.get("message") or {}) if request.prompt.prefix.chat else {"content": choice.get("text")}
        reasoning = message.get("reasoning") or message.get("reasoning_content")
        text, reason = _text_and_finish_reason(message, choice.get("finish_reason"), request, bool(reasoning))
    except (KeyError, IndexError, TypeError, AttributeError):
        raise ApiError("malformed", f"the reply is not a completion: {shortened(str(reply), 120)}") from None

    usage = reply.get("usage")
    written = _count(usage, "prompt_tokens_details", "cache_write_tokens")
    cached = [_count(usage, *keys) for keys in _CACHED_TOKENS]
    return Completion(
        text,
        reason,
        prompt_tokens=_count(usage, "prompt_tokens") or None,
        completion_tokens=_generated_tokens(usage),
        cached_tokens=max((count for count in cached if count is not None), default=None),
        reasoning=reasoning if isinstance(reasoning, str) else None,
        cache_write_tokens=written or _count(usage, "cache_creation_input_tokens") or None,
        model=shortened(reply["model"], 200) if isinstance(reply.get("model"), str) else "",
    )


def _text_and_finish_reason(
    message: dict[str, Any], ended: object, request: Request, has_thought: bool
) -> tuple[str, FinishReason]:
    text = message.get("content")
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    if not isinstance(text, str | None):
        raise TypeError
    if message.get("refusal") or str(ended).startswith(("content_filter", "refusal")):  # Gemini adds ": REASON"
        return str(message.get("refusal") or text or ""), "refusal"
    if ended in ("error", "abort"):
        raise ApiError("server", f"the server ended the response with {ended!r}")
    if ended == "length" and not (text or "").strip():
        return "", "reasoning_length"
    if has_thought and request.sampling.stop:  # the line breaks that follow thinking end nothing
        text = (text or "").lstrip()
    if text is None and not has_thought:
        raise ApiError("no content", f"the reply's content is null (finish_reason {ended!r:.40})")
    text = text or ""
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


def _ollama_notes(sent: Payload) -> tuple[str, ...]:
    """Only the ollama backend turns off Ollama's sampling defaults. An ApiError if /v1 changed the prompt too."""
    if sent.api != "ollama" and not sent.request.prompt.prefix.chat:
        raise ApiError("changed prompt", "Ollama's /v1 wraps a raw completion in the chat template. Use `ollama:MODEL`")
    if sent.server == "ollama":
        return ()
    return ("Ollama takes top_k and the repetition penalty from its Modelfile, not from the experiment",)


def detect_server(reply: Any) -> str | None:
    """The program that wrote a reply, by the fields that it adds."""
    if not isinstance(reply, dict):
        return None
    fingerprint = str(reply.get("system_fingerprint"))
    if fingerprint == "fp_ollama":
        return "ollama"
    if fingerprint.startswith("vllm") or "kv_transfer_params" in reply:
        return "vllm"
    timings = reply.get("timings")
    if isinstance(timings, dict) and "predicted_n" in timings:
        return "llama.cpp"
    return None


def _seems_truncated(prompt: Prompt, counted: int) -> bool:
    """Whether the server's token count shows that it cut the prompt, as Ollama does without saying so.

    Some servers only estimate their counts, so the test is the stricter the more a count looks like a cut.
    """
    texts = [message["content"] for message in prompt.messages]
    words = sum(len(text.split()) for text in texts)
    if counted < _FEWEST_TOKENS_LEFT:
        return counted < 0.7 * words
    if counted < words or (counted in _USUAL_CONTEXTS and counted < 1.1 * words):
        return True
    # Dropping whole demonstrations leaves a count a little below the context's size.
    if not any(0.8 * size <= counted <= size + 2 for size in _USUAL_CONTEXTS):
        return False
    closing_marks = sum(len(_CLOSING_MARK.findall(text)) for text in texts)
    return counted < len(texts) + words + closing_marks  # each message's role takes a token too
