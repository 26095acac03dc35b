"""Lay out a prompt as plain text, as Alpaca or as a chat."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from selfinstruct.core.errors import InputError
from selfinstruct.core.types import Demonstration, Example, Message, Prefix, Prompt
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.model import Format
from selfinstruct.experiment.task import ANY_FIELD
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.tasks.base import Task

_GAP = "\n\n"
_MARK = "\ue000"


@dataclass(frozen=True)
class Phrasing:
    """The keys of a condition that its template reads."""

    instruction: str | None = None
    answer: str | None = None
    reminder: str = "none"
    system: str | None = None
    answer_field: str | None = None

    @classmethod
    def of(cls, condition: Condition, task: Task) -> "Phrasing":
        system = task.spec.system if condition.system is None else condition.system
        name = condition.json_field(task.spec)
        answer_field = "answer" if name == ANY_FIELD else name
        return cls(condition.instruction, condition.answer, condition.reminder, system, answer_field)

    def as_json(self, label: str, rationale: str | None) -> str | None:
        """A demonstration's response, where responses are JSON."""
        if not self.answer_field:
            return None
        *outer, name = self.answer_field.split(".")
        answer: dict[str, object] = {name: label}
        for key in reversed(outer):
            answer = {key: answer}
        reasoning = {"explanation" if "reasoning" in answer else "reasoning": rationale} if rationale else {}
        return json.dumps(answer | reasoning if self.answer == "first" else reasoning | answer, ensure_ascii=False)


@dataclass
class Layout:
    """Renders a template's blocks into one model's format."""

    template: PromptTemplate
    format: Format
    demos_as: str = "turns"
    # A run shows each item under many conditions, so it keeps their texts. A service, whose items never end, does not.
    suffixes: dict[tuple[tuple[str, ...], ...], str] | None = None

    @property
    def _in_turns(self) -> bool:
        return self.format == "chat" and self.demos_as == "turns"

    def blank_item(self, item: Example) -> str:
        """What follows a prefix, with NUL in the place of each field."""
        blank = Example("", dict.fromkeys(item.inputs, "\0"), "", options=("\0",) * bool(item.options))
        return self.template.render("item", blank) + self._ending()

    def default_stop(self, item: Example) -> tuple[str, ...]:
        """The start of a next example: a blank line and the first field's name."""
        if self.format == "chat":
            return ()
        before, field, _ = self.blank_item(item).partition("\0")
        opening = before.strip() if field else ""
        stops = [_GAP + opening] if opening else []
        if self.format == "alpaca":
            stops.append(self._frame()[0].strip())
        return tuple(stops)

    def prefix(self, phrasing: Phrasing, demos: Sequence[Demonstration]) -> Prefix:
        instruction = self.template.render(
            "instruction",
            instruction=phrasing.instruction,
            answer=phrasing.answer,
            answer_field=phrasing.answer_field,
            summarize=phrasing.reminder in ("summarize", "both"),
        )
        repeated = phrasing.reminder in ("reiterate", "both")
        # What stands before each demonstration, and last before the test item.
        leads = [instruction + _GAP if position == 0 or repeated else "" for position in range(len(demos) + 1)]
        shown = [
            (lead + self.template.render("item", demo.example), self._response(demo, phrasing))
            for lead, demo in zip(leads, demos, strict=False)
        ]
        system = (Message("system", phrasing.system),) if phrasing.system else ()
        if self._in_turns:
            turns = [(Message("user", item), Message("assistant", response)) for item, response in shown]
            return Prefix(True, (*system, *itertools.chain(*turns)), leads[-1])
        cue = self.template.render("cue")
        text = "".join(f"{item}\n{cue} {response}{_GAP}" for item, response in shown)
        if self.format == "chat":
            return Prefix(True, system, text + leads[-1])
        opening = phrasing.system + _GAP if phrasing.system else ""
        return Prefix(False, (), opening + self._frame()[0] + text + leads[-1])

    def slot(self, phrasing: Phrasing, demos: Sequence[Demonstration], bare: bool) -> str:
        """The {demos} of a user's prompt. A `bare` label has no words of ours around it to go against theirs."""
        cue = self.template.render("cue")
        shown = [(self.template.render("item", demo.example), self._response(demo, phrasing, bare)) for demo in demos]
        return _GAP.join(f"{item}\n{cue} {response}" for item, response in shown)

    def rationale_length(self, demo: Demonstration, phrasing: Phrasing) -> int:
        """How many characters of a demonstration's rationale the template really shows."""
        if not demo.rationale:
            return 0
        marked = self._response(replace(demo, rationale=_MARK, intact=demo.intact or demo.rationale), phrasing)
        if _MARK not in marked:
            return 0
        return max(0, len(self._response(demo, phrasing)) - len(marked.replace(_MARK, "")))

    def prompt(self, prefix: Prefix, item: Example) -> Prompt:
        suffixes = {} if self.suffixes is None else self.suffixes
        content = tuple(item.inputs.values()), item.options
        if content not in suffixes:
            suffixes[content] = self.template.render("item", item) + self._ending()
        return Prompt(prefix, suffixes[content])

    def question(self, text: str) -> Prompt:
        """A prompt with no demonstrations, as the helper gets."""
        return Prompt(Prefix(self.format == "chat", (), self._frame()[0]), text + self._ending())

    def _ending(self) -> str:
        if self.format == "alpaca":
            return self._frame()[1]
        return "" if self._in_turns else "\n" + self.template.render("cue")

    def _frame(self) -> tuple[str, str]:
        """What the format puts before and after a whole prompt."""
        if self.format != "alpaca":
            return "", ""
        before, marker, after = self.template.render("alpaca", body="\0").partition("\0")
        if not marker:
            raise InputError("template, block 'alpaca': it must hold {{ body }}.")
        return before, after + "\n"

    def _response(self, demo: Demonstration, phrasing: Phrasing, bare: bool = False) -> str:
        shown = {"label": demo.shown_label, "rationale": demo.rationale, "intact": demo.intact or demo.rationale}
        as_json = phrasing.as_json(demo.shown_label, demo.rationale)
        if bare and not (as_json or demo.rationale):
            as_json = demo.shown_label  # the block writes it as it stands
        return self.template.render("response", demo.example, **shown, answer=phrasing.answer, as_json=as_json)
