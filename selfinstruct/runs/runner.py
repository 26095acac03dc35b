"""The stages of a run, in a row: design → rationales → prompts → responses → scores → estimates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from selfinstruct.analysis.measures import unanswered
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import RunError, counted, log
from selfinstruct.core.rows import ErrorRow, Json, grouped, prefix_json
from selfinstruct.core.types import Completion, Failure, Place, Request, Response
from selfinstruct.reports.notes import why_unanswered
from selfinstruct.runs.design import Assignment, Design
from selfinstruct.runs.prompter import Cell, Prompter
from selfinstruct.runs.rationales import write_rationales
from selfinstruct.runs.recorder import Recorder
from selfinstruct.runs.study import Study

_PILOT_REQUESTS = 24


def run_design(study: Study, design: Design, prompter: Prompter, recorder: Recorder) -> Results:
    """Run a design into its recorder's folder. Whatever stops it, the responses so far are saved."""
    check_ahead(study, design, prompter)
    unusable: dict[int, set[str]] = {}
    try:
        while assignments := design.next_round(recorder.responses()):
            assignments = write_rationales(study, design, assignments, unusable)
            cells = prompter.cells(assignments)
            check(study, cells)
            is_first = not recorder.cells
            recorder.add(assignments, cells)
            try:
                if not recorder.is_marked and _has_pending(study, cells):
                    score(study, cells)
                    recorder.mark_running()
                prompter.prepare(cells)
                if is_first:
                    pilot(study, cells)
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
    if any(cell.is_provisional for cell in recorder.cells):
        return recorder.save("incomplete", "A draw waits in all conditions until the helper has tried to solve it.")
    return recorder.save("complete")


def check_ahead(study: Study, design: Design, prompter: Prompter) -> None:
    """Pay for no rationale and no early round in a run whose targets cannot start, or cannot finish."""
    if study.demonstrator.asks_a_model or design.stops_early:
        check(study, prompter.cells(design.assignments(), ready=False))


def check(study: Study, cells: Sequence[Cell]) -> None:
    """Refuse what any target cannot answer, before the first is asked."""
    for target, own in grouped(cells, lambda cell: cell.assignment.target).items():
        places: dict[str, str] = {}
        for cell in own:
            places |= dict.fromkeys(cell.keys, f"condition {cell.assignment}")
        study.models.check(study.targets[target], _requests(own), places)


def pilot(study: Study, cells: Sequence[Cell]) -> None:
    """Have each target answer a few items under every condition, and stop if none of the responses holds an answer."""
    for target, own in grouped(cells, lambda cell: cell.assignment.target).items():
        model = study.targets[target]
        if model.batch or sum(len(cell.keys) for cell in own) <= 2 * _PILOT_REQUESTS:
            continue
        by_condition = grouped(own, lambda cell: cell.assignment.variant.name).values()
        size = math.ceil(_PILOT_REQUESTS / len(by_condition))
        trial = [part for each in by_condition for part in _first_requests(each, size)]
        study.models.complete(model, _requests(trial), "pilot")
        score(study, trial)
        responses = [response for cell in trial for response in cell.responses]
        if len(responses) >= _PILOT_REQUESTS and all(map(unanswered, responses)):
            cause = why_unanswered(responses, _cap_key(study, trial[0].assignment))
            raise RunError(f"{target} gave no answer in its first {len(responses)} responses. {cause}")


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
        cell.responses = []
        cell.errors = []
        for position, (request, key) in enumerate(zip(cell.requests, cell.keys, strict=True)):
            sample, row = divmod(position, len(draw.items))
            item = draw.items[row]
            asked: Json = {"target": target, "condition": condition, "seed": draw.seed, "draw": draw.number}
            asked |= {"id": item.id, "sample": sample if is_vote else None}
            key, _ = study.models.latest(study.targets[target], key, request)
            outcome = study.models.outcomes.get(key)
            if isinstance(outcome, Completion):
                sent = {"key": key, "prefix": prefix_id(request.prompt.prefix), "suffix": request.prompt.suffix}
                cell.responses.append(Response(**(asked | sent), label=item.label, completion=outcome))
                study.scorer.observe(target, outcome)
            elif isinstance(outcome, Failure):
                cell.errors.append(ErrorRow(**asked, failure=outcome))
    for cell in cells:
        prefixes = {prefix_id(request.prompt.prefix): request.prompt.prefix for request in cell.requests}
        cell.responses = study.scorer.scored(cell.responses, cell.assignment.draw.items, prefixes)


def _first_requests(cells: Sequence[Cell], count: int) -> Iterator[Cell]:
    """Copies of the first cells, cut down to so many requests in all."""
    for cell in cells:
        if count > 0:
            yield replace(cell, requests=cell.requests[:count], keys=cell.keys[:count])
        count -= len(cell.keys)


def _cap_key(study: Study, assignment: Assignment) -> str:
    """The key that sets an assignment's token cap."""
    own = assignment.variant.condition.generation
    if own and "max_tokens" in own.model_fields_set:
        return f"conditions.{assignment.variant.group}.generation.max_tokens"
    on_target = "max_tokens" in study.targets[assignment.target].generation.model_fields_set
    return "target.generation.max_tokens" if on_target else "generation.max_tokens"


def _has_pending(study: Study, cells: Sequence[Cell]) -> bool:
    return any(study.models.pending(study.targets[cell.assignment.target], _requests([cell])) for cell in cells)


def _requests(cells: Sequence[Cell]) -> dict[str, Request]:
    final = [cell for cell in cells if not cell.is_provisional]
    return {key: request for cell in final for key, request in zip(cell.keys, cell.requests, strict=True)}
