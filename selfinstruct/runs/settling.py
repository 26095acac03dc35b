"""Blocks in rounds, with an interim analysis after each, so that a run stops once it has its answer."""

from collections.abc import Mapping, Sequence

from selfinstruct.analysis.best import Contest
from selfinstruct.analysis.looks import Look
from selfinstruct.analysis.plan import main_baseline
from selfinstruct.analysis.scoreboard import Scoreboard
from selfinstruct.analysis.stopping import looks_toward_best, next_looks
from selfinstruct.core.errors import listed, log
from selfinstruct.core.types import Place, Trial
from selfinstruct.experiment.schema import BlockSpec
from selfinstruct.runs.blocks import Blocks
from selfinstruct.runs.design import Assignment
from selfinstruct.runs.record import RunRecord
from selfinstruct.runs.study import Study

_WRITTEN_AHEAD = 4  # times the items so far


class Settling(Blocks):
    """Blocks in rounds, with early stopping: a condition stops once no undecided comparison or ranking needs it."""

    stops_early = True

    def __init__(self, study: Study, spec: BlockSpec) -> None:
        super().__init__(study, spec)
        ranks = {item.id: rank for rank, item in enumerate(self.items)}
        # An interim analysis at n items covers the blocks that begin among the first n.
        self._starts = {draw.number: ranks[draw.items[0].id] for draw in self.draws}
        self._waiting: list[Assignment] = []
        self._pairs: list[tuple[Place, Place]] = []
        self._candidates: list[str] = []  # for `until: best`
        self._baseline = ""
        self._round: Mapping[Place, int] = {}  # each target and condition's next interim analysis, in items

    @property
    def last_look(self) -> int:
        return min([len(self.items), *self.plan.looks[-1:]])

    def resume(self, earlier: RunRecord) -> None:
        """Resume each target and condition at the interim analysis that covers all of its earlier responses."""
        super().resume(earlier)
        starts = {(draw.seed, item.id): self._starts[draw.number] for draw in self.draws for item in draw.items}
        reached = earlier.manifest.design.reached if earlier.manifest.design else {}
        for target, own in reached.items():
            self._looks |= {(target, name): min(coverage.look, len(self.items)) for name, coverage in own.items()}
        for trial, _ in earlier.responses:
            start = starts.get((trial.seed, trial.item.id), 0)
            self._looks[trial.place] = max(self._looks.get(trial.place, 0), start + 1)

    def next_round(self, trials: Sequence[Trial]) -> list[Assignment]:
        """The next round's assignments.

        An interim analysis that adds no block, as when a limit fell inside one, is skipped.
        """
        while looks := self._next_looks(trials) if self._has_begun else self._first_looks():
            self._has_begun = True
            self._round = looks
            self._looks |= looks
            assignments = self._up_to(looks)
            handed_out = set(assignments)
            self._waiting = [assignment for assignment in self._waiting if assignment not in handed_out]
            if assignments:
                return assignments
        return []

    def upcoming(self) -> list[Assignment]:
        return self._up_to({place: min(_WRITTEN_AHEAD * look, self._pause) for place, look in self._round.items()})

    @property
    def _pause(self) -> int:
        """The last interim analysis that this command may reach before it pauses."""
        if not self.spec.pause_after:
            return self.last_look
        within = [look for look in self.plan.looks if look <= self.spec.pause_after] or self.plan.looks[:1]
        return min([self.last_look, *within[-1:]])

    def _first_looks(self) -> dict[Place, int]:
        self._waiting = self.assignments()
        places = dict.fromkeys(assignment.place for assignment in self._waiting)
        grid = self.study.file.grid
        self._pairs = [(first, second) for first, second in self.study.family if first in places and second in places]
        names = list(dict.fromkeys(name for _, name in places))
        candidates = [name for name in names if name in grid.candidates]
        if self.spec.until == "best" and len(candidates) > 1:
            self._candidates = candidates
            self._baseline = main_baseline(names, grid.baselines)
        compared = {place for pair in self._pairs for place in pair}
        compared |= {place for place in places if place[1] in self._candidates}
        first = min([self._pause, *self.plan.looks[:1]])
        # With no comparison, there is nothing to stop for.
        looks = {place: first if place in compared else self._pause for place in places}
        return {place: max(look, self._looks.get(place, 0)) for place, look in looks.items()}

    def _next_looks(self, trials: Sequence[Trial]) -> dict[Place, int]:
        """The next interim analysis for one target's undecided comparisons.

        Targets take turns, so that each stays loaded.
        """
        experiment = self.study.experiment
        board = Scoreboard(trials, self.items, experiment.seeds, experiment.scoring)
        looks = {place: Look(self.plan, items) for place, items in self._looks.items()}
        tallies = {place: board.tally(place, look, experiment.measure) for place, look in looks.items()}
        margin = experiment.margin / 100
        latest, _ = list(self._round)[-1]  # the target that was asked last, and so is still loaded
        targets = sorted(self.study.targets, key=lambda target: target != latest)

        def within(limit: int) -> dict[Place, int]:
            if not self._candidates:
                return next_looks(tallies, self._pairs, board.clusters, margin, limit)
            expenses = {place: board.expense(place) for place in tallies}
            for target in targets:
                candidates = [(target, name) for name in self._candidates]
                contest = Contest(tallies, candidates, self._pairs, board.clusters, margin)
                if wanted := looks_toward_best(contest, (target, self._baseline), expenses, self._pairs, limit):
                    return wanted
            across = [(first, second) for first, second in self._pairs if first[0] != second[0]]
            return next_looks(tallies, across, board.clusters, margin, limit, len(self._pairs))

        wanted = within(self._pause)
        if not wanted:
            self._is_paused = bool(within(self.last_look))
            return {}
        target = min((target for target, _ in wanted), key=targets.index)
        wanted = {place: look for place, look in wanted.items() if place[0] == target}
        seen = max(self._looks[place] for place in wanted)
        names = listed(name for _, name in wanted)
        log.info("Still undecided on %s after %d of %d items: %s.", target, seen, self.last_look, names)
        return wanted

    def _up_to(self, looks: Mapping[Place, int]) -> list[Assignment]:
        return [each for each in self._waiting if self._starts[each.draw.number] < looks.get(each.place, 0)]
