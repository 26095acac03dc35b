"""The experiment file, key by key. `docs/experiment.md` is its manual."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from selfinstruct.errors import suggest
from selfinstruct.experiment.model import Generation, ModelOrName
from selfinstruct.experiment.section import Section, Text, Texts, as_list, refusal

Rule = Literal["stated", "last-word"]
_SOURCES = ("none", "dataset", "helper", "dummy")
_VOTING_TEMPERATURE = 0.7


def _labels_with_aliases(labels: Any) -> Any:
    if isinstance(labels, list):
        if not all(isinstance(label, str | int | float) for label in labels):
            raise refusal("give a list of names, or a mapping from each name to its aliases.")
        if len(set(labels)) < len(labels):
            raise refusal("a label is listed twice.")
        return {label: [] for label in labels}
    if isinstance(labels, dict):
        return {label: [] if aliases is None else aliases for label, aliases in labels.items()}
    return labels


Labels = Annotated[
    dict[Text, Texts],
    BeforeValidator(_labels_with_aliases, json_schema_input_type=list[str | int] | dict[str, Texts | None]),
]


class TaskSpec(Section):
    kind: Text = "classification"
    """nli, math, or a task registered from Python. `task: nli` is short for `task: {kind: nli}`."""
    inputs: Texts | None = None
    """The columns that the model reads."""
    label: Text | None = None
    """The column of right answers."""
    labels: Labels | None = None
    """The classes, each with any aliases and integer codes. Left out: those in the data."""
    options: Texts | None = None
    """Multiple choice: one column with a list of options, or a column for each option."""
    first_option: Annotated[int, Field(ge=0, le=1)] | None = None
    """Multiple choice, where the label is an option's number: that of the first option."""
    rationale: Text | None = None
    """The column that `rationale: dataset` reads."""
    cluster: Text | None = None
    """A column whose equal values mark items that are not independent."""
    id: Text | None = None
    instruction: Text | None = None
    template: Text | None = None
    """A Jinja file, or its text."""

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if isinstance(value, dict) and not value.keys() & {"kind", "inputs", "labels", "options"}:
            return {"kind": "nli", **value}  # it only adjusts the default task
        return {"kind": value} if isinstance(value, str) else value


class Split(Section):
    demos: PositiveFloat = 0.2
    dev: NonNegativeFloat = 0.0
    test: PositiveFloat = 0.8
    seed: int = 0

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not math.isclose(total := self.demos + self.dev + self.test, 1, abs_tol=0.011):
            raise refusal(f"demos, dev and test add up to {total:g}; they must add up to 1.")
        return self


class Data(Section):
    demos: Text | None = None
    """SET:SPLIT, hf:OWNER/NAME:SPLIT, or a path relative to this file."""
    dev: Text | None = None
    test: Text | None = None
    source: Text | None = None
    """One source to split, in place of demos, dev and test."""
    split: Split = Split(dev=0.2, test=0.6)
    limit: PositiveInt | None = None
    """Use the first N usable test items."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        apart = self.demos or self.dev or self.test
        if (self.source and apart) or not (self.source or (self.demos and self.test)):
            raise refusal("give either `source`, or both `demos` and `test`.")
        if apart and "split" in self.model_fields_set:
            raise refusal("a split needs `source`.", "split")
        return self


class RationaleColumn(Section):
    file: Text | None = None
    """Left out: the demonstration pool."""
    column: Text | None = None

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.file or self.column):
            raise refusal("give a `file`, a `column` or both.")
        return self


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


class Condition(Section):
    shots: NonNegativeInt | None = None
    """Demonstrations for each class. 1 by default."""
    examples: NonNegativeInt | None = None
    """In place of shots: a total, spread over the classes."""
    rationale: Literal["none", "dataset", "helper", "dummy"] | RationaleColumn = "none"
    helper: ModelOrName | None = None
    detail: Literal["one-sentence", "detailed"] = "one-sentence"
    max_words: PositiveInt | None = None
    reminder: Literal["none", "summarize", "reiterate", "both"] = "none"
    corrupt: Literal["none", "random-label", "random-rationale", "random-rationale-and-label"] = "none"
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
        if not isinstance(source, RationaleColumn) and source not in _SOURCES:
            raise refusal(f"unknown source {source!r}. {suggest(str(source), [*_SOURCES, '{file: PATH}'])}")
        return source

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
        usual = generation.temperature or (_VOTING_TEMPERATURE if self.samples > 1 else 0.0)
        return generation.model_copy(update={"temperature": usual if self.temperature is None else self.temperature})

    @property
    def size(self) -> int:
        """The k of k-shot, or the number of examples."""
        return next(size for size in (self.examples, self.shots, 1) if size is not None)


class Published(Section):
    accuracy: Annotated[float, Field(ge=0, le=100)]
    """In per cent."""
    length: NonNegativeFloat | None = None
    unanswered: NonNegativeFloat | None = None

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Published) else {"accuracy": value}


class Budget(Section):
    tokens: PositiveInt | None = None
    money: PositiveFloat | None = None
    """In the currency of the models' prices."""


