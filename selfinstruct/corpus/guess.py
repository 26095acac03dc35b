"""Guess a table's task from its columns, for `init` and `data`."""

import itertools
import re
from collections.abc import Sequence

from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.text import name_key
from selfinstruct.corpus.examples import expected_columns
from selfinstruct.corpus.load import MAX_INFERRED_LABELS, distinct_labels
from selfinstruct.corpus.tables.table import Table
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks import make_task
from selfinstruct.tasks.answers.numbers import parse_number

_LABEL_NAMES = (
    "label",
    "gold_label",
    "class",
    "category",
    "target",
    "answer",
    "answerKey",
    "intent",
    "sentiment",
    "queue",
)
_OPTION_NAMES = ("options", "choices", "endings")
_CLUSTER_NAMES = ("cluster", "group", "group_id", "thread", "thread_id", "conversation_id", "document_id")
_BOOKKEEPING = re.compile(
    r"(?:.*[ _-])?(?:id|uid|idx|index|no|number|date|time|url|email|at)\.?|unnamed.*|", re.IGNORECASE
)
_SAMPLE_ROWS = 5000
_NLI, _MATH = make_task(TaskSpec(kind="nli")), make_task(TaskSpec(kind="math"))

LIKELY_COLUMNS = [*expected_columns(_NLI), *expected_columns(_MATH), *_LABEL_NAMES]


def guess_task(table: Table, label: str | None = None, inputs: Sequence[str] | None = None) -> TaskSpec:
    """It reads the table's first rows. A `label` or `inputs` that the user names is taken as it is."""
    sample = list(itertools.islice(table.rows, _SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{table.origin}: there are no rows below the header.")
    cells = {
        column: [text for row in sample if (text := table.text(*row, column))] for column in table.columns if column
    }
    label = table.require([label]) if label else None
    options = _option_columns(table)

    if not inputs and not options:
        found = label or table.find(_NLI.column_names("label"))
        if all(table.find(_NLI.column_names(name)) for name in _NLI.inputs) and not _has_other_classes(
            table, found, cells
        ):
            return TaskSpec(kind="nli", label=label)
        found = label or table.find(_MATH.column_names("label"))
        if found and table.find(_MATH.column_names("question")) and _are_sums(cells[found]):
            return TaskSpec(kind="math", label=label)

    label = label or table.find(_LABEL_NAMES) or _fewest_values(table, cells, inputs or ())
    rationale = table.find(("rationale", "explanation", "reasoning"))
    cluster = table.find(_CLUSTER_NAMES)
    taken = {label, rationale, cluster, *options}
    chosen = [table.require([name]) for name in inputs or ()] or [
        column for column, texts in cells.items() if column not in taken and _is_prose(column, texts)
    ]
    if not chosen:
        raise InputError(
            f"{table.origin}: no column looks like text to read. Name one of {listed(cells)} with --input."
        )
    numbered = bool(options) and all(text.isdecimal() for text in cells[label])
    return TaskSpec(
        inputs=chosen,
        label=label,
        rationale=rationale,
        cluster=cluster,
        options=options or None,
        first_option=0 if numbered and "0" in cells[label] else None,
    )


def _has_other_classes(table: Table, label: str | None, cells: dict[str, list[str]]) -> bool:
    """Sentence pairs are NLI unless their labels say otherwise. A rare odd label is a typing mistake."""
    if not label:
        return False
    names = table.class_names.get(label) or cells[label]
    known = [name for name in names if _is_nli_label(name)]
    return len(known) < 0.8 * len(names) or (len(names) > 50 and set(names) == {"0", "1"})


def _is_nli_label(text: str) -> bool:
    try:
        _NLI.read_label(text, ())
    except ValueError:
        return False
    return True


def _are_sums(answers: list[str]) -> bool:
    numbers = all(parse_number(answer.rpartition("####")[2].strip()) for answer in answers)
    return numbers and len(set(answers)) > min(10, len(answers) / 2)


def _option_columns(table: Table) -> list[str]:
    if column := table.find(_OPTION_NAMES):
        return [column]
    lettered = [
        column
        for column in table.columns
        if re.fullmatch(r"(?:option|choice)?[a-h]|(?:option|choice)\d", name_key(column))
    ]
    return lettered if len(lettered) > 1 else []


def _fewest_values(table: Table, cells: dict[str, list[str]], inputs: Sequence[str]) -> str:
    candidates = [
        column
        for column, texts in cells.items()
        if column not in inputs
        and not _BOOKKEEPING.fullmatch(column)
        and 2 <= len(distinct_labels(texts)) <= min(MAX_INFERRED_LABELS, len(texts) / 2)
    ]
    if not candidates:
        raise InputError(f"{table.origin}: no column looks like labels. Name one of {listed(cells, 30)} with --label.")
    if candidates[1:]:
        log.warning(
            "%s: the labels could be in %s. Taking the last; --label names another.", table.origin, listed(candidates)
        )
    return candidates[-1]


def _is_prose(column: str, texts: list[str]) -> bool:
    """Mostly words, and too varied to be a category."""
    wordy = sum(bool(re.search(r"[^\W\d]\S{0,40}\s|\s[^\W\d]|[^\W\x00-\u024f]{2}", text)) for text in texts)
    varied = len(set(texts)) > min(20, len(texts) / 3)
    return not _BOOKKEEPING.fullmatch(column) and varied and wordy > len(texts) / 3
