"""Which column holds the right answers, and whether they are numbers, classes or free text."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.text import label_key, name_key, parsed
from selfinstruct.corpus.classes import MAX_INFERRED_LABELS, check_one_label_each, loose_key
from selfinstruct.corpus.guess.choices import columns_that_name_an_option, columns_that_number_an_option
from selfinstruct.corpus.guess.sample import NEARLY_ALL, Sample, share
from selfinstruct.corpus.names import ANSWER_NAMES, CLASS_NAMES, rationale_rank, words_of
from selfinstruct.corpus.tables.nested import list_in
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks import make_task
from selfinstruct.tasks.answers.numbers import parse_number
from selfinstruct.tasks.base import Task

MATH = make_task(TaskSpec(kind="math"))
_MOST_WORDS_IN_AN_ANSWER = 25
_LEAST_SHARE_OF_A_CLASS = 0.15
_FORMULA = re.compile(r"\\(?:[dt]?frac|sqrt|pi|left|text|circ|cdot|times|infty|begin)|\w\^[\d{]")
_DATE_OR_TIME = re.compile(r"\d+([-/.])\w+\1\d+(?: .*)?|\d{4}-\d\d|0\d/\d+|\d+:\d\d(?::\d\d)?(?: ?[AP]M)?")
_GROUPED_BY_DOTS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_ASKS_FOR_A_NUMBER = re.compile(r"\bhow (?:many|much|long|far|old)\b|\b(?:calculate|compute)\b|\d ?[+*×÷=]|= *$", re.I)


def answer_column(sample: Sample, options: Sequence[str], inputs: Collection[str], may_assume: bool) -> str:
    """The column of right answers. If several could be, raise an error, or with `may_assume` take the last."""
    table = sample.table
    free = [column for column in sample.content_columns() if column not in (*options, *inputs)]
    fitting = columns_that_name_an_option(sample, options) if options else []
    found = (table.find([name]) for name in (*ANSWER_NAMES, *(f"{chat}.assistant" for chat in sample.chats)))
    named = [column for column in found if column in free]
    for column in (*named, *free):
        if column in fitting:
            return column
    rivals = [column for column in free if name_key(column) in CLASS_NAMES and name_key(column) != "category"]
    if named and name_key(named[0]) == "target" and rivals:  # the target may be what the class is about
        return _the_only(sample, [named[0], *rivals], may_assume)
    if named:
        return class_names_beside(sample, named[0])
    numbering = columns_that_number_an_option(sample, options) if options else []
    if len(numbering) == 1:
        return numbering[0]
    few_valued = [column for column in free if column != "split" and _has_few_values(sample, column)]
    codes = [column for column in sample.cells if _is_named_as_class(column) and _has_few_values(sample, column)]
    outputs = [column for column in free if _is_an_output(sample, column)]
    candidates = _named_like_answers(free) or [*few_valued, *outputs] or codes
    has_solutions = any("solution" in words_of(column) for column in free)
    if not candidates or (has_solutions and candidates == few_valued and not outputs and not may_assume):
        raise InputError(
            f"{table.origin}: no column looks like labels. Name one of {listed(sample.cells, 30)} with --label, "
            "or add a column with each row's right answer."
        )
    return _the_only(sample, candidates, may_assume)


def _the_only(sample: Sample, candidates: Sequence[str], may_assume: bool) -> str:
    candidates = list(dict.fromkeys(class_names_beside(sample, column) for column in candidates))
    if len(candidates) > 1:
        doubt = f"{sample.table.origin}: the labels could be in {listed(candidates)}."
        if not may_assume:
            raise InputError(f"{doubt} Name the column with --label.")
        log.warning("%s Using the last of these columns. To use another, describe the task with --task.", doubt)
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
    """Columns with names like `final_label`, but not `answer_explanation`. Failing those, names like `category`."""
    worded = [column for column in columns if {"label", "answer"} & set(words_of(column))]
    answers = [column for column in worded if rationale_rank(column) is None]
    return answers or [column for column in columns if name_key(column) in CLASS_NAMES]


def _is_an_output(sample: Sample, column: str) -> bool:
    """Whether a column is named like a model's output (right or not), or is a numeric solution."""
    is_result = {"solution", "solutions"} & set(words_of(column)) and share(sample.filled[column], _number) >= 0.5
    return bool(is_result) or name_key(column) in ("output", "completion")


