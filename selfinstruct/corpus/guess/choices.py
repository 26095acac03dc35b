"""Where a table keeps its options, if it is multiple choice."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from selfinstruct.core.errors import InputError
from selfinstruct.core.text import name_key
from selfinstruct.corpus.classes import loose_key
from selfinstruct.corpus.guess.sample import NEARLY_ALL, Sample
from selfinstruct.corpus.names import ANSWER_NAMES, OPTION_NAMES
from selfinstruct.corpus.options import Options, options_in_cells, split_question
from selfinstruct.tasks.choice import LETTERS

_ROWS_TO_PARSE = 200
_OPTION_STEMS = ("", "option", "opt", "op", "choice", "answer", "ans", "ending", "sol", "alternative")


def option_columns(sample: Sample) -> list[str]:
    """One column that lists the options, or a column for each, or none."""
    named = sample.table.find(OPTION_NAMES)
    if named:
        return [named]
    for stem, family in _numbered_families(sample).items():
        if stem in _OPTION_STEMS or columns_that_name_an_option(sample, family, by_text=True):
            return family
    for column in sample.content_columns():
        if sample.is_structure(column) and "answer" not in column.lower():
            named_by = columns_that_name_an_option(sample, [column], by_text=True)
            if sample.table.find(ANSWER_NAMES) in named_by:
                return [column]
    return []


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
        "Write letters there, or name a column of letters with --label."
    )


def columns_that_name_an_option(sample: Sample, columns: Sequence[str], by_text: bool = False) -> list[str]:
    options = _options(sample, columns)
    others = [column for column in sample.content_columns() if column not in columns]
    others = [column for column in others if column.rpartition(".")[0] not in columns]
    return [column for column in others if _names_an_option(sample.cells[column], options, by_text)]


def columns_that_number_an_option(sample: Sample, columns: Sequence[str]) -> list[str]:
    """Those whose values are exactly the options' numbers, from 0 or from 1."""
    most = max(len(each.texts) for each in _options(sample, columns))
    numberings = [{str(number) for number in range(first, first + most)} for first in (0, 1)]
    return [column for column, texts in sample.filled.items() if column not in columns and set(texts) in numberings]


def _numbered_families(sample: Sample) -> dict[str, list[str]]:
    """Columns that count up under one stem, such as `option_a` and `option_b`, or `sol1` and `sol2`."""
    members: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for column in filter(None, sample.table.columns):
        key = name_key(column)
        if key and key[-1].isalnum():
            members[key[:-1]].append((key[-1], column))
    families = {}
    for stem, found in members.items():
        marks = sorted(mark for mark, _ in found)
        counts_up = all(ord(second) == ord(first) + 1 for first, second in pairwise(marks))
        if len(marks) > 1 and counts_up and marks[0] in ("a01" if stem else "a"):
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
            fits.append(len(own.texts) > 1 and not are_votes and loose_key(label) in map(loose_key, names))
    return bool(fits) and sum(fits) >= NEARLY_ALL * len(fits)
