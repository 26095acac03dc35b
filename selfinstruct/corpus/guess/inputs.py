"""Which columns the model should read, and which is a rationale."""

from collections.abc import Collection, Mapping, Sequence

from selfinstruct.core.errors import InputError, listed
from selfinstruct.corpus.giveaways import STATES_THE_ANSWER
from selfinstruct.corpus.guess.sample import Sample, share
from selfinstruct.corpus.names import is_main_text, is_passage, is_question, rationale_rank

_FEWEST_WORDS_IN_A_PASSAGE = 12


def readable_columns(sample: Sample, free: Collection[str]) -> list[str]:
    """Those of the `free` columns that hold text to read."""
    plain = [column for column in free if not sample.is_structure(column) or is_passage(column)]
    chosen = [column for column in plain if is_question(column) or sample.is_prose(column)]
    if not chosen and len(plain) == 1:
        chosen = plain
    if not chosen:
        columns = listed(sample.cells)
        raise InputError(f"{sample.table.origin}: no column looks like text. Name one of {columns} with --input.")
    return chosen


def needed_inputs(sample: Sample, columns: Sequence[str], label: str) -> list[str]:
    """The columns without repeats. Beside a question only its passage is needed, and it comes first."""
    columns = [column for column in columns if not _repeats_another(sample, column, columns)]
    questions = [column for column in columns if is_question(column)]
    if not questions:
        return columns
    passages = [column for column in columns if column not in questions and _is_passage_for(sample, column, label)]
    return passages + questions


def rationale_column(sample: Sample, giveaways: Mapping[str, str], free: Collection[str]) -> str | None:
    """The column that is most surely a rationale, by its name or by stating the answer."""
    written = [column for column in free if sample.usual_words(column) >= 3]
    ranks = {column: rank for column in written if (rank := rationale_rank(column)) is not None}
    if ranks:
        return min(ranks, key=ranks.__getitem__)
    stating = [column for column, how in giveaways.items() if how == STATES_THE_ANSWER and column in written]
    return max(stating, key=sample.usual_words, default=None)


def _is_passage_for(sample: Sample, column: str, label: str) -> bool:
    """Whole sentences that stand before the answer. What follows the answer was likely written after it."""
    if is_main_text(column):
        return True
    order = list(sample.cells)
    question = next(filter(is_question, order))
    follows_the_answer = order.index(question) < order.index(label) < order.index(column)
    ends_as_a_sentence = share(sample.filled[column], lambda text: text[-1] in '.?!"”。') > 0.5
    is_long = sample.usual_words(column) >= _FEWEST_WORDS_IN_A_PASSAGE
    return not follows_the_answer and (ends_as_a_sentence or is_long)


def _repeats_another(sample: Sample, column: str, columns: Sequence[str]) -> bool:
    """Whether each of its cells is part of a longer column's, or equal to an earlier one's."""
    own = sample.cells[column]
    for other in columns:
        cells = sample.cells[other]
        is_first_copy = cells == own and columns.index(column) <= columns.index(other)
        if not is_first_copy and all(part in whole for part, whole in zip(own, cells, strict=True)):
            return True
    return False
