"""OpenAI's batch output: JSON Lines with a reply for each `custom_id`. It holds no prompts and no labels."""

from collections.abc import Iterator

from selfinstruct.core.rows import Json
from selfinstruct.corpus.logs.log import Log, text_of
from selfinstruct.corpus.tables.table import Row, Table


def read(table: Table) -> Log:
    rows: list[Row] = []
    for line, reply in table.rows:
        body = (reply.get("response") or {}).get("body") or {}
        usage = body.get("usage") or {}
        choices = list(_choices(body)) or [{"response": None}]
        row = {"id": reply["custom_id"], "model": body.get("model")}
        if len(choices) == 1:  # the usage is that of all the choices together
            row["prompt_tokens"] = usage.get("prompt_tokens", usage.get("input_tokens"))
            row["completion_tokens"] = usage.get("completion_tokens", usage.get("output_tokens"))
        rows += [(line, row | choice) for choice in choices]
    return Log.of(table.origin, "OpenAI batch output", rows, table.unit)


def _choices(body: Json) -> Iterator[Json]:
    """Each response in a reply from the chat, completions or responses endpoint."""
    for choice in body.get("choices") or ():
        message = choice.get("message") or {"content": choice["text"]}
        ending = "refusal" if message.get("refusal") else choice.get("finish_reason")
        yield {"response": message.get("refusal") or text_of(message.get("content")), "finish_reason": ending}
    if "output" in body and not body.get("error"):
        parts = [part for item in body["output"] if item["type"] == "message" for part in item["content"]]
        yield {"response": text_of(parts), "finish_reason": (body.get("incomplete_details") or {}).get("reason")}
