"""Self-consistency: one answer from the several samples of an item."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from selfinstruct.analysis.grading import Graded, Grader, Vote
from selfinstruct.analysis.measures import mean


@dataclass(frozen=True, slots=True)
class VoteMeasures:
    accuracy_one_sample: float | None
    confidence: float | None
    confidence_right: float | None
    confidence_wrong: float | None
    tied: float | None


def majority(answers: Sequence[str | None]) -> Vote:
    """The most frequent answer. Unanswered samples abstain, and a tie goes to the earliest."""
    tally = Counter(answer for answer in answers if answer is not None).most_common()
    if not tally:
        return Vote(None, confidence=0.0, tied=False)
    winner, count = tally[0]
    tied = len(tally) > 1 and tally[1][1] == count
    return Vote(winner, count / len(answers), tied)


def votes(samples: Sequence[Graded], size: int, grader: Grader) -> list[Graded]:
    """The outcome for each item and seed that has all its samples."""
    by_item: dict[tuple[int, str], list[Graded]] = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.response.sample or 0):
        by_item[sample.response.seed, sample.response.id].append(sample)
    return [_outcome(own, grader) for own in by_item.values() if len(own) == size]


def _outcome(samples: list[Graded], grader: Grader) -> Graded:
    """Each rule holds its own vote. The first sample with the winning answer speaks for all."""
    extractions = [sample.grade.extraction for sample in samples]
    vote = majority([each.predicted for each in extractions])
    spokesman = next(sample for sample in samples if sample.grade.predicted == vote.answer)
    extraction = replace(
        spokesman.grade.extraction,
        predicted_stated=majority([each.predicted_stated for each in extractions]).answer,
        predicted_last_word=majority([each.predicted_last_word for each in extractions]).answer,
    )
    return Graded(spokesman.response, grader.grade(extraction, spokesman.grade.label), vote, tuple(samples))


def vote_measures(outcomes: Sequence[Graded]) -> VoteMeasures:
    held = [(outcome.vote, outcome.grade.right) for outcome in outcomes if outcome.vote]
    return VoteMeasures(
        accuracy_one_sample=mean(sample.grade.right for outcome in outcomes for sample in outcome.samples),
        confidence=mean(vote.confidence for vote, _ in held),
        confidence_right=mean(vote.confidence for vote, right in held if right),
        confidence_wrong=mean(vote.confidence for vote, right in held if not right),
        tied=mean(vote.tied for vote, _ in held),
    )
