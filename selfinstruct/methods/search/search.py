"""The search: rounds of successive halving on the development split, and then one test of the winner."""

from dataclasses import replace

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.hashing import digest
from selfinstruct.core.manifest import EntrantNote, RoundNote, SearchNote
from selfinstruct.core.types import Example
from selfinstruct.corpus.load import fingerprint
from selfinstruct.methods.search.entrants import Entrant, entrants, write_candidates
from selfinstruct.methods.search.halving import Race, in_fair_order, schedule, smallest_budget
from selfinstruct.prompting.helper import helper_spec
from selfinstruct.runs import runner
from selfinstruct.runs.design import Assignment, Design, Draw
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.rationales import write_rationales
from selfinstruct.runs.recorder import Recorder
from selfinstruct.runs.study import Study


def run_search(study: Study, test: Design, folder: RunFolder, overwrite: bool, verify_model: bool) -> Results:
    """The last condition gets the winner's demonstrations. Nothing that chooses them is given a test item."""
    search = study.experiment.search
    development = in_fair_order(study.corpus.dev, bool(study.task.labels))
    settings = search.model_dump(exclude_defaults=True)
    settings |= {"seed": study.experiment.seeds[0], "dev": fingerprint(development)}
    prompter = Prompter(study, test.assignments())
    with Recorder(test, folder, search=settings).opened(overwrite, verify_model) as recorder:
        runner.check_ahead(study, test, prompter)
        field, unusable = _field(study, test)
        race = Race(schedule(len(field), len(development), search.requests))
        log.info("%s compete in %s.", counted(len(field), "prompt"), counted(len(race.rounds), "round"))
        while not race.is_over:
            items = development[race.items_seen : race.round.items]
            race.finish_round(_right_answers(study, prompter, {n: field[n] for n in race.field()}, items))

        winner = field[race.winner]
        test.fixed_demos[study.variants[-1].name] = winner.demos
        earlier = recorder.found.manifest.search if recorder.found else None
        tested = [*(earlier.winners_tested if earlier else ()), _fingerprint(winner)]
        rounds = [
            RoundNote(entrants=round.entrants, items=round.items, right=list(right.items()))
            for round, right in zip(race.rounds, race.standings, strict=True)
        ]
        items_seen = {entrant: round.items for round in rounds for entrant, _ in round.right}
        recorder.search = SearchNote(
            winner=race.winner,
            winners_tested=list(dict.fromkeys(tested)),
            budget=search.requests,
            requests=sum(items_seen.values()),
            development_items=len(development),
            unusable_candidates=unusable,
            entrants=[_described(entrant) for entrant in field],
            rounds=rounds,
        )
        return runner.run_design(study, test, prompter, recorder)


def _field(study: Study, test: Design) -> tuple[list[Entrant], int]:
    """The entrants, and how many of the helper's candidates were unusable."""
    search = study.experiment.search
    condition = study.variants[-1].condition
    (target,) = study.targets
    seed = study.experiment.seeds[0]
    draws = [Draw(-1 - number, seed, seed + number, items=()) for number in range(search.sets)]
    drawn = [Assignment(target, study.variants[-1], draw, test.pool.draw(condition, draw.demo_seed)) for draw in draws]
    sets = [assignment.examples for assignment in write_rationales(study, test, drawn)]
    spec = helper_spec(study.file, study.templates.of(condition), condition)
    candidates = write_candidates(spec, [example for each in sets for example in each], study)
    field = entrants(sets, candidates, search)
    if not field:
        raise RunError(f"The search cannot start, for want of {study.demonstrator.writer.failures()}")
    return field, sum(search.candidates - len(usable) for usable in candidates.values())


def _right_answers(study: Study, prompter: Prompter, field: dict[int, Entrant], items: list[Example]) -> dict[int, int]:
    """How many of these development items each entrant gets right."""
    (target,) = study.targets
    seed = study.experiment.seeds[0]
    trials = []
    for number, entrant in field.items():
        variant = replace(study.variants[-1], name=f"entrant {number}")
        trials.append(Assignment(target, variant, Draw(number, seed, seed, items), examples=(), demos=entrant.demos))
    cells = prompter.cells(trials)
    runner.check(study, cells)
    runner.answer(study, cells)
    runner.score(study, cells)
    errors = [error for cell in cells for error in cell.errors]
    if errors:
        raise RunError(
            f"{counted(len(errors), 'development request')} failed, such as that for {errors[0].id}: "
            f"{errors[0].failure.message.rstrip('.')}. A failure must not decide the search, so it has "
            "stopped. The same command retries; if an item always fails, take it out of the development split."
        )
    return {cell.assignment.draw.number: sum(response.score.correct for response in cell.responses) for cell in cells}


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
    if most == 1:
        raise InputError(f"{origin}: search: one candidate, one set and one order leave nothing to choose from.")
    if search.requests < smallest_budget(most):
        raise InputError(
            f"{origin}: search.requests: {counted(most, 'prompt')} need at least {smallest_budget(most):,}. "
            "Raise it, or lower `candidates`, `sets` or `orders`."
        )
