"""Blocks: the test items are dealt into small groups, and each group gets its own draw of demonstrations."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from selfinstruct.analysis.best import looks_toward_best
from selfinstruct.analysis.comparisons import next_looks
from selfinstruct.analysis.looks import Look, plan_looks
from selfinstruct.analysis.scoreboard import Scoreboard
from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.manifest import BlocksNote, Coverage
from selfinstruct.core.rows import Json, RunRecord
from selfinstruct.core.types import Example, Place, Response
from selfinstruct.corpus.load import fingerprint, shuffled_clusters
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.schema import BlockSpec
from selfinstruct.runs.design import Assignment, Crossed, Design, Draw
from selfinstruct.runs.study import Study

Cluster = list[Example]

_WRITTEN_AHEAD = 4  # times the items so far


def design_of(study: Study) -> Design:
    """The design that the experiment asks for."""
    spec = study.experiment.design
    if not spec:
        return Crossed(study)
    return Blocks(study, spec) if spec.until == "end" else Settling(study, spec)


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


class Settling(Blocks):
    """Blocks in rounds, with early stopping: a condition stops once its comparisons, or the best, are settled."""

    stops_early = True

    def __init__(self, study: Study, spec: BlockSpec) -> None:
        super().__init__(study, spec)
        ranks = {item.id: rank for rank, item in enumerate(self.items)}
        # A look at n items takes in the blocks that begin among the first n.
        self._starts = {draw.number: ranks[draw.items[0].id] for draw in self.draws}
        self._waiting: list[Assignment] = []
        self._pairs: list[tuple[Place, Place]] = []
        self._contenders: set[str] = set()  # where it is a best that is sought
        self._round: Mapping[Place, int] = {}  # the look that each place of the latest round goes to

    @property
    def last_look(self) -> int:
        return min([len(self.items), *self.plan.looks[-1:]])

    def carry_on(self, earlier: RunRecord) -> None:
        """Each place begins at the look that takes in all that it was asked before, so that no response is dropped."""
        super().carry_on(earlier)
        starts = {(draw.seed, item.id): self._starts[draw.number] for draw in self.draws for item in draw.items}
        reached = earlier.manifest.design.reached if earlier.manifest.design else {}
        for target, own in reached.items():
            self._looks |= {(target, name): min(coverage.look, len(self.items)) for name, coverage in own.items()}
        for response in earlier.responses:
            start = starts.get((response.seed, response.id), 0)
            self._looks[response.place] = max(self._looks.get(response.place, 0), start + 1)

    def next_round(self, responses: Sequence[Response]) -> list[Assignment]:
        """A look may add no block, as where a limit fell inside one, and then the next one follows."""
        while looks := self._next_looks(responses) if self._has_begun else self._first_looks():
            self._has_begun = True
            self._round = looks
            self._looks |= looks
            assignments = self._up_to(looks)
            handed_out = set(map(id, assignments))
            self._waiting = [assignment for assignment in self._waiting if id(assignment) not in handed_out]
            if assignments:
                return assignments
        return []

    def upcoming(self) -> list[Assignment]:
        return self._up_to({place: min(_WRITTEN_AHEAD * look, self._pause) for place, look in self._round.items()})

    @property
    def _pause(self) -> int:
        """The look at which this command ends at the latest."""
        if not self.spec.pause_after:
            return self.last_look
        within = [look for look in self.plan.looks if look <= self.spec.pause_after] or self.plan.looks[:1]
        return min([self.last_look, *within[-1:]])

    def _first_looks(self) -> dict[Place, int]:
        self._waiting = self.assignments()
        places = dict.fromkeys(assignment.place for assignment in self._waiting)
        grid = self.study.file.grid
        names = dict.fromkeys([*grid.baselines.items(), *grid.contrasts])
        all_pairs = [((target, a), (target, b)) for target in self.study.targets for a, b in names]
        self._pairs = [(first, second) for first, second in all_pairs if first in places and second in places]
        contenders = {name for _, name in places} & set(grid.contenders)
        if self.spec.until == "best" and len(contenders) > 1:
            self._contenders = contenders
        compared = {place for pair in self._pairs for place in pair}
        compared |= {place for place in places if place[1] in self._contenders}
        first = min([self._pause, *self.plan.looks[:1]])
        # With no comparison, there is nothing to stop for.
        looks = {place: first if place in compared else self._pause for place in places}
        return {place: max(look, self._looks.get(place, 0)) for place, look in looks.items()}

    def _next_looks(self, responses: Sequence[Response]) -> dict[Place, int]:
        """One more look for a target's open comparisons. Targets take turns, so that each stays loaded."""
        experiment = self.study.experiment
        board = Scoreboard(responses, self.items, experiment.seeds, self.study.scorer.rule)
        looks = {place: Look(self.plan, items) for place, items in self._looks.items()}
        tallies = {place: board.tally(place, look, experiment.measure) for place, look in looks.items()}
        margin = experiment.margin / 100

        def within(limit: int) -> dict[Place, int]:
            if self._contenders:
                return looks_toward_best(tallies, self._contenders, self._pairs, board.clusters, margin, limit)
            return next_looks(tallies, self._pairs, board.clusters, margin, limit)

        wanted = within(self._pause)
        if not wanted:
            self._is_paused = bool(within(self.last_look))
            return {}
        target, _ = next(iter(wanted))
        wanted = {place: look for place, look in wanted.items() if place[0] == target}
        seen = max(self._looks[place] for place in wanted)
        names = listed(name for _, name in wanted)
        log.info("Still open on %s after %d of %d items: %s.", target, seen, self.last_look, names)
        return wanted

    def _up_to(self, looks: Mapping[Place, int]) -> list[Assignment]:
        return [each for each in self._waiting if self._starts[each.draw.number] < looks.get(each.place, 0)]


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
