"""Which column holds the right answers, and whether they are numbers, classes or free text."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.text import name_key
from selfinstruct.corpus.classes import MAX_INFERRED_LABELS, loose_key
from selfinstruct.corpus.guess.choices import columns_that_name_an_option, columns_that_number_an_option
from selfinstruct.corpus.guess.sample import NEARLY_ALL, Sample, share
from selfinstruct.corpus.names import ANSWER_NAMES, CLASS_NAMES, rationale_rank, words_of
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks import make_task
from selfinstruct.tasks.answers.numbers import parse_number
from selfinstruct.tasks.base import Task

MATH = make_task(TaskSpec(kind="math"))
_MOST_WORDS_IN_AN_ANSWER = 25
_FORMULA = re.compile(r"\\(?:[dt]?frac|sqrt|pi|left|text|circ|cdot|times|infty|begin)|\w\^[\d{]")
_ASKS_FOR_A_NUMBER = re.compile(r"\bhow (?:many|much|long|far|old)\b|\b(?:calculate|compute)\b|\d ?[+*×÷=]|= *$", re.I)


def answer_column(sample: Sample, options: Sequence[str], inputs: Collection[str], may_assume: bool) -> str:
    """The column of right answers. Where several could be, it asks, unless it `may_assume` the last."""
    table = sample.table
    free = [column for column in sample.content_columns() if column not in (*options, *inputs)]
    fitting = columns_that_name_an_option(sample, options) if options else []
    found = (table.find([name]) for name in ANSWER_NAMES)
    named = [column for column in found if column in free]
    for column in (*named, *free):
        if column in fitting:
            return column
    if named:
        return class_names_beside(sample, named[0])
    numbering = columns_that_number_an_option(sample, options) if options else []
    if len(numbering) == 1:
        return numbering[0]
    few_valued = [column for column in free if _has_few_values(sample, column)]
    candidates = _named_like_answers(free) or few_valued
    has_solutions = any("solution" in words_of(column) for column in free)
    if not candidates or (has_solutions and candidates == few_valued and not may_assume):
        raise InputError(
            f"{table.origin}: no column looks like labels. Name one of {listed(sample.cells, 30)} with --label."
        )
    candidates = list(dict.fromkeys(class_names_beside(sample, column) for column in candidates))
    if len(candidates) > 1:
        doubt = f"{table.origin}: the labels could be in {listed(candidates)}."
        if not may_assume:
            raise InputError(f"{doubt} Name the column with --label.")
        log.warning("%s Taking the last; --task names another.", doubt)
    return candidates[-1]


def class_names_beside(sample: Sample, label: str) -> str:
    """The column that names the classes which `label` gives as codes, such as `label_text`; or `label` itself."""
    codes = sample.cells[label]
    if share(codes, str.isdecimal) < NEARLY_ALL or not _has_few_values(sample, label):
        return label
    for column in sample.content_columns():
        names = sample.cells[column]
        is_one_to_one = len(set(zip(codes, names, strict=True))) == len(set(codes)) == len(set(names))
        is_named_so = {"label", *CLASS_NAMES, *words_of(label)} & set(words_of(column))
        if is_one_to_one and is_named_so and share(names, str.isdecimal) < NEARLY_ALL:
            return column
    return label


def _named_like_answers(columns: Sequence[str]) -> list[str]:
    """Such as `final_label`, but not `answer_explanation`. Failing those, such as `category`."""
    worded = [column for column in columns if {"label", "answer"} & set(words_of(column))]
    answers = [column for column in worded if rationale_rank(column) is None]
    return answers or [column for column in columns if name_key(column) in CLASS_NAMES]


def _has_few_values(sample: Sample, column: str) -> bool:
    most = min(MAX_INFERRED_LABELS, len(sample.filled[column]) / 2)
    is_short = sample.usual_words(column) <= 12 and not sample.is_structure(column)
    return is_short and 2 <= len(sample.classes(column)) <= most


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
    if share(answers, lambda text: is_label_of(MATH, text)) >= NEARLY_ALL:
        return "math"
    if sample.usual_words(label) > _MOST_WORDS_IN_AN_ANSWER:
        raise InputError(
            f"{origin}: the answers in {label!r} are too long to be matched exactly. "
            "Name a column of classes, numbers or short answers with --label."
        )
    return "text"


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


def is_label_of(task: Task, text: str) -> bool:
    try:
        task.read_label(text, ())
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
