"""Read the answers out of a program's responses: from their text or their probabilities, and by vote."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

from msgspec import structs

from selfinstruct.core.types import NO_ANSWER, Completion, Example, Prefix, Reading, Response, Rule, Trial
from selfinstruct.experiment.condition import Condition
from selfinstruct.prompting.fitting import Fit
from selfinstruct.prompting.layout import Layout, Phrasing
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.tasks.answers.run_ons import instructions_of, may_hold_examples
from selfinstruct.tasks.answers.spans import after_thinking, only_closes_thinking
from selfinstruct.tasks.base import Context, Task

ByLabel = Mapping[str, float]
Memo = dict[object, Reading]  # so that equal responses are read once

# Characters after an answer. With fewer, a response may have been about to correct it, or be checking it by sums.
_SHORTEST_RUN_ON = 200
_LONGEST_CHECK = 4000
_SENTENCE_END = re.compile(r"[^\w\n]*(?:\n|[.!]\W|。)")

FEWEST_TO_CALIBRATE = 4  # the mean of fewer items says more about them than about their prompt


@dataclass(frozen=True)
class Reader:
    """How one prompt's responses are read. Without a `task`, a response keeps the reading that it was stored with."""

    task: Task | None
    rule: Rule = "stated"
    answer_field: str | None = None  # responses are JSON, with the answer in this field
    samples: int = 1  # the responses in a vote
    bias: ByLabel | None = None  # how much the prompt favours each label, once it is calibrated
    needs_calibration: bool = False
    fit: Fit | None = None  # learned on development rows, for `decide: fitted`
    opens_thinking: bool = False  # the server's template opens a thinking block, so responses only close it

    @classmethod
    def of(cls, condition: Condition, task: Task | None, rule: Rule) -> "Reader":
        answer_field = condition.json_field(task.spec) if task else None
        return cls(task, rule, answer_field, condition.samples, needs_calibration=condition.decide == "calibrated")

    def read(self, completion: Completion, item: Example, prefix: Prefix | None, memo: Memo | None = None) -> Reading:
        """A completion's answer. Where it has the labels' probabilities, the likeliest label is the answer."""
        assert self.task, "only stored responses are read without a task"
        inputs = tuple(item.inputs.values()) if may_hold_examples(completion.text) else ()
        instructions = instructions_of(prefix or _usual_prefix(self.task))
        context = Context(self.answer_field, instructions, inputs, self.opens_thinking)
        arguments = completion.text, item.options, completion.finish_reason, context
        memo = {} if memo is None else memo
        if arguments not in memo:
            memo[arguments] = self.task.read_response(*arguments)
        if not completion.log_probabilities:
            return self._under_rule(memo[arguments])
        scores = self.fit.applied(completion.log_probabilities) if self.fit else completion.log_probabilities
        probabilities = _softmax(scores, self.bias or {})
        label = max(probabilities, key=probabilities.__getitem__)  # under both rules, as neither has text to read
        decided = replace(memo[arguments], predicted=label, predicted_stated=label, predicted_last_word=label)
        return replace(decided, confidence=probabilities[label], probabilities=probabilities)

    def has_answered(self, item: Example, prefix: Prefix | None, completion: Completion) -> bool:
        """Whether a cut-off response had answered: it began another example, or stated its answer well earlier."""
        assert self.task
        text = completion.text
        reading = self.read(replace(completion, log_probabilities=None), item, prefix)
        if reading.run_on_at is not None:
            return True
        if reading.predicted_stated is None or not reading.answer_span:
            return False
        start, end = reading.answer_span
        rest = text[end:]
        ends_sentence = bool(_SENTENCE_END.match(rest))
        is_working = not ends_sentence or ("=" in rest and len(rest) < _LONGEST_CHECK)
        if len(rest) < _SHORTEST_RUN_ON or (self.task.has_working and is_working and not self.answer_field):
            return False
        thought, _ = after_thinking(text)
        opens_alone = ends_sentence and not re.search(r"\w", text[thought:start])
        stated = self.task.stated(text[thought:], item.options, explicit_only=True)
        return bool(self.answer_field or opens_alone or (stated and stated.label == reading.predicted_stated))

    def answered(self, trial: Trial, memo: Memo) -> Trial:
        """The trial with each response read, and with its answer if all of its responses have arrived."""
        responses = [self._with_reading(each, trial.item, memo) for each in trial.responses]
        answer = None
        if len(responses) == self.samples:
            answer = self.vote([each.reading for each in responses]) if self.samples > 1 else responses[0].reading
        return structs.replace(trial, responses=responses, answer=answer)

    def vote(self, readings: Sequence[Reading]) -> Reading:
        """Self-consistency: one answer from an item's samples. Each rule holds its own vote."""
        stated = self._ballots([reading.predicted_stated for reading in readings])
        last_word = self._ballots([reading.predicted_last_word for reading in readings])
        ballots = stated if self.rule == "stated" else last_word
        counts = list(ballots.values())
        winner = next(iter(ballots), None)
        return replace(
            next(reading for reading in readings if reading.predicted == winner),
            predicted_stated=next(iter(stated), None),
            predicted_last_word=next(iter(last_word), None),
            confidence=max(counts, default=0) / len(readings),
            credit={answer: own for reading in readings for answer, own in (reading.credit or {}).items()},
            tied=len(counts) > 1 and counts[0] == counts[1],
        )

    def calibrated(self, trials: Iterable[Trial]) -> "Reader":
        """The reader with its prompt's `bias`, learned from these trials by batch calibration (Zhou et al. 2023)."""
        if not self.needs_calibration:
            return self
        centred = defaultdict(list)
        for trial in trials:
            for response in trial.responses:
                scores = response.completion.log_probabilities or {}
                centre = fmean(scores.values() or [0])  # items may differ in their options
                for label, score in scores.items():
                    centred[label].append(score - centre)
        bias = {label: fmean(values) for label, values in centred.items() if len(values) >= FEWEST_TO_CALIBRATE}
        return replace(self, bias=bias, needs_calibration=False)

    def _with_reading(self, response: Response, item: Example, memo: Memo) -> Response:
        """A response that was read before keeps its answer, unless that depends on the other responses."""
        completion = response.completion
        depends_on_others = completion.log_probabilities or (self.opens_thinking and completion.finish_reason != "stop")
        if self.task and (response.reading is NO_ANSWER or depends_on_others):
            reading = self.read(completion, item, response.prompt.prefix if response.prompt else None, memo)
        else:
            reading = self._under_rule(response.reading)
        return response if reading is response.reading else structs.replace(response, reading=reading)

    def _under_rule(self, reading: Reading) -> Reading:
        predicted = reading.under(self.rule)
        return reading if predicted == reading.predicted else replace(reading, predicted=predicted)

    def _ballots(self, answers: Sequence[str | None]) -> dict[str, int]:
        """Each answer's votes, most first. Equal values count together, and a tie goes to the earliest."""
        ballots: dict[str, int] = {}
        for answer in answers:
            if answer is not None:
                equals = (other for other in ballots if self.task and self.task.same_answer(other, answer))
                first = answer if answer in ballots else next(equals, answer)
                ballots[first] = ballots.get(first, 0) + 1
        return dict(sorted(ballots.items(), key=lambda ballot: -ballot[1]))


