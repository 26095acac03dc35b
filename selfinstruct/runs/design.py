"""Designs decide which target answers which items under which condition, round by round, given the scores so far."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from selfinstruct.analysis.looks import FEWEST_ITEMS, Look, LookPlan, resumed_plan
from selfinstruct.analysis.plan import BlocksNote
from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.rows import Json
from selfinstruct.core.types import Demonstration, Example, Place, Trial
from selfinstruct.experiment.condition import Chosen, Condition
from selfinstruct.experiment.grid import Variant
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.retrieval import Retriever
from selfinstruct.runs.record import Draw, RunRecord
from selfinstruct.runs.study import Study


@dataclass(frozen=True, eq=False)
class Assignment:
    """A target is to answer a draw's items under a condition, which shows these `examples`."""

    target: str
    variant: Variant
    draw: Draw
    examples: Sequence[Example]
    demos: Sequence[Demonstration] | None = None  # with their rationales, where a search or a fit has fixed them

    @property
    def place(self) -> Place:
        return self.target, self.variant.name

    def __str__(self) -> str:
        is_block = self.draw.demo_seed != self.draw.seed
        which = f"draw {self.draw.number}" if is_block else f"seed {self.draw.seed}"
        return f"{self.variant.name} ({which})"


Shown = tuple[Draw, list[Example]]  # some items, and the examples that they are shown


