"""Fields inside fields, named with dots: `question.stem`."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from selfinstruct.corpus.tables.table import Table

_SEARCH_ROWS = 200
_MOST_LEVELS = 4
_MOST_FIELDS = 500  # a mapping with more is data, not a record


def with_nested_fields(table: Table) -> Table:
    """The same table, which also knows the nested fields of its first rows."""
    head = list(itertools.islice(table.rows, _SEARCH_ROWS))
    paths: dict[str, tuple[str, ...]] = {}
    for _, row in head:
        paths.update((".".join(path), path) for path in _paths(row, ()) if len(path) > 1)
        if len(paths) > _MOST_FIELDS:
            break
    nested = {name: path for name, path in paths.items() if name not in table.columns}
    return replace(table, rows=itertools.chain(head, table.rows), nested=nested)


def _paths(value: Any, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if not isinstance(value, dict) or len(above) == _MOST_LEVELS or len(value) > _MOST_FIELDS:
        return
    for key, item in value.items():
        path = (*above, str(key))
        yield path
        yield from _paths(item, path)
