"""The search: rounds of successive halving on the development split, and then one test of the winner."""

from collections import defaultdict
from collections.abc import Sequence

from selfinstruct.analysis.looks import ONE_LOOK
from selfinstruct.analysis.measures import check_measure, rests_on
from selfinstruct.analysis.scoreboard import Scoreboard
from selfinstruct.analysis.scoring import scored
from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Example, Trial
from selfinstruct.corpus.load import fingerprint
from selfinstruct.methods.search.entrants import Candidates, Entrant, entrants, write_candidates
from selfinstruct.methods.search.halving import Race, in_fair_order, schedule, smallest_budget
from selfinstruct.prompting.helper import helper_spec
from selfinstruct.runs import runner
from selfinstruct.runs.design import Assignment, Design
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.manifest import EntrantNote, RoundNote, SearchNote
from selfinstruct.runs.prompter import Prompter, check_sources
from selfinstruct.runs.rationales import write_rationales
from selfinstruct.runs.record import Draw, RunRecord
from selfinstruct.runs.recorder import Recorder
from selfinstruct.runs.study import Study


def run_search(prompter: Prompter, test: Design, folder: RunFolder, overwrite: bool, verify_model: bool) -> RunRecord:
    """The last condition gets the winner's demonstrations. Nothing that chooses them is given a test item."""
    study = test.study
    search = study.experiment.search
    development = in_fair_order(study.corpus.dev, bool(study.task.labels))
    measure = study.experiment.measure
    check_measure(measure, study.task.labels, development, f"{study.file.origin}: measure, on the development split")
    development = [item for item in development if rests_on(measure, item.label)]
    settings = search.model_dump(exclude_defaults=True)
    settings |= study.experiment.model_dump(include={"measure"}, exclude_defaults=True)
    settings |= {"seed": study.experiment.seeds[0], "dev": fingerprint(development)}
    with Recorder(test, folder, prompter.compressor, settings).opened(overwrite, verify_model) as recorder:
        runner.check_ahead(study, test, prompter)
        field, unusable = _field(study, test)
        described = [_described(entrant) for entrant in field]
        found = recorder.found
        earlier = found.manifest.search if found else None
        is_same = found and not overwrite and (found.responses or found.manifest.settings == recorder.settings)
        if earlier and is_same and earlier.entrants == described:
            rounds = earlier.rounds  # the folder has the outcome, even where the cache is gone
        else:
            rounds = _race(prompter, field, development)

        winner = rounds[-1].right[0][0]
        test.fixed_demos[study.variants[-1].name] = field[winner].demos
        tested = [*(earlier.winners_tested if earlier else ()), _fingerprint(field[winner])]
        items_seen = {entrant: round.items for round in rounds for entrant, _ in round.right}
        recorder.search = SearchNote(
            winner=winner,
            winners_tested=list(dict.fromkeys(tested)),
            budget=search.requests,
            requests=sum(items_seen.values()) * study.variants[-1].condition.samples,
            development_items=len(development),
            unusable_candidates=unusable,
            entrants=described,
            rounds=rounds,
        )
        return runner.run_design(study, test, prompter, recorder)


def _field(study: Study, test: Design) -> tuple[list[Entrant], int]:
    """The entrants, and how many of the helper's candidates were unusable."""
    search = study.experiment.search
    variant = study.variants[-1]
    condition = variant.condition
    (target,) = study.targets
    seed = study.experiment.seeds[0]
    drawn = []
    for number in range(search.sets):
        examples = test.stored_rows(study.kept.searched.get(number, ())) or test.pool.draw(condition, seed + number)
        drawn.append(Assignment(target, variant, Draw(-1 - number, seed, seed + number, items=()), examples))
    check_sources(study, drawn)
    drawn = write_rationales(study, test, drawn)
    sets: list[list[Candidates]]
    if search.candidates > 1:
        spec = helper_spec(study.file, study.templates.of(condition), condition)
        candidates = write_candidates(spec, [example for each in drawn for example in each.examples], study)
        sets = [[candidates[example.id] for example in each.examples] for each in drawn]
        unusable = sum(search.candidates - len(usable) for usable in candidates.values())
    else:
        shown = [study.demonstrator.demonstrations(variant, each.examples, each.draw.demo_seed) for each in drawn]
        if any(job.request_failed for job in study.demonstrator.writer.jobs):  # the next try might give another winner
            shown = []
        sets = [[{0: demo} for demo in demos or ()] for demos in shown]
        unusable = 0
    field = entrants(sets, search)
    if not field:
        raise RunError(f"The search cannot start, for want of {study.demonstrator.writer.failures()}")
    return field, unusable


