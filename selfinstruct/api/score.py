"""`score`: both rules, on responses made anywhere."""

from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from selfinstruct.analysis.measures import answer_measures, text_measures
from selfinstruct.analysis.scoring import scored
from selfinstruct.api.data import TaskName, described_task, sources_for
from selfinstruct.api.summary import Rows, Summary, frame
from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.memory import rare_collections
from selfinstruct.core.rows import as_json
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Trial
from selfinstruct.corpus.response_task import read_responses
from selfinstruct.corpus.responses import NO_RESPONSE, Columns, ResponseFile, ResponseRow, as_responses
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
        """Each input row, with the answer under each scoring rule: `predicted` and `predicted_last_word`."""
        return frame(self._scored)


@rare_collections()
def score(
    source: Any,
    *,
    task: TaskName | None = None,
    response: str | None = None,
    label: str | None = None,
    answer_field: str | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
) -> ScoredFile:
    """Score the responses in a file, another tool's log or a DataFrame.

    Without `task`, the task is guessed from the labels. `response` and `label` name the columns, if they have unusual
    names. A column `finish_reason` is used too. With `answer_field`, the responses are JSON. Without labels, the
    answers are only read and counted.
    """
    inputs = [Path(given).expanduser() for given in (source, task) if isinstance(given, str | Path)]
    file = OutputTable(out, inputs, fallback=write_json_lines) if out else None
    sources, name = sources_for(source, None, None, encoding)
    responses = read_responses(sources, [name], described_task(task) if task else None, Columns(response, label))
    (given,), (rows,) = responses.files, responses.rows
    table = given.table
    if given.is_graded:
        return _as_logged(name, given, rows, file)
    reader = Reader.of(Condition(answer_field=answer_field or None), responses.task, "stated")
    unread = [Trial("", name, row.item, responses=[own]) for row, own in zip(rows, as_responses(rows), strict=True)]
    (trials,) = read_trials([(reader, unread)], thinking_targets(unread))
    written = []
    labelled = []
    invalid_json = 0
    for row, trial in zip(rows, trials, strict=True):
        found = trial.response.reading
        invalid_json += found.invalid_json and row.fault != NO_RESPONSE
        written.append(row.cells | {"predicted": found.predicted, "predicted_last_word": found.predicted_last_word})
        if not row.fault:
            labelled.append(trial)
    if not labelled and any(row.item.label for row in rows):
        raise InputError(f"{table.origin}: no row has both a response and a label.")
    if file:
        _write(file, written)
    if not labelled:
        return _without_labels(name, written, table, invalid_json)

    trials = scored(labelled, responses.task, "stated")
    measures = {"n": len(trials), **as_json(answer_measures(trials, bool(responses.task.labels)))}
    measures |= as_json(text_measures([trial.response for trial in trials]))
    notes = [*_notes(measures), *_about_file(given, rows)]
    result = ScoredFile([measures], Document(name, [_rules(measures, table)], notes))
    result._scored = written
    return result


def _write(file: OutputTable, rows: Rows) -> None:
    columns = dict.fromkeys(column for row in rows for column in row if column not in _ADDED)
    file.write([*columns, *_ADDED], rows)


def _as_logged(name: str, given: ResponseFile, rows: list[ResponseRow], out: OutputTable | None) -> ScoredFile:
    """The other tool's own score, for a log whose answers we cannot read."""
    scores = [row.logged_score or 0 for row in rows if not row.fault]
    if not scores:
        raise InputError(f"{given.origin}: no row has both a response and a score.")
    written = [row.cells | dict.fromkeys(_ADDED) for row in rows]
    if out:
        _write(out, written)
    measures = {"n": len(scores), "accuracy": fmean(scores)}
    title = f"{given.origin}: {counted(len(scores), 'response')}"
    shown = TextTable(title, ["rule", "accuracy, %"], [["logged", percent(fmean(scores))]])
    result = ScoredFile([measures], Document(name, [shown], _about_file(given, rows)))
    result._scored = written
    return result


def _about_file(given: ResponseFile, rows: list[ResponseRow]) -> list[str]:
    notes = [note] if (note := given.about_logged_scores(rows)) else []
    if (conditions := len({row.condition for row in rows})) > 1:
        notes.append(
            f"The file holds {conditions} conditions, which are scored together here. To compare them, use "
            "`selfinstruct import`."
        )
    return notes + [f"Not counted: {each}." for each in given.faults(rows)]


def _without_labels(name: str, rows: Rows, table: Table, invalid_json: int) -> ScoredFile:
    """How often each answer is given, for responses that have no labels to be scored against."""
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


def _notes(measures: dict[str, Any]) -> list[str]:
    spread = listed(
        f"{shortened(answer, 40)} {percent(share)}%" for answer, share in measures["predicted_share"].items()
    )
    notes = [
        f"Mean length {measures['length']:,.0f} characters; {number(measures['run_on'])} ran on past the answer.",
        f"Stated answers: {spread or 'none'}.",
    ]
    if measures["cut_off"]:
        notes.append(f"Cut off: {number(measures['cut_off'])}.")
    return notes + _invalid_json(measures)


def _invalid_json(measures: dict[str, Any]) -> list[str]:
    return [f"Invalid JSON: {number(measures['invalid_json'])}."] if measures["invalid_json"] else []
