"""Files of responses that were made anywhere, with or without their right answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from statistics import fmean
from typing import NamedTuple

from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.rows import Json, grouped
from selfinstruct.core.types import Completion, Example, FinishReason, Prefix, Prompt, Response
from selfinstruct.corpus.examples import ID_COLUMNS, check_labels, content_key, label_reader
from selfinstruct.corpus.guess.inputs import input_columns, readable_columns
from selfinstruct.corpus.guess.sample import Sample
from selfinstruct.corpus.logs.log import Log
from selfinstruct.corpus.names import is_instruction, rationale_rank, words_of
from selfinstruct.corpus.options import OptionReader, Options
from selfinstruct.corpus.tables.nested import readable
from selfinstruct.corpus.tables.table import Row, Table
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS

# The likeliest names come first: beside `prediction`, `output` may be the label, and beside `gold`, `answer` may not.
RESPONSE_NAMES = ("response", "model_response", "model_output", "prediction", "completion", "generation", "output")
LABEL_NAMES = (
    *("label", "gold_label", "true_label", "gold", "gold_answer", "ground_truth", "correct_answer", "expected"),
    *("expected_output", "reference", "answer", "target"),
)
_ID_NAMES = ("custom_id", "item_id", "question_id", "example_id", "doc_id", *ID_COLUMNS, "qid", "idx")
_NOT_INPUTS = {"response", "prediction", "predicted", "completion", "generation", "output", "error", "model", "answer"}
_ROWS_TO_FIND_INPUTS = 500
NO_RESPONSE = "no response"

# What providers call the ways in which a response does not end by itself.
_FINISH_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_length": "length",
    "reasoning_length": "reasoning_length",
    "refusal": "refusal",
    "content_filter": "refusal",
    "safety": "refusal",
}


class Columns(NamedTuple):
    """The columns that the user named. The others are found by their usual names."""

    response: str | None = None
    label: str | None = None
    id: str | None = None
    condition: str | None = None


@dataclass(frozen=True, slots=True)
class ResponseRow:
    """One response, from a table or from any tool's log."""

    line: int
    cells: Json
    item: Example  # its id, inputs, label and key are blank where the file does not have them
    completion: Completion
    condition: str
    prompt: str
    logged_score: float | None  # the other tool's own
    fault: str  # why it cannot be counted; completes "a row with ..."


