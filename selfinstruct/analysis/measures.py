"""What is measured of one condition's trials, as the groups of columns that its row in the table has."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from selfinstruct.analysis.plan import PrefixCosts
from selfinstruct.analysis.scoring import CORRECT, OF_TEXTS, mean
from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Demonstration, Example, Reading, Response, Trial
from selfinstruct.models.token_limits import may_finish

RECALL = "recall:"

_BUILT_IN = {CORRECT, "stated", "last-word", *OF_TEXTS}
_CALIBRATION_BINS = 10
_LEAST_LIKELY = 1e-15


def is_accuracy(measure: str) -> bool:
    """Whether a measure is made of right and wrong answers. Any other is the mean of the score of that name."""
    return measure in ("accuracy", "macro-f1") or measure.startswith(RECALL)


def further_scores(trials: Iterable[Trial]) -> list[str]:
    """The names of the scores that came from outside, as from a judge."""
    return list({name: None for trial in trials for name in trial.scores if name not in _BUILT_IN})


def rests_on(measure: str, label: str) -> bool:
    """Whether items with this gold label count toward a measure. For a recall, only its class's do."""
    return not measure.startswith(RECALL) or measure == RECALL + label


def check_measure(
    measure: str, classes: Sequence[str], items: Iterable[Example], place: str, scores: Collection[str] = ()
) -> None:
    """Refuse a headline measure that these items cannot have. `scores` names any further ones that they have."""
    if measure == "accuracy" or measure in scores:
        return
    if not is_accuracy(measure):
        known = ["accuracy", "macro-f1", f"{RECALL}CLASS", *scores]
        raise InputError(f"{place}: there is no measure {measure!r}. {suggest(measure, known)}")
    if not classes:
        raise InputError(f"{place}: {measure} needs classes, and this task has none. Use accuracy.")
    name = measure.removeprefix(RECALL)
    if name != measure and name not in classes:
        raise InputError(f"{place}: there is no class {name!r}. {suggest(name, classes)}")
    if name != measure and all(item.label != name for item in items):
        raise InputError(f"{place}: no test item has the class {name!r}, so it has no recall.")


def lost_to_cap(trial: Trial) -> float:
    """What a higher token limit might have added to its score. It does not help a response that has run on."""
    if not trial.scores["cut-off"]:
        return 0
    response = trial.response
    is_unfinished = may_finish(response.completion) and response.reading.run_on_at is None
    return 1 - trial.scores[CORRECT] if is_unfinished else 0


@dataclass(frozen=True, slots=True)
class Recall:
    """Of the `responses` to items of the class `label`, so many are `right`."""

    target: str
    condition: str
    label: str
    right: float
    responses: int
    recall: float


def recalls(trials: Sequence[Trial]) -> list[Recall]:
    rows = []
    for label, own in sorted(grouped(trials, lambda trial: trial.item.label).items()):
        right = sum(trial.scores[CORRECT] for trial in own)
        rows.append(Recall(*own[0].place, label, right, len(own), right / len(own)))
    return rows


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


def answer_measures(trials: Sequence[Trial], has_classes: bool, seeds: int = 1) -> AnswerMeasures:
    """How often the answers are right, where an unanswered response is wrong. Counts are means over seeds."""
    scores = [trial.scores for trial in trials]
    gold = Counter(trial.item.label for trial in trials)
    by_class = recalls(trials) if has_classes else []
    given = Counter(trial.predicted for trial in trials if trial.predicted is not None and not trial.response.grades)
    f1 = [2 * row.right / (row.responses + given[row.label]) for row in by_class]
    commonest = given.most_common(None if has_classes else 3)  # open-ended answers are too many to list
    return AnswerMeasures(
        accuracy=mean(own[CORRECT] for own in scores),
        accuracy_stated=mean(own.get("stated", own[CORRECT]) for own in scores),
        accuracy_last_word=mean(own.get("last-word", own[CORRECT]) for own in scores),
        accuracy_answered=mean(own[CORRECT] for own in scores if not own["unanswered"]),
        majority_baseline=_share(max(gold.values(), default=0), len(trials)),
        macro_f1=mean(f1),
        unanswered=_share(sum(own["unanswered"] for own in scores), seeds),
        unanswered_last_word=_share(sum(answer.predicted_last_word is None for answer in _answers(trials)), seeds),
        recall={row.label: row.recall for row in by_class},
        predicted_share={label: count / given.total() for label, count in commonest},
    )


@dataclass(frozen=True, slots=True)
class TextMeasures:
    length: float | None
    length_tokens: float | None
    run_on: float | None
    cut_off: float | None
    cut_off_reasoning: float | None
    refused: float | None
    invalid_json: float | None


def text_measures(responses: Sequence[Response], passes: int = 1) -> TextMeasures:
    """How long the responses are, and how they end. Counts are means over the passes: seeds × samples."""
    endings = Counter(response.completion.finish_reason for response in responses)
    return TextMeasures(
        length=mean(len(response.completion.text) for response in responses),
        length_tokens=mean(response.completion.completion_tokens for response in responses),
        run_on=_share(sum(response.reading.run_on_at is not None for response in responses), passes),
        cut_off=_share(sum(response.completion.is_cut_off for response in responses), passes),
        cut_off_reasoning=_share(endings["reasoning_length"], passes),
        refused=_share(endings["refusal"], passes),
        invalid_json=_share(sum(response.reading.invalid_json for response in responses), passes),
    )


