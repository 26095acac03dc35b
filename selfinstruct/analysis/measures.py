"""Plain counts and shares of one set of graded responses."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from selfinstruct.analysis.grading import Grade
from selfinstruct.core.types import Completion


@dataclass(frozen=True, slots=True)
class AnswerMeasures:
    accuracy: float | None
    accuracy_stated: float | None
    accuracy_last_word: float | None
    accuracy_answered: float | None
    majority_baseline: float | None
    macro_f1: float | None
    unanswered: float | None
    unanswered_last_word: float | None
    recall: dict[str, float]
    predicted_share: dict[str, float]  # among answers


@dataclass(frozen=True, slots=True)
class TextMeasures:
    length: float | None
    length_tokens: float | None
    run_on: float | None
    cut_off: float | None
    cut_off_reasoning: float | None
    refused: float | None


def answer_measures(grades: Sequence[Grade], has_classes: bool, seeds: int = 1) -> AnswerMeasures:
    """How often the answers are right, where an unanswered response is wrong. Counts are means over seeds."""
    gold = Counter(grade.label for grade in grades)
    hits = Counter(grade.label for grade in grades if grade.right)
    answers = Counter(grade.predicted for grade in grades if grade.predicted is not None)
    f1 = [2 * hits[label] / (gold[label] + answers[label]) for label in gold]
    commonest = answers.most_common(None if has_classes else 3)  # open-ended answers are too many to list
    return AnswerMeasures(
        accuracy=_share(hits.total(), len(grades)),
        accuracy_stated=mean(grade.right_stated for grade in grades),
        accuracy_last_word=mean(grade.right_last_word for grade in grades),
        accuracy_answered=_share(hits.total(), answers.total()),
        majority_baseline=_share(max(gold.values(), default=0), len(grades)),
        macro_f1=mean(f1) if has_classes else None,
        unanswered=_share(len(grades) - answers.total(), seeds),
        unanswered_last_word=_share(sum(grade.extraction.predicted_last_word is None for grade in grades), seeds),
        recall={label: hits[label] / gold[label] for label in sorted(gold)} if has_classes else {},
        predicted_share={label: count / answers.total() for label, count in commonest},
    )


def text_measures(completions: Sequence[Completion], grades: Sequence[Grade], passes: int = 1) -> TextMeasures:
    """How long the responses are, and how they end. Counts are means over the passes: seeds × samples."""
    endings = Counter(completion.finish_reason for completion in completions)
    return TextMeasures(
        length=mean(len(completion.text) for completion in completions),
        length_tokens=mean(completion.completion_tokens for completion in completions),
        run_on=_share(sum(grade.extraction.run_on_at is not None for grade in grades), passes),
        cut_off=_share(endings["length"] + endings["reasoning_length"], passes),
        cut_off_reasoning=_share(endings["reasoning_length"], passes),
        refused=_share(endings["refusal"], passes),
    )


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of those values that are known."""
    known = [value for value in values if value is not None]
    return _share(sum(known), len(known))


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
