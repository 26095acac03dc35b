"""JSON and JSON Lines, told apart by content and not by name."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from selfinstruct.core.decoding import open_text
from selfinstruct.core.errors import InputError
from selfinstruct.core.text import name_key
from selfinstruct.corpus.tables.table import Row, Table

_COLUMN_SEARCH_ROWS = 1000
_NOT_SPACE = re.compile(r"[^\s\ufeff\x1a]")


def read_json(path: Path, encoding: str) -> Table:
    if _is_json_lines(path, encoding):
        format, unit = "JSON Lines", "line"
        values = _line_values(path, encoding)
    else:
        format, unit = "JSON", "record"
        values = enumerate(_records(path, encoding), start=1)
    spellings: dict[str, str] = {}  # the first spelling of each key stands for the later ones
    columns: dict[str, str] = {}

    def rows() -> Iterator[Row]:
        for number, value in values:
            if not isinstance(value, dict):
                raise InputError(f"{path}, {unit} {number}: expected an object with named fields.")
            for key in value:
                if key not in columns:
                    first = spellings.setdefault(name_key(key), key)
                    columns[key] = key if first in value else first
            if len(columns) > len(spellings):
                value = {columns[key]: item for key, item in value.items()}
            yield number, value

    stream = rows()
    head = list(itertools.islice(stream, _COLUMN_SEARCH_ROWS))
    names = list(dict.fromkeys(columns.values()))
    return Table(str(path), f"{format}, {encoding.removesuffix('-sig')}", names, itertools.chain(head, stream), unit)


def _is_json_lines(path: Path, encoding: str) -> bool:
    with open_text(path, encoding) as file:
        lines = list(itertools.islice(filter(str.strip, file), 2))
    try:
        first = json.loads(lines[0])
    except (ValueError, RecursionError):
        return False
    return isinstance(first, dict) and (len(lines) > 1 or _unwrapped(first) == [first])


def _refusal(path: Path, error: Exception, line: int | None = None) -> InputError:
    line = line or getattr(error, "lineno", 1)
    return InputError(f"{path}, line {line}: not valid JSON: {getattr(error, 'msg', 'too deep or too long')}.")


def _line_values(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, start=1):
            text = line.strip(" \t\n\ufeff\x1a")
            if not text:
                continue
            try:
                yield number, json.loads(text)
            except (ValueError, RecursionError) as error:
                raise _refusal(path, error, number) from error


def _records(path: Path, encoding: str) -> Iterator[Any]:
    """One document, or several in a row, as pretty-printed JSON Lines are."""
    with open_text(path, encoding) as file:
        text = file.read()
    decoder = json.JSONDecoder()
    position = 0
    while start := _NOT_SPACE.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise _refusal(path, error) from error
        yield from _unwrapped(document)


def _unwrapped(document: Any) -> list[Any]:
    """The records of a list, of a wrapper such as {"data": [...]}, or of a mapping of columns."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    nested = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(nested) == 1:
        prefix = {"task_prefix": document["task_prefix"]} if document.get("task_prefix") else {}  # BIG-bench's
        return [prefix | record if isinstance(record, dict) else record for record in nested[0]]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if all(index.isdigit() for index in values[0]):  # pandas' default layout
            return [{column: cells[index] for column, cells in document.items()} for index in values[0]]
        return [{"id": key} | record for key, record in document.items()]
    return [document]