class ResponseFile:
    """A table, and the part that each of its columns plays. A file of labels alone has no `response`."""

    def __init__(self, table: Table, named: Columns, label_names: Sequence[str] = ()) -> None:
        """`label_names` are the task's own names for its column of labels."""
        self._table = table
        self.rows = list(table.rows)
        self.origin = table.origin
        if not self.rows:
            raise InputError(f"{table.origin}: it has no rows.")
        self.log = table if isinstance(table, Log) else None
        self.named = named
        self._label_names = label_names
        responses = [named.response] if named.response else [name for name in RESPONSE_NAMES if name != named.label]
        self.response = "response" if self.log else table.find(responses)
        ids = [named.id] if named.id else _ID_NAMES
        self.id = table.find([*ids, "id"] if self.log else ids)
        self.condition = table.find([named.condition]) if named.condition else self.log and table.find(["condition"])
        self.label = self._label_column()
        self.is_graded = False  # whether the log's own score counts, and not the answer that we read

    @property
    def table(self) -> Table:
        """The table, to be read from its start."""
        return replace(self._table, rows=iter(self.rows))

    def _label_column(self) -> str | None:
        if self.named.label:
            return self._table.find([self.named.label])
        names = ["target"] if self.log else []
        names += ["label", *self._label_names, *LABEL_NAMES]
        return self._table.find(name for name in names if self._table.find([name]) != self.response)

    def check_columns(self) -> None:
        """Refuse a file that has no responses, or lacks a column that the user named."""
        table, named = self._table, self.named
        if not self.response:
            table.require([named.response or "response"], "Name the column of responses with `--response`.")
        if named.label and not self.label:
            table.require([named.label], "Name the column of right answers with `--label`.")
        if named.id and not self.id:
            table.require([named.id], "Name the column of ids with `--id`.")
        if named.condition and not self.condition:
            table.require([named.condition], "Name the column of conditions with `--condition`.")
        if self.response == self.label:
            raise InputError(f"{self.origin}: {self.label!r} cannot hold both the responses and the right answers.")

    def join(self, data: "ResponseFile") -> None:
        """Add the cells of each row's item in `data`, found by the inputs that both have, or else by id."""
        inputs = [name for name in data.likely_inputs() if self._table.find([name])]
        ours = [self._table.require([name]) for name in inputs] or [self.id or ""]
        theirs = inputs or [data.id or ""]
        items: dict[str, Json] = {}
        for line, row in data.rows:
            key = data._key(line, row, theirs)
            if items.setdefault(key, row) != row and key and not inputs:
                raise InputError(
                    f"{data._table.place(line)}: an earlier row has the same {data.id!r}. Make ids unique."
                )
        items.pop("", None)
        found = [items.get(self._key(line, row, ours), {}) for line, row in self.rows]
        if not any(found):
            by = listed(inputs) if inputs else "id"
            log.warning(
                "%s: none of its rows matches a row of %s by %s. Name the column of ids with `--id`.",
                self.origin,
                data.origin,
                by,
            )
            return
        self.rows = [(line, item | row) for (line, row), item in zip(self.rows, found, strict=True)]
        own, other = self._table, data._table
        columns = [*own.columns, *(name for name in other.columns if not own.find([name]))]
        class_names = other.class_names | own.class_names
        self._table = replace(own, columns=columns, nested=other.nested | own.nested, class_names=class_names)
        self.label = self.label or data.label

    def _key(self, line: int, row: Json, columns: Sequence[str]) -> str:
        texts = [self._table.text(line, row, column) for column in columns if column]
        return "\0".join(texts) if any(texts) else ""

    def likely_inputs(self) -> list[str]:
        """The columns that seem to hold the item. A whole prompt serves where nothing else does."""
        if self.log and self.log.inputs:
            return [name for name in self.log.inputs if name != self.label]
        sample = Sample(replace(self._table, rows=iter(self.rows[:_ROWS_TO_FIND_INPUTS])))
        taken = (self.response, self.label, self.id, self.condition)
        free = [name for name in sample.content_columns() if name not in taken and _may_be_input(name)]
        prompt = self._table.find(["prompt"])
        for columns in ([name for name in free if name != prompt], [name for name in free if name == prompt]):
            try:
                return input_columns(sample, readable_columns(sample, columns, may_assume=False))
            except InputError:  # none of these holds an item's text
                continue
        return []

    def read(self, task: Task, drop_labels: Sequence[str] = ()) -> list[ResponseRow]:
        table = self.table
        inputs_of = self._input_columns(task)
        option_reader = self._option_reader(task)
        any_letter = tuple(LETTERS if task.spec.options else ())
        read_label = label_reader(table, task, self.label, drop_labels) if self.label else None
        optional = ("prompt", "finish_reason", "prompt_tokens", "completion_tokens", "model")
        columns = {name: table.find([name]) for name in optional}
        columns |= {"id": self.id, "label": self.label, "condition": self.condition or None}
        columns["cluster"] = table.find(task.column_names(task.spec.cluster)) if task.spec.cluster else None

        def read_row(line: int, row: Json) -> ResponseRow:
            cell = {role: table.text(line, row, column) if column else "" for role, column in columns.items()}
            inputs = {name: readable(table.text(line, row, own)) if own else "" for name, own in inputs_of.items()}
            offered = Options()
            if option_reader and self._key(line, row, option_reader.columns):
                question, offered = option_reader.read(line, row)
                inputs |= question
            options = offered.texts or any_letter
            label = offered.right
            if read_label and label is None:
                is_own_key = not (cell["label"].isdecimal() and task.spec.first_option is not None)
                label = read_label(line, (is_own_key and offered.letter_of(cell["label"])) or cell["label"], options)
            present = {name: text for name, text in inputs.items() if inputs_of[name]}
            key = content_key(present, offered.texts) if any(present.values()) else ""
            cluster = cell["cluster"] or task.cluster_of(inputs) or ""
            item = Example(cell["id"], inputs, label or "", cluster=cluster, options=options, key=key)
            completion = self._completion(line, row, cell)
            logged = row.get("logged_score") if self.log else None
            fault = self._fault(row, item, completion, logged)
            return ResponseRow(line, row, item, completion, cell["condition"], cell["prompt"], logged, fault)

        rows = [read_row(line, row) for line, row in self._without_repeated_headers()]
        if not self.is_graded:
            check_labels(table, task, self.label or "", sorted({row.item.label for row in rows} - {""}))
        return rows

    def faults(self, rows: Sequence[ResponseRow]) -> list[str]:
        """For each reason not to count a row, a phrase such as "2 rows with no response (line 4, 9)"."""
        faulty = grouped((row for row in rows if row.fault), lambda row: row.fault)
        return self._table.describe({fault: [row.line for row in own] for fault, own in faulty.items()})

    def about_logged_scores(self, rows: Sequence[ResponseRow]) -> str | None:
        """A sentence that says whether the other tool's score is used, or else what it was."""
        scores = [row.logged_score for row in rows if row.logged_score is not None and not row.fault]
        if not self.log or not scores:
            return None
        if self.is_graded:
            return f"The scores are those that the log holds, from {self.log.scorer}."
        return (
            f"selfinstruct scored the responses itself. The log's own score, from {self.log.scorer}, is "
            f"{fmean(scores):.1%}."
        )

    def _without_repeated_headers(self) -> list[Row]:
        """Files that were joined end to end have their header again."""
        names = [self.response or "", self.label or ""]
        return [(line, row) for line, row in self.rows if list(map(row.get, names)) != names]

    def _input_columns(self, task: Task) -> dict[str, str | None]:
        """The column of each of the task's inputs. If the file has none of them, its likely inputs follow them."""
        found = {name: self._table.find(task.column_names(name)) for name in task.inputs}
        return found if any(found.values()) else found | {name: name for name in self.likely_inputs()}

    def _option_reader(self, task: Task) -> OptionReader | None:
        names = task.spec.options
        if not names:
            return None
        if self._table.find(names):
            return OptionReader(self._table, task)
        if self.log and self._table.find(["choices"]):
            return OptionReader(self._table, type(task)(task.spec.model_copy(update={"options": ["choices"]})))
        log.warning(
            "%s: there is no column %r, so only answers that give an option's letter are recognised.",
            self.origin,
            names[0],
        )
        return None

    def _completion(self, line: int, row: Json, cell: dict[str, str]) -> Completion:
        raw = self._table.value(row, self.response or "")
        text = raw if isinstance(raw, str) else self._table.text(line, row, self.response or "")  # with its spacing
        tokens = [
            int(cell[name]) if cell[name].isdecimal() else None for name in ("prompt_tokens", "completion_tokens")
        ]
        ending = _FINISH_REASONS.get(cell["finish_reason"].lower(), "stop")
        return Completion(text, ending, tokens[0], tokens[1], model=cell["model"] or None)

    def _fault(self, row: Json, item: Example, completion: Completion, logged: float | None) -> str:
        # In JSON, null is a request that failed. A spreadsheet has only one kind of blank.
        has_nulls = self.log or self._table.format.startswith("JSON")
        if has_nulls and self._table.value(row, self.response or "") is None and completion.finish_reason == "stop":
            return NO_RESPONSE
        if self.is_graded:
            return "no score from 0 to 1" if logged is None else ""
        return "" if item.label else "no label"


def as_responses(rows: Sequence[ResponseRow]) -> list[Response]:
    """The rows' responses, each with its prompt if that is known. The paragraphs that open every prompt are shared."""
    opening = commonprefix([row.prompt for row in rows if row.prompt and not row.fault])  # noqa: RUF071 (not paths)
    shared, gap, _ = opening.rpartition("\n\n")
    prefix = Prefix(chat=False, text=shared + gap)
    prompts = [None if row.fault or not row.prompt else Prompt(prefix, row.prompt[len(prefix.text) :]) for row in rows]
    return [Response(row.completion, prompt) for row, prompt in zip(rows, prompts, strict=True)]


def _may_be_input(name: str) -> bool:
    return not (_NOT_INPUTS & set(words_of(name)) or rationale_rank(name) is not None or is_instruction(name))
