"""The study's figure: a helper writes rationales, a target answers under them, and a scorer reads the answers."""

from collections import defaultdict
from collections.abc import Sequence

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import RunError, counted, log
from selfinstruct.experiment.rerun import input_files
from selfinstruct.runs.cells import Cell, Progress
from selfinstruct.runs.designs.base import Design
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.recorder import Recorder
from selfinstruct.runs.solving import with_solved_examples


def run_design(design: Design, prompter: Prompter, folder: RunFolder, overwrite: bool) -> Results:
    """Run a design into a folder, or carry it on. Whatever stops it, the answers so far are saved."""
    folder.refuse_others_files(input_files(prompter.study.loaded))
    recorder = Recorder(design, prompter, folder)
    progress = Progress()
    with folder.locked():
        recorder.take_over(overwrite)
        # Nothing is paid for a run whose targets cannot start, or cannot finish.
        if prompter.demonstrator.asks_a_model or design.has_rounds:
            _check(prompter.cells(design.assignments(), ready=False), prompter)
        try:
            _rounds(design, prompter, recorder, progress)
        except BaseException as error:
            prompter.models.unload()
            if not progress.on_test_items().cells:
                raise
            if isinstance(error, RunError):
                return recorder.save(progress, "incomplete", str(error))
            recorder.save(progress, "interrupted" if isinstance(error, KeyboardInterrupt) else "incomplete")
            raise
        prompter.models.unload()
        if not prompter.models.usage.requests and not progress.errors():
            responses = sum(len(cell.exchanges) for cell in progress.cells)
            log.info("All %s are in the cache.", counted(responses, "response"))
        return recorder.save(progress, "complete")


def _rounds(design: Design, prompter: Prompter, recorder: Recorder, progress: Progress) -> None:
    while assignments := design.next_round(progress):
        assignments = with_solved_examples(assignments, design, prompter)
        prompter.write_rationales(assignments)
        cells = prompter.cells(assignments)
        recorder.refuse_changed_prompts(assignments, cells)
        _check(cells, prompter)
        progress.cells += cells
        recorder.mark_running(progress)
        _answer(cells, prompter)


def _check(cells: Sequence[Cell], prompter: Prompter) -> None:
    """Refuse what any target cannot answer, before the first is asked."""
    for target, own in _by_target(cells).items():
        exchanges = []
        places = []
        for cell in own:
            exchanges += cell.exchanges
            places += [f"condition {cell.assignment}"] * len(cell.exchanges)
        prompter.models.check(prompter.study.targets[target], exchanges, places)


def _answer(cells: Sequence[Cell], prompter: Prompter) -> None:
    for target, own in _by_target(cells).items():
        if prompter.compressor:
            prompter.compressor.answer_timed(own)
        else:
            exchanges = [exchange for cell in own for exchange in cell.exchanges]
            prompter.models.complete(prompter.study.targets[target], exchanges, "target")


def _by_target(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    grouped = defaultdict(list)
    for cell in cells:
        grouped[cell.assignment.target].append(cell)
    return grouped
