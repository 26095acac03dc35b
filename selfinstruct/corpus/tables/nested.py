"""Cells that hold more than a text: records, lists and chats."""

import re
from collections.abc import Iterator
from typing import Any

from selfinstruct.core.text import parsed
from selfinstruct.core.types import Message

MOST_FIELDS = 500  # a mapping with more is data, not a record
SCORED_OPTIONS = ("target_scores", "mc1_targets")  # mappings whose keys are options, and not fields
WORDY = re.compile(r"[^\W\d]\S{0,40}\s|\s[^\W\d]|[^\W\x00-\u024f]{2}")
_MOST_LEVELS = 4
_ROLES = ("system", "user", "assistant", "tool")
_ROLE_ALIASES = {"developer": "system", "human": "user", "gpt": "assistant", "function": "tool"}
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_RECORD = re.compile(r"""\[?\s*\{\s*["']""")
_BETWEEN_RECORDS = re.compile(r"(?<=\})\s+(?=\{')")
_NUMPY_STRINGS = re.compile(rf"\[(?:\s*+(?:{_STRING.pattern}))++\s*+\]")


def list_in(cell: Any) -> list[Any] | None:
    """The list that a cell is, or holds as JSON, Python or NumPy writes it."""
    if isinstance(cell, str) and cell.startswith("["):
        if _NUMPY_STRINGS.fullmatch(cell):  # NumPy prints no commas
            cell = f"[{','.join(_STRING.findall(cell))}]"
        cell = parsed(cell) or parsed(_BETWEEN_RECORDS.sub(",", cell))
    return cell if isinstance(cell, list) else None


def is_chat(cell: Any) -> bool:
    """Whether it is a list of turns, in OpenAI's or ShareGPT's layout."""
    turns = list_in(cell) or [None]
    return all(isinstance(turn, dict) and _role(turn) in _ROLES for turn in turns)


def _role(turn: dict[str, Any]) -> str:
    role = str(turn.get("role") or turn.get("from")).strip().lower()
    return _ROLE_ALIASES.get(role, role)


def chat_in(cell: Any) -> list[Message]:
    """The turns of a chat that holds only text. Any other cell has none."""
    records = list_in(cell) or []
    if not is_chat(records):
        return []
    turns = []
    for record in records:
        content = record.get("content") or record.get("value") or ""
        parts = content if isinstance(content, list) else [content]
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        if None in texts:
            return []
        turns.append(Message(_role(record), "\n".join(map(str, texts)).strip()))
    return turns


def _chat_fields(turns: list[Message]) -> dict[str, str]:
    """A system message that opens a chat, and a reply that ends it."""
    opening = {"system": turns[0].content} if len(turns) > 1 and turns[0].role == "system" else {}
    return opening | ({"assistant": turns[-1].content} if turns[-1].role == "assistant" else {})


def _unpacked(cell: Any) -> Any:
    """The record or the list of records that a text holds, as a spreadsheet's cell or a chat's reply may."""
    if isinstance(cell, str) and _RECORD.match(cell):
        return list_in(cell) or parsed(cell)
    return cell


def field_of(cell: Any, key: str) -> Any:
    """A field of a record or a chat. That of a list is the list of its records' fields."""
    cell = _unpacked(cell)
    if isinstance(cell, dict):
        return cell.get(key)
    if turns := chat_in(cell):
        return _chat_fields(turns).get(key)
    if not isinstance(cell, list):
        return None
    found = [record.get(key) for record in cell if isinstance(record, dict)]
    items = [item for value in found for item in (value if isinstance(value, list) else [value])]
    return [item for item in items if item is not None] or None


def field_paths(cell: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The keys that lead to each of a cell's fields."""
    if len(above) == _MOST_LEVELS or (above and above[-1] in SCORED_OPTIONS):
        return
    cell = _unpacked(cell)
    if is_chat(cell):
        turns = chat_in(cell)
        cell = _chat_fields(turns) if turns else None
    for record in cell if isinstance(cell, list) else [cell]:
        if isinstance(record, dict) and len(record) <= MOST_FIELDS:
            for key, value in record.items():
                yield (*above, str(key))
                yield from field_paths(value, (*above, str(key)))


def readable(cell: str, without_reply: bool = False, instruction: str | None = None) -> str:
    """A chat or a list of passages as text. A chat does not repeat the `instruction` as its system message."""
    items = list_in(cell)
    if not items:
        return cell
    if turns := chat_in(items):
        if without_reply and turns[-1].role == "assistant":
            turns.pop()
        turns = [turn for turn in turns if turn.content and turn != Message("system", instruction or "")]
        if len(turns) == 1:
            return turns[0].content
        return "\n".join(f"{turn.role.capitalize()}: {turn.content}" for turn in turns)
    if all(isinstance(item, str) for item in items) and any(map(WORDY.search, items)):
        return "\n\n".join(filter(None, map(str.strip, items)))
    return cell
