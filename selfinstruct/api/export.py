"""`export`: a run's prompt, for use elsewhere."""

import json
from pathlib import Path
from typing import Literal

from selfinstruct.api.run import Run, find_folder
from selfinstruct.core.errors import InputError, log
from selfinstruct.core.files import json_text
from selfinstruct.core.outputs import save_output
from selfinstruct.core.types import Prompt
from selfinstruct.runs.saved_prompt import pick_prompt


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
    saved = pick_prompt(record, condition, target, seed=seed, item=item or None, draw=draw)
    first = saved.response
    sent = record.prompt_of(first)
    if sent.prefix.compression:
        raise InputError(f"{first.condition} is compressed, so no text equals its prompt. Export the full one.")
    if not item and record.retrieves(first.condition):
        raise InputError(
            f"{first.condition} retrieves other demonstrations for each item, so no template equals its prompts. "
            f"Export one item's instead, such as with --item {first.id}."
        )
    prompt = sent if item else saved.template()
    if not prompt:
        raise InputError(
            f"The template of {first.condition} does more than fill in fields, so no plain template equals it. "
            f"Export one item's prompt instead, such as with --item {first.id}."
        )
    text = _written(prompt, format)
    which = f"draw {first.draw}" if record.manifest.design else f"seed {first.seed}"
    log.info("This is the prompt of %s with %s, for %s.", first.condition, which, first.target)
    own = record.manifest.prompts.get(first.target, {}).get(first.condition)
    if own and own.response_format:
        log.info("Send it with this response_format: %s", json.dumps(own.response_format, ensure_ascii=False))
    keys = record.manifest.task | record.manifest.settings.conditions[first.condition].model_dump()
    if "answer_field" in keys:
        log.info("Its responses are JSON, with the answer in the field %r.", keys["answer_field"])
    if out:
        save_output(Path(out).expanduser(), text)
    return text


def _written(prompt: Prompt, format: str | None) -> str:
    if format == "json" and not prompt.prefix.chat:
        raise InputError("--format json: this prompt was sent as raw text, not as a chat. Use --format text.")
    if format == "text" and prompt.prefix.turns:
        raise InputError(
            "--format text: this prompt was sent as several chat messages. Use --format json, "
            "or run with --set target.demos_as=single."
        )
    return json_text(prompt.messages) if prompt.prefix.chat and format != "text" else prompt.text
