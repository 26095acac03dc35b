"""What is judged: a rationale beside its item, and the controls that a score should rank below it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import content_key
from selfinstruct.prompting.grammar import clause
from selfinstruct.prompting.helper_checks import without_answers
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.runs.record import RunRecord, text_key
from selfinstruct.tasks.base import Context, Task

_ENDINGS = {"own": "", "moved": "_moved", "dummy": "_dummy"}

Texts = Mapping[str, tuple[Example, str]]  # by key: an item, and a text about it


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
    """Makes the `moved` control: the same rationale beside an item from another cluster."""

    def __init__(self, examples: Sequence[Example], same_label: bool = True) -> None:
        """`same_label` is for tasks with classes: otherwise two items seldom share a label."""
        self.same_label = same_label
        self.by_label: dict[str, list[Example]] = defaultdict(list)
        for example in sorted(examples, key=lambda example: example.key):
            self.by_label[example.label if same_label else ""].append(example)

    def moved(self, case: Case) -> Case | None:
        own = case.example
        others = self.by_label[own.label if self.same_label else ""]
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


def named_cases(example: Example, text: str, unrelated: UnrelatedItems, wording: PromptTemplate) -> dict[str, Case]:
    """A text's rationale and its controls, by the endings of their scores' names. Empty if it has no rationale."""
    own = case_of(example, text, wording.task)
    kinds = with_controls([own], unrelated, wording) if own else {}
    return {_ENDINGS[kind]: case for kind, cases in kinds.items() for case in cases}


def texts_of(record: RunRecord, task: Task) -> Texts:
    texts = {}
    for example, text in record.texts():
        key = example.key or content_key(example.inputs, example.options)  # a stored demonstration has none
        cluster = example.cluster or task.cluster_of(example.inputs) or key
        texts[text_key(example, text)] = replace(example, key=key, cluster=cluster), text
    return texts


def _dummy(example: Example, wording: PromptTemplate) -> Case:
    return Case(example, clause(wording.render("dummy", example, label=example.label), example.inputs.values()))
