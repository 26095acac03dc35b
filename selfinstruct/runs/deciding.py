"""Refuse, with no model asked, a condition whose answers cannot be decided by probability."""

from collections import defaultdict
from collections.abc import Sequence

from selfinstruct.analysis.probabilities import FEWEST_TO_CALIBRATE
from selfinstruct.core.errors import InputError
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.deciding import decision_for
from selfinstruct.runs.cells import Assignment
from selfinstruct.runs.study import Study


def check_deciding(study: Study, assignments: Sequence[Assignment], models: Completer) -> None:
    by_place = defaultdict(list)
    for assignment in assignments:
        if assignment.variant.condition.decide != "text":
            by_place[assignment.place].append(assignment)
    for own in by_place.values():
        with study.loaded.errors_at(own[0].variant):
            _check(study, own, models)


def _check(study: Study, assignments: Sequence[Assignment], models: Completer) -> None:
    """The `assignments` are those of one target and condition."""
    condition = assignments[0].variant.condition
    items = [item for assignment in assignments for item in assignment.draw.items]
    for option_count in {len(item.options) for item in items}:
        decision_for(study.wordings.of(condition), option_count)

    model = study.targets[assignments[0].target]
    if not models.backend(model).gives_probabilities:
        raise InputError(f"{model.title}: its backend gives no probabilities of labels. Use `decide: text`.")
    models.expect_decisions(model)

    sizes = [len(assignment.draw.items) for assignment in assignments]
    left_as_they_are = sum(size for size in sizes if size < FEWEST_TO_CALIBRATE)
    if condition.decide == "calibrated" and left_as_they_are > len(items) / 2:
        raise InputError(
            f"calibration needs {FEWEST_TO_CALIBRATE} or more items to share a prompt, and most here do not. "
            "Raise `design.block` or `data.limit`, or use `decide: probability`."
        )
