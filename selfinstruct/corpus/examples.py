"""A table's rows as a task's examples. No row is dropped without being counted."""

import hashlib
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from selfinstruct.core.errors import InputError, warn
from selfinstruct.core.text import label_key, name_key, shortened
from selfinstruct.core.types import Example
from selfinstruct.corpus.classes import label_text, loose_key, sole_item
from selfinstruct.corpus.items import ItemReader, UnusableRow
from selfinstruct.corpus.options import Options
from selfinstruct.corpus.tables.nested import list_in
from selfinstruct.corpus.tables.table import Table, cell_text
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS

ID_COLUMNS = ("id", "uid", "pairID")
_ROWS_TO_FIND_LATEX = 200
_LATEX_COMMAND = re.compile(r"\\[a-z]{2}")
_PLAIN_ONLY_IN_LATEX = re.compile(r"[a-zA-Z]|-?\d+(?:,\d{1,2})+")  # a symbol, or a list that may be a decimal comma
_MOST_NAMED_LABELS = 5  # of those that are dropped, each with a notice of its own
_NO_LABELS = (
    "A file without labels, such as a benchmark's hidden test split, cannot be scored. "
    "If the labels are there, name them in `task.label`."
)


def content_key(inputs: Mapping[str, str], options: Sequence[str] = ()) -> str:
    """A hash of an item, equal for two that differ only in case, spacing or Unicode form."""
    text = unicodedata.normalize("NFC", " \0 ".join([*inputs.values(), *options]))
    return hashlib.blake2b(" ".join(text.lower().split()).encode(errors="replace"), digest_size=8).hexdigest()


def expected_columns(task: Task) -> list[str]:
    """Every name under which one of the task's columns may stand."""
    roles = (*task.inputs, "label", "rationale")
    return [name for role in roles for name in task.column_names(role)] + (task.spec.options or [])


class LabelledRows:
    """Reads a whole table into `examples`, and notes in `dropped` the lines of the other rows, by cause."""

    def __init__(
        self, table: Table, task: Task, extra: Collection[str] = (), drop_labels: Collection[str] = ()
    ) -> None:
        """`extra` names further columns that each example keeps."""
        spec = task.spec
        self.table = table
        self.task = task
        self.items = ItemReader(table, task)
        needs_label = spec.label or not spec.rubric  # a grader can do without a reference
        names = task.column_names("label")
        self.label = table.require(names, _NO_LABELS) if needs_label else table.find(names) or ""
        self.rationale = table.require([spec.rationale]) if spec.rationale else None
        self.rationale = self.rationale or table.find(task.column_names("rationale"))
        if self.rationale in (self.label, *self.items.columns.values()):
            self.rationale = None
        self.id = table.require([spec.id]) if spec.id else table.find(ID_COLUMNS)
        self.cluster = table.require(task.column_names(spec.cluster)) if spec.cluster else None
        self.extra = {name: table.require([name]) for name in extra}
        self._read_label = label_reader(table, task, self.label)
        self._unwanted = {loose_key(label): label for label in drop_labels}
        self._id_uses: Counter[str] = Counter()
        self.examples: list[Example] = []
        self.dropped: dict[str, list[int]] = {}
        self._read_all()

    def roles(self) -> dict[str, str]:
        """The column that was used for each input, the label and so on."""
        others = {"label": self.label, "rationale": self.rationale, "id": self.id, "cluster": self.cluster}
        return self.items.columns | {role: column for role, column in others.items() if column}

    def drops(self) -> list[str]:
        return self.table.describe(self.dropped)

    def warn_of_drops(self) -> None:
        for drop in self.drops():
            warn(f"{self.table.origin}: dropped {drop}.")

    def _read_all(self) -> None:
        for line, row in self.table.rows:
            try:
                self.examples.append(self._example(line, row))
            except UnusableRow as cause:
                if any(map(cell_text, row.values())):
                    self.dropped.setdefault(str(cause), []).append(line)
        if not self.examples:
            why = f" It has {' and '.join(self.drops())}." if self.dropped else ""
            raise InputError(f"{self.table.origin}: there are no labelled rows.{why} Give each row its right answer.")
        check_labels(self.table, self.task, self.label, [example.label for example in self.examples])

    def _example(self, line: int, row: dict[str, Any]) -> Example:
        text = self.table.text
        inputs = self.items.inputs(line, row)
        cell = text(line, row, self.label) if self.label else ""
        if cell == self.label and self._is_header(inputs):
            raise UnusableRow("the header again")
        cell = "" if self.table.value(row, self.label) == [] else sole_item(cell)
        self._check_wanted(label_text(self.table, self.label, cell))
        inputs, options = self.items.with_options(line, row, inputs)
        if options.texts and self._names_a_missing_option(cell, options):
            raise UnusableRow("a label whose option the question does not list")
        label = options.right
        if label is None:
            label = self._read_label(line, self._lettered(cell, options), options.texts) or ""
        if self.label and not label:
            raise UnusableRow("no label")
        self._check_wanted(label)
        key = content_key(inputs, options.texts)
        given_id = text(line, row, self.id) if self.id else ""
        cluster = text(line, row, self.cluster) if self.cluster else self.task.cluster_of(inputs)
        return Example(
            id=self._unique(given_id or f"x{key[:12]}"),
            inputs=inputs,
            label=label,
            rationale=self._rationale(line, row) or self.task.rationale_in_label(cell),
            cluster=cluster or key,
            options=options.texts,
            columns={name: text(line, row, column) for name, column in self.extra.items()} or None,
            key=key,
        )

    def _names_a_missing_option(self, cell: str, options: Options) -> bool:
        """Options that are typed into a question may be too garbled to be found, as in "B. 54 C 55"."""
        are_in_question = bool(set(self.task.spec.options or ()) & set(self.task.inputs))
        is_a_text = label_key(cell) in map(label_key, options.texts)
        return are_in_question and not is_a_text and label_key(cell).upper() in set(LETTERS[len(options.texts) :])

    def _is_header(self, inputs: dict[str, str]) -> bool:
        first = self.task.inputs[0]
        return name_key(inputs[first]) == name_key(self.items.columns[first])

    def _check_wanted(self, label: str) -> None:
        if self._unwanted and loose_key(label) in self._unwanted:
            few = len(self._unwanted) <= _MOST_NAMED_LABELS
            raise UnusableRow(f"the label {self._unwanted[loose_key(label)]!r}" if few else "a label in `drop_labels`")

    def _lettered(self, cell: str, options: Options) -> str:
        """The letter for a label that is the file's own key of an option. `first_option` outranks the keys."""
        if not options.keys or (cell.isdecimal() and self.task.spec.first_option is not None):
            return cell
        return options.letter_of(cell) or cell

    def _rationale(self, line: int, row: dict[str, Any]) -> str:
        if not self.rationale:
            return ""
        text = self.table.text(line, row, self.rationale)
        steps = self.table.value(row, self.rationale)
        if isinstance(steps, list) and all(isinstance(step, str) for step in steps):
            return " ".join(_sentence(step.strip()) for step in steps if step.strip())
        return text

    def _unique(self, name: str) -> str:
        while name in self._id_uses:
            self._id_uses[name] += 1
            name = f"{name}#{self._id_uses[name]}"
        self._id_uses[name] = 1
        return name


