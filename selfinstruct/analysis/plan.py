"""The plan of an analysis: what is compared with what, and by which measure. With the trials, it is all it needs."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from selfinstruct.analysis.looks import LookPlan
from selfinstruct.core.rows import Stored
from selfinstruct.core.types import Example, Level, Place, Rule
from selfinstruct.tasks.base import Task

NO_ONE_MODEL = "imported"  # the target of an import whose files name different models, or none


class ConditionPlan(Stored):
    """A condition's place in the table. The defaults describe a prompt of which nothing is known."""

    group: str  # its name in the experiment file, which the members of a grid share
    factors: dict[str, Level]
    baseline: str | None
    competes: bool = True  # for the best
    size: int = 0  # the k of k-shot, or the number of demonstrations where `is_total`
    is_total: bool = False
    samples: int = 1
    is_drawn: bool = False  # false where its demonstrations are fixed or retrieved
    retrieves: bool = False
    shows_rationales: bool = False
    asks_for_reasoning: bool = False
    is_corrupted: bool = False  # a control whose demonstrations are spoilt on purpose
    family: str = ""  # shared by conditions that differ in size alone
    full: str | None = None  # the condition that sends a compressed one's prompts in full
    published: dict[str, float] | None = None


class RationaleSettings(NamedTuple):
    """A condition's settings in two parts. Conditions with equal `other_settings` differ in their rationales alone."""

    source: str  # "none", "dummy", or a hash of the settings that decide who writes the rationales, and how
    other_settings: str  # a hash of all the rest
    author: str  # the source in words, such as "the data set"


class Coverage(Stored):
    """What one target was asked under one condition: so many `items` in so many `blocks`, to reach this `look`."""

    look: int
    items: int
    blocks: int


class BlocksNote(Stored):
    """How far a run in blocks got."""

    block: int
    pool: int | None  # its size, where it is capped
    stops_early: bool
    paused: bool  # by `pause_after`, with comparisons still open
    reached: dict[str, dict[str, Coverage]]  # by target and condition


class PrefixCosts(Stored):
    """What a condition's prefix costs, in a run that compresses any. `seconds` were spent on `timed` requests."""

    seconds: float = 0.0
    timed: int = 0
    prefix_tokens: float
    kept_tokens: float
    cache_bytes: float


class SearchRound(NamedTuple):
    """One lever's turn, with the values of the best prompt so far and of its best challenger on the same items."""

    lever: str
    prompts: int
    items: int
    before: float
    challenger: float | None
    kept: str  # the change that was kept, if any was
    gain: float


class SearchOutcome(NamedTuple):
    measure: str
    rounds: Sequence[SearchRound]
    has_winner: bool
    prompts: Sequence[Sequence[str]]  # the paragraphs of the unsearched and of the searched prompt, for one item


@dataclass(frozen=True)
class About:
    """How the trials were made, in plain words. A report shows these, and no estimate depends on them."""

    name: str
    description: str = ""
    is_complete: bool = True
    is_out_of_budget: bool = False
    is_imported: bool = False  # nothing is known of draws or demonstrations, and a seed only numbers a repeat
    task: str = ""  # the task and its items, in a sentence
    methods: str = ""  # the models, the data and the design, in sentences for a paper
    setup: Sequence[tuple[str, str]] = ()  # a heading, and its text
    captions: Mapping[str, str] = field(default_factory=dict)  # for a table of each target, and under "" for all
    conditions: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    problems: Sequence[str] = ()  # what kept trials from being made
    warnings: Sequence[str] = ()
    currency: str | None = None  # of the targets' prices
    search: SearchOutcome | None = None
    faithfulness_helper: str | None = None  # who wrote the mistakes and paraphrases


@dataclass(frozen=True)
class Plan:
    about: About
    task: Task | None  # None where it is not registered here
    classes: Sequence[str]
    items: Sequence[Example]
    targets: Sequence[str]
    conditions: Mapping[str, ConditionPlan]
    rationales: Mapping[str, RationaleSettings] = field(default_factory=dict)  # not of corrupted or compressed ones
    contrasts: Sequence[tuple[str, str]] = ()
    target_contrasts: Sequence[tuple[Place, Place]] = ()  # those that name a target for each side
    skipped: Collection[str] = ()  # conditions that were not run
    obstacles: Mapping[str, str] = field(default_factory=dict)  # why a condition cannot be used on new items
    seeds: Sequence[int] = (0,)
    rule: Rule = "stated"
    measure: str = "accuracy"
    margin: float = 5  # in points
    looks: LookPlan = field(default_factory=LookPlan)
    blocks: BlocksNote | None = None
    until: Literal["end", "settled", "best"] = "end"
    pool_size: int = 0  # the rows that demonstrations were taken from
    pool_hash: str = ""
    prefix_costs: Mapping[str, Mapping[str, PrefixCosts]] = field(default_factory=dict)  # by target and condition

    @property
    def compared(self) -> list[tuple[str, str]]:
        """Each condition with its baseline, and then the contrasts."""
        baselines = [(name, condition.baseline) for name, condition in self.conditions.items() if condition.baseline]
        return [pair for pair in dict.fromkeys([*baselines, *self.contrasts]) if set(self.skipped).isdisjoint(pair)]

    @property
    def family(self) -> list[tuple[Place, Place]]:
        """The comparisons of the run's table, which share its error."""
        across = [pair for pair in self.target_contrasts if all(name not in self.skipped for _, name in pair)]
        return family_of(self.targets, self.compared, across)

    @property
    def candidates(self) -> list[str]:
        """The conditions that are ranked."""
        return [name for name, own in self.conditions.items() if own.competes and name not in self.skipped]

    @property
    def baseline(self) -> str:
        """The condition that is recommended unless another earns a change."""
        names = [name for name in self.conditions if name not in self.skipped]
        return main_baseline(names, {name: own.baseline for name, own in self.conditions.items()})


def family_of(
    targets: Iterable[str], compared: Iterable[tuple[str, str]], target_contrasts: Iterable[tuple[Place, Place]]
) -> list[tuple[Place, Place]]:
    """The `compared` conditions on every target, and then the contrasts that name their targets."""
    on_each = [((target, first), (target, second)) for target, (first, second) in itertools.product(targets, compared)]
    return list(dict.fromkeys([*on_each, *target_contrasts]))


def main_baseline(names: Sequence[str], baselines: Mapping[str, str | None]) -> str:
    """The first condition that is a baseline and has none itself."""
    return min(names, key=lambda name: (bool(baselines.get(name)), name not in baselines.values()))
