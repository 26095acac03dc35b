"""One condition: its demonstrations, their rationales, and the prompt around them."""

import json
from collections.abc import Set
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from selfinstruct.core.errors import suggest
from selfinstruct.core.registry import Registry
from selfinstruct.core.types import Decide
from selfinstruct.experiment.model import ApiSettings, Generation, ModelOrName
from selfinstruct.experiment.task import ANY_FIELD, TaskSpec
from selfinstruct.experiment.validation import FreeForm, Section, SettingError, Text, Texts, refusal

_VOTING_TEMPERATURE = 0.7
_KEYS_BESIDE_A_PROMPT = {
    "prompt",
    "instruction",
    "generation",
    "samples",
    "temperature",
    "decide",
    "baseline",
    "answer_field",
    "response_format",
    "extra_body",
    "chat_template_kwargs",
}
_KEYS_THAT_FILL_A_SLOT = {"shots", "examples", "choose"}
_KEYS_AROUND_DEMONSTRATIONS = {"reminder", "system", "compress"}

# The values of `rationale` and `corrupt`.
SOURCES = Registry(
    "selfinstruct.sources",
    {
        "none": "selfinstruct.prompting.rationales:NoRationale",
        "dataset": "selfinstruct.prompting.rationales:Dataset",
        "helper": "selfinstruct.prompting.rationales:Helper",
        "dummy": "selfinstruct.prompting.rationales:Dummy",
    },
)
ABLATIONS = Registry(
    "selfinstruct.ablations",
    {
        "none": "selfinstruct.prompting.ablations:unchanged",
        "random-label": "selfinstruct.prompting.ablations:wrong_labels",
        "random-rationale": "selfinstruct.prompting.ablations:moved_rationales",
        "random-rationale-and-label": "selfinstruct.prompting.ablations:shuffled_rationales_and_labels",
        "scrambled": "selfinstruct.prompting.ablations:scrambled_words",
        "truncated": "selfinstruct.prompting.ablations:first_half",
    },
)


class Compress(Section):
    method: Literal["compact", "gist", "soft", "cut"]
    """`compact` is fitted during `run`.

    `gist` and `soft` need `gist train` first. `cut` is a control that keeps only the prefix's last tokens.
    """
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


class RationaleColumn(Section):
    file: Text | None = None
    """The file that holds the rationales. By default they are a column of the demonstration pool."""
    column: Text | None = None

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.file or self.column):
            raise refusal("give a `file`, a `column` or both.")
        return self


