"""The experiment's `data`: where demonstrations and items come from."""

import math
from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from selfinstruct.core.decoding import check_encoding
from selfinstruct.core.errors import InputError
from selfinstruct.experiment.validation import Section, Text, Texts, refusal


class Split(Section):
    demos: PositiveFloat = 0.2
    dev: NonNegativeFloat = 0.0
    test: PositiveFloat = 0.8
    seed: int = 0

    @model_validator(mode="after")
    def _whole(self) -> Self:
        total = self.demos + self.dev + self.test
        if not math.isclose(total, 1, abs_tol=0.011):
            raise refusal(f"demos, dev and test add up to {total:g}; they must add up to 1.")
        return self


class Data(Section):
    demos: Text | None = None
    """SET:SPLIT, hf:OWNER/NAME:SPLIT, or a path relative to this file."""
    dev: Text | None = None
    test: Text | None = None
    source: Text | None = None
    """A single source to split, or a known data set's name. Use it instead of `demos`, `dev` and `test`."""
    split: Split = Split(dev=0.2, test=0.6)
    limit: PositiveInt | None = None
    """Use a random sample of N test items."""
    slices: Texts = Field(default_factory=list)
    """Columns of the test items. Results are also given for each of their values."""
    drop_labels: Texts = Field(default_factory=list)
    """Rows with these labels are left out, and counted."""
    encoding: Text | None = None
    """The text encoding of the data files, such as cp1250. By default it is detected for each file."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            check_encoding(name)
        except InputError as error:
            raise refusal(str(error)) from error
        return name

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        apart = self.demos or self.dev or self.test
        if (self.source and apart) or not (self.source or self.test):
            raise refusal("give either `source`, or `test` with any `demos`.")
        if apart and "split" in self.model_fields_set:
            raise refusal("a split needs `source`.", "split")
        return self
