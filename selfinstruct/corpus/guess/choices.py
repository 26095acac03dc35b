"""Where a table keeps its options, if it is multiple choice."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.text import name_key
from selfinstruct.corpus.classes import loose_key
from selfinstruct.corpus.guess.sample import NEARLY_ALL, Sample, share
from selfinstruct.corpus.names import ANSWER_NAMES, OPTION_NAMES, field_name, is_passage, is_wrong_answer, words_of
from selfinstruct.corpus.options import FLAG_FIELDS, Options, options_in_cells, split_question
from selfinstruct.corpus.tables.nested import SCORED_OPTIONS, list_in
from selfinstruct.tasks.choice import LETTERS

_ROWS_TO_PARSE = 200
_SEVERAL_LETTERS = re.compile(r"[A-Z](?:[ ,;|]*[A-Z])+")
_OPTION_STEMS = ("", "option", "opt", "op", "choice", "answer", "ans", "ending", "sol", "alternative")


def self_labelled_options(sample: Sample, label: str | None) -> list[str]:
    """Options whose first column is the label too: one of scores, or the right answer beside wrong ones."""
    table = sample.table
    flagged = (name.rpartition(".")[0] for name in table.nested if field_name(name) in FLAG_FIELDS)
    scored = table.find(SCORED_OPTIONS) or next((name for name in flagged if _lists_records(sample, name)), None)
    if scored and label in (None, scored):
        return [scored]
    right = label or table.find(["correct_answer", "right_answer", *ANSWER_NAMES])
    wrong = [column for column in sample.content_columns() if is_wrong_answer(column) and column != right]
    for column in wrong:
        is_a_flag = set(map(loose_key, sample.filled[column])) <= {"0", "1", "true", "false"}
        is_an_unread_list = words_of(column)[-1].endswith("s") and not sample.is_structure(column)
        if is_a_flag or (is_an_unread_list and len(wrong) == 1):
            return []
    return [right, *wrong] if right and wrong and not _named_as_options(sample) else []


def _lists_records(sample: Sample, column: str) -> bool:
    return _lists_options(sample, column) and all(cell.startswith("[") for cell in sample.filled[column])


def _named_as_options(sample: Sample) -> str | None:
    """A column such as `options`, or a nested field such as `item.choices` that lists several."""
    names = set(map(name_key, OPTION_NAMES))
    nested = (column for column in sample.table.nested if name_key(field_name(column)) in names)
    lists = (_with_their_texts(sample, column) for column in nested if column not in ANSWER_NAMES)
    if named := sample.table.find(OPTION_NAMES):
        return _with_their_texts(sample, named)
    return next((column for column in lists if _lists_options(sample, column)), None)


def _lists_options(sample: Sample, column: str) -> bool:
    """Whether most cells list several texts. Bare letters are only keys, and a record's fields are no options."""

    def is_a_list(cell: str) -> bool:
        texts, keys, _ = options_in_cells([cell])
        is_a_record = cell.startswith("{") and any(len(key) > 3 for key in keys)
        are_keys = "".join(texts).upper() == LETTERS[: len(texts)]
        return len(texts) > 1 and all(texts) and not (is_a_record or are_keys)

    return share(sample.cells[column][:_ROWS_TO_PARSE], is_a_list) > 0.5


def _with_their_texts(sample: Sample, column: str) -> str:
    """The column, or else the field that holds the texts of its records, where that has an unusual name."""
    if _lists_options(sample, column):
        return column
    fields = [name for name in sample.cells if name.startswith(f"{column}.") and _lists_options(sample, name)]
    return max(fields, key=lambda name: len("".join(set(sample.filled[name]))), default=column)


def option_columns(sample: Sample, label: str | None) -> list[str]:
    """One column that lists the options, or a column for each, or none."""
    label = label or sample.table.find(ANSWER_NAMES) or _column_of_letters(sample)
    named = _named_as_options(sample)
    if named and named != label:
        are_words = label and share(sample.filled[label], lambda text: len(text) > 3) > 0.5
        if not are_words or sample.is_structure(named) or _lists_options(sample, named):
            return [named]  # else it has only the name, as an order's `options` do
    for stem, family in _numbered_families(sample).items():
        is_named_so = field_name(stem) in _OPTION_STEMS and not family[0].isdecimal()
        is_counted = not stem and columns_that_number_an_option(sample, family)
        if is_named_so or is_counted or columns_that_name_an_option(sample, family, by_text=True):
            return family
    if not label:
        return []
    labels = sample.cells[label]
    others = [column for column in sample.cells if not f"{label}.".startswith(f"{column}.")]
    lists = [[column] for column in others if sample.is_structure(column) and _lists_options(sample, column)]
    agreement = {column: sum(map(str.__eq__, sample.cells[column], labels)) / len(labels) for column in others}
    right_by_turns = [column for column in others if 0.05 < agreement[column] < NEARLY_ALL and sample.filled[column]]
    for columns in (*lists, right_by_turns):
        is_references = len(columns) == 1 and "answer" in columns[0].lower()
        if columns and not is_references and _names_an_option(labels, _options(sample, columns), by_text=True):
            return columns
    if sample.holds_letters(label) and not question_with_options(sample, label, others):
        return _lettered_list(sample, label, [column for (column,) in lists if not is_passage(field_name(column))])
    return []


