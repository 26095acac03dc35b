"""One condition: its demonstrations, their rationales, and the wording around them."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from selfinstruct.core.errors import suggest
from selfinstruct.experiment.compression import Compress
from selfinstruct.experiment.model import Generation, ModelOrName
from selfinstruct.experiment.registries import ABLATIONS, SOURCES
from selfinstruct.experiment.section import Section, Text, refusal

_VOTING_TEMPERATURE = 0.7


class RationaleColumn(Section):
    file: Text | None = None
    """Left out: the demonstration pool."""
    column: Text | None = None

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.file or self.column):
            raise refusal("give a `file`, a `column` or both.")
        return self


class Condition(Section):
    shots: NonNegativeInt | None = None
    """Demonstrations for each class. 1 by default."""
    examples: NonNegativeInt | None = None
    """In place of shots: a total, spread over the classes."""
    rationale: Annotated[str, WithJsonSchema({"enum": list(SOURCES)})] | RationaleColumn = "none"
    helper: ModelOrName | None = None
    detail: Literal["one-sentence", "detailed"] = "one-sentence"
    max_words: PositiveInt | None = None
    reminder: Literal["none", "summarize", "reiterate", "both"] = "none"
    corrupt: Annotated[str, WithJsonSchema({"enum": list(ABLATIONS)})] = "none"
    answer: Literal["last", "first", "only"] | None = None
    """Ask for reasoning and then the label, the reverse, or the label alone."""
    instruction: Text | None = None
    template: Text | None = None
    order_seed: int | None = None
    samples: Annotated[int, Field(ge=1, le=100)] = 1
    """Sample this many responses to each item, and take their majority's answer."""
    temperature: NonNegativeFloat | None = None
    """By default the generation's, or 0.7 where that is 0 and there are several samples."""
    compress: Compress | None = None
    baseline: Text | None = None
    optional: bool = False
    """Skip this condition while its rationale file is missing or blank."""

    @field_validator("rationale", mode="before")
    @classmethod
    def _one_source(cls, source: Any) -> Any:
        # Checked here, since a union's own errors would list every branch.
        if isinstance(source, dict):
            return RationaleColumn.model_validate(source)
        if not isinstance(source, RationaleColumn) and source not in list(SOURCES):
            raise refusal(f"unknown source {source!r}. {suggest(str(source), [*SOURCES, '{file: PATH}'])}")
        return source

    @field_validator("corrupt")
    @classmethod
    def _known_ablation(cls, name: str) -> str:
        if name not in ABLATIONS:
            raise refusal(f"unknown ablation {name!r}. {suggest(name, ABLATIONS)}")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shots is not None and self.examples is not None:
            raise refusal("give `shots` or `examples`, not both.")
        if self.corrupt == "random-rationale" and self.rationale == "none":
            raise refusal("random-rationale needs rationales to move. Name a `rationale` source.", "corrupt")
        if self.samples > 1 and self.temperature == 0:
            raise refusal("at temperature 0 all samples would be the same. Raise it, or leave it out.", "temperature")
        return self

    def adjusted(self, generation: Generation) -> Generation:
        """The generation settings with this condition's temperature."""
        temperature = generation.temperature
        if self.temperature is not None:
            temperature = self.temperature
        elif self.samples > 1 and not temperature:
            temperature = _VOTING_TEMPERATURE
        return generation.model_copy(update={"temperature": temperature})

    @property
    def size(self) -> int:
        """The k of k-shot, or the number of examples."""
        if self.examples is not None:
            return self.examples
        return 1 if self.shots is None else self.shots
