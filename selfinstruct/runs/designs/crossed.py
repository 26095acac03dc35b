"""The study's design: each seed draws demonstrations, and each draw meets every item."""

from collections import Counter
from collections.abc import Collection

from scipy import special

from selfinstruct.core.errors import log
from selfinstruct.core.types import Example
from selfinstruct.corpus.load import Corpus
from selfinstruct.experiment.condition import Condition
from selfinstruct.runs.cells import Draw
from selfinstruct.runs.designs.drawn import DrawnDesign
from selfinstruct.runs.study import Study

_LOPSIDED_SHARE = 0.2  # of the items would have to change class
_TOO_UNLIKELY = 0.001


class Crossed(DrawnDesign):
    def __init__(self, study: Study) -> None:
        items = study.corpus.items
        draws = [Draw(number, seed, seed, items) for number, seed in enumerate(study.experiment.seeds)]
        super().__init__(study, study.pool, items, draws)
        _warn_of_lopsided_head(study.corpus)

    def draw_examples(self, condition: Condition, draw: Draw, without: Collection[str]) -> list[Example]:
        return self.pool.draw(condition, draw.demo_seed, without)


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