@dataclass(frozen=True, slots=True)
class Costs:
    """Each is None where the backend gave no counts or times, or the model has no price."""

    prompt_tokens: float | None
    cost_per_1000: float | None
    latency_p50: float | None
    latency_p95: float | None


def costs_of(trials: Sequence[Trial]) -> Costs:
    completions = [response.completion for trial in trials for response in trial.responses]
    one_item = mean(trial.cost for trial in trials)
    seconds = [completion.seconds for completion in completions if completion.seconds is not None]
    return Costs(
        prompt_tokens=mean(completion.prompt_tokens for completion in completions),
        cost_per_1000=None if one_item is None else 1000 * one_item,
        latency_p50=float(np.percentile(seconds, 50)) if seconds else None,
        latency_p95=float(np.percentile(seconds, 95)) if seconds else None,
    )


@dataclass(frozen=True, slots=True)
class VoteMeasures:
    accuracy_one_sample: float | None
    confidence: float | None
    confidence_right: float | None
    confidence_wrong: float | None
    tied: float | None


def vote_measures(trials: Sequence[Trial]) -> VoteMeasures:
    samples = [(response.reading, trial.item.label) for trial in trials for response in trial.responses]
    right = [trial for trial in trials if trial.scores[CORRECT] == 1]
    wrong = [trial for trial in trials if trial.scores[CORRECT] < 1]
    return VoteMeasures(
        accuracy_one_sample=mean(reading.score(reading.predicted, label) for reading, label in samples),
        confidence=mean(vote.confidence for vote in _answers(trials)),
        confidence_right=mean(vote.confidence for vote in _answers(right)),
        confidence_wrong=mean(vote.confidence for vote in _answers(wrong)),
        tied=mean(vote.tied for vote in _answers(trials)),
    )


@dataclass(frozen=True, slots=True)
class ProbabilityMeasures:
    mean_confidence: float
    log_loss: float
    calibration_error: float


def probability_measures(trials: Sequence[Trial]) -> ProbabilityMeasures | None:
    """Log-loss is in nats. Calibration error is the mean gap between confidence and accuracy, in ten equal bins."""
    confidences = []
    losses = []
    gaps: dict[int, float] = defaultdict(float)
    for trial in trials:
        answer = trial.answer
        if not (answer and answer.probabilities):
            continue
        confidence = answer.confidence or 0
        of_gold = sum(share * answer.score(label, trial.item.label) for label, share in answer.probabilities.items())
        confidences.append(confidence)
        losses.append(-math.log(max(of_gold, _LEAST_LIKELY)))
        gaps[min(int(confidence * _CALIBRATION_BINS), _CALIBRATION_BINS - 1)] += confidence - trial.scores[CORRECT]
    count = len(losses)
    if not count:
        return None
    return ProbabilityMeasures(sum(confidences) / count, sum(losses) / count, sum(map(abs, gaps.values())) / count)


@dataclass(frozen=True, slots=True)
class CompressionMeasures:
    prefix_tokens: float
    compression: float | None
    cache_bytes: float
    agreement: float | None
    seconds_per_item: float | None


def compression_measures(costs: PrefixCosts, trials: Sequence[Trial], full: Sequence[Trial]) -> CompressionMeasures:
    """What a prefix costs, and how often its answers agree with those to the `full` prompt."""
    expected = {(each.seed, each.item.id): each.predicted for each in full}
    given = {(each.seed, each.item.id): each.predicted for each in trials}
    return CompressionMeasures(
        prefix_tokens=costs.kept_tokens,
        compression=costs.prefix_tokens / costs.kept_tokens if costs.kept_tokens else None,
        cache_bytes=costs.cache_bytes,
        agreement=mean(given[key] == expected[key] for key in given.keys() & expected.keys()),
        seconds_per_item=costs.seconds / costs.timed if costs.timed else None,
    )


def given_scores(trials: Sequence[Trial]) -> dict[str, float | None]:
    """The mean of each score that came from outside: over the responses, and as `demo_NAME` over the demonstrations."""
    responses = [response.scores for trial in trials for response in trial.responses if response.scores]
    demos = [demo.scores for demo in shown_demos(trials) if demo.scores]
    means = {}
    for lead, rows in (("", responses), ("demo_", demos)):
        for name in {name: None for row in rows for name in row if name != CORRECT}:
            means[lead + name] = mean(row.get(name) for row in rows)
    return means


def shown_demos(trials: Iterable[Trial]) -> list[Demonstration]:
    """The demonstrations of each prompt once. The trials of a draw share one list of them."""
    prompts = {id(trial.demos): trial.demos for trial in trials}
    return [demo for demos in prompts.values() for demo in demos]


def _answers(trials: Iterable[Trial]) -> list[Reading]:
    return [trial.answer for trial in trials if trial.answer]


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
