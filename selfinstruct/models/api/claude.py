"""Anthropic's Messages API. Its OpenAI-compatible one has no prompt cache, and ignores `response_format`.

Requests are built and replies are read in OpenAI's shape, so this file only translates.
"""

from itertools import takewhile
from typing import TYPE_CHECKING, Any

from selfinstruct.models.api.errors import ApiError
from selfinstruct.models.api.request import Payload, pop_mapping

if TYPE_CHECKING:
    from selfinstruct.models.api.client import Client

_FINISH_REASONS = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}


async def post(client: "Client", payload: Payload) -> Any:
    """The reply in OpenAI's shape, or the ApiError in its place."""
    reply = await client.post(f"{client.endpoint.root}/v1/messages", _native_body(payload.body))
    try:
        return _chat_completion(reply)
    except (KeyError, TypeError, AttributeError):  # it is an error or is malformed, which the caller reports
        return reply


def _native_body(openai_body: dict[str, Any]) -> dict[str, Any]:
    body = {name: value for name, value in openai_body.items() if not name.startswith("prompt_cache_")}
    messages = [{"role": turn["role"], "content": _blocks(turn["content"])} for turn in body["messages"]]
    opening = list(takewhile(lambda turn: turn["role"] in ("system", "developer"), messages))
    body["messages"] = messages[len(opening) :]
    if opening:
        body["system"] = [block for turn in opening for block in turn["content"]]
    # The API refuses a stop string that is all white space. The response is cut at that one after it arrives.
    if stops := [stop for stop in body.pop("stop", ()) if stop.strip()]:
        body["stop_sequences"] = stops
    response_format = body.pop("response_format", {"type": "text"})
    if response_format["type"] != "text":
        body["output_config"] = pop_mapping(body, "output_config") | {"format": _output_format(response_format)}
    return body


def _blocks(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    parts = [{"text": content}] if isinstance(content, str) else content
    blocks = []
    for part in parts:
        mark = {"cache_control": {"type": "ephemeral"}} if "prompt_cache_breakpoint" in part else {}
        blocks.append({"type": "text", "text": part["text"], **mark})
    return blocks


def _output_format(response_format: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"type": "json_schema", "schema": response_format["json_schema"]["schema"]}
    except (KeyError, TypeError):
        advice = "Claude needs a schema: give {type: json_schema, json_schema: {schema: ...}}, or only `answer_field`"
        raise ApiError("unsupported", f"`response_format`: {advice}") from None


def _chat_completion(reply: dict[str, Any]) -> dict[str, Any]:
    blocks = reply["content"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    thinking = "".join(block["thinking"] for block in blocks if block["type"] == "thinking")
    choice = {
        "message": {"content": text, "reasoning": thinking},
        "finish_reason": _FINISH_REASONS.get(reply["stop_reason"], "stop"),
    }
    return {"model": reply.get("model"), "choices": [choice], "usage": _usage(reply.get("usage") or {})}


def _usage(usage: dict[str, Any]) -> dict[str, Any]:
    """Anthropic leaves the cache's tokens out of `input_tokens`, where OpenAI counts them in."""
    cached = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    return {
        "prompt_tokens": (usage.get("input_tokens") or 0) + cached + written,
        "completion_tokens": usage.get("output_tokens"),
        "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
    }
