"""Blocks: the test items are dealt into small groups, and each group gets its own draw of demonstrations."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from selfinstruct.analysis.looks import plan_looks
from selfinstruct.analysis.plan import BlocksNote, Coverage
from selfinstruct.core.errors import InputError
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.rows import Json
from selfinstruct.core.types import Example, Place
from selfinstruct.corpus.load import fingerprint, shuffled_clusters
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.schema import BlockSpec
from selfinstruct.runs.design import Assignment, Crossed, Design, Draw
from selfinstruct.runs.study import Study

Cluster = list[Example]


def design_of(study: Study) -> Design:
    """The design that the experiment asks for."""
    spec = study.experiment.design
    if not spec:
        return Crossed(study)
    if spec.until == "end":
        return Blocks(study, spec)
    from selfinstruct.runs.settling import Settling

    return Settling(study, spec)


class Blocks(Design):
    def __init__(self, study: Study, spec: BlockSpec) -> None:
        self.spec = spec
        clusters = shuffled_clusters(study.corpus.test)
        items = [item for cluster in clusters for item in cluster][: study.experiment.data.limit]
        # Each pass starts at a round number, so a draw keeps its number when the limit is raised.
        numbers_in_a_pass = 10 ** len(str(len(clusters)))
        draws = []
        for position, seed in enumerate(study.experiment.seeds):
            for index, block in enumerate(deal(clusters, len(items), spec.block, seed)):
                draws.append(Draw(position * numbers_in_a_pass + index, seed, stable_hash("block", seed, index), block))
        super().__init__(study, study.pool.capped(spec.pool) if spec.pool else study.pool, items, draws)
        sizes = map(len, deal(clusters, len(study.corpus.test), spec.block, seed=0))
        self.plan = plan_looks(sizes, study.experiment.margin / 100, len(items), self.stops_early)
        self._looks: dict[Place, int] = {}  # of those that have not gone to the last
        self._is_paused = False

    def settings(self) -> Json:
        test = fingerprint(self.study.corpus.test)  # every row has a say in the shuffle
        return {"block": self.spec.block, "pool": self.spec.pool, "test": test}

    def note(self, asked: Sequence[Assignment]) -> BlocksNote:
        by_place: dict[Place, list[Draw]] = defaultdict(list)
        for assignment in asked:
            by_place[assignment.place].append(assignment.draw)
        reached: dict[str, dict[str, Coverage]] = defaultdict(dict)
        for (target, name), draws in by_place.items():
            numbers = {draw.number for draw in draws}
            items = sum(len(draw.items) for draw in draws)
            look = self._looks.get((target, name), self.last_look)
            reached[target][name] = Coverage(look=look, items=items, blocks=len(numbers))
        pool = len(self.pool.examples) if self.spec.pool else None
        return BlocksNote(
            block=self.spec.block, pool=pool, stops_early=self.stops_early, paused=self._is_paused, reached=reached
        )

    def _draw(self, condition: Condition, draw: Draw, without: Collection[str]) -> list[Example]:
        try:
            return super()._draw(condition, draw, without)
        except InputError as error:
            if self.spec.pool:
                raise InputError(f"{error} `design.pool` caps the pool at {self.spec.pool:,} rows.") from error
            raise


def deal(clusters: Sequence[Cluster], limit: int, size: int, seed: int) -> list[list[Example]]:
    """The first `limit` items in blocks of about `size`. A higher limit moves no item to another block."""
    # Other seeds fill two blocks at a time and toss for each cluster, which gives every pass other neighbours.
    lanes = 1 if seed == 0 else 2
    filling: dict[int, list[Example]] = {}
    blocks = []
    room = limit
    for cluster in clusters:
        if room <= 0:
            break
        lane = stable_hash("lane", seed, cluster[0].cluster) % lanes
        if lane not in filling or len(filling[lane]) + len(cluster) / 2 > size:
            filling[lane] = []
            blocks.append(filling[lane])
        filling[lane] += cluster[:room]
        room -= len(cluster)
    return blocks
