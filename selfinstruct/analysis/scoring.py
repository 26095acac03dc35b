"""Give each trial its named scores: whether its answer is right, and how long its responses are and how they end."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real

import numpy as np
from msgspec import structs

from selfinstruct.core.errors import InputError
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Reading, Rule, Trial
from selfinstruct.tasks.base import Task

CORRECT = "correct"

# A condition has more or less of these, which is not better or worse.
OF_TEXTS = ("length", "unanswered", "run-on", "cut-off")


def scored(trials: Iterable[Trial], task: Task | None, rule: Rule) -> list[Trial]:
    """The trials with their `scores`. Without a task, as when it is not registered, the stored credit holds."""
    if task:
        trials = (_only_if_graded(trial) if task.spec.rubric else _with_credit(trial, task) for trial in trials)
    return [_scored(trial, rule) for trial in trials]


def other_rule(rule: Rule) -> Rule:
    """The rule that is not the headline's. It is also the name of the score that it gives."""
    return "last-word" if rule == "stated" else "stated"


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of those values that are known."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _scored(trial: Trial, rule: Rule) -> Trial:
    answer = trial.answer
    if not answer:
        return trial
    responses = trial.responses
    length = run_on = cut_off = 0
    for response in responses:
        length += len(response.completion.text)
        run_on += response.reading.run_on_at is not None
        cut_off += response.completion.is_cut_off
    count = len(responses)
    scores = {"length": length / count, "run-on": run_on / count, "cut-off": cut_off / count}
    for name in {name: None for response in responses for name in response.scores}:
        if (given := mean(response.scores.get(name) for response in responses)) is not None:
            scores[name] = given
    if CORRECT in scores:  # another tool has scored it, so no answer had to be read
        scores["unanswered"] = False
    else:
        scores[CORRECT] = answer.score(answer.predicted, trial.item.label)
        scores[other_rule(rule)] = answer.score(answer.under(other_rule(rule)), trial.item.label)
        scores["unanswered"] = answer.predicted is None
    return structs.replace(trial, scores=scores)


def _only_if_graded(trial: Trial) -> Trial:
    """An answer without a grade is neither right nor wrong, so it stands in no denominator."""
    is_waiting = trial.predicted is not None and CORRECT not in trial.response.scores
    return structs.replace(trial, answer=None) if is_waiting else trial


def _with_credit(trial: Trial, task: Task) -> Trial:
    """The trial with the task's own score for each answer, wherever that is not `answer == label`."""
    label = trial.item.label
    readings = [response.reading for response in trial.responses]
    if trial.answer and trial.answer is not readings[0]:
        readings.append(trial.answer)
    had_credit = any(reading.credit for reading in readings)  # as an earlier label may have given
    if type(task).is_right is Task.is_right and not had_credit:
        return trial
    answers = {answer: None for reading in readings for answer in _answers_in(reading)}
    credit = {answer: own for answer in answers if (own := _credit(answer, label, task)) != (answer == label)}
    if not (credit or had_credit):
        return trial

    def credited(reading: Reading) -> Reading:
        own = {answer: credit[answer] for answer in _answers_in(reading) if answer in credit}
        return replace(reading, credit=own or None)

    responses = [structs.replace(response, reading=credited(response.reading)) for response in trial.responses]
    return structs.replace(trial, responses=responses, answer=trial.answer and credited(trial.answer))


def _answers_in(reading: Reading) -> list[str]:
    answers = [reading.predicted_stated, reading.predicted_last_word, *(reading.probabilities or ())]
    return [answer for answer in answers if answer is not None]


def _credit(answer: str, label: str, task: Task) -> float:
    """What an answer scores. A truth value stays one, so that a column of them can select rows."""
    credit = task.is_right(answer, label)
    if isinstance(credit, (bool, np.bool_)):
        return bool(credit)
    if not (isinstance(credit, Real) and 0 <= float(credit) <= 1):
        raise InputError(
            f"{type(task).__name__}.is_right gave {credit!r} for the answer {shortened(answer)!r} and the "
            f"label {shortened(label)!r}. It must give True, False or a number from 0 to 1."
        )
    return float(credit)
