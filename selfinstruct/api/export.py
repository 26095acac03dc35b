"""`export`: a run's prompt, for use elsewhere."""

import json
from pathlib import Path
from typing import Literal

from selfinstruct.api.run import Run, find_folder
from selfinstruct.core.errors import InputError, log
from selfinstruct.core.files import json_text
from selfinstruct.core.outputs import save_output
from selfinstruct.core.types import Prompt, Trial
from selfinstruct.prompting.user_prompt import as_template
from selfinstruct.runs.record import RunRecord
from selfinstruct.serving.choice import choose_trial
from selfinstruct.serving.deployment import checked_program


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
    """Return a run's prompt, as chat messages in JSON or as raw text.

    The result is a `str.format` template, or, with `item`, the exact prompt that was sent for that test item.
    """
    if format not in (None, "json", "text"):
        raise InputError(f"--format {format}: choose json or text.")
    record = find_folder(run).read()
    first, _ = choose_trial(record, condition, target, seed=seed, item=item or None, draw=draw)
    sent = first.responses[0].prompt
    assert sent, "a run that we made has its prompts"
    if sent.prefix.compression:
        raise InputError(
            f"{first.condition} uses a compressed prompt, which cannot be written as text. Name an uncompressed "
            "condition with --condition."
        )
    if not item and record.manifest.conditions[first.condition].retrieves:
        raise InputError(
            f"{first.condition} retrieves different demonstrations for each item, so no single template gives its "
            f"prompts. Export one test item's prompt, such as with --item {first.item.id}. Or, in Python, call "
            "`selfinstruct.load`, whose `messages` method gives the prompt for any item."
        )
    prompt = sent if item else _template(record, first, sent)
    if not prompt:
        raise InputError(
            f"The template of {first.condition} does more than fill in fields, so no plain template equals it. "
            f"Export one item's prompt instead, such as with --item {first.item.id}."
        )
    text = _written(prompt, format)
    which = f"draw {first.draw}" if record.manifest.design else f"seed {first.seed}"
    log.info("This is the prompt of %s with %s, for %s.", first.condition, which, first.target)
    own = record.manifest.prompts.get(first.target, {}).get(first.condition)
    if own and own.response_format:
        log.info("Send it with this response_format: %s", json.dumps(own.response_format, ensure_ascii=False))
    if own and own.fit:
        log.warning(
            "This condition's accuracy was measured with a fitted decision rule, which the exported prompt lacks. "
            "Only `load` and `predict` apply that rule."
        )
    keys = record.manifest.task | record.manifest.settings.conditions[first.condition].model_dump()
    if "answer_field" in keys:
        log.info("This prompt's responses are JSON, with the answer in the field %r.", keys["answer_field"])
    if out:
        save_output(Path(out).expanduser(), text)
    return text


def _template(record: RunRecord, trial: Trial, sent: Prompt) -> Prompt | None:
    """The prompt with `str.format` placeholders, if any such template equals it for all the run's items."""
    saved = checked_program(record, trial) if record.task else None
    if saved:
        return saved.program().template(record.items)
    # All that is known of its wording is what was sent.
    cell = [
        (own.item, each.prompt) for own, each in record.responses if (own.place, own.draw) == (trial.place, trial.draw)
    ]
    suffixes = [(item, prompt.suffix) for item, prompt in cell if prompt]
    return as_template(sent.prefix, suffixes, suffixes)


def _written(prompt: Prompt, format: str | None) -> str:
    if format == "json" and not prompt.prefix.chat:
        raise InputError("--format json: this prompt was sent as raw text, not as a chat. Use --format text.")
    if format == "text" and prompt.prefix.turns:
        raise InputError(
            "--format text: this prompt was sent as several chat messages. Use --format json, "
            "or run with --set target.demos_as=single."
        )
    return json_text(prompt.messages) if prompt.prefix.chat and format != "text" else prompt.text
