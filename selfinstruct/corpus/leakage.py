"""Find label leakage: columns that give the answer away, such as a solution or an agent's notes."""

import math
import re
from collections.abc import Callable, Sequence

from selfinstruct.core.text import folded
from selfinstruct.core.types import Example
from selfinstruct.corpus.names import is_main_text, rationale_rank
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS
from selfinstruct.tasks.text import references

STATES_THE_ANSWER = "states the answer"
HOLDS_THE_ANSWER = "holds the answer in many rows"
_NAMED_AS_A_SOLUTION = "is named as a solution"
_SAMPLE_ROWS = 300
_FEWEST_ROWS = 4
_END_CHARACTERS = 1000  # of a long text, only the two ends are searched
_WORD = re.compile(r"[\u2e80-\ud7af]|\d+(?:\.\d+)?|[^\W\d_\u2e80-\ud7af]+")
_CUE = re.compile(r" (?:answer|ans|label|correct|result|boxed)(?= )")

_Case = tuple[str, Example]  # a column's text in words, and the row's example


def leak(kind: str, column: str, texts: Sequence[str], examples: Sequence[Example]) -> str | None:
    """How a column gives the answer away, as the rest of a sentence about it, or None.

    `texts` are its cells, one for each example, and `kind` is the task's.
    """
    step = len(examples) // _SAMPLE_ROWS + 1
    spread = zip(texts[::step], examples[::step], strict=True)
    cases = list({example.key: (_words(text), example) for text, example in spread if text}.values())
    if len(cases) >= _FEWEST_ROWS:
        if _excess(cases, _states) >= 0.3:
            return STATES_THE_ANSWER
        if _excess(cases, _mentions) >= _most_mentions(kind, column, bool(examples[0].options)):
            return HOLDS_THE_ANSWER
        if _decides_the_label(cases):
            return "has one value for each answer"
    return _NAMED_AS_A_SOLUTION if rationale_rank(column) is not None else None


def leaking_inputs(task: Task, examples: Sequence[Example]) -> dict[str, str]:
    """The task's inputs that give the answer away, and how."""
    found = {}
    for name in task.inputs:
        how = leak(task.spec.kind, name, [example.inputs[name] for example in examples], examples)
        if how and (how != _NAMED_AS_A_SOLUTION or len(task.inputs) > 1):
            found[name] = how
    return found


def _most_mentions(kind: str, column: str, has_options: bool) -> float:
    """How much more often a column must mention the right answer than a wrong one to count as a leak.

    A passage rightly holds the answer to a question about it, and a message often names its own topic.
    """
    if kind == "text":
        return math.inf
    if is_main_text(column):
        return math.inf if has_options or kind == "math" else 0.9
    return 0.35


def _excess(cases: Sequence[_Case], test: Callable[[str, str, str], bool]) -> float:
    """The share of texts that pass the test for their own answer, less the share that pass it for a wrong one."""
    labels = list(dict.fromkeys(example.label for _, example in cases))
    total = 0
    for text, example in cases:
        among = list(LETTERS[: len(example.options)]) or labels
        right = example.label[0] if example.options else example.label  # an option that is repeated has two letters
        wrong = among[among.index(right) - 1]
        total += test(text, *_names(example, right)) - test(text, *_names(example, wrong))
    return total / len(cases)


def _names(example: Example, label: str) -> tuple[str, str]:
    """An answer as it is stated and as it is mentioned: for an option, its letter and its text."""
    stated = _words(next(iter(references(label)), label))
    return stated, _words(example.options[LETTERS.index(label)]) if example.options else stated


def _states(text: str, stated: str, mentioned: str) -> bool:
    """Whether the answer closely follows a word such as "answer"."""
    for cue in _CUE.finditer(text):
        following = text[cue.end() : cue.end() + 12 + max(len(stated), len(mentioned))]
        if any(0 <= following.find(name) < 12 for name in (stated, mentioned)):
            return True
    return False


def _mentions(text: str, stated: str, mentioned: str) -> bool:
    return mentioned in text


def _decides_the_label(cases: Sequence[_Case]) -> bool:
    """Whether each value of the column goes with one label, as a class's code does with its name."""
    pairs = {(text, example.label) for text, example in cases}
    values = {text for text, _ in pairs}
    labels = {label for _, label in pairs}
    return 1 < len(labels) == len(values) == len(pairs) <= len(cases) / 4


def _words(text: str) -> str:
    """Lower-case words and numbers, each with a space on both sides."""
    if len(text) > 2 * _END_CHARACTERS:
        text = f"{text[:_END_CHARACTERS]} {text[-_END_CHARACTERS:]}"
    return f" {' '.join(_WORD.findall(folded(text).replace('####', 'answer')))} "
