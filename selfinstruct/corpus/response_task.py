"""Open files of responses together, join them to their labels, and guess the task that they answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from selfinstruct.core.errors import InputError, warn
from selfinstruct.corpus.classes import classes_in, label_text, loose_key
from selfinstruct.corpus.guess.answers import is_label_of
from selfinstruct.corpus.guess.sample import share
from selfinstruct.corpus.guess.task import guess_task
from selfinstruct.corpus.load import resolve_task
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.logs import open_responses
from selfinstruct.corpus.responses import LABEL_NAMES, RESPONSE_NAMES, Columns, ResponseFile, ResponseRow
from selfinstruct.corpus.tables.table import Table
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks import make_task
from selfinstruct.tasks.answers.numbers import parse_number
from selfinstruct.tasks.base import Task

_NLI = make_task(TaskSpec(kind="nli"))
_NLI_WORDS = re.compile("entail|contradict|neutral", re.IGNORECASE)
_OPTION_COLUMN = re.compile(r"options|choices|(?:(?:option|choice)[ _]?)?[a-j]", re.IGNORECASE)


@dataclass(frozen=True)
class DescribedTask:
    """What `--task` names: a task and, for an experiment file or a known set, where its data is."""

    spec: TaskSpec
    drop_labels: Sequence[str] = ()
    sources: DataSources | None = None
    pool: str = ""  # the source that gives the classes
    test: str = ""  # the source that gives the labels of responses which have none


@dataclass(frozen=True)
class Responses:
    task: Task
    files: list[ResponseFile]
    rows: list[list[ResponseRow]]  # of each file


def read_responses(
    sources: DataSources, names: Sequence[str], described: DescribedTask | None, named: Columns
) -> Responses:
    """Read the files under one task. Without `described`, the task is guessed from the labels."""
    if described and described.spec.rubric:
        raise InputError("task.rubric: only `run` and `search` call a grader. Remove it to match answers exactly.")
    files = _opened(sources, names, described, named)
    for file in files:
        file.is_graded = _needs_logged_score(file, described)
    if described:
        task = _described(described, files)
        return Responses(task, files, [file.read(task, described.drop_labels) for file in files])
    try:
        task, drop_labels = _guessed(files)
        return Responses(task, files, [file.read(task, drop_labels) for file in files])
    except InputError as error:
        if not all(map(_has_logged_scores, files)):
            raise InputError(f"{error} The task was guessed from the labels. Name another with `--task`.") from error
    for file in files:  # we cannot read these labels, and the other tool could
        file.is_graded = True
    task = _free_text(files[0])
    return Responses(task, files, [file.read(task) for file in files])


def _opened(
    sources: DataSources, names: Sequence[str], described: DescribedTask | None, named: Columns
) -> list[ResponseFile]:
    """The files of responses. Those without labels are joined to any file without responses, or to the task's data."""
    spec = described.spec if described else _NLI.spec
    label_names = [spec.label] if spec.label else _NLI.column_names("label") if spec.kind == "nli" else []
    label_names = [name for name in label_names if name != "answer" or spec.label]
    expected = [*filter(None, named), *RESPONSE_NAMES, *label_names, *LABEL_NAMES]
    opened = [ResponseFile(open_responses(sources, name, expected), named, label_names) for name in names]
    unlabelled = [file for file in opened if file.response and not file.label]
    data = [file for file in opened if not file.response] if unlabelled else []
    files = [file for file in opened if file not in data]
    if unlabelled and described and described.sources and not any(file.label for file in data):
        data += _test_data(described, unlabelled, expected)
    for file in unlabelled:
        for items in data:
            file.join(items)
    for file in files:
        file.check_columns()
    return files


def _test_data(described: DescribedTask, unlabelled: Sequence[ResponseFile], expected: list[str]) -> list[ResponseFile]:
    """The task's test items, if the files have anything to find them by."""
    spec = described.spec
    if not described.sources or not any(file.id or file.likely_inputs() for file in unlabelled):
        return []
    try:
        data = ResponseFile(described.sources.open(described.test, expected), Columns("", spec.label, spec.id))
    except InputError as error:
        warn(f"The task's data gives no labels. {error}")
        return []
    return [data]


def _has_logged_scores(file: ResponseFile) -> bool:
    return bool(file.log) and "logged_score" in file.table.columns


