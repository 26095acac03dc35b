"""The helper's two changes to reasoning, a mistake and a paraphrase, and the checks that they must pass."""

import re
from collections.abc import Mapping
from typing import Any

from selfinstruct.core.types import Completion, Demonstration, Example, Request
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
_MOST_GROWTH = 2.5  # times the words, up or down
_TASK = Reply(TaskSpec(kind="text", inputs=["text"]))


class Rewriter:
    """The helper sees only the text to change. Without the item, it cannot solve that and slip the answer in."""

    def __init__(self, helper: Model, format: Format, wording: Mapping[str, Any]) -> None:
        demos = [Demonstration(_item(old), new, None, "none") for old, new in wording["examples"].items()]
        layout = Layout(PromptTemplate(_TASK), format, helper.demos_as)
        phrasing = Phrasing(wording["instruction"], reminder="reiterate")
        self.program = Program(layout, phrasing, Generation().overridden_by(helper.generation), Reader(_TASK), demos)

    def request(self, text: str) -> Request:
        return self.program.request(_item(text))

    def read(self, text: str, completion: Completion) -> str:
        """The new text, which opens and ends as the old one does, so that it fits in its place."""
        reading = self.program.reader.read(completion, _item(text), self.program.prefix)
        new = (reading.predicted or "").removeprefix("Text:").strip()
        if text[0].islower():
            new = new[:1].lower() + new[1:]
        return new if text.endswith(".") else new.removesuffix(".")


def fault_of(test: str, old: str, new: str, completion: Completion) -> str | None:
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
    return None


def _numbers(text: str) -> set[float]:
    return set(map(float, _NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3})", "", text))))


def _item(text: str) -> Example:
    """A clause is shown as the sentence that it would be."""
    ending = "." if text[-1].isalnum() else ""
    return Example("", {"text": text[0].upper() + text[1:] + ending}, "")
