"""Where a helper must solve its demonstrations, all conditions show only those that it solved."""

from selfinstruct.prompting.sources.helper import Helper
from selfinstruct.runs.cells import Assignment
from selfinstruct.runs.designs.base import Design
from selfinstruct.runs.prompter import Prompter

_MOST_REDRAWS = 20


def with_solved_examples(assignments: list[Assignment], design: Design, prompter: Prompter) -> list[Assignment]:
    """Replace each example that a helper cannot solve by the draw's next one. So conditions stay paired."""
    sources = prompter.demonstrator.sources.values()
    solvers = [source for source in sources if isinstance(source, Helper) and source.solves]
    if not solvers:
        return assignments
    for _ in range(_MOST_REDRAWS):
        for solver in solvers:
            solver.order([example for assignment in assignments for example in assignment.examples])
        prompter.writer.write(prompter.models)
        unsolved = prompter.writer.unsolved
        redrawn = [
            design.redrawn(each, unsolved) if any(example.key in unsolved for example in each.examples) else each
            for each in assignments
        ]
        if redrawn == assignments:
            break
        assignments = redrawn
    prompter.check_sources(assignments)
    return assignments