class Chosen(Section):
    ids: Annotated[Texts, Field(min_length=1)] | None = None
    """Use the pool rows with these ids as the demonstrations, in this order."""
    embeddings: Text | None = None
    """Retrieve the most similar rows with this embedding model."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.ids) == bool(self.embeddings):
            raise refusal("give either `ids` or `embeddings`.")
        if self.ids and len(set(self.ids)) < len(self.ids):
            raise refusal("an id is listed twice.", "ids")
        return self


class Condition(Section):
    shots: NonNegativeInt | None = None
    """The number of demonstrations for each class. 1 by default."""
    examples: NonNegativeInt | None = None
    """The total number of demonstrations, spread over the classes. Use it instead of `shots`."""
    choose: Literal["random", "similar"] | Chosen = "random"
    """How demonstrations are chosen: `random`, `similar` (retrieved for each item), or fixed with {ids: [...]}."""
    rationale: Annotated[str, WithJsonSchema({"enum": list(SOURCES)})] | RationaleColumn = "none"
    helper: ModelOrName | None = None
    helper_sees: Literal["label", "question"] = "label"
    """With `label`, the helper is told the answer and explains it.

    With `question`, it must find the answer itself, and only the examples that it solves are shown.
    """
    detail: Literal["one-sentence", "detailed"] = "one-sentence"
    max_words: PositiveInt | None = None
    reminder: Literal["none", "summarize", "reiterate", "both"] = "none"
    corrupt: Annotated[str, WithJsonSchema({"enum": list(ABLATIONS)})] = "none"
    answer: Literal["last", "first", "only"] | None = None
    """Where the answer goes: `last` (after the reasoning), `first` (before it), or `only` (no reasoning)."""
    instruction: Text | None = None
    """Replaces the task's instruction. With a `prompt`, it is put before the first message's text."""
    template: Text | None = None
    system: str | None = None
    """A system message, which replaces the task's."""
    prompt: Text | None = None
    """A file of messages (.json) or text, sent as written, with placeholders such as {premise} and {demos}."""
    answer_field: Text | None = None
    """Responses are JSON, with the answer in this field. Demonstrations are shown as JSON too."""
    response_format: FreeForm | None = None
    """Sent to an API target unchanged, such as {type: json_object}."""
    extra_body: FreeForm | None = None
    """Further fields for an API target's requests, such as {reasoning_effort: high}. They override the target's."""
    chat_template_kwargs: FreeForm | None = None
    """Arguments for the target's chat template, such as {enable_thinking: false}. They override the target's."""
    generation: Generation | None = None
    decide: Decide = "text"
    """How the answer is chosen.

    `text` reads it from the response, and `probability` takes the likeliest label. `calibrated` first corrects the
    prompt's bias among labels, and `fitted` learns a correction on development rows.
    """
    order_seed: int | None = None
    samples: Annotated[int, Field(ge=1, le=100)] = 1
    """Sample this many responses for each item, and take the majority answer."""
    temperature: NonNegativeFloat | None = None
    """The sampling temperature. By default `generation.temperature`, or 0.7 if that is 0 and `samples` is over 1."""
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

    @field_validator("choose", mode="before")
    @classmethod
    def _one_way_to_choose(cls, way: Any) -> Any:
        if isinstance(way, dict):
            return Chosen.model_validate(way)
        if not isinstance(way, Chosen) and way not in ("random", "similar"):
            raise refusal(f"unknown way {way!r}. {suggest(str(way), ['random', 'similar', '{ids: [...]}'])}")
        return way

    @field_validator("response_format")
    @classmethod
    def _has_a_type(cls, format: dict[str, Any] | None) -> dict[str, Any] | None:
        if format is not None and not isinstance(format.get("type"), str):
            raise refusal("give its `type`, as in {type: json_object}.")
        return format

    @field_validator("extra_body", "chat_template_kwargs")
    @classmethod
    def _safe_to_send(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Check it like a target's `extra_body`, and refuse URLs, since a condition also applies to a --target."""
        try:
            ApiSettings(extra_body=fields)
        except ValidationError as error:
            fault = SettingError.first_of(error)
            raise refusal(fault.cause, *fault.path[1:]) from None
        if "://" in json.dumps(fields):
            raise refusal(
                "a condition cannot send a URL, since a gateway might call it. Put it in the target's settings."
            )
        return fields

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
        if self.corrupt in ("scrambled", "truncated") and self.rationale == "none":
            raise refusal(f"{self.corrupt} needs rationales to change. Name a `rationale` source.", "corrupt")
        if self.samples > 1 and self.temperature == 0:
            raise refusal("at temperature 0 all samples would be the same. Raise it, or leave it out.", "temperature")
        return self

    @model_validator(mode="after")
    def _no_key_without_effect(self) -> Self:
        if self.fills_a_slot:
            self._refuse_keys(_KEYS_AROUND_DEMONSTRATIONS, "a `prompt` is sent as written")
        elif self.prompt:
            because = "a `prompt` is sent as written, and without `examples` or `shots` it shows no demonstrations"
            self._refuse_keys(Condition.model_fields.keys() - _KEYS_BESIDE_A_PROMPT, because)
        if self.fixed_ids:
            self._refuse_keys({"shots", "examples", "order_seed"}, "`ids` fixes the demonstrations")
        if self.compress:
            self._refuse_keys({"chat_template_kwargs"}, "a prefix is compressed under the target's own chat template")
        if self.retrieves:
            self._refuse_keys({"order_seed", "compress"}, "each item has its own retrieved demonstrations")
        return self

    @model_validator(mode="after")
    def _can_decide(self) -> Self:
        if self.decide != "text" and self.samples > 1:
            raise refusal(
                "a vote among `samples` reads each answer from the text, and cannot use probabilities. Remove this "
                "key or `samples`.",
                "decide",
            )
        if self.decide == "calibrated" and self.retrieves:
            raise refusal(
                "calibration needs several items to share a prompt, but retrieval gives each item its own. Use "
                "`probability`.",
                "decide",
            )
        return self

    def _refuse_keys(self, keys: Set[str], because: str) -> None:
        given = sorted(self.model_fields_set & keys)
        if given:
            raise refusal(f"{because}, so this key cannot be used. Remove it.", given[0])

    @property
    def fills_a_slot(self) -> bool:
        """Whether it has demonstrations for the {demos} of its own prompt."""
        return bool(self.prompt and self.model_fields_set & _KEYS_THAT_FILL_A_SLOT)

    @property
    def fixed_ids(self) -> list[str] | None:
        return self.choose.ids if isinstance(self.choose, Chosen) else None

    @property
    def retrieves(self) -> bool:
        return self.choose != "random" and not self.fixed_ids and self.size > 0

    @property
    def solves(self) -> bool:
        return self.rationale == "helper" and self.helper_sees == "question" and self.size > 0

    def json_field(self, task: TaskSpec) -> str | None:
        """The field that holds the answer, where responses must be JSON."""
        asks_for_json = self.response_format and self.response_format["type"].startswith("json")
        return self.answer_field or task.answer_field or (ANY_FIELD if asks_for_json else None)

    def adjusted(self, generation: Generation) -> Generation:
        """The generation settings with this condition's own."""
        if self.generation:
            generation = generation.overridden_by(self.generation)
        temperature = generation.temperature
        if self.temperature is not None:
            temperature = self.temperature
        elif self.samples > 1 and not temperature:
            temperature = _VOTING_TEMPERATURE
        return generation.model_copy(update={"temperature": temperature})

    @property
    def size(self) -> int:
        """The k of k-shot, or the number of examples."""
        if self.prompt and not self.fills_a_slot:
            return 0
        if self.fixed_ids:
            return len(self.fixed_ids)
        if self.examples is not None:
            return self.examples
        return 1 if self.shots is None else self.shots
