"""Blocks: the test items are dealt into small groups, and each group gets its own draw of demonstrations."""

import itertools
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from selfinstruct.analysis.looks import plan_looks
from selfinstruct.analysis.plan import BlocksNote, Coverage
from selfinstruct.core.errors import InputError
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.rows import Json, grouped
from selfinstruct.core.types import Example, Place
from selfinstruct.corpus.load import fingerprint
from selfinstruct.corpus.split import Cluster, sample_position, shuffled_clusters
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.schema import BlockSpec
from selfinstruct.prompting.reader import FEWEST_TO_CALIBRATE
from selfinstruct.runs.block_size import block_size
from selfinstruct.runs.design import Assignment, Crossed, Design
from selfinstruct.runs.record import Draw
from selfinstruct.runs.study import Study


def design_of(study: Study) -> Design:
    """The design that the experiment asks for."""
    spec = study.experiment.design
    if not spec:
        return Crossed(study)
    spec = spec.model_copy(update={"block": block_size(study, spec)})
    if spec.until == "end":
        return Blocks(study, spec)
    from selfinstruct.runs.settling import Settling

    return Settling(study, spec)


class Blocks(Design):
    def __init__(self, study: Study, spec: BlockSpec) -> None:
        self.spec = spec
        clusters = shuffled_clusters(study.corpus.test, first=study.kept.rows.items)
        items = [item for cluster in clusters for item in cluster][: study.experiment.data.limit]
        # Each pass starts at a round number, so a draw keeps its number when the limit is raised.
        numbers_in_a_pass = 10 ** len(str(len(clusters)))
        draws = []
        for position, seed in enumerate(study.experiment.seeds):
            for index, (demo_seed, block) in enumerate(_blocks(study, clusters, items, spec.block, seed).items()):
                draws.append(Draw(position * numbers_in_a_pass + index, seed, demo_seed, block))
        drawn_before = {*study.kept.rows.demos} - study.fixed_ids
        super().__init__(study, study.pool.capped(spec.pool, drawn_before) if spec.pool else study.pool, items, draws)
        sizes = map(len, deal(clusters, len(study.corpus.test), spec.block, seed=0))
        self.plan = plan_looks(sizes, study.experiment.margin / 100, len(items), self.stops_early)
        self._looks: dict[Place, int] = {}  # of those that have not gone to the last
        self._is_paused = False

    def settings(self) -> Json:
        corpus = self.study.corpus
        test = None if corpus.split else fingerprint(corpus.test)  # the settings of the data cover a split source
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

    def _draw(self, variant: Variant, draw: Draw, without: Collection[str]) -> list[Example]:
        try:
            return super()._draw(variant, draw, without)
        except InputError as error:
            if self.spec.pool:
                raise InputError(f"{error} `design.pool` caps the pool at {self.spec.pool:,} rows.") from error
            raise


def _blocks(
    study: Study, clusters: Sequence[Cluster], items: Sequence[Example], size: int, seed: int
) -> dict[int, list[Example]]:
    """One pass's blocks, by their demo seeds. An item that the resumed run has dealt stays in its block."""
    demo_seeds: dict[str, int] = {}
    for block in deal(clusters, len(items), size, seed):
        # The block's number would not do, since it changes with the blocks before it.
        demo_seed = stable_hash("block", seed, block[0].cluster)
        demo_seeds |= {item.id: study.kept.demo_seeds.get((seed, item.cluster), demo_seed) for item in block}
    return grouped(items, lambda item: demo_seeds[item.id])


def deal(clusters: Sequence[Cluster], limit: int, size: int, seed: int) -> list[list[Example]]:
    """The first `limit` items in blocks of about `size`. A higher limit moves no item to another block."""
    ranks = {item.id: rank for rank, item in enumerate(item for cluster in clusters for item in cluster)}
    # Other seeds toss each cluster into one of two lanes, which gives every pass other neighbours.
    lanes = grouped(clusters, lambda cluster: seed and stable_hash("lane", seed, cluster[0].cluster) % 2)
    blocks = [
        [item for item in block if ranks[item.id] < limit] for lane in lanes.values() for block in _cut(lane, size)
    ]
    return sorted(filter(None, blocks), key=lambda block: ranks[block[0].id])


def _cut(clusters: Sequence[Cluster], size: int) -> Iterator[list[Example]]:
    """Halve the clusters until each part has from about half of `size` items to one and a half times as many.

    The cuts go by the clusters' hashes, as in a binary trie, and not by counting. So adding or removing an item
    changes its own block, and at times a neighbour.
    """
    positions = list(map(sample_position, clusters))
    # Neighbours whose hashes differ in a high bit lie on two sides of an early fork of the trie.
    forks = [0, *(before ^ after for before, after in itertools.pairwise(positions))]
    items_before = [0, *itertools.accumulate(map(len, clusters))]
    fewest = max(size / 2, min(size, FEWEST_TO_CALIBRATE))
    parts = [(0, len(clusters))]
    while parts:
        start, end = parts.pop()
        first_cut = bisect_left(items_before, items_before[start] + fewest)
        last_cut = bisect_right(items_before, items_before[end] - fewest) - 1
        if items_before[end] - items_before[start] > 1.5 * size and first_cut <= last_cut:
            cut = max(range(first_cut, last_cut + 1), key=forks.__getitem__)
            parts += [(cut, end), (start, cut)]
        else:
            yield [item for cluster in clusters[start:end] for item in cluster]
