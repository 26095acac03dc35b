"""What a request must say for its answer to be decided by the labels' probabilities."""

from os.path import commonprefix

from selfinstruct.core.errors import InputError
from selfinstruct.core.types import Decision, Example
from selfinstruct.prompting.wording import Wording
from selfinstruct.tasks.choice import LETTERS


def decision_for(wording: Wording, option_count: int) -> Decision:
    """The decision for an item with so many options, or with none."""
    task = wording.task
    labels = task.labels or tuple(LETTERS[:option_count])
    if len(labels) < 2:
        raise InputError(
            f"`decide` chooses among fixed labels or options, and this {task.spec.kind} task has none. "
            "Use `decide: text`."
        )
    blank = Example("", dict.fromkeys(task.inputs, ""), "", options=("",) * option_count)
    responses = [wording.render("response", blank, label=label, rationale=None, answer=None) for label in labels]
    shared = commonprefix(responses)  # noqa: RUF071 (texts, not paths)
    lead = shared[: len(shared) - len(commonprefix(labels))]  # noqa: RUF071
    for label, response in zip(labels, responses, strict=True):
        if not response[len(lead) :].casefold().startswith(label.casefold()):
            raise InputError(
                "`decide` needs the template's block 'response' to write each label by its name, after the same "
                f"words. For {label!r} it writes {response!r}."
            )
    return Decision(labels, lead, task.inputs)
