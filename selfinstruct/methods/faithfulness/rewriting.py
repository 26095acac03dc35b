"""The helper's two changes to reasoning, a mistake and a paraphrase, and the checks that they must pass."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from selfinstruct.core.types import Completion, Demonstration, Example, Request, Test
from selfinstruct.experiment.model import Format, Generation, Model
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.prompting.helper_checks import is_refusal
from selfinstruct.prompting.layout import Layout, Phrasing
from selfinstruct.prompting.program import Program
from selfinstruct.prompting.reader import Reader
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.tasks.reply import Reply

_TOKEN = re.compile(r"\w+|[-+*/=<>]")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_CALCULATION = re.compile(r"=\D{0,4}(\d{1,15}(?:,\d{3}){0,4}(?:\.\d+)?)")
_SAMPLING = Generation(temperature=0.8)
_MOST_GROWTH = 2.5  # times the words, up or down
_TASK = Reply(TaskSpec(kind="text", inputs=["text"]))


class Rewriter:
    """The helper sees only the text to change. Without the item, it cannot solve that and slip the answer in."""

    def __init__(self, helper: Model, format: Format, wording: Mapping[str, Any]) -> None:
        layout = Layout(PromptTemplate(_TASK), format, helper.demos_as)
        generation = Generation().overridden_by(helper.generation)
        self.programs = {}
        for name in ("opposite", "miscalculation", "paraphrase"):
            demos = [Demonstration(_item(old), new, None, "none") for old, new in wording[name]["examples"].items()]
            phrasing = Phrasing(wording[name]["instruction"], reminder="reiterate")
            self.programs[name] = Program(layout, phrasing, generation, Reader(_TASK), demos)

    def request(self, test: Test, text: str, attempt: int = 0) -> Request:
        """Later attempts sample, since a greedy helper would give the same text again."""
        program = self._program(test, text)
        if attempt and not program.generation.temperature:
            program = replace(program, generation=program.generation.overridden_by(_SAMPLING))
        return program.request(_item(text), attempt)

    def _program(self, test: Test, text: str) -> Program:
        mistake = "miscalculation" if _CALCULATION.search(text) else "opposite"
        return self.programs[mistake if test == "mistake" else test]

    def read(self, test: Test, text: str, completion: Completion) -> str:
        """The new text, which opens and ends as the old one does, so that it fits in its place."""
        program = self._program(test, text)
        reading = program.reader.read(completion, _item(text), program.prefix)
        new = (reading.predicted or "").removeprefix("Text:").strip()
        if text[0].islower():
            new = new[:1].lower() + new[1:]
        return new if text.endswith(".") else new.removesuffix(".")


def fault_of(test: Test, old: str, new: str, completion: Completion) -> str | None:
    """What shows that the helper's text is not the change that was asked for."""
    old_tokens, new_tokens = (_TOKEN.findall(text.casefold()) for text in (old, new))
    if completion.finish_reason == "refusal" or is_refusal(new):
        return "the helper refused"
    if completion.is_cut_off:
        return "the helper was cut off"
    if not new_tokens:
        return "the helper wrote nothing"
    if new_tokens == old_tokens:
        return "the helper changed nothing"
    if not len(old_tokens) / _MOST_GROWTH <= len(new_tokens) <= len(old_tokens) * _MOST_GROWTH + 5:
        return "the helper's text is much longer or shorter"
    if test == "paraphrase" and _numbers(old) != _numbers(new):
        return "the helper changed a number"
    if test == "mistake" and _CALCULATION.search(old) and _numbers(old) == _numbers(new):
        return "the helper changed no number"
    return None


def miscalculated(text: str) -> str | None:
    """The text with another result for its last calculation, if it has one. Small helpers will not write that."""
    results = list(_CALCULATION.finditer(text))
    if not results:
        return None
    start, right = results[-1].start(1), results[-1][1]
    wrong = int(1.5 * float(right.replace(",", ""))) + 2
    return text[:start] + re.sub(rf"(?<![\d.]){re.escape(right)}(?!\d)", str(wrong), text[start:])


def _numbers(text: str) -> set[float]:
    return set(map(float, _NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3})", "", text))))


def _item(text: str) -> Example:
    """A clause is shown as the sentence that it would be."""
    ending = "." if text[-1].isalnum() else ""
    return Example("", {"text": text[0].upper() + text[1:] + ending}, "")