class Design(ABC):
    """Assigns each condition its test items and draws of demonstrations: in one round, unless it `stops_early`."""

    plan = LookPlan()
    stops_early = False

    def __init__(self, study: Study, pool: Pool, items: Sequence[Example], draws: Sequence[Draw]) -> None:
        self.study = study
        self.pool = pool
        self.items = items
        self.draws = draws
        self.fixed_demos: dict[str, Sequence[Demonstration]] = {}  # by condition, in the place of its draws
        self._has_begun = False
        self._shown = {variant.name: self._choose(variant, draws) for variant in study.variants}

    @property
    def last_look(self) -> int:
        """The most items that any condition may be tested on."""
        return len(self.items)

    @abstractmethod
    def settings(self) -> Json | None:
        """The design's settings that affect results, beyond the conditions and the data."""

    def note(self, asked: Sequence[Assignment]) -> BlocksNote | None:
        """The design's progress, as the manifest records it."""
        return None

    def fix(self, name: str, demos: Sequence[Demonstration]) -> None:
        """Have a condition show these demonstrations in every draw. Its helper then has nothing to write or solve."""
        self.fixed_demos[name] = demos
        self.study.demonstrator.sources.pop(name, None)

    def drawn(self, variant: Variant) -> list[list[Example]]:
        """Each set of examples that a condition shows."""
        return [examples for _, examples in self._shown[variant.name]]

    def assignments(self) -> list[Assignment]:
        """Every assignment that the design may hand out. A condition whose rationale file is missing has none."""
        return [
            Assignment(target, variant, draw, examples, self.fixed_demos.get(variant.name))
            for target in self.study.targets
            for variant in self.study.variants
            for draw, examples in self._shown[variant.name]
            if variant.name not in self.study.demonstrator.skipped
        ]

    def next_round(self, trials: Sequence[Trial]) -> list[Assignment]:
        """The next round's assignments, given the scored trials so far. An empty list ends the run."""
        if self._has_begun:
            return []
        self._has_begun = True
        return self.assignments()

    def upcoming(self) -> list[Assignment]:
        """The likely assignments of the next few rounds, so that a loaded helper can write for them too."""
        return [] if self._has_begun else self.assignments()

    def redrawn(self, assignment: Assignment, without: Collection[str]) -> Assignment:
        """The assignment with other examples in the place of those with a key in `without`, where there are any."""
        ((_, examples),) = self._choose(assignment.variant, [assignment.draw], without)
        return replace(assignment, examples=examples)

    def resume(self, earlier: RunRecord) -> None:
        """Resume with the earlier run's analysis plan.

        Extending it needs a new plan, with less of the error rate to spend.
        """
        if not earlier.responses:
            return
        planned = earlier.manifest.plan
        covered = max(planned.looks, default=len(earlier.items))
        has_new_seeds = set(self.study.experiment.seeds) - set(earlier.manifest.experiment.seeds)
        goes_beyond = has_new_seeds or not self.last_look <= covered <= len(self.study.corpus.test)
        if goes_beyond and not Look(planned, len(earlier.items)).is_trial:
            self.plan = self.plan.model_copy(update={"extensions": planned.extensions + 1})
        else:
            self.plan = resumed_plan(planned, len(earlier.items), self.plan, len(self.items))

    def embedding_model(self, condition: Condition) -> str | None:
        """The name or the folder of the model that a condition retrieves with, if it names one."""
        model = condition.choose.embeddings if isinstance(condition.choose, Chosen) else None
        folder = self.study.file.locate(model or "")
        return str(folder.resolve()) if model and folder.is_dir() else model

    def _choose(self, variant: Variant, draws: Sequence[Draw], without: Collection[str] = ()) -> list[Shown]:
        condition = variant.condition
        with self.study.file.errors_at(variant):
            if condition.retrieves:
                return self._retrieve(variant, draws, without)
            if condition.fixed_ids:
                fixed = self._by_ids(condition.fixed_ids)
                return [(draw, fixed) for draw in draws]
            return [(draw, self._draw(variant, draw, without)) for draw in draws]

    def _draw(self, variant: Variant, draw: Draw, without: Collection[str]) -> list[Example]:
        """A condition's draw.

        A new condition reuses or extends the stored demonstrations of one that draws the same way.
        """
        condition = variant.condition
        stored = self.study.kept.drawn.get(draw.demo_seed, {})
        for other in (variant, *self.study.variants):
            if other.name in stored and _drawing(other.condition) == _drawing(condition):
                same = self.stored_rows(stored[other.name], without)
                if len(same) == self.pool.total(condition):
                    return same
        longest = max(stored.values(), key=len, default=())
        return self.pool.draw(condition, draw.demo_seed, without, first=self.stored_rows(longest))

    def _retrieve(self, variant: Variant, draws: Sequence[Draw], without: Collection[str]) -> list[Shown]:
        """Each item has its own examples, and keeps its draw's number, by which it is paired."""
        model = self.embedding_model(variant.condition)
        retrievers = self.study.retrievers
        if model not in retrievers:
            retrievers[model] = Retriever(self.pool, model)
        items = {item.id: item for draw in draws for item in draw.items}
        found = retrievers[model].nearest(list(items.values()), variant.condition, without)
        nearest = dict(zip(items, found, strict=True))
        shown = []
        for draw in draws:
            for item in draw.items:
                stored = self.study.kept.retrieved.get((variant.name, draw.seed, item.id), ())
                shown.append((replace(draw, items=[item]), self.stored_rows(stored, without) or nearest[item.id]))
        return shown

    def stored_rows(self, ids: Sequence[str], without: Collection[str] = ()) -> list[Example]:
        """The pool's rows of these ids. There are none if one is gone, or has a key in `without`."""
        rows = [self._rows[name] for name in ids if name in self._rows and self._rows[name].key not in without]
        return rows if len(rows) == len(ids) else []

    @cached_property
    def _rows(self) -> dict[str, Example]:
        return {example.id: example for example in self.study.corpus.pool}

    def _by_ids(self, ids: Sequence[str]) -> list[Example]:
        unknown = [name for name in ids if name not in self._rows]
        if unknown:
            raise InputError(
                f"choose.ids: the pool has no row {listed(unknown)}. Its ids are like {listed(self._rows, 2)}; "
                "a row that is a test or development item is not in it."
            )
        return self.stored_rows(ids)


class Crossed(Design):
    """The study's design: each seed draws demonstrations, and each draw meets every item."""

    def __init__(self, study: Study) -> None:
        items = study.corpus.items
        draws = [Draw(number, seed, seed, items) for number, seed in enumerate(study.experiment.seeds)]
        super().__init__(study, study.pool, items, draws)
        rows = len(study.corpus.test)
        if len(self.items) < min(FEWEST_ITEMS, rows):  # a trial run, which leaves the error for a higher limit
            self.plan = LookPlan(looks=(rows,), primary=rows)

    def settings(self) -> None:
        return None


def _drawing(condition: Condition) -> tuple[object, ...]:
    """The settings of a condition that its draws depend on."""
    return condition.size, condition.examples is None, condition.order_seed
