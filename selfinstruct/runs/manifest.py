"""manifest.json: what a run was, and how far it got."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from selfinstruct.analysis.looks import LookPlan
from selfinstruct.analysis.plan import BlocksNote, ConditionPlan, PrefixCosts
from selfinstruct.core.rows import Stored, optional
from selfinstruct.core.types import Place, Rule
from selfinstruct.experiment.model import Price
from selfinstruct.prompting.program import PromptSettings

Status = Literal["running", "complete", "incomplete", "interrupted"]
UNKNOWN = "unknown"  # in the place of a setting that an earlier release did not store, which is then not compared


class StoredModel(Stored):
    price: Price | None = optional()
    batch: bool = False


class StoredDesign(Stored):
    until: Literal["end", "settled", "best"] = "end"


class StoredExperiment(Stored):
    """The experiment with its defaults filled in. Only these keys are read back."""

    name: str
    description: str = ""
    scoring: Rule
    seeds: list[int]
    measure: str = "accuracy"
    margin: float
    design: StoredDesign | None = optional()
    target: list[StoredModel]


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

    corrupt: str | None = optional()
    compress: dict[str, Any] | None = optional()
    helper: ModelSettings | None = optional()


class Settings(Stored):
    """All the settings that affect a run's results. A run can be resumed only while these stay the same."""

    task: dict[str, Any]
    data: dict[str, Any]
    scoring: Rule
    baseline: str | None
    target: dict[str, ModelSettings]
    conditions: dict[str, ConditionSettings]
    grader: ModelSettings | None = optional()
    design: dict[str, Any] | None = optional()
    search: dict[str, Any] | None = optional()
    fresh: bool | None = optional()  # true where no target's response was taken from the cache


class SplitNote(Stored):
    rows: int
    sha256: str


class DataNote(Stored):
    demos: SplitNote
    test: SplitNote
    dropped: dict[str, dict[str, int]]  # source: cause: rows
    split: dict[str, int] | None = optional()  # where one source was divided: the rows that `demos` and `test` got


class UsageNote(Stored):
    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0


class HelperNote(Stored):
    """A helper's one-off work, cached responses included: how many rationales were `asked` for, and were `usable`."""

    helper: str
    solves: bool
    asked: int
    usable: int
    requests: int
    prompt_tokens: int
    completion_tokens: int
    cost: float | None
    currency: str | None = optional()


class Hardware(Stored):
    system: str
    cores: int | None
    memory_gb: float
    gpus: list[str]


class EntrantNote(Stored):
    set: int
    order: int
    ids: list[str]
    candidates: list[int]
    change: str = ""  # what its lever changed, in words


class RoundNote(Stored):
    """The final ranking of one lever's turn. Before version 5 it was a round of a single race, with no `lever`."""

    entrants: int
    items: int
    right: list[tuple[int, float]]  # each candidate with its right answers, best first
    values: list[float] | None = optional()  # in the same order, of a measure other than accuracy
    lever: str = ""
    before: int = 0  # the candidate that was the best so far
    after: int = 0


class SearchNote(Stored):
    winner: int
    winners_tested: list[str]
    changes: dict[str, Any] = Field(default_factory=dict)  # the winner's keys that differ. None removes one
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


class FaithfulnessNote(Stored):
    helper: str | None


class RetrievalNote(Stored):
    """The models that a condition needs to retrieve for new rows."""

    embeddings: str | None
    helper: dict[str, Any] | None


class PoolNote(Stored):
    rows: int  # of retrieval.jsonl
    conditions: dict[str, RetrievalNote]


class ImportedCondition(Stored):
    files: list[str]  # their names, without folders
    models: list[str]  # those that the files name
    repeats: int  # the responses that most items have
    logged: str | None  # a sentence on the other tool's own score, and whether it is used


class ImportNote(Stored):
    paired_by: str
    conditions: dict[str, ImportedCondition]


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
    conditions: dict[str, ConditionPlan]
    contrasts: list[tuple[str, str]]
    target_contrasts: tuple[tuple[Place, Place], ...] = ()  # those that name a target for each side
    skipped: dict[str, str]  # an optional condition, and the sheet that it waits for
    settings: Settings
    data: DataNote
    templates: dict[str, str]
    notes: dict[str, list[str]]
    usage: UsageNote
    packages: dict[str, str]
    hardware: Hardware | None
    warnings: list[str]  # about the experiment and its data
    helpers: list[HelperNote]
    responses: int  # the rows of responses.jsonl, by which a file that was cut short is known
    plan: LookPlan
    design: BlocksNote | None = optional()
    search: SearchNote | None = optional()
    judge: JudgeNote | None = optional()
    soundness: ModelSettings | None = optional()  # the grader behind graded.jsonl
    faithfulness: FaithfulnessNote | None = optional()
    pool: PoolNote | None = optional()
    imported: ImportNote | None = optional()  # the responses were made elsewhere, and a seed numbers a repeat
    readings_checksum: str | None = optional()  # while it matches, the responses need not be read again
    costs: dict[str, dict[str, PrefixCosts]]  # by target and condition
    prompts: dict[str, dict[str, PromptSettings]]  # likewise

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if len(self.experiment.target) != len(self.targets):
            raise ValueError("targets")
        if any(condition.baseline not in (None, *self.conditions) for condition in self.conditions.values()):
            raise ValueError("baseline")
        return self

    def obstacle(self, condition: str) -> str | None:
        """Why a condition cannot be used on new items, if it cannot."""
        retrieves = self.conditions[condition].retrieves
        if retrieves and not self.pool:
            return (
                "it retrieves demonstrations from a pool that this folder does not hold. Run the experiment again to "
                "store the pool"
            )
        if retrieves and self.pool and condition not in self.pool.conditions:
            return (
                "the rows that it retrieves get their rationales from a model that cannot be called from a run folder"
            )
        compress = self.settings.conditions[condition].compress
        if compress and compress["method"] != "compact":
            return f"it is compressed by {compress['method']}, and a run folder holds only the full prompt"
        return None