def _race(prompter: Prompter, field: Sequence[Entrant], development: Sequence[Example]) -> list[RoundNote]:
    study = prompter.study
    measure = study.experiment.measure
    budget = study.experiment.search.requests // study.variants[-1].condition.samples
    race = Race(schedule(len(field), len(development), budget))
    log.info("%s compete in %s.", counted(len(field), "prompt"), counted(len(race.rounds), "round"))
    trials: dict[int, list[Trial]] = defaultdict(list)
    notes = []
    while not race.is_over:
        items = race.round.items
        competing = {number: field[number] for number in race.field()}
        for trial in _tried(prompter, competing, development[race.items_seen : items]):
            trials[trial.draw].append(trial)
        race.finish_round({number: _value(study, trials[number], development, measure) for number in competing})
        standing = race.standings[-1]
        right = [(n, round(items * _value(study, trials[n], development, "accuracy"), 6)) for n in standing]
        values = None if measure == "accuracy" else list(standing.values())
        notes.append(RoundNote(entrants=len(competing), items=items, right=right, values=values))
    return notes


def _tried(prompter: Prompter, field: dict[int, Entrant], items: Sequence[Example]) -> list[Trial]:
    """Each entrant's trials on these development items. Their `draw` is the entrant's number."""
    study = prompter.study
    (target,) = study.targets
    seed = study.experiment.seeds[0]
    assignments = [
        Assignment(target, study.variants[-1], Draw(number, seed, seed, items), examples=(), demos=entrant.demos)
        for number, entrant in field.items()
    ]
    cells = prompter.cells(assignments).values()
    study.evaluator.check(cells)
    prompter.prepare(cells)
    runner.ask(study, cells)
    trials = scored(study.evaluator.trials(cells), study.task, study.experiment.scoring)
    failures = [(trial.item.id, failure) for trial in trials for failure in trial.failures.values()]
    if failures:
        item, failure = failures[0]
        raise RunError(
            f"{counted(len(failures), 'development request')} failed, such as that for {item}: "
            f"{failure.message.rstrip('.')}. A failure must not decide the search, so it has "
            "stopped. The same command retries; if an item always fails, take it out of the development split."
        )
    return trials


def _value(study: Study, trials: Sequence[Trial], items: Sequence[Example], measure: str) -> float:
    """Rounded, so that equal entrants tie."""
    board = Scoreboard(trials, items, study.experiment.seeds[:1], study.experiment.scoring)
    return round(board.tally(trials[0].place, ONE_LOOK, measure).value or 0, 12)


def _fingerprint(entrant: Entrant) -> str:
    return digest([(demo.example.key, demo.rationale) for demo in entrant.demos])[:16]


def _described(entrant: Entrant) -> EntrantNote:
    ids = [demo.example.id for demo in entrant.demos]
    return EntrantNote(set=entrant.set, order=entrant.order, ids=ids, candidates=list(entrant.candidates))


def check_searchable(study: Study) -> None:
    origin = study.file.origin
    search = study.experiment.search
    most = search.sets * search.orders * search.candidates
    if not study.corpus.dev:
        raise InputError(
            f"{origin}: a search needs development items that are not test items. Name them in `data.dev`, "
            "or give `dev` a share of `data.split`."
        )
    if "searched" in study.demonstrator.skipped:
        raise InputError(f"{origin}: a search needs the rationales of {study.demonstrator.skipped['searched']}.")
    if most == 1:
        raise InputError(f"{origin}: search: one candidate, one set and one order leave nothing to choose from.")
    least = smallest_budget(most) * study.variants[-1].condition.samples
    if search.requests < least:
        raise InputError(
            f"{origin}: search.requests: {counted(most, 'prompt')} need at least {least:,}. "
            "Raise it, or lower `candidates`, `sets` or `orders`."
        )