def _column_of_letters(sample: Sample) -> str | None:
    columns = list(filter(sample.holds_letters, sample.content_columns()))
    return columns[0] if len(columns) == 1 else None


def _lettered_list(sample: Sample, label: str, columns: Sequence[str]) -> list[str]:
    """The list, under any name, that has an entry for each of the letters in `label`."""
    fitting = [column for column in columns if _names_an_option(sample.cells[label], _options(sample, [column]))]
    outermost = [column for column in fitting if column.rpartition(".")[0] not in fitting]
    if len(outermost) > 1:
        raise InputError(
            f"{sample.table.origin}: the letters in {label!r} could stand for the options in {listed(outermost)}. "
            "Name the column with --option."
        )
    return outermost


def question_with_options(sample: Sample, label: str, columns: Sequence[str]) -> str | None:
    """The column whose text lists lettered options, one of which the label names."""
    for column in columns:
        options = [split_question(text)[1] for text in sample.cells[column][:_ROWS_TO_PARSE]]
        if _names_an_option(sample.cells[label], options):
            return column
    return None


def first_option(sample: Sample, label: str, columns: Sequence[str]) -> int | None:
    """The number of the first option, where labels are options' numbers and nothing else explains them."""
    options = _options(sample, columns)
    numbers = [int(text) for text in sample.filled[label] if text.isdecimal()]
    if len(numbers) < NEARLY_ALL * len(sample.filled[label]) or _names_an_option(sample.cells[label], options):
        return None
    if 0 in numbers:
        return 0
    if max(numbers) >= max(len(each.texts) for each in options):
        return 1
    raise InputError(
        f"{sample.table.origin}: the numbers in {label!r} may count the options from 0 or from 1. "
        "Say which number is the first option's in `task.first_option`."
    )


def columns_that_name_an_option(sample: Sample, columns: Sequence[str], by_text: bool = False) -> list[str]:
    options = _options(sample, columns)
    others = [column for column in sample.content_columns() if not (column in columns or sample.is_structure(column))]
    others = [column for column in others if not column.startswith(tuple(f"{own}." for own in columns))]
    return [column for column in others if _names_an_option(sample.cells[column], options, by_text)]


def columns_that_number_an_option(sample: Sample, columns: Sequence[str]) -> list[str]:
    """Those whose values are exactly the options' numbers, from 0 or from 1."""
    most = max(len(each.texts) for each in _options(sample, columns))
    numberings = [{str(number) for number in range(first, first + most)} for first in (0, 1) if most]
    return [column for column, texts in sample.filled.items() if column not in columns and set(texts) in numberings]


def _numbered_families(sample: Sample) -> dict[str, list[str]]:
    """Columns that count up under one stem, such as `option_a` and `option_b`, or `sol1` and `sol2`."""
    members: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for column in sample.cells:
        key = name_key(column)
        if key and key[-1].isalnum():
            members[key[:-1]].append((key[-1], column))
    families = {}
    for stem, found in members.items():
        marks = sorted(mark for mark, _ in found)
        counts_up = all(ord(second) == ord(first) + 1 for first, second in pairwise(marks))
        if len(marks) > 1 and counts_up and marks[0] in "a01":
            families[stem] = [column for _, column in sorted(found)]
    return families


def _options(sample: Sample, columns: Sequence[str]) -> list[Options]:
    rows = zip(*(sample.cells[column][:_ROWS_TO_PARSE] for column in columns), strict=True)
    return [options_in_cells(cells) for cells in rows]


def _names_an_option(labels: Sequence[str], options: Sequence[Options], by_text: bool = False) -> bool:
    """Whether nearly every label is the text, letter or key of one of its own row's options."""
    fits = []
    for label, own in zip(labels, options, strict=False):
        names = own.texts if by_text else (*own.texts, *own.keys, *LETTERS[: len(own.texts)])
        are_votes = by_text and len(set(own.texts)) < len(own.texts)  # raters' labels repeat, and options do not
        if label:
            # Several letters fit too, so that reading the file refuses them.
            parts = list_in(label) or (re.findall("[A-Z]", label) if _SEVERAL_LETTERS.fullmatch(label) else [label])
            known = set(map(loose_key, names))
            is_named = loose_key(label) in known or {loose_key(str(part)) for part in parts} <= known
            fits.append(len(own.texts) > 1 and not are_votes and is_named)
    return bool(fits) and sum(fits) >= NEARLY_ALL * len(fits)