def _needs_logged_score(file: ResponseFile, described: DescribedTask | None) -> bool:
    """Whether the answers cannot be read here, so that the log's own score is used. Naming a task overrides this."""
    if not file.log:
        return False
    can_read = file.log.has_text and file.label and (file.log.matches_answers or described)
    if not (can_read or file.log.matches_answers or _has_logged_scores(file)):
        raise InputError(
            f"{file.origin}: {file.log.scorer} gave no score from 0 to 1. "
            "To match the answers with the labels instead, name the kind of task with `--task`, such as `--task text`."
        )
    return not can_read and _has_logged_scores(file)


def _described(described: DescribedTask, files: Sequence[ResponseFile]) -> Task:
    """The task, with the classes of its own data. Only a task that has no data takes them from the files."""
    spec = described.spec
    if not described.sources:
        return _with_classes(spec, files, described.drop_labels)
    known = described.sources.known(described.pool)
    if known and known.classes and not spec.labels and spec.label == known.spec.label:
        unwanted = set(map(loose_key, described.drop_labels))
        spec = spec.model_copy(
            update={"labels": {name: [] for name in known.classes if loose_key(name) not in unwanted}}
        )
    return resolve_task(spec, described.sources, described.pool, described.drop_labels)


def _with_classes(spec: TaskSpec, files: Sequence[ResponseFile], drop_labels: Sequence[str]) -> Task:
    if spec.kind != "classification" or not spec.inputs or spec.labels or spec.options:
        return make_task(spec)
    labelled = [file for file in files if file.label]
    if not labelled:
        raise InputError(f"{files[0].origin}: it has no labels to take the classes from. List them in `task.labels`.")
    column = labelled[0].label or ""
    rows = ((line, {column: label}) for file in labelled for line, label in _labels(file))
    table = Table(labelled[0].origin, "", [column], rows)
    return make_task(spec.model_copy(update={"labels": classes_in(table, column, drop_labels)}))


def _labels(file: ResponseFile) -> list[tuple[int, str]]:
    table, column = file.table, file.label or ""
    return [(line, label_text(table, column, table.text(line, row, column))) for line, row in file.rows]


def _guessed(files: Sequence[ResponseFile]) -> tuple[Task, Sequence[str]]:
    """The task that the first file's labels suggest, and the labels that stand for none."""
    file = next((file for file in files if file.label and not file.is_graded), files[0])
    table = file.table
    if file.is_graded and not table.find(["choices"]):
        return _free_text(file), ()
    if not file.label or _is_nli(file):
        return _NLI, ()
    inputs = file.likely_inputs()
    options = [name for name in table.columns if _OPTION_COLUMN.fullmatch(name) and name != file.response]
    # A file of responses calls any right answer `label`, so that name must not make classes of quantities.
    are_numbers = share((label for _, label in _labels(file) if label), parse_number) > 0.5
    label = "answer" if are_numbers and file.label not in table.class_names else file.label
    columns = [*inputs, *options, label]
    # Repeats would make any answers look like classes, so each item is shown once.
    items = {}
    for line, row in file.rows:
        cells = {name: table.value(row, file.label if name == label else name) for name in columns}
        item = str([table.value(row, file.id or ""), *cells.values()]) if inputs or file.id else str(line)
        items[item] = line, {"input": f"Item {line}"} | cells
    shown = replace(table, columns=columns if inputs else ["input", *columns], rows=iter(items.values()), nested={})
    guess = guess_task(shown, label, inputs or ["input"], may_assume=True)
    spec = guess.task.model_copy(update={"id": None, "label": file.label})
    return _with_classes(spec, files, guess.drop_labels), guess.drop_labels


def _is_nli(file: ResponseFile) -> bool:
    """Labels such as 0, 1 and 2 are NLI's only if the responses say so."""
    labels = [label for _, label in _labels(file) if label]
    if labels and share(labels, lambda label: is_label_of(_NLI, label)) < 0.8:
        return False
    table = file.table
    responses = [table.text(line, row, file.response or "") for line, row in file.rows]
    return not labels or any(map(_NLI_WORDS.match, labels)) or share(responses, _NLI_WORDS.search) > 0.5


def _free_text(file: ResponseFile) -> Task:
    return make_task(TaskSpec(kind="text", inputs=file.likely_inputs() or None, label=file.label))
