"""A condition's `compress`, and the experiment's `training`."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from selfinstruct.experiment.section import Section, Text, as_list, refusal


class Compress(Section):
    method: Literal["gist", "soft", "cut"]
    """cut, a control, keeps the prefix's last tokens."""
    tokens: Annotated[int, Field(ge=0, le=1024)]
    borrow: Text | None = None
    """A control for gist: use the gist of this other condition's prefix."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.tokens and self.method != "cut":
            raise refusal(f"{self.method} needs at least one token.", "tokens")
        if self.borrow and self.method != "gist":
            raise refusal("only a gist can be borrowed.", "borrow")
        return self


class Schedule(Section):
    steps: PositiveInt | None = None
    lessons: PositiveInt | None = None
    """Sets of four items. For gist, each has a prefix of its own."""
    rate: PositiveFloat = 1.0
    """A factor on the learning rates."""


class GistSchedule(Schedule):
    examples: Annotated[list[PositiveInt], BeforeValidator(as_list, json_schema_input_type=int | list[int])] | None = (
        None
    )
    """How many demonstrations the training prefixes have. By default, one for each class."""


class Training(Section):
    gist: GistSchedule = GistSchedule()
    soft: Schedule = Schedule()
