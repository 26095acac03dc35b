"""The stages of a run, in a row: design → rationales → programs → trials."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from selfinstruct.core.errors import RunError, counted, log
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Place
from selfinstruct.reports.notes import why_unanswered
from selfinstruct.runs.design import Design
from selfinstruct.runs.development import fit_decisions
from selfinstruct.runs.evaluate import Cell
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.rationales import write_rationales
from selfinstruct.runs.record import RunRecord
from selfinstruct.runs.recorder import Recorder
from selfinstruct.runs.study import Study

_PILOT_REQUESTS = 24


def run_design(study: Study, design: Design, prompter: Prompter, recorder: Recorder) -> RunRecord:
    """Run a design into its recorder's folder. Whatever stops it, the responses so far are saved."""
    check_ahead(study, design, prompter)
    samples = sum(variant.condition.samples for variant in study.variants)
    study.evaluator.planned = samples * len(design.items) * len(study.experiment.seeds)
    fit_decisions(design, prompter, recorder.earlier)
    unusable: dict[int, set[str]] = {}
    try:
        while assignments := design.next_round(recorder.trials):
            assignments = write_rationales(study, design, assignments, unusable)
            built = prompter.cells(assignments)
            cells = built.values()
            study.evaluator.check(cells)
            is_first = not recorder.cells
            recorder.add(assignments, built)
            try:
                if not recorder.is_marked and study.evaluator.has_pending(cells):
                    recorder.update(study.evaluator.trials(cells))
                    recorder.mark_running()
                ask_targets(study, prompter, cells, with_pilot=is_first)
            finally:
                recorder.update(study.evaluator.trials(cells))
    except BaseException as error:
        study.models.engines.unload()
        if not recorder.cells:
            raise
        if isinstance(error, RunError):
            return recorder.save("incomplete", str(error))
        recorder.save("interrupted" if isinstance(error, KeyboardInterrupt) else "incomplete")
        raise
    study.models.engines.unload()
    trials = recorder.trials
    if not study.models.usage.requests and not any(trial.failures for trial in trials):
        log.info("All %s are in the cache.", counted(sum(len(trial.responses) for trial in trials), "response"))
    if any(cell.is_provisional for cell in recorder.cells.values()):
        return recorder.save(
            "incomplete",
            "The helper's request to solve a demonstration failed, so no condition can use that draw yet. Run the "
            "same command again to retry.",
        )
    return recorder.save("complete")


def check_ahead(study: Study, design: Design, prompter: Prompter) -> None:
    """Refuse a run whose targets cannot start or finish, before paying for any rationale or early round."""
    if study.demonstrator.asks_a_model or design.stops_early:
        study.evaluator.check(prompter.cells(design.assignments(), ready=False).values())


def ask_targets(study: Study, prompter: Prompter, cells: Collection[Cell], with_pilot: bool) -> None:
    """Send the targets their requests.

    A local target does all its work at once, so that it loads once. Every pilot runs before any API target gets its
    full workload.
    """
    models = study.models
    backends = {target: models.backend(model) for target, model in study.targets.items()}
    by_backend = grouped(cells, lambda cell: backends[cell.place[0]])
    remote = [cell for backend, own in by_backend.items() if backend.remote for cell in own]
    local = [backend for backend in by_backend if not backend.remote]
    if with_pilot:
        pilot(study, remote)
    for backend in sorted(local, key=models.engines.is_loaded, reverse=True):  # a helper that is a target goes first
        prompter.prepare(by_backend[backend])
        if with_pilot:
            pilot(study, by_backend[backend])
        ask(study, by_backend[backend])
    ask(study, remote)


def pilot(study: Study, cells: Collection[Cell]) -> None:
    """Have each target answer a few items under every condition, and stop if none of the responses holds an answer."""
    for target, own in grouped(cells, lambda cell: cell.place[0]).items():
        if study.targets[target].batch or sum(len(cell.keys) for cell in own) <= 2 * _PILOT_REQUESTS:
            continue
        by_condition = grouped(own, lambda cell: cell.place).values()
        size = math.ceil(_PILOT_REQUESTS / len(by_condition))
        first = [part for each in by_condition for part in _first_requests(each, size)]
        study.evaluator.ask(first, "pilot")
        responses = [response for trial in study.evaluator.trials(first) for response in trial.responses]
        if len(responses) >= _PILOT_REQUESTS and all(response.reading.predicted is None for response in responses):
            cause = why_unanswered(responses, _cap_key(study, first[0].place))
            raise RunError(f"{target} gave no answer in its first {len(responses)} responses. {cause}")


def ask(study: Study, cells: Collection[Cell]) -> None:
    """In a run with compression, each condition is asked by itself, so that it can be timed."""
    if not any(variant.condition.compress for variant in study.variants):
        study.evaluator.ask(cells, "target")
        return
    for (_, condition), own in grouped(cells, lambda cell: cell.place).items():
        study.evaluator.ask(own, condition)


def _first_requests(cells: Sequence[Cell], count: int) -> Iterator[Cell]:
    """Copies of the first cells, cut down to so many requests in all."""
    for cell in cells:
        if count > 0:
            yield replace(cell, requests=cell.requests[:count], keys=cell.keys[:count])
        count -= len(cell.keys)


def _cap_key(study: Study, place: Place) -> str:
    """The key that sets a target and condition's token limit."""
    target, name = place
    variant = next(variant for variant in study.variants if variant.name == name)
    own = variant.condition.generation
    if own and "max_tokens" in own.model_fields_set:
        return f"conditions.{variant.group}.generation.max_tokens"
    on_target = "max_tokens" in study.targets[target].generation.model_fields_set
    return "target.generation.max_tokens" if on_target else "generation.max_tokens"
