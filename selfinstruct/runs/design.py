"""Who answers what. A design hands out assignments round by round, and sees the scores so far."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from scipy import special

from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.manifest import BlocksNote, Look
from selfinstruct.core.rows import Json, RunRecord
from selfinstruct.core.types import Demonstration, Example, Place, Response
from selfinstruct.corpus.load import Corpus
from selfinstruct.experiment.condition import Chosen, Condition
from selfinstruct.experiment.grid import Variant
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.retrieval import Retriever
from selfinstruct.runs.study import Study

_LOPSIDED_SHARE = 0.2  # of the items would have to change class
_TOO_UNLIKELY = 0.001


@dataclass(frozen=True)
class Draw:
    """One choice of demonstrations, which all conditions share, and the items that meet it."""

    number: int
    seed: int  # the experiment's
    demo_seed: int  # decides the demonstrations and their ablations
    items: Sequence[Example]


@dataclass(frozen=True)
class Assignment:
    """A target is to answer a draw's items under a condition, which shows these `examples`."""

    target: str
    variant: Variant
    draw: Draw
    examples: Sequence[Example]
    demos: Sequence[Demonstration] | None = None  # where a search has chosen the rationales too

    @property
    def place(self) -> Place:
        return self.target, self.variant.name

    def __str__(self) -> str:
        is_block = self.draw.demo_seed != self.draw.seed
        which = f"draw {self.draw.number}" if is_block else f"seed {self.draw.seed}"
        return f"{self.variant.name} ({which})"


Shown = tuple[Draw, list[Example]]  # some items, and the examples that they are shown


class Design(ABC):
    """Each condition meets the test items under draws of demonstrations: all in one round, unless it has `looks`."""

    looks: Sequence[Look] = ()  # where it may stop early

    def __init__(self, study: Study, pool: Pool, items: Sequence[Example], draws: Sequence[Draw]) -> None:
        self.study = study
        self.pool = pool
        self.items = items
        self.draws = draws
        self.fixed_demos: dict[str, Sequence[Demonstration]] = {}  # by condition, in the place of its draws
        self.warnings: list[str] = []
        self._has_begun = False
        self._retrievers: dict[str | None, Retriever] = {}
        self._shown = {variant.name: self._choose(variant, draws) for variant in study.variants}

    @abstractmethod
    def settings(self) -> Json | None:
        """What decides its results, beyond the conditions and the data."""

    def note(self, asked: Sequence[Assignment]) -> BlocksNote | None:
        """What the manifest says of how far it got."""
        return None

    def drawn(self, variant: Variant) -> list[list[Example]]:
        """Each set of examples that a condition shows."""
        return [examples for _, examples in self._shown[variant.name]]

    def assignments(self) -> list[Assignment]:
        """All that it may ask. A condition that waits for its sheet has none."""
        return [
            Assignment(target, variant, draw, examples, self.fixed_demos.get(variant.name))
            for target in self.study.targets
            for variant in self.study.variants
            for draw, examples in self._shown[variant.name]
            if variant.name not in self.study.demonstrator.skipped
        ]

    def next_round(self, responses: Sequence[Response]) -> list[Assignment]:
        """What to ask next, given the scored responses so far. An empty list ends the run."""
        if self._has_begun:
            return []
        self._has_begun = True
        return self.assignments()

    def upcoming(self) -> list[Assignment]:
        """What the next few rounds are likely to ask, so that a helper can write for them while it is loaded."""
        return [] if self._has_begun else self.assignments()

    def redrawn(self, assignment: Assignment, without: Collection[str]) -> Assignment:
        """The assignment with other examples in the place of those with a key in `without`, where there are any."""
        ((_, examples),) = self._choose(assignment.variant, [assignment.draw], without)
        return replace(assignment, examples=examples)

    def carry_on(self, earlier: RunRecord) -> None:
        """Called before the first round, with the run that the folder holds."""
        if earlier.manifest.keeps_draws:
            self._keep_draws(earlier)

    def _keep_draws(self, earlier: RunRecord) -> None:
        """Show the stored demonstrations. A new condition shares those of any that draws as it does."""
        drawing = {v.name: _drawing(v.condition) for v in self.study.variants if v.condition.choose == "random"}
        rows = {example.id: example for example in self.study.corpus.pool}
        demos = defaultdict(list)
        for demo in earlier.demos:
            demos[demo.condition, demo.draw].append(demo.id)
        stored = {}
        for response in earlier.responses:
            ids = demos[response.condition, response.draw]
            if response.condition in drawing and all(name in rows for name in ids):
                stored[drawing[response.condition], response.seed, response.id] = ids
        for name, how in drawing.items():
            for draw, examples in self._shown[name]:
                ids = next(filter(None, (stored.get((how, draw.seed, item.id)) for item in draw.items)), [])
                if ids:
                    examples[:] = [rows[name] for name in ids]

    def _choose(self, variant: Variant, draws: Sequence[Draw], without: Collection[str] = ()) -> list[Shown]:
        condition = variant.condition
        with self.study.file.errors_at(variant):
            if condition.retrieves:
                return self._retrieve(condition, draws, without)
            if condition.fixed_ids:
                fixed = self._by_ids(condition.fixed_ids)
                return [(draw, fixed) for draw in draws]
            return [(draw, self._draw(condition, draw, without)) for draw in draws]

    def _draw(self, condition: Condition, draw: Draw, without: Collection[str]) -> list[Example]:
        return self.pool.draw(condition, draw.demo_seed, without)

    def _retrieve(self, condition: Condition, draws: Sequence[Draw], without: Collection[str]) -> list[Shown]:
        """Each item has its own examples, and keeps its draw's number, by which it is paired."""
        model = condition.choose.embeddings if isinstance(condition.choose, Chosen) else None
        if model not in self._retrievers:
            folder = self.study.file.locate(model or "")
            self._retrievers[model] = Retriever(self.pool, str(folder) if model and folder.is_dir() else model)
        items = {item.id: item for draw in draws for item in draw.items}
        found = self._retrievers[model].nearest(list(items.values()), condition, without)
        nearest = dict(zip(items, found, strict=True))
        return [(replace(draw, items=[item]), nearest[item.id]) for draw in draws for item in draw.items]

    def _by_ids(self, ids: Sequence[str]) -> list[Example]:
        rows = {example.id: example for example in self.study.corpus.pool}
        unknown = [name for name in ids if name not in rows]
        if unknown:
            raise InputError(
                f"choose.ids: the pool has no row {listed(unknown)}. Its ids are like {listed(rows, 2)}; "
                "a row that is a test or development item is not in it."
            )
        return [rows[name] for name in ids]


