"""The study's design: each seed draws demonstrations, and each draw meets every item."""

from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Condition
from selfinstruct.runs.cells import Draw
from selfinstruct.runs.designs.drawn import DrawnDesign
from selfinstruct.runs.study import Study


class Crossed(DrawnDesign):
    def __init__(self, study: Study) -> None:
        items = study.corpus.items
        draws = [Draw(number, seed, seed, items) for number, seed in enumerate(study.experiment.seeds)]
        super().__init__(study, items, draws)

    def draw_examples(self, condition: Condition, draw: Draw) -> list[Example]:
        return self.study.pool.draw(condition, draw.demo_seed)
