"""`init --prompt`: the user's prompt as the baseline, and the same prompt with demonstrations to compare with it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from selfinstruct.core.errors import InputError
from selfinstruct.core.files import save_text
from selfinstruct.core.hashing import digest
from selfinstruct.corpus.load import Corpus
from selfinstruct.prompting.reply_format import ReplyFormat, reply_format
from selfinstruct.prompting.user_prompt import SLOT, UserPrompt, read_content


@dataclass(frozen=True)
class OwnPrompt:
    path: Path
    slotted: UserPrompt
    slotted_path: Path  # the user's own file, if that has a slot
    reply: ReplyFormat
    response_format: dict[str, Any] | None  # where the file is a whole request's body

    @classmethod
    def read(cls, path: Path, corpus: Corpus, experiment: Path) -> "OwnPrompt":
        """A wrong placeholder is refused now, and not when the experiment runs."""
        prompt = UserPrompt.read(path)
        content = read_content(path)
        response_format = content.get("response_format") if isinstance(content, dict) else None
        if not (isinstance(response_format, dict) and str(response_format.get("type")).startswith("json")):
            response_format = None
        if SLOT in corpus.task.inputs:
            raise InputError(f"{path}: {{{SLOT}}} is the slot for demonstrations. Rename the column {SLOT!r}.")
        try:
            prompt.with_demos("").filled(corpus.test[0], chat=True)
            reply = reply_format(prompt, corpus.task, response_format)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if prompt.has_slot(corpus.task.inputs):
            return cls(path, prompt, path, reply, response_format)
        slotted = prompt.with_slot()
        return cls(path, slotted, _free_path(experiment, slotted), reply, response_format)

    def save_slotted(self) -> None:
        if not os.path.lexists(self.slotted_path):
            save_text(self.slotted_path, _as_file(self.slotted))


def _as_file(prompt: UserPrompt) -> str:
    return prompt.last if prompt.is_text else json.dumps(prompt.content(), indent=2, ensure_ascii=False) + "\n"


def _free_path(experiment: Path, prompt: UserPrompt) -> Path:
    ending = "txt" if prompt.is_text else "json"
    return unclaimed(experiment.with_name(f"{experiment.stem}-demos.{ending}"), _as_file(prompt))


def unclaimed(usual: Path, text: str) -> Path:
    """The path to save a text to: the usual name, unless a file with other content already has that name."""
    if not os.path.lexists(usual) or (usual.is_file() and usual.read_bytes() == text.encode()):
        return usual
    stem, dot, endings = usual.name.partition(".")
    return usual.with_name(f"{stem}-{digest(text)[:8]}{dot}{endings}")
