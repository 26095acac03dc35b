"""Prompts with `str.format` placeholders: read from a user's file, and written by `export`."""

import json
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from selfinstruct.core.decoding import read_text
from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Example, Message, Prefix, Prompt
from selfinstruct.tasks.choice import LETTERS

SLOT = "demos"
_MAX_BYTES = 1_000_000
_MAX_PLACEHOLDERS = 100
_ROLES = ("system", "developer", "user", "assistant")
_BRACES = "Write a brace that is only text twice, as {{ or }}."

Filled = tuple[Example, str]  # an item, and the text that follows the prefix for it


@dataclass(frozen=True)
class UserPrompt:
    """A prompt that the user wrote out in full: any earlier `turns`, and then the `last` text."""

    turns: tuple[Message, ...]
    last: str
    is_text: bool  # it came as text, which a chat model gets as a single message

    @classmethod
    def read(cls, path: Path) -> "UserPrompt":
        content = read_content(path)
        try:
            prompt = cls.of(content)
            count = len(prompt.placeholders)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if count > _MAX_PLACEHOLDERS:
            raise InputError(f"{path}: it has {count:,} placeholders, and the limit is {_MAX_PLACEHOLDERS}.")
        return prompt

    @classmethod
    def of(cls, content: object) -> "UserPrompt":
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

    @property
    def placeholders(self) -> list[str]:
        texts = [*(turn.content for turn in self.turns), self.last]
        return [name for text in texts for name in _parsed(text)[1::2]]

    def shows(self, column: str) -> bool:
        return not {column, _placeholder(column)}.isdisjoint(self.placeholders)

    def has_slot(self, inputs: Sequence[str]) -> bool:
        """Whether it takes demonstrations. An input may have the slot's name, and then keeps it."""
        return SLOT in self.placeholders and SLOT not in inputs

    def with_demos(self, demos: str) -> "UserPrompt":
        """The prompt with this text in its slot."""
        turns = tuple(Message(turn.role, _with_demos(turn.content, demos)) for turn in self.turns)
        return replace(self, turns=turns, last=_with_demos(self.last, demos))

    def with_instruction(self, text: str) -> "UserPrompt":
        """The prompt with this text as its first paragraph, so that all it says of the reply's format stays."""
        if not self.turns:
            return replace(self, last=f"{_escaped(text)}\n\n{self.last}")
        (role, content), *others = self.turns
        return replace(self, turns=(Message(role, f"{_escaped(text)}\n\n{content}"), *others))

    def with_slot(self) -> "UserPrompt":
        """The prompt with a slot before the paragraph of its last message in which the item begins."""
        before_item = _escaped(_parsed(self.last)[0]) if len(_parsed(self.last)) > 1 else ""
        start = before_item.rstrip().rfind("\n\n")  # a heading that stands alone stays with its item
        start = 0 if start < 0 else start + 2
        return replace(self, last=f"{self.last[:start]}{{{SLOT}}}\n\n{self.last[start:]}")

    def wording(self, mark: str) -> str:
        """All that it says, with this mark for each placeholder."""
        texts = [*(turn.content for turn in self.turns), self.last]
        return "\n\n".join(mark.join(_parsed(text)[::2]) for text in texts)

    def content(self) -> str | list[dict[str, str]]:
        """The prompt in the form that `of` accepts."""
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


def read_content(path: Path) -> object:
    """A file that ends in .json holds chat messages, and any other holds text."""
    text = read_text(path, _MAX_BYTES)
    try:
        return json.loads(text) if path.suffix.lower() == ".json" else text
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}.") from error


def _message(number: int, message: object) -> Message:
    if not (
        isinstance(message, dict) and message.keys() == {"role", "content"} and isinstance(message["content"], str)
    ):
        raise InputError(f"message {number} must have a `role` and a text as its `content`, and nothing else.")
    if message["role"] not in _ROLES:
        raise InputError(f"message {number} has the role {message['role']!r}. Choose from: {listed(_ROLES)}.")
    return Message(message["role"], message["content"])


