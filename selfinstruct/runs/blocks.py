"""Blocks: the test items are dealt into small groups, and each group gets its own draw of demonstrations."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from selfinstruct.analysis.looks import look_at, plan_looks
from selfinstruct.analysis.scoreboard import Scoreboard
from selfinstruct.analysis.stopping import Stopping
from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.manifest import BlocksNote, Coverage
from selfinstruct.core.rows import Json, RunRecord
from selfinstruct.core.types import Example, Place, Response
from selfinstruct.corpus.load import fingerprint
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.schema import BlockSpec
from selfinstruct.runs.design import Assignment, Crossed, Design, Draw
from selfinstruct.runs.study import Study

Cluster = list[Example]

_LOOKS_WRITTEN_AHEAD = 3


def design_of(study: Study) -> Design:
    """The design that the experiment asks for."""
    spec = study.experiment.design
    if not spec:
        return Crossed(study)
    return Settling(study, spec) if spec.until == "settled" else Blocks(study, spec)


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
            reached[target][name] = Coverage(draw=max(numbers), items=items, blocks=len(numbers))
        pool = len(self.pool.examples) if self.spec.pool else None
        return BlocksNote(block=self.spec.block, pool=pool, looks=list(self.looks), reached=reached)

    def _draw(self, condition: Condition, draw: Draw, without: Collection[str]) -> list[Example]:
        try:
            return super()._draw(condition, draw, without)
        except InputError as error:
            if self.spec.pool:
                raise InputError(f"{error} `design.pool` caps the pool at {self.spec.pool:,} rows.") from error
            raise


class Settling(Blocks):
    """Blocks in rounds, with early stopping: a condition stops once all of its comparisons have a verdict."""

    def __init__(self, study: Study, spec: BlockSpec) -> None:
        super().__init__(study, spec)
        self.looks = plan_looks({draw.number: len(draw.items) for draw in self.draws})
        within = [look for look in self.looks if not spec.pause_after or look.items <= spec.pause_after]
        self._last_look = max(0, len(within) - 1)
        self._earlier_looks: dict[Place, int] = {}
        self._waiting: list[Assignment] = []
        self._round: Mapping[Place, int] = {}  # the look that each place of the latest round goes to

    def carry_on(self, earlier: RunRecord) -> None:
        """Each place begins at the look that takes in all that it was asked before, so that no response is dropped."""
        super().carry_on(earlier)
        numbers = {(draw.seed, item.id): draw.number for draw in self.draws for item in draw.items}
        reached = earlier.manifest.design.reached if earlier.manifest.design else {}
        last = {(target, name): coverage.draw for target, own in reached.items() for name, coverage in own.items()}
        for response in earlier.responses:
            last[response.place] = max(last.get(response.place, 0), numbers[response.seed, response.id])
        self._earlier_looks = {place: look_at(self.looks, draw) for place, draw in last.items()}

    def next_round(self, responses: Sequence[Response]) -> list[Assignment]:
        self._round = self._next_looks(responses) if self._has_begun else self._first_looks()
        self._has_begun = True
        assignments = self._up_to(self._round)
        handed_out = set(map(id, assignments))
        self._waiting = [assignment for assignment in self._waiting if id(assignment) not in handed_out]
        return assignments

    def upcoming(self) -> list[Assignment]:
        ahead = {place: min(look + _LOOKS_WRITTEN_AHEAD, self._last_look) for place, look in self._round.items()}
        return self._up_to(ahead)

    def _first_looks(self) -> dict[Place, int]:
        self._waiting = self.assignments()
        places = dict.fromkeys(assignment.place for assignment in self._waiting)
        grid = self.study.file.grid
        names = dict.fromkeys([*grid.baselines.items(), *grid.contrasts])
        all_pairs = [((target, a), (target, b)) for target in self.study.targets for a, b in names]
        pairs = [(first, second) for first, second in all_pairs if first in places and second in places]
        compared = {place for pair in pairs for place in pair}
        # With no comparison, there is nothing to stop for.
        looks = {place: self._earlier_looks.get(place, 0) for place in places}
        looks |= {place: max(look, self._last_look) for place, look in looks.items() if place not in compared}
        self._stopping = Stopping(self.looks, pairs, self.study.experiment.margin / 100, looks)
        return looks

    def _next_looks(self, responses: Sequence[Response]) -> dict[Place, int]:
        """One more look for a target's open comparisons. Targets take turns, so that each stays loaded."""
        board = Scoreboard(responses, self.items, self.study.experiment.seeds, self.study.scorer.rule)
        undecided = self._stopping.still_open(self._stopping.compare(board.tally, board.clusters))
        still_open = [pair for pair in undecided if self._stopping.look_of(pair) < self._last_look]
        if undecided and not still_open:
            self.warnings.append(
                f"The run is paused, with comparisons still open after {self.looks[self._last_look].items:,} of "
                f"{self.looks[-1].items:,} items. Raise or remove `design.pause_after` to go on."
            )
        if not still_open:
            return {}
        (target, _), _ = still_open[0]
        pairs = [(first, second) for first, second in still_open if first[0] == target]
        seen = self.looks[max(map(self._stopping.look_of, pairs))].items
        names = listed(f"{first} against {second}" for (_, first), (_, second) in pairs)
        log.info("Still open on %s after %d of %d items: %s.", target, seen, self.looks[-1].items, names)
        return self._stopping.advance(pairs)

    def _up_to(self, looks: Mapping[Place, int]) -> list[Assignment]:
        last_draws = {place: self.looks[look].draw for place, look in looks.items()}
        return [each for each in self._waiting if each.draw.number <= last_draws.get(each.place, -1)]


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
