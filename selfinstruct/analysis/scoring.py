"""From responses to scores: read each answer, calibrate, hold the votes, and say what is right."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Real
from statistics import fmean
from typing import Self

import numpy as np

from selfinstruct.core.errors import InputError
from selfinstruct.core.manifest import Manifest, Rule
from selfinstruct.core.rows import ItemRow
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Completion, Example, Place, Prefix, Response, Score
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks import TASKS, make_task
from selfinstruct.tasks.answers.run_ons import instructions_of, may_hold_examples
from selfinstruct.tasks.answers.spans import only_closes_thinking
from selfinstruct.tasks.base import Context, Task

ByLabel = Mapping[str, float]

FEWEST_TO_CALIBRATE = 4  # the mean of fewer items says more of them than of their prompt
_READ_BY = {"samples", "decide", "answer_field", "response_format"}  # the keys of a condition that scoring depends on


def task_of(manifest: Manifest) -> Task | None:
    """The run's task, if this program has registered its kind."""
    spec = TaskSpec.model_validate(manifest.task)
    return make_task(spec) if spec.kind in TASKS else None


class Scorer:
    """Scores under one headline rule. Without a task, as when it is not registered, stored answers are used."""

    def __init__(self, task: Task | None, rule: Rule, conditions: Mapping[str, Condition] | None = None) -> None:
        self.task = task
        self.rule = rule
        self.conditions = defaultdict(Condition, conditions or {})
        self._opens_thinking: set[str] = set()  # the targets whose server's template does
        self._read = lru_cache(maxsize=10_000)(task.read_response) if task else None

    @classmethod
    def of(cls, manifest: Manifest, rule: Rule | None = None) -> Self:
        stored = manifest.settings.conditions
        conditions = {name: Condition.model_validate(own.model_dump(include=_READ_BY)) for name, own in stored.items()}
        return cls(task_of(manifest), rule or manifest.experiment.scoring, conditions)

    def scored(
        self, responses: Sequence[Response], items: Iterable[Example | ItemRow], prefixes: Mapping[str, Prefix]
    ) -> list[Response]:
        """The responses, in their order, each with its `score` and any `vote`."""
        by_id = {item.id: item for item in items}
        biases = self.biases(responses)
        for response in responses:
            self.observe(response.target, response.completion)
        scored = []
        for response in responses:
            score = response.score
            if self.task:
                bias = biases.get((*response.place, response.draw))
                prefix = prefixes[response.prefix]
                score = self.read(response.completion, by_id[response.id], bias, response.place, prefix)
            scored.append(replace(response, score=self.marked(score, response.label)))
        return self._with_votes(scored)

    def observe(self, target: str, completion: Completion) -> None:
        """Learn whether a target thinks without opening a tag. Then a response that never closes one is thinking."""
        if only_closes_thinking(completion.text):
            self._opens_thinking.add(target)

    def read(
        self, completion: Completion, item: Example | ItemRow, bias: ByLabel | None, place: Place, prefix: Prefix
    ) -> Score:
        """A completion's answer. Where it has labels' probabilities they decide, less its prompt's `bias`."""
        assert self.task, "a response that was never stored comes with its task"
        assert self._read
        target, condition = place
        # Without the item's inputs, equal responses are read once.
        inputs = tuple(item.inputs.values()) if may_hold_examples(completion.text) else ()
        context = Context(
            self.conditions[condition].json_field(self.task.spec),
            instructions_of(prefix),
            inputs,
            target in self._opens_thinking,
        )
        score = self._read(completion.text, item.options, completion.finish_reason, context)
        if not completion.log_probabilities:
            return replace(score, predicted=self._headline(score))
        probabilities = _softmax(completion.log_probabilities, bias or {})
        label = max(probabilities, key=probabilities.__getitem__)  # under both rules, as neither has text to read
        decided = replace(score, predicted=label, predicted_stated=label, predicted_last_word=label)
        return replace(decided, confidence=probabilities[label], probabilities=probabilities)

    def marked(self, score: Score, label: str) -> Score:
        """The score, held against the gold label."""
        probabilities = score.probabilities or {}
        answers = dict.fromkeys((score.predicted_stated, score.predicted_last_word, *probabilities))
        credit = {answer: self._credit(answer, label, score) for answer in answers}
        stated = credit[score.predicted_stated]
        last_word = credit[score.predicted_last_word]
        return replace(
            score,
            predicted=self._headline(score),
            correct=stated if self.rule == "stated" else last_word,
            correct_stated=stated,
            correct_last_word=last_word,
            gold_probability=sum(share * credit[answer] for answer, share in probabilities.items()),
            credit={answer: own for answer, own in credit.items() if answer and own != (answer == label)} or None,
        )

    def vote(self, scores: Sequence[Score]) -> Score:
        """Self-consistency: one answer from an item's samples. Each rule holds its own vote."""
        stated = self._ballots([score.predicted_stated for score in scores])
        last_word = self._ballots([score.predicted_last_word for score in scores])
        ballots = stated if self.rule == "stated" else last_word
        counts = list(ballots.values())
        winner = next(iter(ballots), None)
        return replace(
            next(score for score in scores if score.predicted == winner),
            predicted_stated=next(iter(stated), None),
            predicted_last_word=next(iter(last_word), None),
            confidence=max(counts, default=0) / len(scores),
            credit={answer: own for score in scores for answer, own in (score.credit or {}).items()},
            tied=len(counts) > 1 and counts[0] == counts[1],
        )

    def biases(self, responses: Iterable[Response]) -> dict[tuple[str, str, int], dict[str, float]]:
        """How much each calibrated prompt favours each label, by target, condition and draw.

        This is batch calibration (Zhou et al. 2023). Each item is centred first, as items may differ in their options.
        """
        centred: dict[tuple[str, str, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for response in responses:
            if self.conditions[response.condition].decide == "calibrated":
                scores = response.completion.log_probabilities or {}
                centre = fmean(scores.values() or [0])
                for label, score in scores.items():
                    centred[*response.place, response.draw][label].append(score - centre)
        return {
            prompt: {label: fmean(values) for label, values in own.items() if len(values) >= FEWEST_TO_CALIBRATE}
            for prompt, own in centred.items()
        }

    def _with_votes(self, responses: list[Response]) -> list[Response]:
        """An item has a vote once it has all its samples."""
        by_item = defaultdict(list)
        for row, response in enumerate(responses):
            if response.sample is not None:
                by_item[response.place, response.seed, response.id].append(row)
        for rows in by_item.values():
            samples = sorted((responses[row] for row in rows), key=lambda response: response.sample or 0)
            if len(samples) == self.conditions[samples[0].condition].samples:
                vote = self.marked(self.vote([sample.score for sample in samples]), samples[0].label)
                for row in rows:
                    responses[row] = replace(responses[row], vote=vote)
        return responses

    def _ballots(self, answers: Sequence[str | None]) -> dict[str, int]:
        """Each answer's votes, most first. Equal values count together, and a tie goes to the earliest."""
        ballots: dict[str, int] = {}
        for answer in answers:
            if answer is not None:
                equals = (other for other in ballots if self.task and self.task.same_answer(other, answer))
                first = answer if answer in ballots else next(equals, answer)
                ballots[first] = ballots.get(first, 0) + 1
        return dict(sorted(ballots.items(), key=lambda ballot: -ballot[1]))

    def _headline(self, score: Score) -> str | None:
        return score.predicted_stated if self.rule == "stated" else score.predicted_last_word

    def _credit(self, answer: str | None, label: str, stored: Score) -> float:
        """What an answer scores. A truth value stays one, so that a column of them can select rows."""
        if answer is None:
            return False
        if not self.task:
            return (stored.credit or {}).get(answer, answer == label)
        credit = self.task.is_right(answer, label)
        if isinstance(credit, bool | np.bool_):
            return bool(credit)
        if not (isinstance(credit, Real) and 0 <= float(credit) <= 1):
            raise InputError(
                f"{type(self.task).__name__}.is_right gave {credit!r} for the answer {shortened(answer)!r} and the "
                f"label {shortened(label)!r}. It must give True, False or a number from 0 to 1."
            )
        return float(credit)


def _softmax(log_probabilities: ByLabel, bias: ByLabel) -> dict[str, float]:
    adjusted = {label: score - bias.get(label, 0) for label, score in log_probabilities.items()}
    highest = max(adjusted.values())
    weights = {label: math.exp(score - highest) for label, score in adjusted.items()}
    total = sum(weights.values())
    return {label: weight / total for label, weight in weights.items()}