@lru_cache(maxsize=64)
def _parsed(template: str) -> tuple[str, ...]:
    """A template's fixed text and what stands in its placeholders, in turn."""
    pieces = []
    fixed = []
    try:
        for text, name, format, conversion in string.Formatter().parse(template):
            fixed.append(text)
            if name is not None:
                pieces += ["".join(fixed), ":".join(filter(None, [name, conversion, format]))]
                fixed = []
    except ValueError as error:
        raise InputError(f"its prompt has an unpaired brace. {_BRACES}") from error
    return (*pieces, "".join(fixed))


def _pieces(template: str, values: dict[str, str]) -> list[str]:
    """A template's fixed text and the values of its placeholders, in turn. Nothing in a placeholder is evaluated."""
    pieces = list(_parsed(template))
    for name in pieces[1::2]:
        if name not in values:
            raise InputError(
                f"its prompt has the placeholder {shortened(name, 30)!r}, which is not plainly one of "
                f"{_names(values)}. A column must be in `task.inputs`. {_BRACES}"
            )
    pieces[1::2] = [values[name] for name in pieces[1::2]]
    return pieces


def _with_demos(template: str, demos: str) -> str:
    pieces = [_escaped(piece) for piece in _parsed(template)]
    pieces[1::2] = [_escaped(demos) if name == SLOT else f"{{{name}}}" for name in pieces[1::2]]
    return "".join(pieces)


def _names(values: dict[str, str]) -> str:
    return listed(f"{{{name}}}" for name in values)


def placeholder_item(like: Example) -> Example:
    """An item whose fields are marks that no template holds."""
    inputs = {name: f"\ue000{number}\ue001" for number, name in enumerate(like.inputs)}
    options = tuple(f"\ue002{number}\ue001" for number in range(len(like.options)))
    return Example("", inputs, "", options=options)


def placeholder_values(item: Example) -> dict[str, str]:
    """An item's text under every name that a placeholder may have."""
    return {**item.inputs, **_fields(item, options_apart=False), **_fields(item, options_apart=True)}


def as_template(prefix: Prefix, patterns: Sequence[Filled], checks: Sequence[Filled]) -> Prompt | None:
    """The first of the `patterns` that, with its fields blanked, gives the text of all the `checks`."""
    for options_apart in (False, True):
        expected = [(_fields(item, options_apart), text) for item, text in checks]
        templates = dict.fromkeys(_blanked(text, _fields(item, options_apart)) for item, text in patterns)
        for template in templates:
            if template and all(_gives(template, fields, text) for fields, text in expected):
                return Prompt(_escaped_prefix(prefix), template)
    return None


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _escaped_prefix(prefix: Prefix) -> Prefix:
    turns = tuple(Message(turn.role, _escaped(turn.content)) for turn in prefix.turns)
    return Prefix(prefix.chat, turns, _escaped(prefix.text))


def _fields(item: Example, options_apart: bool) -> dict[str, str]:
    """An item's text under the names of its placeholders."""
    values = list(item.inputs.items())
    options = dict(zip(LETTERS, item.options, strict=False))
    if options_apart:
        values += [(f"option_{letter}", text) for letter, text in options.items()]
    elif options:
        values.append(("options", "\n".join(f"{letter}. {text}" for letter, text in options.items())))
    fields = {}
    for column, value in values:
        name = _placeholder(column)
        while name in fields:
            name += "_"
        fields[name] = value
    return fields


def _placeholder(column: str) -> str:
    return re.sub(r"^(?=\d)|\W+", "_", column)


def _blanked(text: str, fields: Mapping[str, str]) -> str | None:
    names = {value: name for name, value in fields.items() if value}
    if not names:
        return None
    longest_first = sorted(names, key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, longest_first))})", text)
    pieces = [f"{{{names[part]}}}" if position % 2 else _escaped(part) for position, part in enumerate(parts)]
    return "".join(pieces) if len(parts) > 1 else None


def _gives(template: str, fields: Mapping[str, str], text: str) -> bool:
    try:
        return template.format_map(fields) == text
    except KeyError:
        return False
