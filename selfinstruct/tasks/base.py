"""What the stages need to know about a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import ClassVar

from selfinstruct.core.errors import InputError
from selfinstruct.core.text import name_key
from selfinstruct.core.types import Answer, Example, FinishReason, Score
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks.answers.spans import (
    RunOnFinder,
    after_thinking,
    closing_sentence,
    recap_start,
    without_open_thinking,
)

# What data sets write where nobody labelled a row, or the labellers did not agree.
NO_LABEL = frozenset({"", "-", "-1", "-1.0", "hidden"})


class Task(ABC):
    """Subclass this, and pass the class to `register_task`, to add a kind of task."""

    template: ClassVar[str] = "base.jinja"
    default_inputs: ClassVar[tuple[str, ...]] = ()
    # Other names under which a column is found.
    synonyms: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "label": ("answer",),
        "rationale": ("explanation", "reason", "reasoning"),
    }
    # Whether working is full of what looks like an answer. If so, a response that was cut off must state its own.
    has_working: ClassVar[bool] = False
    # The classes. Without any, a shot is one example.
    labels: tuple[str, ...] = ()
    # What a prompt says of each class, if anything.
    descriptions: Mapping[str, str] = MappingProxyType({})

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec
        self.inputs = tuple(spec.inputs or self.default_inputs)
        if not self.inputs:
            raise InputError("task.inputs: name the columns that the model reads, such as [subject, body].")
        if name_key(spec.label or "label") in map(name_key, self.inputs):
            raise InputError("task.inputs: the label's column is among the inputs, which gives the answer away.")

    @abstractmethod
    def read_label(self, text: str, options: Sequence[str]) -> str | None:
        """The label that a cell stands for, None for an unlabelled row, or ValueError with the cause."""

    @abstractmethod
    def stated(self, text: str, options: Sequence[str], explicit_only: bool = False) -> Answer | None:
        """The answer that `text` commits to. Thinking and run-on are already removed."""

    @abstractmethod
    def last_word(self, text: str, options: Sequence[str]) -> str | None:
        """The study's rule, on the raw response."""

    @abstractmethod
    def wrong_labels(self, example: Example) -> Sequence[str]:
        """What `corrupt: random-label` chooses from."""

    def is_right(self, answer: str | None, label: str) -> bool:
        """Whether an answer counts as this gold label. Nothing else compares the two."""
        return answer == label

    def same_answer(self, first: str, second: str) -> bool:
        """Whether two answers count together in a vote."""
        return first == second

    def shown_label(self, label: str) -> str:
        """A gold label as a prompt shows it, where it holds more than one right answer."""
        return label

    def rationale_in_label(self, text: str) -> str | None:
        """The rationale, for data sets that keep the solution and the answer in one cell."""
        return None

    def cluster_of(self, inputs: Mapping[str, str]) -> str | None:
        """What items share when they are not independent, where no column says so."""
        return None

    def column_names(self, role: str) -> tuple[str, ...]:
        """The names to try for an input, or for the `label` or `rationale`."""
        chosen = {"label": self.spec.label, "rationale": self.spec.rationale}.get(role)
        if chosen:
            return (chosen,)
        return (role, *self.synonyms.get(role, ()))

    @cached_property
    def headings(self) -> dict[str, str]:
        """Each input's heading in a prompt."""
        return {name: name[0].upper() + name[1:].replace("_", " ") for name in self.inputs}

    @cached_property
    def _run_on(self) -> RunOnFinder:
        return RunOnFinder(list(self.headings.values()))

    def own_span(self, response: str, options: Sequence[str] = ()) -> tuple[int, int, bool]:
        """Where the response speaks of this item, and whether a run-on ends it."""

        def has_answer(text: str) -> bool:
            return self.stated(text, options, True) is not None

        start, whole_end = after_thinking(response)
        end = whole_end
        for find_cut in (self._run_on.find, recap_start):
            cut = find_cut(response[start:end], has_answer)
            if cut is not None:
                end = start + cut
        return start, end, end < whole_end

    def read_response(self, response: str, options: Sequence[str] = (), finish_reason: FinishReason = "stop") -> Score:
        """The answer that a raw response gives, under both rules. A `Scorer` says whether it is right."""
        cut_off = finish_reason != "stop"
        if cut_off:
            response = without_open_thinking(response)
        start, end, ran_on = self.own_span(response, options)
        own = response[start:end]
        unechoed = self._run_on.without_echo(own)
        is_unfinished_working = cut_off and not ran_on and self.has_working
        answer = self.stated(unechoed, options, is_unfinished_working)
        if not answer and unechoed != own:  # the answer may share a line with the echo
            answer = self.stated(own, options, True)
        if not own.strip() and (closing := closing_sentence(response)) is not None:
            start = closing  # it never closed its thinking, but it may have ended in an answer
            answer = self.stated(response[closing:], options, True)
        stated = answer.label if answer else None
        span = (start + answer.start, start + answer.end) if answer else None
        return Score(stated, stated, self.last_word(response, options), span, end if ran_on else None)
