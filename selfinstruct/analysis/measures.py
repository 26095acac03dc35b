"""What is measured of scored responses, and the groups of columns that the table has of it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.manifest import PrefixCosts, StoredModel
from selfinstruct.core.rows import DemoRow, ItemRow, RunRecord, grouped
from selfinstruct.core.types import Completion, Example, Response
from selfinstruct.experiment.model import Price
from selfinstruct.models.budget import cost

# A response's value. `Scoreboard.scores` lays any of them out for the paired interval.
Measure = Callable[[Response], float]

RECALL = "recall:"

_CALIBRATION_BINS = 10
_LEAST_LIKELY = 1e-15


def correct(response: Response) -> float:
    return response.score.correct


def length(response: Response) -> float:
    return len(response.completion.text)


def unanswered(response: Response) -> float:
    return response.score.predicted is None


def run_on(response: Response) -> float:
    return response.score.run_on_at is not None


def cut_off(response: Response) -> float:
    return response.completion.is_cut_off


def lost_to_cap(response: Response) -> float:
    """What more tokens might have added to its score. They do not help one that has run on."""
    return 1 - correct(response) if response.completion.needs_room and not run_on(response) else 0


# These are more or less, and not better or worse.
OF_TEXTS: dict[str, Measure] = {"length": length, "unanswered": unanswered, "run-on": run_on, "cut-off": cut_off}


def rests_on(measure: str, label: str) -> bool:
    """Whether items with this gold label count toward a measure. For a recall, only its class's do."""
    return not measure.startswith(RECALL) or measure == RECALL + label


def check_measure(measure: str, classes: Sequence[str], items: Iterable[Example | ItemRow], place: str) -> None:
    """Refuse a headline measure that these items cannot have."""
    if measure == "accuracy":
        return
    if measure != "macro-f1" and not measure.startswith(RECALL):
        known = ["accuracy", "macro-f1", f"{RECALL}CLASS"]
        raise InputError(f"{place}: there is no measure {measure!r}. {suggest(measure, known)}")
    if not classes:
        raise InputError(f"{place}: {measure} needs classes, and this task has none. Use accuracy.")
    name = measure.removeprefix(RECALL)
    if name != measure and name not in classes:
        raise InputError(f"{place}: there is no class {name!r}. {suggest(name, classes)}")
    if name != measure and all(item.label != name for item in items):
        raise InputError(f"{place}: no test item has the class {name!r}, so it has no recall.")


@dataclass(frozen=True, slots=True)
class Recall:
    """Of the `responses` to items of the class `label`, so many are `right`."""

    target: str
    condition: str
    label: str
    right: float
    responses: int
    recall: float


def recalls(answers: Sequence[Response]) -> list[Recall]:
    rows = []
    for label, own in sorted(grouped(answers, lambda answer: answer.label).items()):
        right = sum(map(correct, own))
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


def answer_measures(answers: Sequence[Response], has_classes: bool, seeds: int = 1) -> AnswerMeasures:
    """How often the answers are right, where an unanswered response is wrong. Counts are means over seeds."""
    scores = [answer.score for answer in answers]
    gold = Counter(answer.label for answer in answers)
    by_class = recalls(answers) if has_classes else []
    given = Counter(score.predicted for score in scores if score.predicted is not None)
    f1 = [2 * row.right / (row.responses + given[row.label]) for row in by_class]
    commonest = given.most_common(None if has_classes else 3)  # open-ended answers are too many to list
    return AnswerMeasures(
        accuracy=mean(map(correct, answers)),
        accuracy_stated=mean(score.correct_stated for score in scores),
        accuracy_last_word=mean(score.correct_last_word for score in scores),
        accuracy_answered=_share(sum(map(correct, answers)), given.total()),
        majority_baseline=_share(max(gold.values(), default=0), len(answers)),
        macro_f1=mean(f1),
        unanswered=_share(sum(map(unanswered, answers)), seeds),
        unanswered_last_word=_share(sum(score.predicted_last_word is None for score in scores), seeds),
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
        length=mean(map(length, responses)),
        length_tokens=mean(response.completion.completion_tokens for response in responses),
        run_on=_share(sum(map(run_on, responses)), passes),
        cut_off=_share(sum(map(cut_off, responses)), passes),
        cut_off_reasoning=_share(endings["reasoning_length"], passes),
        refused=_share(endings["refusal"], passes),
        invalid_json=_share(sum(response.score.invalid_json for response in responses), passes),
    )


@dataclass(frozen=True, slots=True)
class Costs:
    """Each is None where the backend gave no counts or times, or the model has no price."""

    prompt_tokens: float | None
    cost_per_1000: float | None
    latency_p50: float | None
    latency_p95: float | None


