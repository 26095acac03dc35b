"""Scored responses, laid out by item and seed for comparison."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from selfinstruct.analysis.comparisons import Tally
from selfinstruct.analysis.intervals import Scores
from selfinstruct.analysis.looks import Look
from selfinstruct.analysis.measures import Measure, correct, lost_to_cap, mean, unanswered
from selfinstruct.core.manifest import Rule
from selfinstruct.core.rows import ItemRow
from selfinstruct.core.types import Example, Place, Response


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

    def tally(self, place: Place, look: Look) -> Tally:
        def correct_by_other_rule(answer: Response) -> float:
            return answer.score.correct_last_word if self.rule == "stated" else answer.score.correct_stated

        draws = np.nan_to_num(self.scores(place, lambda answer: answer.draw)).astype(np.int64)
        return Tally(
            self.scores(place, correct),
            self.scores(place, correct_by_other_rule),
            draws,
            look,
            cut_off=np.nan_to_num(self.scores(place, lost_to_cap)),
            answered=1 - (mean(map(unanswered, self.answers.get(place, ()))) or 0),
        )


def _answers(responses: list[Response]) -> list[Response]:
    """One for each item and seed. A vote is the first sample with the winning answer, under the vote's score."""
    if responses[0].sample is None:
        return responses
    winners: dict[tuple[int, str], Response] = {}
    for response in responses:
        if response.vote and response.score.predicted == response.vote.predicted:
            winners.setdefault((response.seed, response.id), replace(response, score=response.vote))
    return list(winners.values())
