"""People's verdicts on rationales."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from selfinstruct.core.errors import InputError
from selfinstruct.core.text import folded, shortened
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import expected_columns, read_examples
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.corpus.tables.table import Row, Table
from selfinstruct.tasks.base import Task

_VERDICTS = dict.fromkeys(("yes", "y", "true", "1", "1.0"), "yes") | dict.fromkeys(("no", "n", "false", "0", "0.0"), "")
# The file of Wiegreffe et al. 2022 has a row for each rater, with five rationales and the numbers of those accepted.
_CHOSEN = "Answer.acceptable"
_NLI_LABELS = {"true": "entailment", "false": "contradiction", "neither": "neutral"}


class Rating(NamedTuple):
    example: Example  # with the rationale that was rated
    accepted: bool


def read_ratings(path: Path, task: Task) -> list[Rating]:
    """Rows with the same item and rationale are several raters'. Accepted means by more than half."""
    table = read_table(path, [*expected_columns(task), "accepted", _CHOSEN])
    table = _one_rationale_a_row(table) if table.find([_CHOSEN]) else table
    rationale = table.require(task.column_names("rationale"))
    accepted = table.require(["accepted"], "It holds yes or no for each rationale.")
    reading = read_examples(replace(table, rows=_checked(table, rationale, accepted)), task, [accepted])
    if reading.dropped:
        raise InputError(f"{path}: it has {' and '.join(reading.drops())}. Complete or remove them.")
    raters: dict[tuple[str, str, str | None], list[Example]] = defaultdict(list)
    for example in reading.examples:
        raters[example.key, example.label, example.rationale].append(example)
    return [
        Rating(rows[0], 2 * sum(bool((row.columns or {})[accepted]) for row in rows) > len(rows))
        for rows in raters.values()
    ]


def _checked(table: Table, rationale: str, accepted: str) -> Iterator[Row]:
    for line, row in table.rows:
        cell = table.text(line, row, accepted)
        verdict = folded(cell)
        if verdict not in _VERDICTS:
            raise InputError(f"{table.place(line)}: {accepted!r} must be yes or no, not {shortened(cell)!r}.")
        if not table.text(line, row, rationale):
            raise InputError(f"{table.place(line)}: {rationale!r} is blank, so there is nothing to rate.")
        yield line, row | {accepted: _VERDICTS[verdict]}


def _one_rationale_a_row(table: Table) -> Table:
    names = ("premise", "hypothesis", "gold_label", *(f"explanation_{number}" for number in range(1, 6)))
    given = [table.require([f"Input.{name}"]) for name in names]
    chosen = table.require([_CHOSEN])
    columns = ["premise", "hypothesis", "label", "rationale", "accepted"]

    def rows() -> Iterator[Row]:
        for line, row in table.rows:
            premise, hypothesis, label, *rationales = (table.text(line, row, column) for column in given)
            item = premise, hypothesis, _NLI_LABELS.get(folded(label), label)
            for number, rationale in enumerate(rationales, start=1):
                verdict = "yes" if str(number) in table.text(line, row, chosen).split("|") else "no"
                yield line, dict(zip(columns, (*item, rationale, verdict), strict=True))

    return replace(table, columns=columns, rows=rows())
