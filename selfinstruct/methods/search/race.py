"""Successive halving: a few development items for every candidate prompt, then more for the better half."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from selfinstruct.analysis.comparisons import Difference
from selfinstruct.analysis.looks import ONE_LOOK
from selfinstruct.analysis.scoreboard import Scoreboard
from selfinstruct.analysis.scoring import scored
from selfinstruct.core.errors import InputError, RunError, log
from selfinstruct.core.hashing import shuffle, stable_hash
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Demonstration, Example, Trial
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.model import Generation
from selfinstruct.methods.search.finalists import Changes, changed, with_conditions
from selfinstruct.prompting.fitting import Fit
from selfinstruct.prompting.helper import RationaleWriter, helper_spec
from selfinstruct.runs.design import Design
from selfinstruct.runs.development import Development, UnusableRationales, answered
from selfinstruct.runs.evaluate import Cell
from selfinstruct.runs.manifest import EntrantNote, RoundNote
from selfinstruct.runs.prompter import Prompter

FEWEST_ITEMS = 8  # in a first round. A lever whose share of the budget is too small for that has fewer candidates
_FOLDS = 5
_ONE_STANDARD_ERROR = 0.32  # the error rate of an interval that reaches so far


@dataclass(frozen=True)
class Recipe:
    """How a candidate differs from the unsearched prompt."""

    change: str = "unsearched"  # what its lever changed, in words
    keys: Changes = field(default_factory=dict)  # of the condition
    draw: int = 0
    order: int = 0  # 0 is as drawn, and any other number a shuffle
    sample: int = 0  # 0 is the helper's usual rationales

    def but(self, change: str, **keys: object) -> "Recipe":
        return replace(self, change=change, keys=self.keys | keys)


class Candidate:
    """A candidate prompt, with its trials so far. Constructing one raises if its prompt cannot be sent."""

    def __init__(self, recipe: Recipe, condition: Condition, race: "Race") -> None:
        self.recipe = recipe
        self.condition = condition
        self.study = race.study.with_file(with_conditions(race.study.file, {"candidate": condition}))
        self.place = next(iter(self.study.targets)), f"candidate {len(race.candidates)}"
        self.trials: list[Trial] = []  # on the first of the race's items
        race.writers.append(self.study.demonstrator.writer)
        self._design = Development(self.study, race.test, race.items, recipe.draw)
        self._prompter = race.prompter_for(self._design)
        self.demos = None if condition.retrieves else self._fixed_demos()
        if self.demos is not None:
            self._design.fix("candidate", self.demos)
        (first,) = self.cells(race.items[:1])
        self.identity = first.keys[0], condition.decide, condition.retrieves
        self.program = first.program
        self.messages = first.requests[0].prompt.messages
        self.study.evaluator.check(self._prompter.cells(self._design.assignments(), ready=False).values())

    def cells(self, items: Sequence[Example]) -> list[Cell]:
        cells = self._prompter.cells(self._design.written(self.study.variants[0], items)).values()
        self._prompter.prepare(cells)
        return [replace(cell, place=self.place) for cell in cells]

    def scored(self, size: int) -> list[Trial]:
        """Its trials on the first `size` items."""
        trials = self.trials[:size]
        read = self._out_of_sample(trials) if self.condition.decide == "fitted" else trials
        return scored(read, self.study.task, self.study.experiment.scoring)

    def _out_of_sample(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """By cross-validation: each trial is decided by a fit that has not seen its cluster."""
        folds = grouped(trials, lambda trial: stable_hash("fold", trial.item.cluster) % _FOLDS).values()
        for fold in folds:
            others = [trial for other in folds if other is not fold for trial in other]
            reader = replace(self.program.reader, fit=Fit.of(others))
            yield from (reader.answered(trial, {}) for trial in fold)

    def note(self) -> EntrantNote:
        recipe = self.recipe
        ids = [demo.example.id for demo in self.demos or ()]
        samples = [recipe.sample] * len(ids)
        return EntrantNote(set=recipe.draw, order=recipe.order, ids=ids, candidates=samples, change=recipe.change)

    def _fixed_demos(self) -> Sequence[Demonstration]:
        (drawn,) = self._design.written(self.study.variants[0], self._design.items)
        demos = list(drawn.demos or ())
        if self.recipe.sample and self.condition.rationale == "helper":
            demos = self._resampled(demos)
        order = self.recipe.order
        return [demos[position] for position in shuffle(len(demos), "search", order)] if order else demos

    def _resampled(self, demos: Sequence[Demonstration]) -> list[Demonstration]:
        """The demonstrations with another sample of the helper's rationale, unless that sample fails the checks."""
        study = self.study
        spec = helper_spec(study.file, study.templates.of(self.condition), self.condition)
        generation = spec.helper.generation.overridden_by(Generation(temperature=study.experiment.search.temperature))
        sampling = spec.helper.model_copy(update={"generation": generation})
        spec = replace(spec, helper=sampling, candidate=self.recipe.sample)
        writer = study.demonstrator.writer
        jobs = [writer.job(spec, demo.example) for demo in demos]
        writer.write(study.models)
        if any(job.request_failed for job in jobs):
            raise RunError(f"The search cannot continue without {writer.failures()}")
        return [replace(demo, rationale=job.rationale or demo.rationale) for demo, job in zip(demos, jobs, strict=True)]


