"""Small operations on text that several stages must do in the same way."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

_FORMULA = re.compile(r"'*\s*[=+\-@]")


def folded(text: str) -> str:
    """For matching: without differences of case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def name_key(name: str) -> str:
    """For matching a column's name: `Gold Label`, `gold_label` and `goldLabel` are one."""
    return re.sub(r"[\s_\-:*\u200b\ufeff]+", "", folded(name))


def defused(cell: str) -> str:
    """Keep a spreadsheet from reading a CSV cell as a formula."""
    return "'" + cell if _FORMULA.match(cell) else cell


def undefused(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def shortened(text: str, width: int = 70) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif old != new:
        yield f"{path}: {_shown(old)} → {_shown(new)}"


def _shown(value: Any) -> str:
    return "(none)" if value is None else "(set)" if isinstance(value, dict) else shortened(json.dumps(value), 50)


def parsed(cell: str) -> Any:
    """The list or mapping that a cell holds as JSON or as Python prints it, or None."""
    if not cell.startswith(("[", "{", "(", "'", '"')):
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list | tuple | dict):
            return value
    return None
