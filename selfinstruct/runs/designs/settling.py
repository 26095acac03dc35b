"""Blocks in rounds, in which a condition stops once all of its comparisons have a verdict."""

from collections.abc import Mapping, Sequence

from selfinstruct.analysis.grading import Grader
from selfinstruct.analysis.looks import look_at, plan_looks
from selfinstruct.analysis.scoreboard import Scoreboard
from selfinstruct.analysis.stopping import Stopping
from selfinstruct.core.errors import listed, log
from selfinstruct.core.manifest import Manifest
from selfinstruct.core.rows import ItemRow, Place, RunRecord
from selfinstruct.experiment.design import BlockSpec
from selfinstruct.runs.cells import Assignment, Cell, Progress
from selfinstruct.runs.designs.blocks import Blocks
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.study import Study

_LOOKS_WRITTEN_AHEAD = 3


class Settling(Blocks):
    has_rounds = True

    def __init__(self, study: Study, spec: BlockSpec) -> None:
        super().__init__(study, spec)
        self.looks = plan_looks({draw.number: len(draw.items) for draw in self.draws})
        self._grader = Grader(study.task, study.experiment.scoring)
        self._has_begun = False
        self._is_paused = False
        within = [look for look in self.looks if not spec.pause_after or look.items <= spec.pause_after]
        self._last_look = max(0, len(within) - 1)

    def begin(self, prompter: Prompter, earlier: RunRecord | None, overwrite: bool) -> None:
        super().begin(prompter, earlier, overwrite)
        self._waiting = prompter.runnable(self.assignments())
        places = dict.fromkeys(assignment.place for assignment in self._waiting)
        grid = self.study.loaded.grid
        names = dict.fromkeys([*grid.baselines.items(), *grid.contrasts])
        all_pairs = [((target, a), (target, b)) for target in self.study.targets for a, b in names]
        pairs = [(first, second) for first, second in all_pairs if first in places and second in places]
        compared = {place for pair in pairs for place in pair}
        before = self._earlier_looks(earlier) if earlier and not overwrite else {}
        # With no comparison, there is nothing to stop for.
        first_looks = {place: 0 if place in compared else self._last_look for place in places}
        first_looks = {place: max(look, before.get(place, 0)) for place, look in first_looks.items()}
        self._stopping = Stopping(self.looks, pairs, self.study.experiment.margin / 100, first_looks)

    def next_round(self, progress: Progress) -> list[Assignment]:
        looks = self._next_looks(progress) if self._has_begun else self._stopping.reached
        self._has_begun = True
        assignments = self._up_to(looks)
        self._write_ahead(assignments, looks)
        handed_out = set(map(id, assignments))
        self._waiting = [assignment for assignment in self._waiting if id(assignment) not in handed_out]
        return assignments

    def described(self, manifest: Manifest, cells: Sequence[Cell]) -> Manifest:
        if self._is_paused:
            paused = (
                f"The run is paused, with comparisons still open after {self.looks[self._last_look].items:,} of "
                f"{self.looks[-1].items:,} items. Raise or remove `design.pause_after` to go on."
            )
            manifest = manifest.model_copy(update={"warnings": [*manifest.warnings, paused]})
        return super().described(manifest, cells)

    def _next_looks(self, progress: Progress) -> dict[Place, int]:
        """One more look for a target's open comparisons. Targets take turns, so that each stays loaded."""
        board = self._scoreboard(progress)
        undecided = self._stopping.still_open(self._stopping.compare(board.tally, board.clusters))
        still_open = [pair for pair in undecided if self._stopping.look_of(pair) < self._last_look]
        if not still_open:
            self._is_paused = bool(undecided)
            return {}
        (target, _), _ = still_open[0]
        pairs = [(first, second) for first, second in still_open if first[0] == target]
        seen = self.looks[max(map(self._stopping.look_of, pairs))].items
        names = listed(f"{first} against {second}" for (_, first), (_, second) in pairs)
        log.info("Still open on %s after %d of %d items: %s.", target, seen, self.looks[-1].items, names)
        return self._stopping.advance(pairs)

    def _scoreboard(self, progress: Progress) -> Scoreboard:
        items = [ItemRow.of(item) for item in self.items]
        samples = {variant.name: variant.condition.samples for variant in self.study.variants}
        calibrated = {variant.name for variant in self.study.variants if variant.condition.decide == "calibrated"}
        return Scoreboard(progress.responses(), items, self.study.experiment.seeds, samples, self._grader, calibrated)

    def _up_to(self, looks: Mapping[Place, int]) -> list[Assignment]:
        last_draws = {place: self.looks[look].draw for place, look in looks.items()}
        return [each for each in self._waiting if each.draw.number <= last_draws.get(each.place, -1)]

    def _write_ahead(self, assignments: list[Assignment], looks: Mapping[Place, int]) -> None:
        """Where the helper must take the target's place in memory, it writes for several rounds at once."""
        self.prompter.order_rationales(assignments)
        if self.prompter.helper_displaces_target():
            ahead = {place: min(look + _LOOKS_WRITTEN_AHEAD, self._last_look) for place, look in looks.items()}
            self.prompter.order_rationales(self._up_to(ahead))

    def _earlier_looks(self, earlier: RunRecord) -> dict[Place, int]:
        """The look that takes in all that each place was asked before, so that no response is dropped."""
        numbers = {(draw.seed, item.id): draw.number for draw in self.draws for item in draw.items}
        reached = earlier.manifest.design.reached if earlier.manifest.design else {}
        last = {(target, name): reach.draw for target, own in reached.items() for name, reach in own.items()}
        for response in earlier.responses:
            last[response.place] = max(last.get(response.place, 0), numbers[response.seed, response.id])
        return {place: look_at(self.looks, draw) for place, draw in last.items()}