class Race:
    """Holds the best prompt so far, and compares each lever's candidates with it. It never sees a test item."""

    def __init__(self, test: Design, items: Sequence[Example], prompter_for: Callable[[Design], Prompter]) -> None:
        self.study = test.study
        self.test = test
        self.items = items
        self.prompter_for = prompter_for
        self.start = next(each.condition for each in self.study.variants if each.name == "unsearched")
        self.candidates: list[Candidate] = []
        self.writers: list[RationaleWriter] = []
        self.rounds: list[RoundNote] = []
        self.best = Candidate(Recipe(), self.start, self)
        self.candidates.append(self.best)
        self.winners = [self.best]  # each that has been the best

    @property
    def requests(self) -> int:
        """How many requests the target has answered, including cached ones."""
        return sum(len(candidate.trials) for candidate in self.candidates) * self.start.samples

    def challenge(self, lever: str, recipes: Iterable[Recipe], requests: int) -> bool:
        """Run successive halving on these candidates and the best prompt, within a budget.

        True if the best is replaced.
        """
        defender = self.best
        limit = self.requests + requests
        most_rivals = requests // self.start.samples // (2 * min(FEWEST_ITEMS, len(self.items)))
        rivals = list(itertools.islice(self._entered(lever, recipes), most_rivals))
        entrants = len(rivals) + 1
        board = None
        while rivals and (size := self._next_size(rivals, (limit - self.requests) // self.start.samples)):
            self.ask([defender, *rivals], size, lever)
            board = Leaderboard(self, [defender, *rivals], size)
            close = [each for each in board.order if each is not defender and board.may_replace(each, defender)]
            rivals = close[: max(2, math.ceil(len(rivals) / 2))]
        if not board:
            return False
        self.best = board.choice()
        self.winners.append(self.best)
        self.rounds.append(board.note(lever, entrants, defender, self.best))
        return self.best is not defender

    def _next_size(self, rivals: Sequence[Candidate], budget: int) -> int:
        """The items of the next round, or 0 if there is none. The rounds get equal shares of the budget."""
        seen = len(rivals[0].trials)
        rounds = max(1 if seen else 2, math.ceil(math.log2(len(rivals))))
        # The items at most double in a round, so that a lever that does not help is dropped early.
        most = min(len(self.items), max(2 * seen, FEWEST_ITEMS, math.ceil(len(self.items) / 4)))

        def cost(size: int) -> int:
            return len(rivals) * (size - seen) + max(0, size - len(self.best.trials))

        return max((size for size in range(seen + 1, most + 1) if cost(size) <= budget / rounds), default=0)

    def _entered(self, lever: str, recipes: Iterable[Recipe]) -> Iterator[Candidate]:
        """The candidates from those recipes that can be sent to this target and give a prompt not yet tried."""
        for recipe in recipes:
            condition = changed(self.start, recipe.keys)
            if not condition:
                continue
            try:
                candidate = Candidate(recipe, condition, self)
            except (InputError, UnusableRationales) as error:
                log.info("The search skips one option that cannot be used here (%s): %s", recipe.change, error)
                continue
            # A decision by probability words the replies in a user's slot otherwise, and their format must stay.
            keeps_format = lever != "calibration" or candidate.messages == self.best.messages
            if keeps_format and all(candidate.identity != other.identity for other in self.candidates):
                self.candidates.append(candidate)
                yield candidate

    def ask(self, field: Sequence[Candidate], size: int, title: str) -> None:
        """Evaluate these candidates until each has answered the given number of development items."""
        behind = [each for each in field if len(each.trials) < size]
        trials = answered(self.study, [cell for each in behind for cell in each.cells(self.items[:size])], title)
        for candidate in behind:
            candidate.trials = [trial for trial in trials if trial.place == candidate.place]


class Leaderboard:
    """The ranking of some candidates on the first `size` development items."""

    def __init__(self, race: Race, field: Sequence[Candidate], size: int) -> None:
        self.race = race
        self.size = size
        self.experiment = experiment = race.study.experiment
        trials = [trial for each in field for trial in each.scored(size)]
        self.board = Scoreboard(trials, race.items[:size], experiment.seeds[:1], experiment.scoring)
        self.tallies = {each: self.board.tally(each.place, ONE_LOOK, experiment.measure) for each in field}
        self.values = {each: round(tally.value or 0, 12) for each, tally in self.tallies.items()}
        self.order = sorted(field, key=lambda each: -self.values[each])  # a tie goes to the earlier

    def may_replace(self, rival: Candidate, defender: Candidate) -> bool:
        """Whether `rival` stays a candidate to replace `defender`.

        Early on it need only be close; from half of the items on, it must also be ahead or cheaper.
        """
        is_early = 2 * self.size < len(self.race.items)
        if is_early and rival.condition.decide == "fitted" != defender.condition.decide:
            return True  # a fit on few rows says little about one on many
        has_merit = self.values[rival] > self.values[defender] or self._is_cheaper(rival, defender)
        return (is_early or has_merit) and not self._trails(rival, defender)

    def _is_cheaper(self, candidate: Candidate, other: Candidate) -> bool:
        """Whether a candidate is clearly cheaper. A prompt that gets nothing right never counts as cheaper."""
        expense = self.board.expense
        return self.values[candidate] > 0 and expense(candidate.place).is_clearly_below(expense(other.place))

    def _trails(self, candidate: Candidate, other: Candidate, at_most: float = 1) -> bool:
        """Whether a candidate is behind by more than one standard error, or by more than `at_most`."""
        difference = Difference.of(self.tallies[other], self.tallies[candidate], self.board.clusters)
        noise = difference.spread.half_width(_ONE_STANDARD_ERROR) if difference else 0
        return self.values[other] - self.values[candidate] > min(noise, at_most)

    def choice(self) -> Candidate:
        """The leading candidate, unless a clearly cheaper one scores about as well."""
        choice = leader = self.order[0]
        for other in self.order[1:]:
            if self._is_cheaper(other, choice) and not self._trails(other, leader, self.experiment.margin / 100):
                choice = other
        return choice

    def note(self, lever: str, entrants: int, before: Candidate, after: Candidate) -> RoundNote:
        number = self.race.candidates.index
        accuracies = [self.board.tally(each.place, ONE_LOOK).value or 0 for each in self.order]
        right = [(number(each), round(self.size * own, 6)) for each, own in zip(self.order, accuracies, strict=True)]
        values = None if self.experiment.measure == "accuracy" else [self.values[each] for each in self.order]
        return RoundNote(
            entrants=entrants,
            items=self.size,
            right=right,
            values=values,
            lever=lever,
            before=number(before),
            after=number(after),
        )
