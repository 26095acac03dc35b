"""Guess the task that a table sets: its kind, and the columns of its inputs, label and rationale."""

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.corpus.classes import is_placeholder, label_text, loose_key
from selfinstruct.corpus.examples import ID_COLUMNS, LabelledRows, expected_columns
from selfinstruct.corpus.guess.answers import (
    MATH,
    answer_column,
    answer_kind,
    class_names_beside,
    is_label_of,
    may_group_thousands,
    signed_classes,
)
from selfinstruct.corpus.guess.choices import first_option, option_columns, question_with_options, self_labelled_options
from selfinstruct.corpus.guess.inputs import doubtful_columns, input_columns, instruction_column, readable_columns
from selfinstruct.corpus.guess.sample import NEARLY_ALL, Sample, share
from selfinstruct.corpus.leakage import STATES_THE_ANSWER, leak
from selfinstruct.corpus.names import ANSWER_NAMES, CLASS_NAMES, CLUSTER_NAMES, is_id, is_passage, rationale_rank
from selfinstruct.corpus.tables.nested import list_in
from selfinstruct.corpus.tables.table import Table
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks import make_task

_NLI = make_task(TaskSpec(kind="nli"))
_FEWEST_CLUSTERS = 3  # one for each split
_YES_AND_NO = {"yes": ["true"], "no": ["false"]}

LIKELY_COLUMNS = [*expected_columns(_NLI), *expected_columns(MATH), *ANSWER_NAMES, *CLASS_NAMES]


@dataclass(frozen=True)
class Guess:
    task: TaskSpec
    drop_labels: list[str] = field(default_factory=list)
    leaks: dict[str, str] = field(default_factory=dict)  # columns kept from the model, and how each gives it away
    unused: list[str] = field(default_factory=list)  # the other columns that play no part


def guess_task(
    table: Table,
    label: str | None = None,
    inputs: Sequence[str] | None = None,
    options: Sequence[str] | None = None,
    may_assume: bool = False,
    settled: Mapping[str, Any] | None = None,
    drop_labels: Sequence[str] = (),
    is_in_prompt: Callable[[str], bool] | None = None,
) -> Guess:
    """Guess the task from the table's first rows, keeping the columns that the user named and the `settled` keys.

    An ambiguity is an error that names the flag which resolves it. With `may_assume`, it is only a warning.
    Without `inputs`, the inputs are the columns that the user's own prompt shows, if there is one.
    """

    def ask(doubt: str, advice: str) -> None:
        if not may_assume:
            raise InputError(f"{table.origin}: {doubt} {advice}")
        log.warning("%s: %s", table.origin, doubt)

    settled = settled or {}
    sample = Sample(table)
    sample.check_shape()
    if not label:
        sample.check_header()
    named_label = label = table.require([label]) if label else None
    named_inputs = [table.require([name]) for name in inputs or ()]
    options = [table.require([name]) for name in options or ()]
    if not options and (options := self_labelled_options(sample, label)):
        label = options[0]
    options = options or option_columns(sample, label)
    nli = None if named_inputs or options or settled.get("kind", "nli") != "nli" else _as_nli(sample, label)
    if nli and not any(map(is_passage, nli.unused)):
        return replace(nli, task=nli.task.model_copy(update=settled), drop_labels=[*drop_labels, *nli.drop_labels])

    label = label or answer_column(sample, options, named_inputs, may_assume)
    if is_in_prompt and not named_inputs:
        named_inputs = [name for name in sample.filled if is_in_prompt(name) and name not in (label, *options)]
    cluster = table.find(CLUSTER_NAMES)
    if cluster and (cluster == label or len(set(sample.filled[cluster])) < _FEWEST_CLUSTERS):
        cluster = None
    free = _other_columns(sample, label, [*options, *named_inputs, *filter(None, [cluster])])
    instructing = instruction_column(sample, [column for column in sample.filled if column not in named_inputs])
    free = [column for column in free if column != instructing]
    readable = named_inputs or readable_columns(sample, free, may_assume)
    drop_labels = [*drop_labels, *_placeholders(sample, label)]
    draft = _answer_spec(sample, label, readable, options, drop_labels, settled).model_copy(update=settled)
    if draft.kind == "math" and (number := may_group_thousands(sample, label)):
        doubt = f"{number} in {label!r} is read as a decimal, and may mean {number.replace('.', '')}."
        if named_label:
            log.warning("%s: %s", table.origin, doubt)
        else:
            ask(doubt, f"Write thousands without dots. If they are decimals, pass {_flags('--label', [label])}.")

    leaks = _leaks(sample, draft, [column for column in free if column not in sample.chats], drop_labels)
    harmless = [column for column in readable if column not in leaks or draft.options == [column]]
    chosen = named_inputs or input_columns(sample, harmless or readable[:1])
    if not options and draft.options and draft.options[0] not in chosen:
        chosen += draft.options
    rest = [column for column in free if column not in chosen]
    leaks = {column: how for column, how in leaks.items() if column in rest}
    rationale = _rationale_column(sample, leaks, rest)
    draft = draft.model_copy(update={"inputs": chosen})
    doubtful = [] if named_inputs else doubtful_columns(sample, draft, rest, leaks)
    if doubtful:
        ask(
            f"{listed(map(repr, doubtful), 30)} may be part of the question, beside {listed(map(repr, chosen))}.",
            _input_advice(sample, draft, doubtful),
        )
    instruction = sample.cells[instructing][0] if instructing else None
    parts = {"rationale": rationale, "cluster": cluster, "id": _id_column(sample), "instruction": instruction}
    task = draft.model_copy(update=parts)
    if task.kind == "math" and not named_inputs and chosen == [table.find(MATH.column_names("question"))]:
        task = task.model_copy(update={"inputs": None})
    return Guess(task, drop_labels, leaks, [column for column in rest if column not in (*leaks, rationale)])


