"""Scored responses, laid out by item and seed for comparison."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from selfinstruct.analysis.measures import Measure, correct
from selfinstruct.analysis.spread import Draws, Scores
from selfinstruct.core.manifest import Rule
from selfinstruct.core.rows import ItemRow
from selfinstruct.core.types import Example, Place, Response


@dataclass(frozen=True)
class Tally:
    """Which answers of one target and condition are right: under the headline rule, and under the other."""

    headline: Scores
    other: Scores
    draws: Draws
    share: float = 1.0  # of the error, at the look that it has reached

    @classmethod
    def mean(cls, tallies: Sequence["Tally"]) -> "Tally":
        """Several of one run as one, on the answers that all of them have."""
        headline = np.mean([tally.headline for tally in tallies], axis=0)
        other = np.mean([tally.other for tally in tallies], axis=0)
        return cls(headline, other, tallies[0].draws, min(tally.share for tally in tallies))

    @property
    def is_crossed(self) -> bool:
        """Whether all the answers of a seed share one draw."""
        answered = ~np.isnan(self.headline)
        return len(np.unique(self.draws[answered])) == int(answered.any(axis=0).sum())

    def only(self, rows: Sequence[int]) -> "Tally":
        """The tally as if no other items had been answered."""
        kept = np.full((len(self.headline), 1), np.nan)
        kept[rows] = 1
        return Tally(self.headline * kept, self.other * kept, self.draws, self.share)

    def part(self, rows: Sequence[int], columns: Sequence[int]) -> "Tally":
        """The tally of these items and seeds, in this order."""
        cells = np.ix_(rows, columns)
        return Tally(self.headline[cells], self.other[cells], self.draws[cells], self.share)


class Scoreboard:
    def __init__(
        self, responses: Sequence[Response], items: Sequence[Example | ItemRow], seeds: Sequence[int], rule: Rule
    ) -> None:
        self.rule = rule
        self.item_rows = {item.id: row for row, item in enumerate(items)}
        self.seed_columns = {seed: column for column, seed in enumerate(seeds)}
        numbers: dict[str, int] = {}
        self.clusters = [numbers.setdefault(item.cluster, len(numbers)) for item in items]
        self.samples: dict[Place, list[Response]] = defaultdict(list)
        for response in responses:
            self.samples[response.place].append(response)
        self.answers = {place: _answers(own) for place, own in self.samples.items()}

    def scores(self, place: Place, measure: Measure) -> Scores:
        """A measure's value for each item and seed, with NaN where there is no answer."""
        scores = np.full((len(self.item_rows), len(self.seed_columns)), np.nan)
        for answer in self.answers.get(place, ()):
            scores[self.item_rows[answer.id], self.seed_columns[answer.seed]] = measure(answer)
        return scores

    def tally(self, place: Place, share: float = 1.0) -> Tally:
        def correct_by_other_rule(answer: Response) -> float:
            return answer.score.correct_last_word if self.rule == "stated" else answer.score.correct_stated

        draws = np.nan_to_num(self.scores(place, lambda answer: answer.draw)).astype(np.int64)
        return Tally(self.scores(place, correct), self.scores(place, correct_by_other_rule), draws, share)


def _answers(responses: list[Response]) -> list[Response]:
    """One for each item and seed. A vote is the first sample with the winning answer, under the vote's score."""
    if responses[0].sample is None:
        return responses
    winners: dict[tuple[int, str], Response] = {}
    for response in responses:
        if response.vote and response.score.predicted == response.vote.predicted:
            winners.setdefault((response.seed, response.id), replace(response, score=response.vote))
    return list(winners.values())
