"""Blocks: the test items are dealt into small groups, and each group gets its own draw of demonstrations."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from selfinstruct.core.errors import InputError
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.manifest import BlocksNote, Manifest, Reach
from selfinstruct.core.rows import Json, Place, RunRecord
from selfinstruct.core.types import Example
from selfinstruct.corpus.load import fingerprint
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.design import BlockSpec
from selfinstruct.runs.cells import Cell, Draw
from selfinstruct.runs.designs.drawn import DrawnDesign
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.study import Study

Cluster = list[Example]


class Blocks(DrawnDesign):
    spares_a_draw = True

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

    def draw_examples(self, condition: Condition, draw: Draw, without: Collection[str]) -> list[Example]:
        try:
            return self.pool.draw(condition, draw.demo_seed, without)
        except InputError as error:
            if self.spec.pool:
                raise InputError(f"{error} `design.pool` caps the pool at {self.spec.pool:,} rows.") from error
            raise

    def begin(self, prompter: Prompter, earlier: RunRecord | None, overwrite: bool) -> None:
        self.prompter = prompter

    def settings(self) -> Json:
        test = fingerprint(self.study.corpus.test)  # every row has a say in the shuffle
        return {"design": {"block": self.spec.block, "pool": self.spec.pool, "test": test}}

    def described(self, manifest: Manifest, cells: Sequence[Cell]) -> Manifest:
        asked: dict[Place, list[Draw]] = defaultdict(list)
        for cell in cells:
            asked[cell.assignment.place].append(cell.assignment.draw)
        left_out = Counter(assignment.place for assignment in self.prompter.left_out)
        reached: dict[str, dict[str, Reach]] = defaultdict(dict)
        for (target, name), draws in asked.items():
            reached[target][name] = Reach(
                draw=max(draw.number for draw in draws),
                items=sum(len(draw.items) for draw in draws),
                blocks=len({draw.number for draw in draws}),
                left_out=left_out[target, name],
            )
        pool = len(self.pool.examples) if self.spec.pool else None
        note = BlocksNote(block=self.spec.block, pool=pool, looks=list(self.looks), reached=reached)
        return manifest.model_copy(update={"design": note})


def shuffled_clusters(items: Sequence[Example]) -> list[Cluster]:
    """The items by cluster, in an order that depends on their text alone. Any head of it is a fair sample."""
    clusters = defaultdict(list)
    for item in sorted(items, key=lambda item: (item.key, item.label)):
        clusters[item.cluster].append(item)
    return [clusters[name] for name in sorted(clusters, key=lambda name: stable_hash("sample", name))]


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
