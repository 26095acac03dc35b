"""Designs in which each condition meets the test items under draws of demonstrations."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace

from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.manifest import Look
from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Chosen, Condition
from selfinstruct.experiment.grid import Variant
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.retrieval import Retriever
from selfinstruct.runs.cells import Assignment, Draw, Progress
from selfinstruct.runs.designs.base import Design
from selfinstruct.runs.study import Study

Shown = tuple[Draw, list[Example]]  # some items, and the examples that they are shown


class DrawnDesign(Design):
    """Unless a subclass says otherwise, it hands out everything in one round."""

    looks: Sequence[Look] = ()  # where it may stop early

    def __init__(self, study: Study, pool: Pool, items: Sequence[Example], draws: Sequence[Draw]) -> None:
        self.study = study
        self.pool = pool
        self.items = items
        self.draws = draws
        self._handed_out = False
        self._retrievers: dict[str | None, Retriever] = {}
        self._shown: dict[str, list[Shown]] = {}
        for variant in study.variants:
            with study.loaded.errors_at(variant):
                self._shown[variant.name] = self._choose(variant.condition, draws)

    @abstractmethod
    def draw_examples(self, condition: Condition, draw: Draw, without: Collection[str]) -> list[Example]:
        """The pool's rows that a condition shows in a random draw, passing over those with a key in `without`."""

    def drawn(self, variant: Variant) -> list[list[Example]]:
        """Each set of examples that a condition shows."""
        return [examples for _, examples in self._shown[variant.name]]

    def assignments(self) -> list[Assignment]:
        return [
            Assignment(target, variant, draw, examples)
            for target in self.study.targets
            for variant in self.study.variants
            for draw, examples in self._shown[variant.name]
        ]

    def next_round(self, progress: Progress) -> list[Assignment]:
        if self._handed_out:
            return []
        self._handed_out = True
        return self.assignments()

    def redrawn(self, assignment: Assignment, without: Collection[str]) -> Assignment:
        with self.study.loaded.errors_at(assignment.variant):
            ((_, examples),) = self._choose(assignment.variant.condition, [assignment.draw], without)
        return replace(assignment, examples=examples)

    def _choose(self, condition: Condition, draws: Sequence[Draw], without: Collection[str] = ()) -> list[Shown]:
        if condition.retrieves:
            return self._retrieve(condition, draws, without)
        if isinstance(condition.choose, Chosen) and condition.choose.ids:
            fixed = self._by_ids(condition.choose.ids)
            return [(draw, fixed) for draw in draws]
        return [(draw, self.draw_examples(condition, draw, without)) for draw in draws]

    def _retrieve(self, condition: Condition, draws: Sequence[Draw], without: Collection[str]) -> list[Shown]:
        """Each item has its own examples, and keeps its draw's number, by which it is paired."""
        model = condition.choose.embeddings if isinstance(condition.choose, Chosen) else None
        if model not in self._retrievers:
            folder = self.study.loaded.locate(model or "")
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