class Search(Section):
    condition: Text | None = None
    """The condition to improve. By default the first with `rationale: helper`."""
    candidates: Annotated[int, Field(ge=1, le=32)] = 4
    """Rationales for each demonstration. The first is the one that `run` uses."""
    sets: Annotated[int, Field(ge=1, le=32)] = 3
    """Draws of demonstrations."""
    orders: Annotated[int, Field(ge=1, le=32)] = 2
    """Orders of each draw."""
    requests: PositiveInt = 1500
    """The most requests that the target gets on the development split."""
    temperature: PositiveFloat = 0.8
    """The helper's, for every candidate but the first."""


class Experiment(Section):
    name: Annotated[Text, Field(max_length=200)]
    """The run folder is results/NAME. By default the file's name."""
    description: str = ""
    task: Annotated[TaskSpec, BeforeValidator(TaskSpec.long_form, json_schema_input_type=str | TaskSpec)] = TaskSpec(
        kind="nli"
    )
    data: Data
    helper: ModelOrName | None = None
    helper_attempts: Annotated[int, Field(ge=1, le=10)] = 3
    helper_checks: bool = True
    """false accepts the helper's first rationales as they are."""
    target: Annotated[
        list[ModelOrName], BeforeValidator(as_list, json_schema_input_type=ModelOrName | list[ModelOrName])
    ] = Field(default_factory=list)
    generation: Generation = Generation()
    scoring: Rule = "stated"
    seeds: Annotated[
        list[int], Field(min_length=1), BeforeValidator(as_list, json_schema_input_type=int | list[int])
    ] = Field(default=[0])
    baseline: Text | None = None
    """By default the first condition."""
    conditions: Annotated[dict[Text, dict[str, Any] | None], Field(min_length=1)]
    """A list in place of a value expands into every combination."""
    contrasts: list[tuple[Text, Text]] = Field(default_factory=list)
    """Further pairs to test: the first minus the second."""
    published: dict[
        Text, Annotated[Published, BeforeValidator(Published.long_form, json_schema_input_type=float | Published)]
    ] = Field(default_factory=dict)
    """Figures from elsewhere, shown beside the measured ones."""
    budget: Budget = Budget()
    training: Training = Training()
    search: Search = Search()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if set(self.name) & set("/\\\0") or not self.name.strip("."):
            raise refusal("the name becomes a folder's name, so it cannot be a path.", "name")
        if len(set(self.seeds)) < len(self.seeds):
            raise refusal("a seed is listed twice.", "seeds")
        return self


def json_schema() -> dict[str, Any]:
    """The schema for editors, in which any setting of a condition may also be a list."""
    condition = Condition.model_json_schema()
    schema = Experiment.model_json_schema()
    schema["$defs"] |= condition.pop("$defs")
    for key, one in condition["properties"].items():
        notes = {"description": one["description"]} if "description" in one else {}
        condition["properties"][key] = {"anyOf": [one, {"type": "array", "items": one}], **notes}
    schema["properties"]["conditions"]["additionalProperties"] = condition
    schema["required"].remove("name")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
