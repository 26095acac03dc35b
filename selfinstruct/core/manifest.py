"""manifest.json: what a run was, and how far it got."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Rule = Literal["stated", "last-word"]
Decide = Literal["text", "probability", "calibrated"]
Status = Literal["running", "complete", "incomplete", "interrupted"]
Level = str | int | float | None


class Stored(BaseModel):
    """A part of the manifest. Keys that a later release adds are kept, and not read."""

    model_config = ConfigDict(frozen=True, extra="allow")


def _optional() -> Any:
    """A key that only some runs have."""
    return Field(default=None, exclude_if=lambda value: value is None)


class StoredModel(Stored):
    price: dict[str, float] | None = _optional()
    batch: bool = False


class StoredExperiment(Stored):
    """The experiment with its defaults filled in. Only these keys are read back."""

    name: str
    description: str = ""
    scoring: Rule
    seeds: list[int]
    measure: str = "accuracy"
    margin: float
    target: list[StoredModel]


class ConditionNote(Stored):
    group: str
    factors: dict[str, Level]
    size: int
    samples: int
    is_drawn: bool  # false where its demonstrations are fixed or retrieved
    family: str  # shared by conditions that differ in size alone
    full: str | None = None  # the condition that sends a compressed one's prompts in full
    baseline: str | None
    competes: bool = True  # for the best
    published: dict[str, float] | None


class PromptSettings(Stored):
    """All of a condition's prompt for one target, but for its demonstrations."""

    format: Literal["chat", "plain", "alpaca"]
    demos_as: str
    templates: list[str]
    phrasing: dict[str, str]
    generation: dict[str, Any]
    more_room: bool = False  # a response that is cut off is asked for again, with a higher cap
    written: str | list[dict[str, str]] | None = _optional()
    decide: Decide = Field(default="text", exclude_if=lambda value: value == "text")
    response_format: dict[str, Any] | None = _optional()


class ModelSettings(Stored):
    """How a model was prompted. The further keys are its backend's identity."""

    format: Literal["chat", "plain", "alpaca"]
    demos_as: str
    generation: dict[str, Any]

    @property
    def identity(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class ConditionSettings(Stored):
    """A condition's keys that differ from the defaults. Those that are read back are named here."""

    rationale: str | dict[str, str] | None = _optional()
    answer: str | None = _optional()
    corrupt: str | None = _optional()
    compress: dict[str, Any] | None = _optional()
    decide: Decide | None = _optional()
    helper: ModelSettings | None = _optional()

    @property
    def asks(self) -> bool:
        """Whether the prompt asks for reasoning."""
        return self.answer in ("last", "first")


class Settings(Stored):
    """All that decides a run's results. A run is carried on only while these stay the same."""

    task: dict[str, Any]
    data: dict[str, str]
    scoring: Rule
    baseline: str | None
    target: dict[str, ModelSettings]
    conditions: dict[str, ConditionSettings]
    design: dict[str, Any] | None = _optional()
    search: dict[str, Any] | None = _optional()


class SplitNote(Stored):
    rows: int
    sha256: str


class DataNote(Stored):
    demos: SplitNote
    test: SplitNote
    dropped: dict[str, dict[str, int]]  # source: cause: rows


class UsageNote(Stored):
    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0


class HelperNote(Stored):
    """A helper's one-off work, cached responses included. Of the rationales `asked` for, so many were `usable`."""

    helper: str
    solves: bool
    asked: int
    usable: int
    requests: int
    prompt_tokens: int
    completion_tokens: int
    cost: float | None


class Hardware(Stored):
    system: str
    cores: int | None
    memory_gb: float
    gpus: list[str]


class PrefixCosts(Stored):
    """What a condition's prefix costs, in a run that compresses any. `seconds` were spent on `timed` requests."""

    seconds: float = 0.0
    timed: int = 0
    prefix_tokens: float
    kept_tokens: float
    cache_bytes: float


class LookPlan(BaseModel):
    """When a run may look at its results. It is fixed at the start. With no `looks`, there is one, at the end."""

    model_config = ConfigDict(frozen=True)

    looks: tuple[int, ...] = ()  # each is a number of items, from the head of the shuffled file, under every seed
    reserve: float = 0.0  # the last look's level is at least this share of the error
    extensions: int = 0  # how often the run has gone beyond a plan, as by adding seeds


class Coverage(Stored):
    """What one target was asked under one condition: so many `items` in so many `blocks`, to reach this `look`."""

    look: int
    items: int
    blocks: int


class BlocksNote(Stored):
    block: int
    pool: int | None  # its size, where it is capped
    stops_early: bool
    paused: bool  # by `pause_after`, with comparisons still open
    reached: dict[str, dict[str, Coverage]]  # by target and condition


class EntrantNote(Stored):
    set: int
    order: int
    ids: list[str]
    candidates: list[int]


class RoundNote(Stored):
    entrants: int
    items: int
    right: list[tuple[int, float]]  # each entrant with its right answers, best first
    values: list[float] | None = _optional()  # in the same order, of a measure other than accuracy


class SearchNote(Stored):
    winner: int
    winners_tested: list[str]
    budget: int
    requests: int
    development_items: int
    unusable_candidates: int
    entrants: list[EntrantNote]
    rounds: list[RoundNote]


class JudgeNote(Stored):
    path: str
    id: str
    ratings: int


class Retrieval(Stored):
    """The models that a condition needs to retrieve for new rows."""

    embeddings: str | None
    helper: dict[str, Any] | None


class PoolNote(Stored):
    rows: int  # of retrieval.jsonl
    conditions: dict[str, Retrieval]


class Manifest(Stored):
    format_version: int
    status: Status
    problems: list[str]
    created: str
    updated: str
    experiment: StoredExperiment
    task: dict[str, Any]  # a `task:` mapping
    labels: list[str]
    targets: list[str]
    conditions: dict[str, ConditionNote]
    contrasts: list[tuple[str, str]]
    skipped: dict[str, str]  # an optional condition, and the sheet that it waits for
    settings: Settings
    data: DataNote
    templates: dict[str, str]
    notes: dict[str, list[str]]
    usage: UsageNote
    packages: dict[str, str]
    hardware: Hardware
    warnings: list[str]  # about the experiment and its data
    helpers: list[HelperNote]
    responses: int  # the rows of responses.jsonl, by which a file that was cut short is known
    plan: LookPlan
    design: BlocksNote | None = _optional()
    search: SearchNote | None = _optional()
    judge: JudgeNote | None = _optional()
    pool: PoolNote | None = _optional()
    costs: dict[str, dict[str, PrefixCosts]]  # by target and condition
    prompts: dict[str, dict[str, PromptSettings]]  # likewise
    keeps_draws: bool = False  # an earlier release drew its demonstrations, so they are taken from demos.jsonl

    @property
    def compared(self) -> list[tuple[str, str]]:
        """Each condition with its baseline, and then the contrasts."""
        baselines = [(name, condition.baseline) for name, condition in self.conditions.items() if condition.baseline]
        return [pair for pair in dict.fromkeys([*baselines, *self.contrasts]) if self.skipped.keys().isdisjoint(pair)]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if len(self.experiment.target) != len(self.targets):
            raise ValueError("targets")
        if any(condition.baseline not in (None, *self.conditions) for condition in self.conditions.values()):
            raise ValueError("baseline")
        return self