def _flags(flag: str, columns: Sequence[str]) -> str:
    return " ".join(
        f"{flag}={shlex.quote(name)}" if name[0] == "-" else f"{flag} {shlex.quote(name)}" for name in columns
    )


def _input_advice(sample: Sample, draft: TaskSpec, doubtful: list[str]) -> str:
    """The flags for each way of resolving ambiguous input columns, ready to be copied."""
    chosen = draft.inputs or []
    advice = (
        f"If the model needs to read that, pass {_flags('--input', [*doubtful, *chosen])}. "
        f"If not, pass {_flags('--input', chosen)}."
    )
    label = draft.label or ""
    lists = [column for column in doubtful if share(sample.filled[column], list_in) > 0.8][:1]
    are_numbers = share(sample.filled[label], str.isdecimal) >= NEARLY_ALL and draft.kind == "classification"
    if not draft.options and (sample.holds_letters(label) or (lists and are_numbers)):
        flags = f"{_flags('--option', lists or doubtful)} {_flags('--input', chosen)}"
        advice = f"If that holds the options, pass {flags}. {advice}"
    return f"{advice} If the labels are not in {label!r}, name their column with --label."


def _other_columns(sample: Sample, label: str, taken: Sequence[str]) -> list[str]:
    """The columns that are neither taken nor a field that goes together with a taken one."""
    others = [column for column in sample.content_columns() if column not in (label, *taken)]
    if label.startswith("annotations.result."):  # the rest is Label Studio's record of who labelled what, and when
        return [column for column in others if column.startswith("data.")]
    records = [label, *taken, *(chat for chat in sample.chats if sample.filled[chat])]
    if label.startswith(("answer.", "answers.")):
        records.append(label.partition(".")[0])
    records += [column.rpartition(".")[0] for column in taken if _is_field_of_a_list(sample, column)]
    return [column for column in others if not column.startswith(tuple(f"{record}." for record in records))]


def _is_field_of_a_list(sample: Sample, column: str) -> bool:
    parent = column.rpartition(".")[0]
    return column in sample.table.nested and share(sample.filled.get(parent, ()), list_in) > 0.8


def _id_column(sample: Sample) -> str | None:
    """A column such as `Ticket ID`, unless there is one that is found without being named."""
    if sample.table.find(ID_COLUMNS):
        return None
    ids = {column: len(set(texts)) for column, texts in sample.filled.items() if is_id(column)}
    best = max(ids, key=ids.__getitem__, default=None)
    return best if best and ids[best] >= NEARLY_ALL * len(sample.rows) else None


def _placeholders(sample: Sample, label: str) -> list[str]:
    spellings = {loose_key(text): text for text in sample.filled[label] if len(text) < 20 and is_placeholder(text)}
    return list(spellings.values())


