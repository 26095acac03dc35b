"""A long prompt's ending, stored without repeating its item's text."""

from collections.abc import Mapping

LONG_TEXT = 1000  # characters

Part = str | dict[str, str]  # text, or {"input": NAME} for one of the item's inputs


def packed(suffix: str, inputs: Mapping[str, str]) -> str | list[Part]:
    """The suffix in parts, if it holds any long input; otherwise as it is."""
    parts: list[Part] = []
    rest = suffix
    long_inputs = [name for name, text in inputs.items() if len(text) >= LONG_TEXT and text in suffix]
    for name in sorted(long_inputs, key=lambda name: suffix.index(inputs[name])):
        before, found, after = rest.partition(inputs[name])
        if found:
            parts += [before, {"input": name}]
            rest = after
    return [*parts, rest] if parts else suffix


def unpacked(parts: list[Part], inputs: Mapping[str, str]) -> str:
    return "".join(part if isinstance(part, str) else inputs[part["input"]] for part in parts)
