"""The experiment file, key by key. `docs/experiment.md` is its manual."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from selfinstruct.core.errors import suggest
from selfinstruct.core.types import Rule
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.data import Data
from selfinstruct.experiment.model import Generation, ModelOrName
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.experiment.validation import Section, Text, Texts, as_list, refusal

DesignName = Literal["blocks", "crossed"]
Lever = Literal["demonstrations", "retrieval", "rationales", "calibration", "instruction"]


class BlockSpec(Section):
    block: PositiveInt = 8
    """About how many test items share one draw of demonstrations.

    If unset, each item gets its own draw when sharing would save no work.
    """
    until: Literal["end", "settled", "best"] = "end"
    """When to stop.

    `end` tests every item. `settled` stops each condition once its comparisons have verdicts. `best` drops conditions
    that are significantly behind, until one can be recommended.
    """
    pause_after: PositiveInt | None = None
    """With `until: settled` or `best`, pause at the last interim analysis within this many items.

    Raise it later to resume.
    """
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
        if self.pause_after and self.until == "end":
            raise refusal("only a run with `until: settled` or `best` can pause.", "pause_after")
        return self


class Published(Section):
    accuracy: Annotated[float, Field(ge=0, le=100)]
    """The published accuracy, in per cent."""
    length: NonNegativeFloat | None = None
    unanswered: NonNegativeFloat | None = None
    items: PositiveInt | None = None
    """The number of test items that `unanswered` was counted over."""

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Published) else {"accuracy": value}


class Budget(Section):
    tokens: PositiveInt | None = None
    money: PositiveFloat | None = None
    """The most that the run may cost, in the currency of the models' prices."""


class Schedule(Section):
    steps: PositiveInt | None = None
    lessons: PositiveInt | None = None
    """The number of training batches, of four items each. For gist, each batch has its own prefix."""
    rate: PositiveFloat = 1.0
    """A multiplier for the learning rates."""


class GistSchedule(Schedule):
    examples: Annotated[list[PositiveInt], BeforeValidator(as_list, json_schema_input_type=int | list[int])] | None = (
        None
    )
    """How many demonstrations the training prefixes have. By default, one for each class."""


class Training(Section):
    gist: GistSchedule = GistSchedule()
    soft: Schedule = Schedule()


class Search(Section):
    condition: Text | None = None
    """The condition to improve. By default the first that shows demonstrations."""
    levers: Annotated[
        list[Lever], Field(min_length=1), BeforeValidator(as_list, json_schema_input_type=Lever | list[Lever])
    ] = Field(default=list(get_args(Lever)), alias="try")
    """What the search may change. By default everything that applies."""
    candidates: Annotated[int, Field(ge=1, le=32)] = 4
    """How many helper rationales to try for each demonstration, if the best prompt uses helper rationales.

    The first is the one that `run` uses.
    """
    sets: Annotated[int, Field(ge=1, le=32)] = 12
    """How many draws of demonstrations to try. If unset, more are tried as long as new draws improve the prompt."""
    orders: Annotated[int, Field(ge=1, le=32)] = 2
    """How many orderings of the best draw to try."""
    requests: PositiveInt = 1500
    """The most requests that the target gets on the development split."""
    temperature: PositiveFloat = 0.8
    """The helper's sampling temperature for every candidate rationale but the first."""


class ContrastSide(Section):
    """One side of a contrast between targets."""

    target: Text
    """The target's `name`, or else BACKEND:MODEL."""
    condition: Text


def _side(value: Any) -> Any:
    """A mapping is checked as one, so that its error names the key at fault."""
    return ContrastSide.model_validate(value) if isinstance(value, dict) else value


Side = Annotated[Text | ContrastSide, BeforeValidator(_side)]


class Experiment(Section):
    name: Annotated[Text, Field(max_length=200)]
    """The run folder is results/NAME. By default the file's name."""
    description: str = ""
    paths_from: Text | None = None
    """The folder that this file's relative paths start from. By default the folder that holds the file."""
    task: Annotated[TaskSpec, BeforeValidator(TaskSpec.long_form, json_schema_input_type=str | TaskSpec)] = TaskSpec(
        kind="nli"
    )
    data: Data
    helper: ModelOrName | None = None
    helper_attempts: Annotated[int, Field(ge=1, le=10)] = 3
    helper_checks: bool = True
    """Check the helper's rationales, and retry unusable ones. With false, its first attempts are accepted."""
    grader: ModelOrName | None = None
    """The model that scores responses against `task.rubric`."""
    target: Annotated[
        list[ModelOrName], BeforeValidator(as_list, json_schema_input_type=ModelOrName | list[ModelOrName])
    ] = Field(default_factory=list)
    generation: Generation = Generation()
    scoring: Rule = "stated"
    seeds: Annotated[
        list[int], Field(min_length=1), BeforeValidator(as_list, json_schema_input_type=int | list[int])
    ] = Field(default=[0])
    design: Annotated[
        BlockSpec | None, BeforeValidator(BlockSpec.long_form, json_schema_input_type=DesignName | BlockSpec | None)
    ] = BlockSpec()
    """`blocks` gives every few items a fresh draw of demonstrations.

    `crossed` draws once for each seed, and tests every draw on every item.
    """
    measure: Text = "accuracy"
    """The measure used for verdicts, early stopping and ranking: accuracy, macro-f1 or recall:CLASS."""
    rank: Annotated[Texts, Field(min_length=1)] | None = None
    """The candidates for the recommendation. By default every condition without `corrupt` or `compress`."""
    margin: Annotated[float, Field(gt=0, le=100)] = 5
    """The smallest difference that matters, in points. A difference shown to be smaller is called `equivalent`."""
    baseline: Text | None = None
    """The condition that the others are compared with. By default the first."""
    conditions: Annotated[dict[Text, dict[str, Any] | None], Field(min_length=1)]
    """The prompts to compare, by name. A list in place of a value expands into every combination."""
    contrasts: list[tuple[Side, Side]] = Field(default_factory=list)
    """Further pairs to test: the first minus the second. Each side is a condition, or a target and a condition."""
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
        if self.task.rubric and not self.grader:
            raise refusal("a rubric needs a model to apply it. Add `grader: BACKEND:MODEL`.", "task", "rubric")
        if self.grader and not self.task.rubric:
            raise refusal("a grader needs `task.rubric`, which says what a good response does.", "grader")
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
