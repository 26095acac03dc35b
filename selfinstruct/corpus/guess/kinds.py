"""What kind of answer a column holds: numbers, classes or free text."""

import re
from collections import Counter
from collections.abc import Sequence

from selfinstruct.core.errors import InputError, listed
from selfinstruct.corpus.classes import MAX_INFERRED_LABELS, loose_key
from selfinstruct.corpus.guess.sample import NEARLY_ALL, Sample, share
from selfinstruct.corpus.names import CLASS_NAMES, words_of
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks import make_task
from selfinstruct.tasks.answers.numbers import parse_number

_MATH = make_task(TaskSpec(kind="math"))
_MOST_WORDS_IN_AN_ANSWER = 25
_FORMULA = re.compile(r"\\(?:[dt]?frac|sqrt|pi|left|text|circ|cdot|times|infty|begin)|\w\^[\d{]")
_ASKS_FOR_A_NUMBER = re.compile(r"\bhow (?:many|much|long|far|old)\b|\b(?:calculate|compute)\b|\d ?[+*×÷=]|= *$", re.I)


def answer_kind(sample: Sample, label: str, answers: Sequence[str], inputs: Sequence[str]) -> str:
    """`math`, `classification` or `text`, for answers that are not options."""
    origin = sample.table.origin
    if label in sample.table.class_names:
        return "classification"
    if sample.is_structure(label):
        if _is_named_as_class(label) or label in sample.parents:
            raise InputError(
                f"{origin}: {label!r} holds several values in a row, and an item has one label. "
                f"Name one of {listed(sample.content_columns(), 30)} with --label."
            )
        return "text"
    numbers = list(filter(None, map(_number, answers)))
    if len(numbers) >= NEARLY_ALL * len(answers):
        asked_for = any(share(sample.filled[column], _ASKS_FOR_A_NUMBER.search) > 0.5 for column in inputs)
        return "math" if _are_quantities(numbers, label, asked_for) else "classification"
    is_mostly_numbers = len(numbers) > len(answers) / 2 and len(set(answers)) > 10
    if not is_mostly_numbers and share(answers, _FORMULA.search) < 0.1 and _are_classes(answers, label):
        return "classification"
    if share(answers, _is_math) >= NEARLY_ALL:
        return "math"
    if sample.usual_words(label) > _MOST_WORDS_IN_AN_ANSWER:
        raise InputError(
            f"{origin}: the answers in {label!r} are too long to be matched exactly. "
            "Name a column of classes, numbers or short answers with --label."
        )
    return "text"


def has_expressions(answers: Sequence[str]) -> bool:
    return not all(map(_number, answers))


def _number(answer: str) -> str | None:
    """A decimal comma counts here, so that the math task can refuse it by name."""
    text = answer.rpartition("####")[2].strip()
    return parse_number(text) or parse_number(text.replace(",", "."))


def _is_named_as_answer(label: str) -> bool:
    return bool({"answer", "answers", "result"} & set(words_of(label)))


def _is_named_as_class(label: str) -> bool:
    return bool({"label", "labels", "tags", *CLASS_NAMES} & set(words_of(label)))


def _are_classes(answers: Sequence[str], label: str) -> bool:
    """Classes recur. The share of answers that occur once is the chance that the next one is new."""
    counts = Counter(map(loose_key, answers))
    if len(counts) <= 10 and _is_named_as_class(label):
        return True
    new = sum(count == 1 for count in counts.values()) / len(answers)
    most_new = 0.2 if _is_named_as_answer(label) and len(counts) > 10 else 0.5
    return new <= most_new and len(counts) <= MAX_INFERRED_LABELS


def _is_math(answer: str) -> bool:
    try:
        _MATH.read_label(answer, ())
    except ValueError:
        return False
    return True


def _are_quantities(numbers: Sequence[str], label: str, asked_for: bool) -> bool:
    """Numbers are quantities, unless they are few, or count up without a gap as codes and ratings do."""
    values = set(numbers)
    is_class = _is_named_as_class(label)
    if asked_for and len(values) > 2 and not (is_class and len(values) <= 5):
        return True
    if len(values) <= min(10, len(numbers) / 2):
        return False
    are_whole = all(value.lstrip("-").isdecimal() for value in values)
    if _is_named_as_answer(label) or len(values) > len(numbers) / 2 or not are_whole:
        return True
    codes = sorted(map(int, values))
    is_a_range = codes[0] in (-1, 0, 1) and len(codes) > NEARLY_ALL * codes[-1]
    return not (is_a_range or is_class)