def costs_of(responses: Sequence[Response], samples: int, target: StoredModel) -> Costs:
    """A vote pays for all its `samples`."""
    completions = [response.completion for response in responses]
    price = Price.model_validate(target.price) if target.price else None
    one_request = mean(price_of(completion, price, target.batch) for completion in completions)
    seconds = [completion.seconds for completion in completions if completion.seconds is not None]
    return Costs(
        prompt_tokens=mean(completion.prompt_tokens for completion in completions),
        cost_per_1000=None if one_request is None else 1000 * samples * one_request,
        latency_p50=float(np.percentile(seconds, 50)) if seconds else None,
        latency_p95=float(np.percentile(seconds, 95)) if seconds else None,
    )


def price_of(completion: Completion, price: Price | None, batch: bool) -> float | None:
    sent = completion.prompt_tokens
    generated = completion.completion_tokens
    if not price or sent is None or generated is None:
        return None
    return cost(price, batch, sent, generated, completion.cached_tokens or 0, completion.cache_write_tokens or 0)


@dataclass(frozen=True, slots=True)
class VoteMeasures:
    accuracy_one_sample: float | None
    confidence: float | None
    confidence_right: float | None
    confidence_wrong: float | None
    tied: float | None


def vote_measures(votes: Sequence[Response], samples: Sequence[Response]) -> VoteMeasures:
    scores = [vote.score for vote in votes]
    return VoteMeasures(
        accuracy_one_sample=mean(correct(sample) for sample in samples if sample.vote),
        confidence=mean(score.confidence for score in scores),
        confidence_right=mean(score.confidence for score in scores if score.correct == 1),
        confidence_wrong=mean(score.confidence for score in scores if score.correct < 1),
        tied=mean(score.tied for score in scores),
    )


@dataclass(frozen=True, slots=True)
class ProbabilityMeasures:
    mean_confidence: float
    log_loss: float
    calibration_error: float


def probability_measures(answers: Sequence[Response]) -> ProbabilityMeasures | None:
    """Log-loss is in nats. Calibration error is the mean gap between confidence and accuracy, in ten equal bins."""
    scores = [answer.score for answer in answers if answer.score.probabilities]
    if not scores:
        return None
    confidences = [score.confidence or 0 for score in scores]
    gaps: dict[int, float] = defaultdict(float)
    for confidence, score in zip(confidences, scores, strict=True):
        gaps[min(int(confidence * _CALIBRATION_BINS), _CALIBRATION_BINS - 1)] += confidence - score.correct
    return ProbabilityMeasures(
        mean_confidence=sum(confidences) / len(scores),
        log_loss=sum(-math.log(max(score.gold_probability, _LEAST_LIKELY)) for score in scores) / len(scores),
        calibration_error=sum(map(abs, gaps.values())) / len(scores),
    )


@dataclass(frozen=True, slots=True)
class CompressionMeasures:
    prefix_tokens: float
    compression: float | None
    cache_bytes: float
    agreement: float | None
    seconds_per_item: float | None


def compression_measures(
    costs: PrefixCosts, answers: Sequence[Response], full: Sequence[Response]
) -> CompressionMeasures:
    """What a prefix costs, and how often its `answers` agree with those to the `full` prompt."""
    expected = {(each.seed, each.id): each.score.predicted for each in full}
    given = {(each.seed, each.id): each.score.predicted for each in answers}
    return CompressionMeasures(
        prefix_tokens=costs.kept_tokens,
        compression=costs.prefix_tokens / costs.kept_tokens if costs.kept_tokens else None,
        cache_bytes=costs.cache_bytes,
        agreement=mean(given[key] == expected[key] for key in given.keys() & expected.keys()),
        seconds_per_item=costs.seconds / costs.timed if costs.timed else None,
    )


@dataclass(frozen=True, slots=True)
class JudgedMeasures:
    with_rationale: float | None
    masked: float | None
    masked_moved: float | None
    masked_dummy: float | None
    quality: float | None
    quality_moved: float | None
    quality_dummy: float | None
    demo_masked: float | None
    demo_quality: float | None


def judged_measures(record: RunRecord, responses: Sequence[Response], demos: Sequence[DemoRow]) -> JudgedMeasures:
    answered = list(filter(None, map(record.judgement, responses)))
    shown = list(filter(None, map(record.judgement, demos)))
    return JudgedMeasures(
        with_rationale=mean(row.masked is not None for row in answered),
        masked=mean(row.masked for row in answered),
        masked_moved=mean(row.masked_moved for row in answered),
        masked_dummy=mean(row.masked_dummy for row in answered),
        quality=mean(row.quality for row in answered),
        quality_moved=mean(row.quality_moved for row in answered),
        quality_dummy=mean(row.quality_dummy for row in answered),
        demo_masked=mean(row.masked for row in shown),
        demo_quality=mean(row.quality for row in shown),
    )


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of those values that are known."""
    known = [value for value in values if value is not None]
    return _share(sum(known), len(known))


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
