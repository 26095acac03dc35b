"""`export`: a run's prompt, for use elsewhere."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from selfinstruct.api.run import Run, report
from selfinstruct.core.errors import InputError, log, suggest
from selfinstruct.core.files import json_text, save_text
from selfinstruct.core.types import Message, Prefix, Prompt
from selfinstruct.prompting.portable import escaped, item_template
from selfinstruct.runs.folder import Record, Rows


def export(
    run: str | Path | Run,
    *,
    condition: str | None = None,
    target: str | None = None,
    seed: int | None = None,
    item: str | None = None,
    format: Literal["json", "text"] | None = None,
    out: str | Path | None = None,
) -> str:
    """Chat messages as JSON, or raw text: a `str.format` template, or with `item` that item's own prompt."""
    if format not in (None, "json", "text"):
        raise InputError(f"--format {format}: choose json or text.")
    record = report(run)._results.record
    rows = _narrowed(record.responses, "condition", condition or ("searched" if "search" in record.manifest else None))
    rows = _narrowed(rows, "target", target)
    rows = _narrowed(rows, "seed", rows[0]["seed"] if seed is None else seed)
    prompt = record.prompt_of(_narrowed(rows, "id", item)[0] if item else rows[0])
    if prompt.prefix.compression:
        raise InputError(f"{rows[0]['condition']} is compressed, so no text equals its prompt. Export the full one.")
    text = _written(prompt if item else _as_template(prompt.prefix, record, rows), format)
    log.info("This is the prompt of %s with seed %s, for %s.", *(rows[0][k] for k in ("condition", "seed", "target")))
    if out:
        save_text(Path(out).expanduser(), text)
    return text


def _narrowed(rows: Rows, column: str, value: Any) -> Rows:
    flag, present = "item" if column == "id" else column, _distinct(row[column] for row in rows)
    if not present:
        raise InputError("The run has no responses yet, so no prompt was sent.")
    if value is None and len(present) > 1:
        raise InputError(f"The run has more than one {flag}, so name one with --{flag}. {suggest('', present)}")
    if value is not None and str(value) not in present:
        raise InputError(f"--{flag} {value}: the run has no response for it. {suggest(str(value), present)}")
    return [row for row in rows if value is None or str(row[column]) == str(value)]


def _distinct(values: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(map(str, values)))


def _as_template(prefix: Prefix, record: Record, rows: Rows) -> Prompt:
    items = {item["id"]: item for item in record.items}
    if not (template := item_template([(items[row["id"]], row["suffix"]) for row in rows])):
        raise InputError(
            f"The template of {rows[0]['condition']} does more than fill in fields, so no plain template equals it. "
            f"Export one item's prompt instead, such as with --item {rows[0]['id']}."
        )
    turns = tuple(Message(turn.role, escaped(turn.content)) for turn in prefix.turns)
    return Prompt(Prefix(prefix.chat, turns, escaped(prefix.text)), template)


def _written(prompt: Prompt, format: str | None) -> str:
    if format == "json" and not prompt.prefix.chat:
        raise InputError("--format json: this prompt was sent as raw text, not as a chat. Use --format text.")
    if format == "text" and prompt.prefix.turns:
        raise InputError(
            "--format text: this prompt was sent as several chat messages. Use --format json, "
            "or run with --set target.demos_as=single."
        )
    return json_text(prompt.messages) if prompt.prefix.chat and format != "text" else prompt.text
