"""Join a judge's stored scores to a run's rows. They are keyed by text, so they stay true as the run grows."""

from collections.abc import Iterator
from typing import Any

from selfinstruct.analysis.measures import mean
from selfinstruct.core.hashing import digest
from selfinstruct.runs.folder import Record, Rows

Row = dict[str, Any]
_SCORES = tuple(f"{score}{control}" for score in ("masked", "quality") for control in ("", "_moved", "_dummy"))


def judged_texts(record: Record) -> Iterator[tuple[str, Row, Row, str]]:
    """For each response and demonstration: its key, its row, the row with its item, and its text."""
    items = {item["id"]: item for item in record.items}
    responses = ((row, items[row["id"]], row["response"]) for row in record.responses)
    demos = ((row, row, row["rationale"] or "") for row in record.demos)
    for row, item, text in (*responses, *demos):
        yield digest([item["inputs"], item["label"], text])[:20], row, item, text


def add_scores(record: Record) -> None:
    """A row without a rationale gets None; one that is not judged yet gets nothing."""
    stored = {row["text"]: row for row in record.judged}
    for key, row, _, _ in judged_texts(record):
        for name in _SCORES:
            row.pop(name, None)
        if key in stored:
            row |= {name: stored[key].get(name) for name in _SCORES}


def judged_measures(responses: Rows, demos: Rows) -> Row:
    return {
        "with_rationale": mean(row["masked"] is not None for row in responses if "masked" in row),
        **{name: mean(row.get(name) for row in responses) for name in _SCORES},
        **{f"demo_{name}": mean(row.get(name) for row in demos) for name in ("masked", "quality")},
    }
