"""A prompt that the user wrote out in full, with `str.format` placeholders for the item."""

import json
import string
from dataclasses import dataclass
from pathlib import Path

from selfinstruct.core.decoding import read_text
from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Example, Message, Prefix, Prompt
from selfinstruct.prompting.portable import placeholder_values

_MAX_BYTES = 1_000_000
_ROLES = ("system", "developer", "user", "assistant")
_BRACES = "Write a brace that is only text twice, as {{ or }}."


@dataclass(frozen=True)
class WrittenPrompt:
    """The `last` text, after any earlier `turns`. One that `is_text` goes to a chat model as a single message."""

    turns: tuple[Message, ...]
    last: str
    is_text: bool

    @classmethod
    def read(cls, path: Path) -> "WrittenPrompt":
        """A file that ends in .json holds chat messages, and any other holds text."""
        text = read_text(path, _MAX_BYTES)
        try:
            content = json.loads(text) if path.suffix.lower() == ".json" else text
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not valid JSON: {error}.") from error
        try:
            return cls.of(content)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @classmethod
    def of(cls, content: object) -> "WrittenPrompt":
        if isinstance(content, str):
            return cls((), content, is_text=True)
        if isinstance(content, dict):  # a whole request's body
            content = content.get("messages")
        if not (isinstance(content, list) and content):
            raise InputError('it must be a list of messages, such as [{"role": "user", "content": "..."}].')
        *turns, last = (_message(number, message) for number, message in enumerate(content, start=1))
        if last.role != "user":
            raise InputError(f"its last message is the {last.role}'s, and must be the user's.")
        return cls(tuple(turns), last.content, is_text=False)

    def content(self) -> str | list[dict[str, str]]:
        """What `of` takes."""
        return self.last if self.is_text else self.template(chat=True).messages

    def template(self, chat: bool) -> Prompt:
        if not (chat or self.is_text):
            raise InputError(
                "its prompt is a list of messages, and the target takes raw text. Write it as a text file."
            )
        return Prompt(Prefix(chat, self.turns), self.last)

    def filled(self, item: Example, chat: bool) -> Prompt:
        """The prompt for an item. Its prefix reaches as far as the last message's first placeholder."""
        self.template(chat)
        values = placeholder_values(item)
        turns = [_pieces(turn.content, values) for turn in self.turns]
        last = _pieces(self.last, values)
        if all(len(pieces) == 1 for pieces in (*turns, last)):
            raise InputError(f"its prompt has no placeholder for the item. Use {_names(values)}.")
        messages = [Message(turn.role, "".join(pieces)) for turn, pieces in zip(self.turns, turns, strict=True)]
        shared = last[0] if len(last) > 1 else ""
        return Prompt(Prefix(chat, tuple(messages), shared), "".join(last).removeprefix(shared))


def _message(number: int, message: object) -> Message:
    if not (
        isinstance(message, dict) and message.keys() == {"role", "content"} and isinstance(message["content"], str)
    ):
        raise InputError(f"message {number} must have a `role` and a text as its `content`, and nothing else.")
    if message["role"] not in _ROLES:
        raise InputError(f"message {number} has the role {message['role']!r}. Choose from: {listed(_ROLES)}.")
    return Message(message["role"], message["content"])


def _pieces(template: str, values: dict[str, str]) -> list[str]:
    """A template's fixed text and the values of its placeholders, in turn. Nothing in a placeholder is evaluated."""
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise InputError(f"its prompt has an unpaired brace. {_BRACES}") from error
    pieces = [""]
    for text, name, format, conversion in parts:
        pieces[-1] += text
        if name is None:
            continue
        if name not in values or format or conversion:
            raise InputError(
                f"its prompt has the placeholder {shortened(name, 30)!r}, which is not plainly one of "
                f"{_names(values)}. A column must be in `task.inputs`. {_BRACES}"
            )
        pieces += [values[name], ""]
    return pieces


def _names(values: dict[str, str]) -> str:
    return listed(f"{{{name}}}" for name in values)
