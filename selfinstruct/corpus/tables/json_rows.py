"""JSON and JSON Lines, told apart by content and not by name."""

import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from selfinstruct.core.decoding import open_text
from selfinstruct.core.errors import InputError
from selfinstruct.core.text import name_key
from selfinstruct.corpus.tables.table import Row, Table, cell_text, header_score, unique_names

_COLUMN_SEARCH_ROWS = 1000
_A_RECORD = 'an object with named fields, such as {"text": "...", "label": "..."}'
_NOT_SPACE = re.compile(r"[^\s\ufeff\x1a]")
_SPLIT = re.compile(r"(?:\w+_)?(?:train|dev|val|valid|validation|test|eval)(?:_\w+)?", re.IGNORECASE)


def read_json(path: Path, encoding: str, expected: Collection[str] = ()) -> Table:
    if _is_json_lines(path, encoding):
        format, unit = "JSON Lines", "line"
        values = _line_values(path, encoding)
    else:
        format, unit = "JSON", "record"
        values = enumerate(_records(path, encoding), start=1)
    spellings: dict[str, str] = {}  # the first spelling of each key stands for the later ones
    columns: dict[str, str] = {}

    def rows() -> Iterator[Row]:
        for number, value in _with_names(values, expected):
            if not isinstance(value, dict):
                raise InputError(f"{path}, {unit} {number}: expected {_A_RECORD}.")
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


def _with_names(values: Iterable[tuple[int, Any]], expected: Collection[str]) -> Iterator[tuple[int, Any]]:
    """Rows that are lists, as records. The first row names their columns, if it is a header."""
    values = iter(values)
    head = list(itertools.islice(values, _COLUMN_SEARCH_ROWS))
    names: list[str] = []
    if head and isinstance(first := head[0][1], list):
        names = _names_for([row for _, row in head])
        if header_score(first, expected) and not any(len(cell_text(cell).split()) > 2 for cell in first):
            names = unique_names(list(map(cell_text, head.pop(0)[1])))
    for number, value in itertools.chain(head, values):
        yield number, _named(value, names)


def _names_for(rows: list[Any]) -> list[str]:
    """In pairs, the side that varies more is the text. Wider rows get numbered columns."""
    width = max((len(row) for row in rows if isinstance(row, list)), default=0)
    if width != 2:
        return [f"column {number}" for number in range(1, width + 1)]
    pairs = [row for row in rows if isinstance(row, list) and len(row) == 2]
    first, second = (len("".join(set(map(cell_text, side)))) for side in zip(*pairs, strict=True))
    return ["text", "label"] if first >= second else ["label", "text"]


def _named(row: Any, names: list[str]) -> Any:
    return dict(zip(names, row, strict=False)) if isinstance(row, list) and len(row) <= len(names) else row


def _joined_splits(splits: dict[str, Any]) -> list[Any]:
    """The rows of {"train": [...], "test": [...]}, each with the name of its split."""
    rows = [(split, row) for split, part in splits.items() for row in _unwrapped(part)]
    names = _names_for([row for _, row in rows])
    records = ((split, _named(row, names)) for split, row in rows)
    return [{"split": split} | record if isinstance(record, dict) else record for split, record in records]


def _is_json_lines(path: Path, encoding: str) -> bool:
    with open_text(path, encoding) as file:
        lines = list(itertools.islice(filter(str.strip, file), 2))
    try:
        first = json.loads(lines[0])
    except (ValueError, RecursionError):
        return False
    if isinstance(first, list):
        return len(lines) > 1 and not any(isinstance(cell, dict | list) for cell in first[:1])
    return isinstance(first, dict) and (len(lines) > 1 or _unwrapped(first) == [first])


def _refusal(path: Path, error: Exception, line: int | None = None) -> InputError:
    line = line or getattr(error, "lineno", 1)
    cause = getattr(error, "msg", "too deep or too long")
    return InputError(f"{path}, line {line}: not valid JSON: {cause}. Correct the JSON there.")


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


def _holds_rows(part: Any) -> bool:
    """Whether it is a list of records or of lists, or a mapping of columns."""
    if isinstance(part, dict):
        return bool(part) and all(isinstance(column, list) for column in part.values())
    return isinstance(part, list) and bool(part) and isinstance(part[0], dict | list)


def _unwrapped(document: Any) -> list[Any]:
    """The records of a list, of a wrapper such as {"data": [...]}, or of a mapping of columns."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    splits = {key: part for key, part in document.items() if _SPLIT.fullmatch(key) and _holds_rows(part)}
    if len(splits) > 1:
        return _joined_splits(splits)
    nested = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(nested) == 1:
        prefix = {"task_prefix": document["task_prefix"]} if document.get("task_prefix") else {}  # BIG-bench's
        return [prefix | record if isinstance(record, dict) else record for record in nested[0]]
    for key, part in document.items():
        is_named_so = key in ("data", "rows", "examples") or key in splits or len(document) == 1
        if is_named_so and _holds_rows(part) and sum(isinstance(value, list | dict) for value in values) == 1:
            return _unwrapped(part)
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if all(index.isdigit() for index in values[0]):  # pandas' default layout
            return [{column: cells[index] for column, cells in document.items()} for index in values[0]]
        return [{"id": key} | record for key, record in document.items()]
    return [document]
