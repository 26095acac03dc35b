"""Rows as plain JSON, for run folders, tables and the page."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Completion, Compression, Example, Message, Prefix

Json = dict[str, Any]
T = TypeVar("T")
K = TypeVar("K")

_LONG_INPUT = 1000  # characters


class Stored(BaseModel):
    """A part of a stored file. Keys that a later release adds are kept, and not read."""

    model_config = ConfigDict(frozen=True, extra="allow")


def optional() -> Any:
    """A key of a `Stored` part that is left out where it has no value."""
    return Field(default=None, exclude_if=lambda value: value is None)


def as_json(row: Any) -> Json:
    """A typed row as one flat object. A nested part's fields stand among its own, and defaults are left out."""
    flat: Json = {}
    if isinstance(row, Completion):  # these columns are always there
        flat = {
            "response": row.text,
            "finish_reason": row.finish_reason,
            "prompt_tokens": row.prompt_tokens,
            "completion_tokens": row.completion_tokens,
            "cached_tokens": row.cached_tokens,
            "reasoning": row.reasoning,
        }
    for name, default in _defaults(row.__class__).items():
        value = getattr(row, name)
        if value is default:
            continue
        if hasattr(value, "__dataclass_fields__"):
            flat |= as_json(value)
        elif value != default:
            flat[name] = list(value) if isinstance(value, tuple) else value
    return flat


@cache
def _defaults(kind: Any) -> Json:
    stored = [field for field in dataclasses.fields(kind) if "internal" not in field.metadata]
    return {field.name: field.default for field in stored if (kind, field.name) != (Completion, "text")}


def packed_suffix(suffix: str, item: Example) -> str | list[str | dict[str, str]]:
    """A prompt's ending in parts, with {"input": NAME} for each long input, so that such a text is stored once."""
    if len(suffix) < _LONG_INPUT:
        return suffix
    parts: list[str | dict[str, str]] = []
    rest = suffix
    long_inputs = [name for name, text in item.inputs.items() if len(text) >= _LONG_INPUT and text in suffix]
    for name in sorted(long_inputs, key=lambda name: suffix.index(item.inputs[name])):
        before, found, after = rest.partition(item.inputs[name])
        if found:
            parts += [before, {"input": name}]
            rest = after
    return [*parts, rest] if parts else suffix


def prefix_json(prefix: Prefix) -> Json:
    """A prefix as it is stored. Its id, under the key `prefix`, is a hash of the rest."""
    content: Json = {"chat": prefix.chat, "turns": [turn._asdict() for turn in prefix.turns], "text": prefix.text}
    how = prefix.compression
    if how:
        content["compression"] = {
            "method": how.method,
            "tokens": how.tokens,
            "checksum": how.checksum,
            "source": how.source and prefix_json(how.source),
        }
    return {"prefix": digest(content)[:16], **content}


def prefix_from(stored: Json) -> Prefix:
    turns = tuple(Message(turn["role"], turn["content"]) for turn in stored["turns"])
    if not all(isinstance(text, str) for turn in turns for text in turn):
        raise KeyError("turns")
    if not isinstance(stored["text"], str):
        raise KeyError("text")
    if not isinstance(stored["chat"], bool):
        raise KeyError("chat")
    how = stored.get("compression")
    if how:
        source = how["source"] and prefix_from(how["source"])
        how = Compression(how["method"], how["tokens"], checksum=how["checksum"], source=source)
    return Prefix(stored["chat"], turns, stored["text"], how)


def grouped(things: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return groups
