"""A prompt as a template for Python's `str.format`, which LangChain and many others also read."""

import re
from collections.abc import Mapping, Sequence

from selfinstruct.core.types import Example, Message, Prefix, Prompt
from selfinstruct.tasks.choice import LETTERS

Filled = tuple[Example, str]  # an item, and the text that follows the prefix for it


def placeholder_item(like: Example) -> Example:
    """An item whose fields are marks that no wording holds."""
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
        name = re.sub(r"^(?=\d)|\W+", "_", column)
        while name in fields:
            name += "_"
        fields[name] = value
    return fields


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