def _answer_spec(
    sample: Sample, label: str, inputs: list[str], options: list[str], dropped: list[str], settled: Collection[str]
) -> TaskSpec:
    """The task as far as its answers decide it."""
    if label in options:
        return TaskSpec(inputs=inputs, label=label, options=options)
    if options:
        first = None if "first_option" in settled else first_option(sample, label, options)
        return TaskSpec(inputs=inputs, label=label, options=options, first_option=first)
    question = question_with_options(sample, label, inputs)
    if question:
        return TaskSpec(inputs=inputs, label=label, options=[question])
    if "kind" in settled or "labels" in settled:
        return TaskSpec(inputs=inputs, label=label)
    not_answers = {"-", loose_key(label), *map(loose_key, dropped)}
    texts = [label_text(sample.table, label, cell) for cell in sample.filled[label]]
    given = [text for text in texts if loose_key(text) not in not_answers]
    kind = answer_kind(sample, label, given, inputs) if given else "classification"
    are_truth_values = set(map(loose_key, given)) == {"true", "false"}
    are_questions = any(share(sample.filled[column], lambda text: text.endswith("?")) > 0.5 for column in inputs)
    labels = _YES_AND_NO if are_truth_values and are_questions else None
    if kind == "classification" and (signed := signed_classes(given)):
        log.warning(
            "%s: -1 in %r is treated as a class. If it means 'no label', list it in `data.drop_labels`, and not in "
            "`task.labels`.",
            sample.table.origin,
            label,
        )
        labels = signed
    return TaskSpec(kind=kind, inputs=inputs, label=label, labels=labels)


def _leaks(sample: Sample, draft: TaskSpec, columns: Sequence[str], drop_labels: list[str]) -> dict[str, str]:
    """Those of the columns that give the answer away, and how."""
    inputs = draft.inputs or []
    fullest = max(inputs, key=lambda column: (draft.options == [column], len(set(sample.filled[column]))))
    trial = draft.model_copy(update={"inputs": [fullest]})
    if draft.kind == "classification" and not draft.options:  # only the labels as text are needed
        trial = trial.model_copy(update={"kind": "text", "labels": None})
    examples = LabelledRows(sample.as_table(), make_task(trial), columns, drop_labels).examples
    found = {}
    for column in columns:
        texts = [(example.columns or {})[column] for example in examples]
        if how := leak(draft.kind, column, texts, examples):
            found[column] = how
    return found


def _rationale_column(sample: Sample, leaks: Mapping[str, str], free: Collection[str]) -> str | None:
    """The column that is most surely a rationale, by its name or by stating the answer."""
    written = [column for column in free if sample.usual_words(column) >= 3]
    ranks = {column: rank for column in written if (rank := rationale_rank(column)) is not None}
    if ranks:
        return min(ranks, key=lambda column: (ranks[column], len(column)))
    stating = [column for column, how in leaks.items() if how == STATES_THE_ANSWER and column in written]
    return max(stating, key=sample.usual_words, default=None)


def _as_nli(sample: Sample, label: str | None) -> Guess | None:
    """Sentence pairs are NLI unless their labels say otherwise."""
    table = sample.table
    if not all(table.find(_NLI.column_names(name)) for name in _NLI.inputs):
        return None
    usual = table.find(_NLI.column_names("label"))
    found = label or (class_names_beside(sample, usual) if usual else _column_of_nli_names(sample))
    if found and _has_other_classes(sample, found):
        return None
    if not found and table.find([*ANSWER_NAMES, *CLASS_NAMES]):
        return None
    task = TaskSpec(kind="nli", label=label or (None if found == usual else found), id=_id_column(sample))
    if not found:
        return Guess(task)
    used = [table.find(_NLI.column_names(role)) for role in (*_NLI.inputs, "rationale")]
    unused = _other_columns(sample, found, list(filter(None, used)))
    return Guess(task, _placeholders(sample, found), unused=unused)


def _column_of_nli_names(sample: Sample) -> str | None:
    columns = [column for column in sample.content_columns() if share(sample.filled[column], _is_nli_name) >= 0.8]
    if len(columns) > 1:
        raise InputError(f"{sample.table.origin}: the labels could be in {listed(columns)}. Name one with --label.")
    return columns[0] if columns else None


def _has_other_classes(sample: Sample, label: str) -> bool:
    """Whether the labels are not NLI's. A rare odd one is a typing mistake."""
    names = sample.table.class_names.get(label) or sample.filled[label]
    is_binary = len(names) > 50 and set(names) == {"0", "1"}
    is_signed = len(names) > 20 and bool(signed_classes(names))
    return bool(names) and (is_binary or is_signed or share(names, lambda name: is_label_of(_NLI, name)) < 0.8)


def _is_nli_name(text: str) -> bool:
    return len(text) > 4 and is_label_of(_NLI, text)
