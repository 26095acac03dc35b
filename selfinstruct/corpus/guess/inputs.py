"""Which columns the model reads, and which others it may need."""

from collections.abc import Mapping, Sequence

from selfinstruct.core.errors import InputError, listed
from selfinstruct.corpus.guess.sample import Sample, share
from selfinstruct.corpus.leakage import HOLDS_THE_ANSWER, STATES_THE_ANSWER
from selfinstruct.corpus.names import (
    is_instruction,
    is_main_text,
    is_object,
    is_passage,
    is_question,
    is_relation,
    rationale_rank,
    words_of,
)
from selfinstruct.corpus.tables.nested import list_in, readable
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks.answers.numbers import parse_number

_FEWEST_WORDS_IN_A_CLAUSE = 4  # a category has fewer


def instruction_column(sample: Sample, columns: Sequence[str]) -> str | None:
    """An instruction or a system message that is the same in every row."""
    named = [column for column in columns if is_instruction(column) and sample.filled[column]]
    return next(filter(sample.is_constant, named), None)


def readable_columns(sample: Sample, free: Sequence[str], may_assume: bool) -> list[str]:
    """Those of the `free` columns that hold text to read."""
    plain = [column for column in free if _is_text(sample, column)]
    named = [column for column in plain if is_question(column) or is_passage(column) or column in sample.chats]
    chosen = [column for column in plain if column in named or sample.is_prose(column)]
    if not chosen and may_assume:
        chosen = [column for column in free if not sample.is_structure(column)][:1]
    if all(map(sample.is_constant, chosen)) and not (chosen and may_assume):
        raise InputError(
            f"{sample.table.origin}: no column looks like an item's text. Name the columns that the model reads with "
            f"--input. Choose from: {listed(sample.cells, 30)}."
        )
    return chosen


def _is_text(sample: Sample, column: str) -> bool:
    """Whether a column is text, and not ids or JSON. Of lists only passages count, as others may hold many items."""
    if sample.is_structure(column):
        return is_passage(column) and share(sample.filled[column], lambda cell: readable(cell) != cell) > 0.8
    return not sample.holds_codes(column)


def input_columns(sample: Sample, columns: Sequence[str]) -> list[str]:
    """The columns without repeats. Beside a question, only those named as its passage are taken, and come first."""
    columns = [column for column in columns if not _repeats_another(sample, column, columns)]
    questions = [column for column in columns if is_question(column) or column in sample.chats]
    if not questions:
        return columns
    others = [column for column in columns if column not in questions]
    questions = [column for column in questions if len(words_of(column)) == 1] or questions  # not `old_question` too
    return [column for column in others if is_main_text(column) or is_instruction(column)] + questions


def doubtful_columns(sample: Sample, task: TaskSpec, unused: Sequence[str], leaks: Mapping[str, str]) -> list[str]:
    """Those of the `unused` columns that may be part of the question."""
    label = task.label or ""
    shown = [*(task.inputs or ()), *(task.options or ())]
    if label == "__expected":  # in promptfoo, every other column is a variable of the prompt
        return list(unused)
    conflicts = _conflicts(sample, shown, label)
    has_question = any(map(is_question, shown))
    lacks_an_object = len(shown) == 1 and any(map(is_relation, [label, *set(sample.filled[label])]))

    def is_doubtful(column: str) -> bool:
        texts = sample.filled[column]
        if _repeats_another(sample, column, [*shown, column]):
            return False
        if rationale_rank(column) is not None:
            # `facts` may be premises, and where the answers are classes, a solution may be what is judged.
            has_classes = task.kind == "classification" and not task.options
            is_judged = has_classes and "solution" in words_of(column) and leaks.get(column) != STATES_THE_ANSWER
            return is_object(column) or is_judged
        is_a_list = share(texts, list_in) > 0.5
        if column in leaks:  # a passage rightly holds the answer to a question about it
            return has_question and leaks[column] == HOLDS_THE_ANSWER and (is_a_list or sample.is_long(column))
        if conflicts > len(sample.rows) / 10 and _conflicts(sample, [*shown, column], label) <= conflicts / 2:
            return True
        is_varied = len(set(texts)) > len(sample.rows) / 3 and not sample.holds_codes(column)
        has_letters = share(texts, lambda text: any(map(str.isalpha, text))) > 0.5
        if is_object(column) or is_passage(column) or is_question(column):
            return True
        if lacks_an_object and has_letters and column != "split":
            return True
        if not has_letters:
            return is_varied and (is_a_list or (task.kind == "math" and share(texts, parse_number) > 0.5))
        return is_varied or sample.is_prose(column) or sample.usual_words(column) >= _FEWEST_WORDS_IN_A_CLAUSE

    return list(filter(is_doubtful, unused))


def _conflicts(sample: Sample, columns: Sequence[str], label: str) -> int:
    """How often rows that are the same in these columns have different labels."""
    items = list(zip(*(sample.cells[column] for column in columns), strict=True))
    return len(set(zip(items, sample.cells[label], strict=True))) - len(set(items))


def _repeats_another(sample: Sample, column: str, columns: Sequence[str]) -> bool:
    """Whether each of its cells is equal to an earlier column's, or the start or the end of a longer one."""
    own = sample.cells[column]
    may_be_part = sample.is_prose(column) and not is_object(column)
    for other in columns:
        cells = sample.cells[other]
        if cells == own:
            if columns.index(other) < columns.index(column):
                return True
        elif may_be_part and (all(map(str.startswith, cells, own)) or all(map(str.endswith, cells, own))):
            return True
    return False
