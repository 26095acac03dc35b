"""What the stages need to know about a task."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from types import MappingProxyType
from typing import ClassVar, NamedTuple

from selfinstruct.core.errors import InputError
from selfinstruct.core.text import name_key
from selfinstruct.core.types import Answer, Example, FinishReason, Reading
from selfinstruct.experiment.task import ANY_FIELD, TaskSpec
from selfinstruct.tasks.answers.json_fields import JsonObject, find_objects, masked
from selfinstruct.tasks.answers.marks import last_mark
from selfinstruct.tasks.answers.run_ons import run_on_finder, turn_end
from selfinstruct.tasks.answers.sentences import normalised
from selfinstruct.tasks.answers.spans import (
    SECOND_THOUGHTS,
    after_thinking,
    closing_sentence,
    recap_start,
    without_cut_thinking,
)

# What data sets write where nobody labelled a row, or the labellers did not agree.
NO_LABEL = frozenset({"", "-", "-1", "-1.0", "hidden"})


class Context(NamedTuple):
    """What is known of the request that a response answers."""

    answer_field: str | None = None  # with one, only valid JSON answers
    instructions: tuple[str, ...] = ()  # how the prompt opens, which a run-on may type again
    inputs: tuple[str, ...] = ()  # the item's, in the task's order
    opens_thinking: bool = False  # the server's template opens a thinking block, so responses only close it

    @classmethod
    def of(cls, example: Example) -> "Context":
        return cls(inputs=tuple(example.inputs.values()))


_NO_CONTEXT = Context()

Span = tuple[int, int, bool]  # a part of a response, and whether the model wrote on after it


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
    # Whether JSON, a box, a tag or a heading is read by itself. If not, `stated` gets the whole text as it stands.
    explicit_first: ClassVar[bool] = False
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
        """The answer under the study's last-word rule, read from the raw response."""

    @abstractmethod
    def wrong_labels(self, example: Example) -> Sequence[str]:
        """The wrong labels that `corrupt: random-label` chooses from."""

    def normalised(self, text: str) -> str:
        """A response in the spelling that `stated` reads. Every character keeps its place."""
        return normalised(text) if self.explicit_first else text

    def read_value(self, value: str, options: Sequence[str]) -> Answer | None:
        """The answer in a text that is meant to hold nothing else, as a JSON field is."""
        return self.stated(value, options)

    def is_right(self, answer: str, label: str) -> bool | float:
        """Whether an answer matches the gold label, or its partial credit from 0 to 1.

        Nothing else compares the two.
        """
        return answer == label

    def same_answer(self, first: str, second: str) -> bool:
        """Whether two answers count together in a vote."""
        return first == second

    def shown_label(self, label: str) -> str:
        """A gold label as a prompt shows it, where it holds more than one right answer."""
        return label

    def check_labels(self, labels: Sequence[str], column: str) -> None:  # noqa: B027
        """Raise ValueError with the cause, if a column's labels show a fault that no single cell does."""

    def why_unscorable(self, labels: Sequence[str]) -> str | None:
        """A warning, if `is_right` would call most right answers to items with these gold labels wrong."""
        return None

    def rationale_in_label(self, text: str) -> str | None:
        """The rationale, for data sets that keep the solution and the answer in one cell."""
        return None

    def cluster_of(self, inputs: Mapping[str, str]) -> str | None:
        """The key that dependent items share, used when the task names no `cluster` column."""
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

    def own_span(self, response: str, options: Sequence[str] = (), context: Context = _NO_CONTEXT) -> Span:
        """Where the response speaks of this item, and whether a run-on ends it."""
        return self._span_in(self._own_turn(response, options, context), response, options, context)

    def _span_in(self, turn: Span, response: str, options: Sequence[str], context: Context) -> Span:
        has_answer = partial(self._has_answer, options)
        finder = run_on_finder(tuple(self.headings.values()), context.instructions)
        turn_start, end_of_turn, writes_on = turn
        start, whole_end = (turn_start + at for at in after_thinking(response[turn_start:end_of_turn]))
        start += finder.item_start(response[start:whole_end], context.inputs)
        text = response[start:whole_end]
        text = masked(text, find_objects(text))
        text = text[: finder.find(text, has_answer, context.inputs)]
        text = text[: recap_start(text, has_answer)]
        return start, start + len(text), writes_on or start + len(text) < whole_end

    def _own_turn(self, response: str, options: Sequence[str], context: Context) -> Span:
        """The span after any echoed prompt and before the end of the turn, and whether the model wrote on."""
        finder = run_on_finder(tuple(self.headings.values()), context.instructions)
        start = finder.turn_start(response, partial(self._has_answer, options), context.inputs)
        return start, *turn_end(response, start)

    def _has_answer(self, options: Sequence[str], text: str) -> bool:
        return "\0" in text or self._marked_or_stated(self.normalised(text), options, True) is not None

    def read_response(
        self,
        response: str,
        options: Sequence[str] = (),
        finish_reason: FinishReason = "stop",
        context: Context = _NO_CONTEXT,
    ) -> Reading:
        """The answer that a raw response gives, under both rules. Whether it is right is scored later."""
        turn = self._own_turn(response, options, context)
        turn_start, end_of_turn, _ = turn
        cut_off = finish_reason != "stop" and end_of_turn == len(response)
        if cut_off:
            response = response[:turn_start] + without_cut_thinking(response[turn_start:], context.opens_thinking)
            turn = self._own_turn(response, options, context)
        start, end, ran_on = self._span_in(turn, response, options, context)
        own = response[start:end]
        field = context.answer_field
        objects = find_objects(own) if field or self.explicit_first else []
        answers = self._json_answers(own, objects, options, field)
        is_invalid = any(each.stands_apart and not each.is_valid for each in objects)
        if field:
            is_invalid = not answers and not any(each.is_valid and field == ANY_FIELD for each in objects)
        is_invalid |= any(
            "\\_" in own[each.start : each.end].replace("\\\\", "") for each in objects if each.stands_apart
        )
        if answers or field:
            given = list(filter(None, answers))
            answer = given[0] if len({each.label for each in given}) == 1 else None
        elif not own.strip() and (closing := closing_sentence(response[:end_of_turn])) is not None:
            start = closing  # it never closed its thinking, but it may have ended in an answer
            answer = self._prose_answer(response[closing:end_of_turn], options, True)
        else:
            prose = masked(own, objects)
            is_unfinished_working = cut_off and not ran_on and self.has_working
            answer = self._prose_answer(prose, options, is_unfinished_working or prose != own)
            if answer and cut_off and not ran_on and self._is_reopened(prose[answer.end :]):
                answer = None
        stated = answer.label if answer else None
        last_word = stated if field else self.last_word(response, options)
        span = (start + answer.start, start + answer.end) if answer else None
        return Reading(stated, stated, last_word, span, end if ran_on else None, invalid_json=is_invalid)

    def _is_reopened(self, after_answer: str) -> bool:
        """Whether a response was cut off while it questioned its answer. In tasks with working, any "But" counts."""
        is_contrasted = self.has_working and re.search(r"[.!?\n]\s*(?:But|However)\b", after_answer)
        return bool(is_contrasted or SECOND_THOUGHTS.search(after_answer))

    def _json_answers(
        self, text: str, objects: list[JsonObject], options: Sequence[str], name: str | None
    ) -> list[Answer | None]:
        """What each object that has a field for the answer gives there."""

        def read(value: str) -> Answer | None:
            return self.read_value(self.normalised(value), options)

        answers = []
        for each in objects:
            field = each.named(name) if name and name != ANY_FIELD else each.answer_field(self.spec.label, read)
            if field and (each.is_valid or not name):
                answer = read(field.value)
                answers.append(answer and Answer(answer.label, *each.span(field, text)))
        return answers

    def _prose_answer(self, text: str, options: Sequence[str], explicit_only: bool) -> Answer | None:
        text = self.normalised(text)
        unechoed = run_on_finder(tuple(self.headings.values()), ()).without_echo(text)
        answer = self._marked_or_stated(unechoed, options, explicit_only)
        if not answer and unechoed != text:  # the answer may share a line with the echo
            return self._marked_or_stated(text, options, True)
        return answer

    def _marked_or_stated(self, text: str, options: Sequence[str], explicit_only: bool) -> Answer | None:
        """What is marked as the answer is read by itself. Only without such a mark is the prose weighed."""
        mark = last_mark(text) if self.explicit_first else None
        if mark is None:
            return self.stated(text, options, explicit_only)
        value = text[mark.start : mark.end]
        frame = r"\boxed{%s}" if mark.kind == "box" else "Final answer: %s"
        answer = self.read_value(value, options) if mark.kind == "tag" else self._framed(frame, value, options)
        if answer and mark.rival and (mark.kind == "box" or self.labels):
            other = self._framed(frame, mark.rival, options)
            if other and not self.same_answer(other.label, answer.label):
                return None
        answer = answer and Answer(answer.label, mark.start + answer.start, mark.start + answer.end)
        if answer and (mark.kind != "heading" or mark.holds_only(answer, text)):
            return answer
        if mark.kind == "tag" or (mark.kind == "final" and mark.is_brief(text)):
            return None
        return self.stated(text, options, explicit_only or mark.kind == "box" or mark.is_brief(text))

    def _framed(self, frame: str, value: str, options: Sequence[str]) -> Answer | None:
        """The answer that a value gives in a frame such as "Final answer: %s", and its span in the value."""
        answer = self.stated(frame % value, options)
        offset = frame.index("%s")
        return answer and Answer(answer.label, max(0, answer.start - offset), answer.end - offset)
