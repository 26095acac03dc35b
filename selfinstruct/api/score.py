"""`score`: both rules, on responses made anywhere."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfinstruct.analysis.grading import Grader
from selfinstruct.analysis.measures import answer_measures, text_measures
from selfinstruct.api.data import TaskName, sources_for
from selfinstruct.api.summary import Rows, Summary, frame
from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.files import json_lines, replacing, write_lines
from selfinstruct.core.rows import as_json
from selfinstruct.core.types import Completion
from selfinstruct.corpus.examples import label_reader, options_reader
from selfinstruct.corpus.load import resolve_task
from selfinstruct.experiment.load import task_spec
from selfinstruct.reports.tables import Document, TextTable, number, percent

if TYPE_CHECKING:
    import pandas


class ScoredFile(Summary):
    _scored: Rows

    @property
    def responses(self) -> "pandas.DataFrame":
        """Each row as it was given, with `predicted` and `predicted_last_word`."""
        return frame(self._scored)


def score(source: Any, *, task: TaskName = "nli", out: str | Path | None = None) -> ScoredFile:
    """Score the rows of a file or a DataFrame that has `response` and `label`."""
    sources, name = sources_for(source, None, None)
    scorer = resolve_task(task_spec(task), sources, name)
    label_names = tuple(dict.fromkeys(("label", *scorer.column_names("label"))))
    table = sources.open(name, ["response", *label_names])
    response_column, label_column = table.require(["response"]), table.require(label_names)
    read_options, read_label = options_reader(table, scorer), label_reader(table, scorer, label_column)

    grader = Grader(scorer, "stated")
    written = []
    completions = []
    counted_rows = []
    left_out: dict[str, list[int]] = {}
    for line, row in table.rows:
        raw, options = row.get(response_column), read_options(line, row)
        response = table.text(line, row, response_column)
        response = raw if isinstance(raw, str) else response  # with its spacing
        completion = Completion(response)
        found = grader.extract(completion, options)
        written.append(row | {"predicted": found.predicted, "predicted_last_word": found.predicted_last_word})
        label = read_label(line, table.text(line, row, label_column), options)
        # In JSON, null is a request that failed. A spreadsheet has only one kind of blank.
        if label is None or (raw is None and table.format.startswith("JSON")):
            left_out.setdefault("no agreed label" if label is None else "no response", []).append(line)
        else:
            completions.append(completion)
            counted_rows.append(grader.grade(found, label))
    if not counted_rows:
        raise InputError(f"{table.origin}: no row has both a response and a label.")
    if out:
        with replacing(Path(out).expanduser()) as draft:
            write_lines(draft, json_lines(written))

    row = {"n": len(counted_rows), **as_json(answer_measures(counted_rows, bool(scorer.labels)))}
    row |= as_json(text_measures(completions, counted_rows))
    rules = [
        ["stated", percent(row["accuracy"]), number(row["unanswered"])],
        ["last-word", percent(row["accuracy_last_word"]), number(row["unanswered_last_word"])],
    ]
    spread = listed(f"{label} {percent(share)}%" for label, share in row["predicted_share"].items())
    notes = [
        f"Mean length {row['length']:,.0f} characters; {number(row['run_on'])} ran on.",
        f"Stated answers: {spread or 'none'}.",
    ]
    notes += (
        f"Not counted: {counted(len(lines), 'row')} with {cause} ({table.unit} {listed(lines, 3)})."
        for cause, lines in left_out.items()
    )
    title = f"{table.origin}: {counted(len(counted_rows), 'response')}"
    result = ScoredFile([row], Document(name, [TextTable(title, ["rule", "accuracy, %", "unanswered"], rules)], notes))
    result._scored = written
    return result
