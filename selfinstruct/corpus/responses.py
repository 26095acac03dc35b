"""A file of responses that were made anywhere, with or without their right answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from selfinstruct.core.errors import InputError, log
from selfinstruct.core.rows import Json
from selfinstruct.core.types import Completion, Example, FinishReason
from selfinstruct.corpus.examples import check_labels, label_reader
from selfinstruct.corpus.load import resolve_task
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.options import OptionReader, Options
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks.choice import LETTERS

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


@dataclass(frozen=True, slots=True)
class ResponseRow:
    line: int
    cells: Json
    completion: Completion
    item: Example  # its options, and its first input where the file has that
    gold: str | None
    has_failed: bool


class ResponseFile:
    def __init__(
        self,
        sources: DataSources,
        name: str,
        spec: TaskSpec,
        drop_labels: Sequence[str],
        response: str,
        label: str | None,
    ) -> None:
        """`response` and `label` name the columns. Unless it is named, the column of labels may be absent."""
        if spec.label and not label:  # a file of responses need not keep the data's name for its labels
            label = sources.open(name, [response, "label", spec.label]).find(["label"])
        self.task = resolve_task(spec.model_copy(update={"label": label or spec.label}), sources, name, drop_labels)
        self._drop_labels = drop_labels
        label_names = self.task.column_names("label")
        self.table = table = sources.open(name, [response, *label_names])
        self._response = table.require([response], "Name the column of responses with `--response`.")
        self._label = table.find(label_names)
        if label:
            self._label = table.require(label_names, "Name the column of right answers with `--label`.")
        if self._response == self._label:
            raise InputError(f"{table.origin}: {self._label!r} cannot hold both the responses and the right answers.")

    def __iter__(self) -> Iterator[ResponseRow]:
        table = self.table
        ending_column = table.find(["finish_reason"])
        input_columns = {name: table.find(self.task.column_names(name)) for name in self.task.inputs}
        option_reader = self._option_reader()
        any_letter = tuple(LETTERS if self.task.spec.options else ())
        read_label = label_reader(table, self.task, self._label, self._drop_labels) if self._label else None
        labels = set()
        for line, row in table.rows:
            raw = table.value(row, self._response)
            text = raw if isinstance(raw, str) else table.text(line, row, self._response)  # with its spacing
            ending = table.text(line, row, ending_column) if ending_column else ""
            completion = Completion(text, _FINISH_REASONS.get(ending.lower(), "stop"))
            _, listed = option_reader.read(line, row) if option_reader else ({}, Options())
            options = listed.texts or any_letter
            gold = listed.right or None
            if read_label and self._label and listed.right is None:
                gold = read_label(line, table.text(line, row, self._label), options)
            labels.add(gold)
            # In JSON, null is a request that failed. A spreadsheet has only one kind of blank.
            has_failed = raw is None and table.format.startswith("JSON") and completion.finish_reason == "stop"
            inputs = {name: table.text(line, row, column) if column else "" for name, column in input_columns.items()}
            yield ResponseRow(line, row, completion, Example("", inputs, "", options=options), gold, has_failed)
        check_labels(table, self.task, self._label or "", sorted(filter(None, labels)))

    def _option_reader(self) -> OptionReader | None:
        names = self.task.spec.options
        if names and not self.table.find(names):
            log.warning("%s: there is no column %r, so only an option's letter counts.", self.table.origin, names[0])
            return None
        return OptionReader(self.table, self.task)