def _sentence(text: str) -> str:
    return text + "." if text[-1].isalnum() else text


def _holds_latex(table: Table, column: str) -> bool:
    head = list(itertools.islice(table.rows, _ROWS_TO_FIND_LATEX))
    table.rows = itertools.chain(head, table.rows)
    return any(_LATEX_COMMAND.search(table.text(line, row, column)) for line, row in head)


def check_labels(table: Table, task: Task, column: str, labels: Sequence[str]) -> None:
    """Refuse a column whose labels, taken together, do not suit the task."""
    try:
        task.check_labels(labels, column)
    except ValueError as error:
        raise InputError(f"{table.origin}: {error}") from error


def label_reader(
    table: Table, task: Task, column: str, drop_labels: Collection[str] = ()
) -> Callable[[int, str, Sequence[str]], str | None]:
    """A function from a line, its cell and its options to the label, which is None for an unlabelled row."""
    known: dict[str, str | None] = {}
    unwanted = set(map(loose_key, drop_labels))
    is_latex = task.spec.kind == "math" and _holds_latex(table, column)

    def read(line: int, cell: str, options: Sequence[str]) -> str | None:
        if cell in known:
            return known[cell]
        name = label_text(table, column, cell)
        if is_latex and _PLAIN_ONLY_IN_LATEX.fullmatch(name):
            name = f"\\boxed{{{name.replace(',', ', ')}}}"
        try:
            label = None if unwanted and loose_key(name) in unwanted else task.read_label(name, options)
        except ValueError as error:
            cause = "It lists several labels, but an item can have only one." if list_in(name) else error
            raise InputError(
                f"{table.place(line)}: unknown label {shortened(name)!r} in {column!r}. {cause} "
                "To leave out such rows, list it in `data.drop_labels`."
            ) from error
        if task.labels:
            known[cell] = label
        return label

    return read
