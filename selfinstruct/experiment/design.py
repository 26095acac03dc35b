"""The experiment's `design`: who answers what."""

from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from selfinstruct.core.errors import suggest
from selfinstruct.experiment.section import Section, refusal

DesignName = Literal["blocks", "crossed"]


class BlockSpec(Section):
    block: PositiveInt = 8
    """About how many test items share one draw of demonstrations."""
    until: Literal["end", "settled"] = "end"
    """settled stops each condition once all of its comparisons have a verdict."""
    pause_after: PositiveInt | None = None
    """With `until: settled`, pause at the last look within this many items. Raise it later to go on."""
    pool: PositiveInt | None = None
    """Draw only from this many rows of the pool, so that fewer rationales are needed."""

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if value not in ("blocks", "crossed"):
            raise refusal(f"unknown design {value!r}. {suggest(value, ['blocks', 'crossed'])}")
        return {} if value == "blocks" else None

    @model_validator(mode="after")
    def _pauses_at_a_look(self) -> Self:
        if self.pause_after and self.until != "settled":
            raise refusal("only a run with `until: settled` can pause.", "pause_after")
        return self
