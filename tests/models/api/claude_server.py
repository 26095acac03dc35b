"""Anthropic's Messages API, scripted. The SDK's own types say which fields it takes, and check what it answers."""

from anthropic.types import Message
from anthropic.types.message_create_params import MessageCreateParamsBase

from tests.server import Reply

_FIELDS = {*MessageCreateParamsBase.__annotations__, "temperature", "top_p"}  # older models take the last two


def claude(server, **settings):
    return {"backend": "anthropic", "model": "claude-haiku-4-5", "base_url": server.url, **settings}


def refused(status, text, kind="invalid_request_error"):
    return Reply({"type": "error", "error": {"type": kind, "message": text}}, status)


def message(body, text="neutral", stop_reason="end_turn", thinking=None, **usage):
    if unknown := body.keys() - _FIELDS:
        return refused(400, f"{min(unknown)}: Extra inputs are not permitted")
    content = [{"type": "thinking", "thinking": thinking, "signature": ""}] if thinking else []
    content += [{"type": "text", "text": text}] if text else []
    reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "content": content}
    reply |= {"stop_reason": stop_reason, "usage": {"input_tokens": len(str(body)) // 4, "output_tokens": 10} | usage}
    return Message.model_validate(reply).to_dict()
