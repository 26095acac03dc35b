"""`export`: a run's prompt, for use elsewhere."""

from pathlib import Path
from typing import Literal

from selfinstruct.api.run import Run, find_folder
from selfinstruct.core.errors import InputError, log, suggest
from selfinstruct.core.files import json_text
from selfinstruct.core.outputs import save_output
from selfinstruct.core.rows import Response, RunRecord
from selfinstruct.core.types import Prompt
from selfinstruct.prompting.portable import as_template
from selfinstruct.runs.run_prompt import having
from selfinstruct.runs.stored_prompts import stored_prompt


def export(
    run: str | Path | Run,
    *,
    condition: str | None = None,
    target: str | None = None,
    seed: int | None = None,
    draw: int | None = None,
    item: str | None = None,
    format: Literal["json", "text"] | None = None,
    out: str | Path | None = None,
) -> str:
    """Chat messages as JSON, or raw text: a `str.format` template, or with `item` that item's own prompt."""
    if format not in (None, "json", "text"):
        raise InputError(f"--format {format}: choose json or text.")
    record = find_folder(run).read()
    if not record.responses:
        raise InputError("The run has no responses yet, so no prompt was sent.")
    if record.manifest.search:
        condition = condition or "searched"
    rows = _of_one(record.responses, "condition", condition)
    rows = _of_one(rows, "target", target)
    rows = having(rows, "seed", seed)
    rows = having(rows, "item", item or None)
    rows = having(rows, "draw", rows[0].draw if draw is None else draw)
    first = rows[0]
    sent = record.prompt_of(first)
    if sent.prefix.compression:
        raise InputError(f"{first.condition} is compressed, so no text equals its prompt. Export the full one.")
    if not item and record.retrieves(first.condition):
        raise InputError(
            f"{first.condition} retrieves other demonstrations for each item, so no template equals its prompts. "
            f"Export one item's instead, such as with --item {first.id}."
        )
    text = _written(sent if item else _template(record, rows), format)
    which = f"draw {first.draw}" if record.manifest.design else f"seed {first.seed}"
    log.info("This is the prompt of %s with %s, for %s.", first.condition, which, first.target)
    if out:
        save_output(Path(out).expanduser(), text)
    return text


def _of_one(rows: list[Response], flag: str, wanted: str | None) -> list[Response]:
    """The rows of one condition or target, which a flag must name where there are several."""
    rows = having(rows, flag, wanted)
    present = dict.fromkeys(getattr(row, flag) for row in rows)
    if len(present) > 1:
        raise InputError(f"The run has more than one {flag}, so name one with --{flag}. {suggest('', present)}")
    return rows


def _template(record: RunRecord, rows: list[Response]) -> Prompt:
    items = {item.id: item.example() for item in record.items}
    first = rows[0]
    prompt = stored_prompt(record, first)
    if prompt:
        template = prompt.template(list(items.values()))
    else:  # all that is known of its wording is what was sent
        sent = [(items[row.id], row.suffix) for row in rows]
        template = as_template(record.prefixes[first.prefix], sent, sent)
    if not template:
        raise InputError(
            f"The template of {first.condition} does more than fill in fields, so no plain template equals it. "
            f"Export one item's prompt instead, such as with --item {first.id}."
        )
    return template


def _written(prompt: Prompt, format: str | None) -> str:
    if format == "json" and not prompt.prefix.chat:
        raise InputError("--format json: this prompt was sent as raw text, not as a chat. Use --format text.")
    if format == "text" and prompt.prefix.turns:
        raise InputError(
            "--format text: this prompt was sent as several chat messages. Use --format json, "
            "or run with --set target.demos_as=single."
        )
    return json_text(prompt.messages) if prompt.prefix.chat and format != "text" else prompt.text
