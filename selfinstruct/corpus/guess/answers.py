"""Which column holds the right answers."""

from collections.abc import Collection, Sequence

from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.text import name_key
from selfinstruct.corpus.classes import MAX_INFERRED_LABELS
from selfinstruct.corpus.guess.choices import columns_that_name_an_option, columns_that_number_an_option
from selfinstruct.corpus.guess.sample import NEARLY_ALL, Sample, share
from selfinstruct.corpus.names import ANSWER_NAMES, CLASS_NAMES, rationale_rank, words_of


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
