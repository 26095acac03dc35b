"""What every reader of a log gives: a table whose columns have the same names, whichever tool wrote the log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from selfinstruct.core.hashing import digest
from selfinstruct.corpus.tables.table import Row, Table, cell_text


@dataclass
class Log(Table):
    """A row has a `response`, which is None if the request failed, and any fields of the item's own.

    Where the log has them, it also has `id`, `choices`, `target`, `prompt`, `condition`, `model`, `finish_reason`,
    `prompt_tokens`, `completion_tokens` and `logged_score`, which is the tool's own score, from 0 to 1.
    """

    scorer: str = ""  # what gave `logged_score`, such as "Inspect's model_graded_qa"
    matches_answers: bool = True  # whether that scorer only compares an answer with `target`, as we can too
    has_text: bool = True  # false for log-likelihoods
    inputs: Sequence[str] = ()  # the columns that the model read, where the log says

    @classmethod
    def of(cls, origin: str, format: str, rows: list[Row], unit: str, **facts: Any) -> Self:
        columns = dict.fromkeys(name for _, row in rows for name, cell in row.items() if cell is not None)
        return cls(origin, format, list(columns | {"response": None}), iter(rows), unit, **facts)


def text_of(content: Any) -> str:
    """A message's text, which may be in typed parts. Reasoning is left out, and an image is known by its hash."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else cell_text(content)
    parts = [part for part in content if part["type"] not in ("reasoning", "tool_use")]
    return "\n".join(part.get("text", f"[{part['type']} {digest(part)[:8]}]") for part in parts)


def unit_score(value: Any) -> float | None:
    """The value, if it is a score from 0 to 1."""
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else None