def _drawing(condition: Condition) -> tuple[object, ...]:
    """All of a condition that its draws depend on."""
    return condition.size, condition.examples is None, condition.order_seed


class Crossed(Design):
    """The study's design: each seed draws demonstrations, and each draw meets every item."""

    def __init__(self, study: Study) -> None:
        items = study.corpus.items
        draws = [Draw(number, seed, seed, items) for number, seed in enumerate(study.experiment.seeds)]
        super().__init__(study, study.pool, items, draws)
        _warn_of_lopsided_head(study.corpus)

    def settings(self) -> None:
        return None


def _warn_of_lopsided_head(corpus: Corpus) -> None:
    """`limit` takes the first items, whose labels in a sorted file are unlike the rest."""
    size = len(corpus.items)
    head = Counter(item.label for item in corpus.items)
    usual = {label: count / len(corpus.test) for label, count in Counter(item.label for item in corpus.test).items()}
    excess = sum(max(0, count / size - usual[label]) for label, count in head.items())
    chances = {label: special.bdtrc(count - 1, size, usual[label]) for label, count in head.items()}
    label = min(chances, key=chances.__getitem__)
    if excess > _LOPSIDED_SHARE and chances[label] * len(usual) < _TOO_UNLIKELY:
        log.warning(
            "The test items seem to be sorted: %r is the label of %s of the first %s, and of %s of all. "
            "Shuffle the file, or use `design: blocks`, in which `limit` takes a random sample.",
            label,
            f"{head[label] / size:.0%}",
            f"{size:,}",
            f"{usual[label]:.0%}",
        )