def read_trials(groups: Iterable[tuple[Reader, Sequence[Trial]]], thinking: set[str]) -> list[list[Trial]]:
    """Read each group of trials that share a prompt. `thinking` is what `thinking_targets` gives."""
    memo: Memo = {}
    answered = []
    for reader, trials in groups:
        reader = reader.calibrated(trials)
        if trials and trials[0].target in thinking:
            reader = replace(reader, opens_thinking=True)
        answered.append([reader.answered(trial, memo) for trial in trials])
    return answered


def thinking_targets(trials: Iterable[Trial]) -> set[str]:
    """The targets that think without opening a tag. A response of theirs that never closes one is still thinking."""
    return {trial.target for trial in trials for each in trial.responses if only_closes_thinking(each.completion.text)}


@lru_cache(maxsize=8)
def _usual_prefix(task: Task) -> Prefix:
    """Stands in for a prompt that is not known, since a run-on may type the task's instruction again."""
    return Layout(PromptTemplate(task), "chat").prefix(Phrasing(), ())


def _softmax(log_probabilities: ByLabel, bias: ByLabel) -> dict[str, float]:
    adjusted = {label: score - bias.get(label, 0) for label, score in log_probabilities.items()}
    highest = max(adjusted.values())
    weights = {label: math.exp(score - highest) for label, score in adjusted.items()}
    total = sum(weights.values())
    return {label: weight / total for label, weight in weights.items()}
