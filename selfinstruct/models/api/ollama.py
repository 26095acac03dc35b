"""Ollama's own API. Its OpenAI-compatible one drops the start of a prompt that does not fit, and does not say so.

Requests are built and replies are read in OpenAI's shape, so this file only translates.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from selfinstruct.models.api.errors import ApiError
from selfinstruct.models.api.request import Payload, pop_mapping

if TYPE_CHECKING:
    from selfinstruct.models.api.client import Client

_OPTIONS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "stop",
    "repeat_penalty",
    "presence_penalty",
    "frequency_penalty",
)
_RAISE_CONTEXT = "Raise Ollama's context size with `max_model_len` (on `backend: ollama`) or OLLAMA_CONTEXT_LENGTH"
_ONLY_V1 = (
    "Ollama answered at /v1, where it cuts long prompts without warning, so its own /api is needed too. If a proxy "
    "hides that, and the context holds every prompt, set `check_truncation: false`"
)


async def post(client: "Client", payload: Payload) -> Any:
    """The reply in OpenAI's shape, or the ApiError in its place."""
    body = _native_body(payload.body, client.model.max_model_len)
    path = "chat" if "messages" in body else "generate"
    reply = await client.post(f"{client.endpoint.root}/api/{path}", body)
    if isinstance(reply, ApiError):
        return _with_advice(reply, is_redirected=client.endpoint.provider.api != "ollama")
    try:
        if reply.get("done_reason") == "length" and reply["eval_count"] < body["options"]["num_predict"]:
            return ApiError("too long", f"the response filled the rest of the context. {_RAISE_CONTEXT}")
        return _completion(reply)
    except (KeyError, TypeError, AttributeError):  # it is malformed, which the caller reports
        return reply


def _native_body(openai_body: dict[str, Any], context: int | None) -> dict[str, Any]:
    body = dict(openai_body)
    options = {"top_p": 1, "num_predict": body.pop("max_tokens", None) or body.pop("max_completion_tokens", -1)}
    options |= {name: body.pop(name) for name in _OPTIONS if name in body}
    if context:
        options["num_ctx"] = context
    body["options"] = options | pop_mapping(body, "options")
    if "prompt" in body:
        body["raw"] = True  # or the chat template would be put around it
    if "prompt" in body and "logprobs" in body:
        body |= {"logprobs": True, "top_logprobs": body["logprobs"]}
    response_format = body.pop("response_format", {"type": "text"})
    if response_format["type"] != "text":
        body["format"] = pop_mapping(dict(response_format), "json_schema").get("schema", "json")
    return _with_thinking_switch(body) | {"stream": False, "truncate": False, "shift": False}


def _with_thinking_switch(body: dict[str, Any]) -> dict[str, Any]:
    """Ollama calls it `think`. It ignores the fields that it does not know, so other servers' names are translated."""
    if effort := pop_mapping(body, "reasoning").get("effort") or body.pop("reasoning_effort", None):
        body["think"] = False if effort == "none" else effort
    for name, value in pop_mapping(body, "chat_template_kwargs").items():
        if name != "enable_thinking":
            raise ApiError("unsupported", f"`chat_template_kwargs`: Ollama takes `enable_thinking`, and not `{name}`")
        body["think"] = value
    return body


def _with_advice(error: ApiError, is_redirected: bool) -> ApiError:
    """`is_redirected`: the user gave the address of /v1, and we went to /api instead."""
    if error.kind == "too long":
        return replace(error, message=f"{error.message}. {_RAISE_CONTEXT}")
    if is_redirected and error.status in (404, 405):
        return replace(error, kind="changed prompt", message=f"{error.message}. {_ONLY_V1}")
    return error


def _completion(reply: dict[str, Any]) -> dict[str, Any]:
    """A chat has a `message`, and a raw completion has a `response`."""
    message = reply.get("message") or {"content": reply["response"]}
    choice = {
        "message": {"content": message["content"], "reasoning": message.get("thinking")},
        "text": message["content"],
        "finish_reason": reply.get("done_reason") or "length",  # it has none where Ollama broke off a loop
        "logprobs": {"content": reply.get("logprobs")},
    }
    usage = {"prompt_tokens": reply.get("prompt_eval_count"), "completion_tokens": reply.get("eval_count")}
    return {"model": reply.get("model"), "system_fingerprint": "fp_ollama", "choices": [choice], "usage": usage}