def _has_few_values(sample: Sample, column: str) -> bool:
    most = min(MAX_INFERRED_LABELS, len(sample.filled[column]) / 2)
    is_short = sample.usual_words(column) <= 12 and not sample.is_structure(column)
    return is_short and 2 <= len(sample.classes(column)) <= most


def answer_kind(sample: Sample, label: str, answers: Sequence[str], inputs: Sequence[str]) -> str:
    """`math`, `classification` or `text`, for answers that are not options."""
    origin = sample.table.origin
    if _holds_references(sample, label, answers):
        return "text"
    if label in sample.table.class_names:
        check_one_label_each(sample.table, label, list(filter(list_in, answers)))
        return "classification"
    if share(answers, _DATE_OR_TIME.fullmatch) > 0.5:  # 4/1/2024 is no division
        return "classification" if _are_classes(answers, label) else "text"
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
            "Name a column of classes, numbers or short answers with --label. To have a model score them, set "
            "`kind: text`, and then add `task.rubric` and `grader` to the experiment."
        )
    joined = [text for text in answers if ";" in text or "|" in text]
    if _is_named_as_class(label) or len(joined) > len(answers) / 10:
        check_one_label_each(sample.table, label, [*joined, *answers])
    return "text"


def _holds_references(sample: Sample, label: str, answers: Sequence[str]) -> bool:
    """Whether a row lists several wordings of one answer. Several answers, and records, are refused."""
    records = [value for value in map(parsed, answers) if isinstance(value, dict) and value]
    if len(records) > len(answers) / 2 and not all(isinstance(record.get("text"), list) for record in records):
        fields = [column for column in sample.cells if column.startswith(f"{label}.")]
        advice = f"Name one of {listed(fields, 30)} with --label." if fields else "Keep one value in each row."
        raise InputError(
            f"{sample.table.origin}: {label!r} holds several values in a row, but an item can have only one label. "
            f"{advice}"
        )
    is_listed = share((sample.table.text(line, row, label) for line, row in sample.rows), list_in) > 0.8
    lists = {text: items for text in answers if (items := list_in(text))} if is_listed else {}
    alone = set(answers) - lists.keys()
    are_words = all(isinstance(item, str) for items in lists.values() for item in items)
    if alone and not are_words:
        check_one_label_each(sample.table, label, lists)
    if lists and are_words and _are_classes([item for text in answers for item in lists.get(text, [text])], label):
        check_one_label_each(sample.table, label, [text for text, items in lists.items() if set(items) <= alone])
    return not _is_named_as_class(label) and (bool(lists) or len(records) > len(answers) / 2)


def signed_classes(answers: Sequence[str]) -> dict[str, list[str]] | None:
    """The classes -1, 0 and 1, if those are the labels and -1 is too frequent to be only a mark for unlabelled rows."""
    counts = Counter(map(label_key, answers))
    if counts.keys() == {"-1", "0", "1"} and counts["-1"] >= _LEAST_SHARE_OF_A_CLASS * len(answers):
        return {"-1": [], "0": [], "1": []}
    return None


def may_group_thousands(sample: Sample, label: str) -> str | None:
    """A label such as 16.250, if no other shows that the dot is a decimal point. A stored number needs no guess."""
    cells = (sample.table.value(row, label) for _, row in sample.rows)
    dotted = [cell.strip() for cell in cells if type(cell) is str and re.fullmatch(r"\s*-?\d*\.\d+\s*", cell)]
    return dotted[0] if dotted and all(map(_GROUPED_BY_DOTS.fullmatch, dotted)) else None


def _number(answer: str) -> str | None:
    """A decimal comma counts here, so that the math task can refuse it by name."""
    text = answer.rpartition("####")[2].strip()
    return parse_number(text) or parse_number(text.replace(",", "."))


def _is_named_as_answer(label: str) -> bool:
    return bool({"answer", "answers", "result"} & set(words_of(label)))


def _is_named_as_class(label: str) -> bool:
    return bool({"label", "labels", "tags", *CLASS_NAMES} & set(words_of(label)))


def _are_classes(answers: Sequence[str], label: str) -> bool:
    """Whether the answers recur as classes do. The share that occur once estimates the chance that the next is new."""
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
