"""A stored prompt as a template for Python's `str.format`, which LangChain and many others also read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from selfinstruct.tasks.choice import LETTERS

Item = Mapping[str, Any]


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def item_template(sent: Sequence[tuple[Item, str]]) -> str | None:
    """The template that gives each item the text that was sent for it, if there is one.

    It is inferred, since a run folder holds what was sent and not the Jinja that made it.
    """
    for options_apart in (False, True):
        filled = [(dict(_fields(item, options_apart)), text) for item, text in sent]
        # An item's text may also occur in the fixed words, so one item can mislead.
        for template in dict.fromkeys(_blanked(text, fields) for fields, text in filled):
            if template and all(_gives(template, fields, text) for fields, text in filled):
                return template
    return None


def _fields(item: Item, options_apart: bool) -> Iterator[tuple[str, str]]:
    options = dict(zip(LETTERS, item["options"], strict=False))
    if options_apart:
        values = [(f"option_{letter}", text) for letter, text in options.items()]
    else:
        values = [("options", "\n".join(f"{letter}. {text}" for letter, text in options.items()))] if options else []
    taken = set()
    for column, value in (*item["inputs"].items(), *values):
        name = re.sub(r"^(?=\d)|\W+", "_", column)
        while name in taken:
            name += "_"
        taken.add(name)
        yield name, value


def _blanked(text: str, fields: Mapping[str, str]) -> str | None:
    names = {value: name for name, value in fields.items() if value}
    parts = re.split(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})", text) if names else [text]
    pieces = (f"{{{names[part]}}}" if position % 2 else escaped(part) for position, part in enumerate(parts))
    return "".join(pieces) if len(parts) > 1 else None


def _gives(template: str, fields: Mapping[str, str], text: str) -> bool:
    try:
        return template.format_map(fields) == text
    except KeyError:
        return False
