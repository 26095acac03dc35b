"""Read YAML as plain text values, with the line of every key, and write it so that it reads back the same.

Nothing is typed here, so `no`, `on` and `007` stay text until the schema asks for a number or a truth value.
"""

import json
from dataclasses import dataclass
from typing import Any

import yaml

from selfinstruct.core.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 30
MAX_VALUES = 100_000

KeyPath = tuple[str | int, ...]


class Unquoted(str):
    """A scalar that was written without quotes, so it may stand for a number or a truth value."""


def typed(value: Any) -> Any:
    """Give JSON's types to the unquoted scalars of a value that no schema describes."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    try:
        return json.loads(value.lower(), parse_constant=str)
    except ValueError:
        return str(value)


@dataclass
class ParsedYaml:
    value: Any
    lines: dict[KeyPath, int]


def parse(text: str, origin: str) -> ParsedYaml:
    if len(text) > MAX_BYTES:
        raise InputError(f"{origin}: an experiment may have at most {MAX_BYTES:,} characters.")
    try:
        _check_depth(text, origin)
        documents = [node for node in yaml.compose_all(text, yaml.BaseLoader) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        hint += " It has no-break spaces, as text from a web page does: retype them." if "\xa0" in text else ""
        place = f"{origin}, line {mark.line + 1}" if mark else origin
        raise InputError(f"{place}: not valid YAML: {error.problem}.{hint}") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{origin}, line {line}: remove the control character.") from error
    if len(documents) > 1:
        raise InputError(f"{origin}, line {documents[1].start_mark.line + 1}: a second YAML document begins.")
    builder = _Builder(origin)
    return ParsedYaml(builder.build(documents[0], ()) if documents else None, builder.lines)


def _check_depth(text: str, origin: str) -> None:
    """Refuse deep nesting before the recursive composer meets it."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH and event.start_mark:
            raise InputError(f"{origin}, line {event.start_mark.line + 1}: nested over {MAX_DEPTH} levels deep.")


class _Builder:
    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.lines: dict[KeyPath, int] = {}
        self.values = 0
        self.characters = 0

    def refuse(self, node: yaml.Node, cause: str) -> InputError:
        return InputError(f"{self.origin}, line {node.start_mark.line + 1}: {cause}")

    def build(self, node: yaml.Node, path: KeyPath, depth: int = 0) -> Any:
        self.values += 1
        self.characters += len(node.value)
        if self.values > MAX_VALUES or self.characters > 10 * MAX_BYTES or depth > MAX_DEPTH:
            raise self.refuse(node, f"aliases expand past {MAX_VALUES:,} values, 10 MB or {MAX_DEPTH} levels.")
        if node.tag.rpartition(":")[2] not in ("str", "seq", "map", "int", "float", "bool", "null"):
            raise self.refuse(node, f"the tag {node.tag!r} is not allowed: an experiment holds plain values.")
        self.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*path, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            if node.style:
                return node.value
            return None if node.value in ("", "~", "null", "Null", "NULL") else Unquoted(node.value)
        return self.mapping(node, path, depth + 1)

    def mapping(self, node: yaml.Node, path: KeyPath, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.refuse(key, "a key must be plain text. Put text with {{ braces }} in quotes.")
            if key.value == "<<" and not key.style:
                for parent in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(parent, yaml.MappingNode):
                        raise self.refuse(key, "`<<` takes a mapping, or a list of them.")
                    inherited = self.build(parent, path, depth) | inherited
                continue
            if key.value in own:
                first = self.lines[(*path, key.value)]
                raise self.refuse(key, f"the key {key.value!r} is repeated (first on line {first}). Keep one.")
            self.lines[(*path, key.value)] = key.start_mark.line + 1
            own[key.value] = self.build(value, (*path, key.value), depth)
        return inherited | own


def dump(value: Any) -> str:
    """A YAML document in which text stays text, for `parse` and for other YAML readers."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


class _Dumper(yaml.SafeDumper):
    def text(self, value: object) -> yaml.Node:
        """PyYAML quotes `no` and `010` by itself, but not `1e3`, and it can lose an unusual line break."""
        text = str(value)
        needs_quotes = typed(Unquoted(text)) != text or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if needs_quotes else None)

    def unquoted(self, text: Unquoted) -> yaml.Node:
        """What was read without quotes is written without them, so that it keeps its meaning."""
        tag = self.resolve(yaml.ScalarNode, text, (True, False))
        return self.represent_scalar(tag, str(text))


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(Unquoted, _Dumper.unquoted)
_Dumper.add_multi_representer(object, _Dumper.text)
