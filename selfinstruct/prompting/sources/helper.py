"""Rationales that a helper model writes, told each demonstration's label or left to find it."""

from collections.abc import Sequence
from functools import cached_property

from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.lineup import helper_of
from selfinstruct.experiment.load import Loaded
from selfinstruct.prompting.sources.base import RationaleSource
from selfinstruct.prompting.sources.writing import Brief
from selfinstruct.prompting.wording import Wording


def brief_for(loaded: Loaded, wording: Wording, condition: Condition) -> Brief:
    return Brief(helper_of(loaded, condition), wording, condition.detail, condition.max_words, condition.solves)


class Helper(RationaleSource):
    asks_a_model = True

    @cached_property
    def brief(self) -> Brief:
        return brief_for(self.context.loaded, self.context.wording, self.context.condition)

    @property
    def name(self) -> str:
        return f"helper {self.brief.helper.title}"

    @property
    def solves(self) -> bool:
        return self.context.condition.solves

    def order(self, examples: Sequence[Example]) -> None:
        for example in examples:
            self.context.writer.job(self.brief, example)

    def rationale(self, example: Example) -> str | None:
        return self.context.writer.job(self.brief, example).rationale
