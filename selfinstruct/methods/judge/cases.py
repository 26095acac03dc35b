"""What is judged: a rationale beside its item, and the controls that a score should rank below it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Example
from selfinstruct.prompting.grammar import clause
from selfinstruct.prompting.helper_checks import without_answers
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.tasks.base import Context, Task


class Case(NamedTuple):
    example: Example
    rationale: str


def case_of(example: Example, text: str | None, task: Task) -> Case | None:
    """A text's rationale, without thinking, run-on or a statement of the answer. None if nothing else is there."""
    start, end, _ = task.own_span(text or "", example.options, Context.of(example))
    rationale = clause(without_answers((text or "")[start:end], example, task), example.inputs.values())
    answer = task.stated(rationale, example.options)
    rest = rationale[: answer.start] + rationale[answer.end :] if answer else rationale
    return Case(example, rationale) if any(map(str.isalnum, rest)) else None


class UnrelatedItems:
    """Makes the `moved` control: the same rationale beside an item of the same label from another cluster."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.by_label: dict[str, list[Example]] = defaultdict(list)
        for example in sorted(examples, key=lambda example: example.key):
            self.by_label[example.label].append(example)

    def moved(self, case: Case) -> Case | None:
        own = case.example
        others = self.by_label[own.label]
        start = stable_hash("moved", own.key)
        for step in range(len(others)):
            other = others[(start + step) % len(others)]
            if other.cluster != own.cluster and other.key != own.key:
                return Case(other, case.rationale)
        return None


def with_controls(cases: Sequence[Case], unrelated: UnrelatedItems, wording: PromptTemplate) -> dict[str, list[Case]]:
    return {
        "own": list(cases),
        "moved": list(filter(None, map(unrelated.moved, cases))),
        "dummy": [_dummy(case.example, wording) for case in cases],
    }


def _dummy(example: Example, wording: PromptTemplate) -> Case:
    return Case(example, clause(wording.render("dummy", example, label=example.label), example.inputs.values()))
