"""The search as a design: rounds of halving on the development split, then the test of its winner."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from selfinstruct.analysis.grading import Grader
from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.hashing import digest
from selfinstruct.core.manifest import EntrantNote, Manifest, RoundNote, SearchNote
from selfinstruct.core.rows import Json, RunRecord
from selfinstruct.corpus.load import fingerprint
from selfinstruct.methods.search.candidates import write_candidates
from selfinstruct.methods.search.entrants import Entrant, entrants
from selfinstruct.methods.search.halving import Race, in_fair_order, schedule, smallest_budget
from selfinstruct.prompting.sources.helper import brief_for
from selfinstruct.runs.cells import Assignment, Cell, Draw, Progress
from selfinstruct.runs.designs.base import Design
from selfinstruct.runs.designs.drawn import DrawnDesign
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.study import Study


class Halving(Design):
    """The last condition gets the winner's demonstrations. Nothing that chooses them is given a test item."""

    def __init__(self, test: DrawnDesign) -> None:
        _check_searchable(test.study)
        self.test = test
        self.items = test.items
        self.spares_a_draw = test.spares_a_draw
        self.study = study = test.study
        self.search = study.experiment.search
        self.seed = study.experiment.seeds[0]
        self.searched = study.variants[-1]
        self.development = in_fair_order(study.corpus.dev, bool(study.task.labels))
        self.entrants: list[Entrant] = []
        self.race = Race([])
        self._unusable_candidates = 0
        self._earlier_winners: list[str] = []  # those that met the test split in this run folder

    def assignments(self) -> list[Assignment]:
        return self.test.assignments()

    def begin(self, prompter: Prompter, earlier: RunRecord | None, overwrite: bool) -> None:
        self.prompter = prompter
        self.test.begin(prompter, earlier, overwrite)
        if earlier and earlier.manifest.search:
            self._earlier_winners = earlier.manifest.search.winners_tested

    def next_round(self, progress: Progress) -> list[Assignment]:
        if not self.entrants:
            self._field_entrants()
        elif not self.race.is_over:
            self.race.finish_round(self._right_answers(progress))
        if not self.race.is_over:
            return [self._trial(number) for number in self.race.field()]
        return [self._with_winner(each) for each in self.test.next_round(progress.on_test_items())]

    def redrawn(self, assignment: Assignment, without: Collection[str]) -> Assignment:
        return self.test.redrawn(assignment, without)

    def settings(self) -> Json:
        changed = self.search.model_dump(exclude_defaults=True)
        return self.test.settings() | {"search": changed | {"seed": self.seed, "dev": fingerprint(self.development)}}

    def described(self, manifest: Manifest, cells: Sequence[Cell]) -> Manifest:
        winner = self.entrants[self.race.winner]
        shown = digest([(demo.example.key, demo.rationale) for demo in winner.demos])[:16]
        rounds = [
            RoundNote(entrants=round.entrants, items=round.items, right=list(right.items()))
            for round, right in zip(self.race.rounds, self.race.standings, strict=True)
        ]
        items_seen = {entrant: round.items for round in rounds for entrant, _ in round.right}
        note = SearchNote(
            winner=self.race.winner,
            winners_tested=list(dict.fromkeys([*self._earlier_winners, shown])),
            budget=self.search.requests,
            requests=sum(items_seen.values()),
            development_items=len(self.development),
            unusable_candidates=self._unusable_candidates,
            entrants=[_described(entrant) for entrant in self.entrants],
            rounds=rounds,
        )
        return self.test.described(manifest, cells).model_copy(update={"search": note})

    def _field_entrants(self) -> None:
        condition = self.searched.condition
        if not self.test.has_rounds:  # while the helper is loaded
            self.prompter.write_rationales(self.test.assignments())
        if self.prompter.writer.failed and not self.spares_a_draw:
            raise self._cannot_start()
        sets = [self.test.pool.draw(condition, self.seed + number) for number in range(self.search.sets)]
        brief = brief_for(self.study.loaded, self.study.wordings.of(condition), condition)
        examples = [example for drawn in sets for example in drawn]
        candidates = write_candidates(brief, examples, self.search, self.prompter)
        self._unusable_candidates = sum(self.search.candidates - len(usable) for usable in candidates.values())
        self.entrants = entrants(sets, candidates, self.search)
        if not self.entrants:
            raise self._cannot_start()
        self.race = Race(schedule(len(self.entrants), len(self.development), self.search.requests))
        log.info("%s compete in %s.", counted(len(self.entrants), "prompt"), counted(len(self.race.rounds), "round"))

    def _cannot_start(self) -> RunError:
        return RunError(f"The search cannot start, for want of {self.prompter.writer.failures()}")

    def _trial(self, number: int) -> Assignment:
        """An entrant on the round's new development items."""
        (target,) = self.study.targets
        items = self.development[self.race.items_seen : self.race.round.items]
        variant = replace(self.searched, name=_entrant_name(number))
        draw = Draw(number, self.seed, self.seed, items)
        return Assignment(target, variant, draw, examples=(), demos=self.entrants[number].demos, is_test=False)

    def _right_answers(self, progress: Progress) -> dict[int, int]:
        errors = progress.errors()
        if errors:
            raise RunError(
                f"{counted(len(errors), 'development request')} failed, such as that for {errors[0].id}: "
                f"{errors[0].failure.message.rstrip('.')}. A failure must not decide the search, so it has "
                "stopped. The same command retries; if an item always fails, take it out of the development split."
            )
        grader = Grader(self.study.task, self.study.experiment.scoring)
        options = {item.id: item.options for item in self.development}
        right: Counter[str] = Counter()
        for response in progress.responses():
            right[response.condition] += grader.graded(response, options[response.id]).grade.right
        return {number: right[_entrant_name(number)] for number in self.race.field()}

    def _with_winner(self, assignment: Assignment) -> Assignment:
        if assignment.variant is not self.searched:
            return assignment
        return replace(assignment, demos=self.entrants[self.race.winner].demos)


def _entrant_name(number: int) -> str:
    return f"entrant {number}"


def _described(entrant: Entrant) -> EntrantNote:
    ids = [demo.example.id for demo in entrant.demos]
    return EntrantNote(set=entrant.set, order=entrant.order, ids=ids, candidates=list(entrant.candidates))


def _check_searchable(study: Study) -> None:
    origin = study.loaded.origin
    search = study.experiment.search
    most = search.sets * search.orders * search.candidates
    if not study.corpus.dev:
        raise InputError(
            f"{origin}: a search needs development items that are not test items. Name them in `data.dev`, "
            "or give `dev` a share of `data.split`."
        )
    if most == 1:
        raise InputError(f"{origin}: search: one candidate, one set and one order leave nothing to choose from.")
    if search.requests < smallest_budget(most):
        raise InputError(
            f"{origin}: search.requests: {counted(most, 'prompt')} need at least {smallest_budget(most):,}. "
            "Raise it, or lower `candidates`, `sets` or `orders`."
        )
