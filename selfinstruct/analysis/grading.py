"""Read each response's answer, and say whether it is right."""

from dataclasses import dataclass, replace
from functools import lru_cache

from selfinstruct.analysis.probabilities import ByLabel, Forecast, normalised
from selfinstruct.core.manifest import Rule
from selfinstruct.core.rows import Extraction, Response
from selfinstruct.core.types import Completion, FinishReason
from selfinstruct.tasks.base import Task


@dataclass(frozen=True, slots=True)
class Grade:
    """An extraction beside its gold label. `right` follows the headline rule."""

    label: str
    extraction: Extraction
    right: bool
    right_stated: bool
    right_last_word: bool

    @property
    def predicted(self) -> str | None:
        return self.extraction.predicted


@dataclass(frozen=True, slots=True)
class Vote:
    answer: str | None
    confidence: float
    tied: bool


@dataclass(frozen=True, slots=True)
class Graded:
    """A response with its grade. The outcome of a vote has the vote's grade, and its `samples`."""

    response: Response
    grade: Grade
    vote: Vote | None = None
    samples: tuple["Graded", ...] = ()


class Grader:
    """Grades under one headline rule. Without a task, as when it is not registered, stored answers are used."""

    def __init__(self, task: Task | None, rule: Rule) -> None:
        self.task = task
        self.rule = rule
        self._read = lru_cache(maxsize=10_000)(self._read_afresh)

    def extract(self, completion: Completion, options: tuple[str, ...], bias: ByLabel | None = None) -> Extraction:
        """A response's answer. Where it has labels' probabilities they decide, less its prompt's `bias`."""
        return _decided(self._read(completion.text, options, completion.finish_reason), completion, bias)

    def grade(self, extraction: Extraction, label: str) -> Grade:
        answers = (extraction.predicted, extraction.predicted_stated, extraction.predicted_last_word)
        right, right_stated, right_last_word = (self._is_right(answer, label) for answer in answers)
        return Grade(label, extraction, right, right_stated, right_last_word)

    def graded(self, response: Response, options: tuple[str, ...], bias: ByLabel | None = None) -> Graded:
        stored = response.extraction
        if self.task is None and stored:
            extraction = replace(stored, predicted=self._headline(stored.predicted_stated, stored.predicted_last_word))
        else:
            extraction = self.extract(response.completion, options, bias)
        return Graded(response, self.grade(extraction, response.label))

    def forecast(self, grade: Grade) -> Forecast | None:
        """What an answer's probabilities said, beside what was right."""
        probabilities = grade.extraction.probabilities
        if not probabilities:
            return None
        gold = sum(share for label, share in probabilities.items() if self._is_right(label, grade.label))
        return Forecast(max(probabilities.values()), grade.right, gold)

    def _read_afresh(self, text: str, options: tuple[str, ...], finish_reason: FinishReason) -> Extraction:
        assert self.task, "a response that was never stored comes with its task"
        prediction = self.task.read_response(text, options, finish_reason)
        answer = prediction.stated
        stated = answer.label if answer else None
        return Extraction(
            predicted=self._headline(stated, prediction.last_word),
            predicted_stated=stated,
            predicted_last_word=prediction.last_word,
            answer_span=(answer.start, answer.end) if answer else None,
            run_on_at=prediction.run_on_at,
        )

    def _headline(self, stated: str | None, last_word: str | None) -> str | None:
        return stated if self.rule == "stated" else last_word

    def _is_right(self, answer: str | None, label: str) -> bool:
        return self.task.is_right(answer, label) if self.task else answer == label


def _decided(read: Extraction, completion: Completion, bias: ByLabel | None) -> Extraction:
    """The likeliest label is the answer under both rules, since neither has anything left to read."""
    if not completion.log_probabilities:
        return read
    probabilities = normalised(completion.log_probabilities, bias or {})
    label = max(probabilities, key=probabilities.__getitem__)
    return Extraction(label, label, label, read.answer_span, read.run_on_at, probabilities[label], probabilities)
