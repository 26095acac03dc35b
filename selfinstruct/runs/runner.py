"""The stages of a run, in a row: design → rationales → prompts → responses → scores → estimates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import RunError, counted, log
from selfinstruct.core.rows import ErrorRow, Json, grouped, prefix_json
from selfinstruct.core.types import Completion, Failure, Place, Request, Response
from selfinstruct.prompting.helper import RationaleJob
from selfinstruct.prompting.rationales import Helper
from selfinstruct.runs.design import Assignment, Design
from selfinstruct.runs.prompter import Cell, Prompter, check_sources
from selfinstruct.runs.recorder import Recorder
from selfinstruct.runs.study import Study

_MOST_REDRAWS = 20


def run_design(study: Study, design: Design, prompter: Prompter, recorder: Recorder) -> Results:
    """Run a design into its recorder's folder. Whatever stops it, the responses so far are saved."""
    check_ahead(study, design, prompter)
    try:
        while assignments := design.next_round(recorder.responses()):
            assignments = write_rationales(study, design, assignments)
            cells = prompter.cells(assignments)
            check(study, cells)
            recorder.add(assignments, cells)
            try:
                if not recorder.is_marked and study.models.pending(_requests(cells)):
                    score(study, cells)
                    recorder.mark_running()
                answer(study, cells)
            finally:
                score(study, cells)
    except BaseException as error:
        study.models.unload()
        if not recorder.cells:
            raise
        if isinstance(error, RunError):
            return recorder.save("incomplete", str(error))
        recorder.save("interrupted" if isinstance(error, KeyboardInterrupt) else "incomplete")
        raise
    study.models.unload()
    if not study.models.usage.requests and not any(cell.errors for cell in recorder.cells):
        log.info("All %s are in the cache.", counted(len(recorder.responses()), "response"))
    return recorder.save("complete")


def check_ahead(study: Study, design: Design, prompter: Prompter) -> None:
    """Pay for no rationale and no early round in a run whose targets cannot start, or cannot finish."""
    if study.demonstrator.asks_a_model or design.looks:
        check(study, prompter.cells(design.assignments(), ready=False))


def write_rationales(study: Study, design: Design, assignments: list[Assignment]) -> list[Assignment]:
    """Have the helpers write. An example that one fails on gives way to the draw's next, in all conditions alike."""
    writer = study.demonstrator.writer
    helpers = {name: source for name, source in study.demonstrator.sources.items() if isinstance(source, Helper)}
    if not helpers:
        return assignments
    unusable: dict[int, set[str]] = defaultdict(set)  # by draw
    for redraws_left in reversed(range(_MOST_REDRAWS)):
        jobs = [(each.draw.number, job) for each in assignments for job in _order(helpers, each)]
        if _displaces_target(study):  # so it writes for several rounds at once
            for each in design.upcoming():
                _order(helpers, each)
        writer.write(study.models)
        for draw, job in jobs:
            if job.problem and not job.request_failed:
                unusable[draw].add(job.example.key)
        redrawn = [_without(design, each, unusable[each.draw.number]) for each in assignments]
        if redrawn == assignments or not redraws_left:
            break
        assignments = redrawn
        check_sources(study, assignments)
    return assignments


def check(study: Study, cells: Sequence[Cell]) -> None:
    """Refuse what any target cannot answer, before the first is asked."""
    for target, own in grouped(cells, lambda cell: cell.assignment.target).items():
        places: dict[str, str] = {}
        for cell in own:
            places |= dict.fromkeys(cell.keys, f"condition {cell.assignment}")
        study.models.check(study.targets[target], _requests(own), places)


def answer(study: Study, cells: Sequence[Cell]) -> None:
    """Each target gets all its requests together. In a run with compression, each condition is timed by itself."""
    is_timed = any(variant.condition.compress for variant in study.variants)

    def batch_of(cell: Cell) -> Place:
        return cell.assignment.place if is_timed else (cell.assignment.target, "target")

    for (target, title), own in grouped(cells, batch_of).items():
        study.models.complete(study.targets[target], _requests(own), title)


def score(study: Study, cells: Sequence[Cell]) -> None:
    """Give each cell the scored responses and the errors that have arrived for it."""
    prefix_id = cache(lambda prefix: prefix_json(prefix)["prefix"])
    for cell in cells:
        target, condition = cell.assignment.place
        draw = cell.assignment.draw
        is_vote = cell.assignment.variant.condition.samples > 1
        responses = []
        cell.errors = []
        for position, (request, key) in enumerate(zip(cell.requests, cell.keys, strict=True)):
            sample, row = divmod(position, len(draw.items))
            item = draw.items[row]
            asked: Json = {"target": target, "condition": condition, "seed": draw.seed, "draw": draw.number}
            asked |= {"id": item.id, "sample": sample if is_vote else None}
            outcome = study.models.outcomes.get(key)
            if isinstance(outcome, Completion):
                sent = {"key": key, "prefix": prefix_id(request.prompt.prefix), "suffix": request.prompt.suffix}
                responses.append(Response(**(asked | sent), label=item.label, completion=outcome))
            elif isinstance(outcome, Failure):
                cell.errors.append(ErrorRow(**asked, failure=outcome))
        cell.responses = study.scorer.scored(responses, draw.items)


def _order(helpers: Mapping[str, Helper], assignment: Assignment) -> list[RationaleJob]:
    """Queue an assignment's examples with its own helper, and with any that must solve what all conditions show."""
    if assignment.demos is not None:
        return []
    asked = [helper for name, helper in helpers.items() if helper.solves or name == assignment.variant.name]
    return [helper.context.writer.job(helper.spec, example) for helper in asked for example in assignment.examples]


def _without(design: Design, assignment: Assignment, unusable: set[str]) -> Assignment:
    shows_any = any(example.key in unusable for example in assignment.examples)
    return design.redrawn(assignment, unusable) if shows_any else assignment


def _displaces_target(study: Study) -> bool:
    """Whether writing the queued rationales would take a target out of memory."""
    helpers = {job.spec.key: job.spec.helper for job in study.demonstrator.writer.waiting}.values()
    writing = {backend for backend in map(study.models.backend, helpers) if not backend.remote}
    answering = {backend for backend in map(study.models.backend, study.targets.values()) if not backend.remote}
    return bool(writing and answering and writing != answering)


def _requests(cells: Sequence[Cell]) -> dict[str, Request]:
    return {key: request for cell in cells for key, request in zip(cell.keys, cell.requests, strict=True)}
