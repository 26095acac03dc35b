"""`score`: both rules, on responses made anywhere."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfinstruct.analysis.measures import answer_measures, text_measures
from selfinstruct.analysis.scoring import scored
from selfinstruct.api.data import TaskName, described_task, sources_for
from selfinstruct.api.summary import Rows, Summary, frame
from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.rows import as_json
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Response, Trial
from selfinstruct.corpus.responses import ResponseFile
from selfinstruct.corpus.tables.table import Table
from selfinstruct.corpus.tables.writing import OutputTable, write_json_lines
from selfinstruct.experiment.condition import Condition
from selfinstruct.prompting.reader import Reader, read_trials, thinking_targets
from selfinstruct.reports.numbers import number, percent
from selfinstruct.reports.tables import Document, TextTable

if TYPE_CHECKING:
    import pandas

_MOST_ANSWERS_SHOWN = 20
_ADDED = ("predicted", "predicted_last_word")


class ScoredFile(Summary):
    _scored: Rows

    @property
    def responses(self) -> "pandas.DataFrame":
        """Each row as it was given, with `predicted` and `predicted_last_word`."""
        return frame(self._scored)


def score(
    source: Any,
    *,
    task: TaskName = "nli",
    response: str | None = None,
    label: str | None = None,
    answer_field: str | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
) -> ScoredFile:
    """Score the rows of a file or a DataFrame.

    `response` and `label` name its columns, where they are called otherwise. A column `finish_reason` is used too.
    With `answer_field`, the responses are JSON. Without labels, the answers are read and counted.
    """
    inputs = [Path(given).expanduser() for given in (source, task) if isinstance(given, str | Path)]
    file = OutputTable(out, inputs, fallback=write_json_lines) if out else None
    sources, name = sources_for(source, None, None, encoding)
    described = described_task(task)
    responses = ResponseFile(sources, name, described.spec, described.drop_labels, response or "response", label)
    table = responses.table
    rows = list(responses)
    reader = Reader.of(Condition(answer_field=answer_field or None), responses.task, "stated")
    unread = [
        Trial("", name, replace(row.item, label=row.gold or ""), responses=[Response(row.completion)]) for row in rows
    ]
    (trials,) = read_trials([(reader, unread)], thinking_targets(unread))
    written = []
    labelled = []
    invalid_json = 0
    left_out: dict[str, list[int]] = defaultdict(list)
    for row, trial in zip(rows, trials, strict=True):
        found = trial.response.reading
        invalid_json += found.invalid_json and not row.has_failed
        written.append(row.cells | {"predicted": found.predicted, "predicted_last_word": found.predicted_last_word})
        if row.gold is None:
            left_out["no agreed label"].append(row.line)
        elif row.has_failed:
            left_out["no response"].append(row.line)
        else:
            labelled.append(trial)
    if not written:
        raise InputError(f"{table.origin}: it has no rows.")
    if not labelled and "no response" in left_out:
        raise InputError(f"{table.origin}: no row has both a response and a label.")
    if file:
        columns = dict.fromkeys(column for row in written for column in row if column not in _ADDED)
        file.write([*columns, *_ADDED], written)
    if not labelled:
        return _without_labels(name, written, table, invalid_json)

    trials = scored(labelled, responses.task, "stated")
    measures = {"n": len(trials), **as_json(answer_measures(trials, bool(responses.task.labels)))}
    measures |= as_json(text_measures([trial.response for trial in trials]))
    result = ScoredFile([measures], Document(name, [_rules(measures, table)], _notes(measures, left_out, table)))
    result._scored = written
    return result


def _without_labels(name: str, rows: Rows, table: Table, invalid_json: int) -> ScoredFile:
    """How often each answer is given, where there is nothing to hold it against."""
    answers = Counter(row["predicted"] for row in rows)
    unanswered = answers.pop(None, 0)
    measures = {
        "n": len(rows),
        "accuracy": None,
        "unanswered": unanswered,
        "unanswered_last_word": sum(row["predicted_last_word"] is None for row in rows),
        "invalid_json": invalid_json,
    }
    counts = [[shortened(answer, 40), number(count)] for answer, count in answers.most_common(_MOST_ANSWERS_SHOWN)]
    title = f"{table.origin}: {counted(len(rows), 'response')}"
    shown = TextTable(title, ["stated answer", "rows"], [*counts, ["(unanswered)", number(unanswered)]])
    note = "No row has a label, so there is no accuracy. If the labels are there, name their column with `--label`."
    result = ScoredFile([measures], Document(name, [shown], [note, *_invalid_json(measures)]))
    result._scored = rows
    return result


def _rules(measures: dict[str, Any], table: Table) -> TextTable:
    rows = [
        ["stated", percent(measures["accuracy"]), number(measures["unanswered"])],
        ["last-word", percent(measures["accuracy_last_word"]), number(measures["unanswered_last_word"])],
    ]
    title = f"{table.origin}: {counted(measures['n'], 'response')}"
    return TextTable(title, ["rule", "accuracy, %", "unanswered"], rows)


def _notes(measures: dict[str, Any], left_out: dict[str, list[int]], table: Table) -> list[str]:
    spread = listed(
        f"{shortened(answer, 40)} {percent(share)}%" for answer, share in measures["predicted_share"].items()
    )
    notes = [
        f"Mean length {measures['length']:,.0f} characters; {number(measures['run_on'])} ran on.",
        f"Stated answers: {spread or 'none'}.",
    ]
    if measures["cut_off"]:
        notes.append(f"Cut off: {number(measures['cut_off'])}.")
    return notes + _invalid_json(measures) + [f"Not counted: {rows}." for rows in table.describe(left_out)]


def _invalid_json(measures: dict[str, Any]) -> list[str]:
    return [f"Invalid JSON: {number(measures['invalid_json'])}."] if measures["invalid_json"] else []
