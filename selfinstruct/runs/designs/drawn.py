"""Designs in which each condition meets the test items under draws of demonstrations."""

from abc import abstractmethod
from collections.abc import Sequence

from selfinstruct.core.manifest import Look
from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.grid import Variant
from selfinstruct.prompting.pool import Pool
from selfinstruct.runs.cells import Assignment, Draw, Progress
from selfinstruct.runs.designs.base import Design
from selfinstruct.runs.study import Study


class DrawnDesign(Design):
    """Unless a subclass says otherwise, it hands out everything in one round."""

    looks: Sequence[Look] = ()  # where it may stop early

    def __init__(self, study: Study, pool: Pool, items: Sequence[Example], draws: Sequence[Draw]) -> None:
        self.study = study
        self.pool = pool
        self.items = items
        self.draws = draws
        self._handed_out = False
        self._examples: dict[str, list[list[Example]]] = {}
        for variant in study.variants:
            with study.loaded.errors_at(variant):
                self._examples[variant.name] = [self.draw_examples(variant.condition, draw) for draw in draws]

    @abstractmethod
    def draw_examples(self, condition: Condition, draw: Draw) -> list[Example]:
        """The pool's rows that a condition shows in a draw."""

    def drawn(self, variant: Variant) -> list[list[Example]]:
        """A condition's examples in each draw."""
        return self._examples[variant.name]

    def assignments(self) -> list[Assignment]:
        return [
            Assignment(target, variant, draw, examples)
            for target in self.study.targets
            for variant in self.study.variants
            for draw, examples in zip(self.draws, self.drawn(variant), strict=True)
        ]

    def next_round(self, progress: Progress) -> list[Assignment]:
        if self._handed_out:
            return []
        self._handed_out = True
        return self.assignments()
