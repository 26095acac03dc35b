"""The search: each lever takes its turn on the development split, and then the winner is tested once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from selfinstruct.analysis.measures import check_measure, rests_on
from selfinstruct.core.errors import InputError, NoProbabilities, counted, log
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Demonstration
from selfinstruct.corpus.load import fingerprint
from selfinstruct.experiment.load import ExperimentFile
from selfinstruct.methods.search.finalists import with_finalists
from selfinstruct.methods.search.levers import REWRITES, Turn, helper_of, turns
from selfinstruct.methods.search.race import FEWEST_ITEMS, Race
from selfinstruct.prompting.fitting import Fit
from selfinstruct.prompting.helper import RationaleJob, helper_spec
from selfinstruct.runs import runner
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.design import Design
from selfinstruct.runs.development import development_items
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.manifest import SearchNote
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.record import RunRecord
from selfinstruct.runs.recorder import Recorder
from selfinstruct.runs.study import Study

_MOST_PASSES = 3  # over the levers. After the first, only those that improved the prompt run again
_OTHER_CANDIDATES = 12  # in a pass, beside the draws, orders and samples


@dataclass
class Search:
    """`file` is the user's experiment, and `study` has the test's conditions."""

    file: ExperimentFile
    study: Study
    prompter_for: Callable[[Design], Prompter]

    def __post_init__(self) -> None:
        """Refuse a search that cannot work."""
        study = self.study
        origin = self.file.origin
        search = study.experiment.search
        if not (study.corpus.dev or study.experiment.data.dev):
            study.hold_out_development()
        if not study.corpus.dev:
            raise InputError(
                f"{origin}: a search needs development items that are not test items. Name them in `data.dev`, "
                "or give `dev` a share of `data.split`."
            )
        if "searched" in study.demonstrator.skipped:
            raise InputError(f"{origin}: a search needs the rationales of {study.demonstrator.skipped['searched']}.")
        self.turns = turns(study, [variant.condition for variant in self.file.grid.variants])
        if not self.turns:
            raise InputError(
                f"{origin}: search.try: none of these kinds of change applies to this experiment. docs/search.md says "
                "when each does."
            )
        samples = study.variants[-1].condition.samples
        if search.requests < 2 * FEWEST_ITEMS * samples:
            raise InputError(f"{origin}: search.requests: a search needs at least {2 * FEWEST_ITEMS * samples:,}.")
        measure = study.experiment.measure
        check_measure(measure, study.task.labels, study.corpus.dev, f"{origin}: measure, on the development split")
        self.development = [item for item in development_items(study) if rests_on(measure, item.label)]
        # With so many items, each lever can afford to take two prompts to the end.
        most_items = search.requests // samples // (2 * max(2, len({turn.lever for turn in self.turns})))
        self.items = self.development[: max(FEWEST_ITEMS, most_items)]

    @property
    def most_requests(self) -> int:
        """The budget, unless every candidate can answer every development item for less."""
        search = self.study.experiment.search
        prompts = _MOST_PASSES * (search.sets + search.orders + search.candidates + _OTHER_CANDIDATES)
        return min(search.requests, prompts * len(self.items) * self.study.variants[-1].condition.samples)

    def helper_work(self) -> tuple[RationaleJob, int] | None:
        """A typical job for the helper, and about how many it gets in the first pass."""
        study = self.study
        start = study.variants[-1].condition
        search = study.experiment.search
        sets = {"rationales": search.candidates + 1, "demonstrations": search.sets * (start.rationale == "helper")}
        levers = {turn.lever for turn in self.turns}
        count = study.pool.total(start) * sum(sets.get(lever, 0) for lever in levers)
        count += REWRITES * ("instruction" in levers)
        if not (count and helper_of(study)):
            return None
        return RationaleJob(helper_spec(study.file, study.templates.of(start), start), self.items[0]), count

    def run(self, folder: RunFolder, overwrite: bool, verify_model: bool) -> RunRecord:
        stored = folder.read() if folder.exists and not overwrite else None
        note = stored.manifest.search if stored and stored.responses else None
        attempts = []
        demos: Sequence[Demonstration] | None
        if stored and note:  # the folder has the outcome, even where the cache is gone
            demos = next((own for key, own in stored.demos.items() if key.condition == "searched"), ())
            prompts = next(iter(stored.manifest.prompts.values()))
            fit = prompts["searched"].fit
        else:
            test = design_of(self.study)
            with Recorder(test, folder, search=self._settings()).opened(overwrite, verify_model) as recorder:
                self.study.evaluator.check(self.prompter_for(test).cells(test.assignments(), ready=False).values())
                race = self._race(test)
            note = self._note(race, recorder.found)
            demos = race.best.demos
            fit = Fit.of(race.best.trials) if race.best.condition.decide == "fitted" and race.best.trials else None
            attempts = [row for writer in race.writers for row in writer.rows()]

        study = self.study.with_file(with_finalists(self.file, note.changes))
        test = design_of(study)
        if demos is not None and not study.variants[-1].condition.retrieves:
            test.fix("searched", demos)
        prompter = self.prompter_for(test)
        if fit:
            prompter.fits[next(iter(study.targets)), "searched"] = fit
        with Recorder(test, folder, prompter.compressor, self._settings()).opened(overwrite, verify_model) as recorder:
            recorder.search = note
            recorder.attempts = attempts
            return runner.run_design(study, test, prompter, recorder)

    def _settings(self) -> dict[str, object]:
        experiment = self.study.experiment
        settings = experiment.search.model_dump(exclude_defaults=True)
        settings |= experiment.model_dump(include={"measure"}, exclude_defaults=True)
        return settings | {"seed": experiment.seeds[0], "dev": fingerprint(self.development)}

    def _race(self, test: Design) -> Race:
        """Give each lever its turn. Unused budget goes to later levers, then to those that improved the prompt."""
        study = self.study
        if writing := self.helper_work():
            study.models.backend(writing[0].spec.helper).check_access()
        study.evaluator.planned = self.most_requests
        race = Race(test, self.items, self.prompter_for)
        waiting = self.turns
        for _ in range(_MOST_PASSES):
            waiting = [turn for position, turn in enumerate(waiting) if self._pays(race, turn, waiting[position:])]
        return race

    def _pays(self, race: Race, turn: Turn, to_come: Sequence[Turn]) -> bool:
        budget = self.study.experiment.search.requests
        share = (budget - race.requests) * turn.weight // sum(each.weight for each in to_come)
        is_repeat = any(earlier.lever == turn.title for earlier in race.rounds)
        if is_repeat and share < len(race.items) * race.start.samples:  # on fewer items, a lucky prompt would win
            return False
        log.info("Searching: %s, with %d of %s spent.", turn.title, race.requests, counted(budget, "request"))
        try:
            if not race.challenge(turn.title, turn.recipes(race), share):
                return False
        except NoProbabilities:  # a model that thinks first passes the trial request, whose reply has no text
            if turn.lever != "calibration":
                raise
            log.info("Not tried: calibration. The server gives no log-probabilities.")
            return False
        log.info("The best prompt so far: %s.", race.best.recipe.change)
        return True

    def _note(self, race: Race, found: RunRecord | None) -> SearchNote:
        best = race.best
        earlier = found.manifest.search if found else None
        tested = [*(earlier.winners_tested if earlier else ()), digest(best.identity)[:16]]
        return SearchNote(
            winner=race.candidates.index(best),
            winners_tested=list(dict.fromkeys(tested)),
            changes=best.recipe.keys,
            budget=self.study.experiment.search.requests,
            requests=race.requests,
            development_items=len(race.items),
            unusable_candidates=sum(
                job.is_unusable for each in race.writers for job in each.jobs if job.spec.candidate
            ),
            entrants=[candidate.note() for candidate in race.candidates],
            rounds=race.rounds,
        )
