"""Scored responses, laid out by item and seed for comparison."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from selfinstruct.analysis.comparisons import Tally
from selfinstruct.analysis.intervals import Scores
from selfinstruct.analysis.looks import Look
from selfinstruct.analysis.macro_f1 import NO_CLASS, Classes
from selfinstruct.analysis.measures import OF_TEXTS, RECALL, Measure, correct, lost_to_cap, mean, rests_on, unanswered
from selfinstruct.core.manifest import Rule
from selfinstruct.core.rows import ItemRow
from selfinstruct.core.types import Example, Place, Response


class Scoreboard:
    def __init__(
        self, responses: Sequence[Response], items: Sequence[Example | ItemRow], seeds: Sequence[int], rule: Rule
    ) -> None:
        self.rule = rule
        self.labels = [item.label for item in items]
        self.item_rows = {item.id: row for row, item in enumerate(items)}
        self.seed_columns = {seed: column for column, seed in enumerate(seeds)}
        numbers: dict[str, int] = {}
        self.clusters = [numbers.setdefault(item.cluster, len(numbers)) for item in items]
        self.samples: dict[Place, list[Response]] = defaultdict(list)
        for response in responses:
            self.samples[response.place].append(response)
        self.answers = {place: _answers(own) for place, own in self.samples.items()}

    def scores(self, responses: Sequence[Response], measure: Measure) -> Scores:
        """A measure's mean for each item and seed, with NaN where there is no response."""
        totals, counts = np.zeros((2, len(self.item_rows), len(self.seed_columns)))
        cells = [self.item_rows[each.id] for each in responses], [self.seed_columns[each.seed] for each in responses]
        if responses:
            np.add.at(totals, cells, [float(measure(response)) for response in responses])
            np.add.at(counts, cells, 1)
        return totals / np.where(counts, counts, np.nan)

    def tally(self, place: Place, look: Look, measure: str = "accuracy") -> Tally:
        answers = self.answers.get(place, [])
        samples = self.samples.get(place, [])
        draws = np.nan_to_num(self.scores(samples, lambda sample: sample.draw)).astype(np.int64)
        if measure in OF_TEXTS:  # of every sample, though only its vote can leave an item unanswered
            scores = self.scores(answers if measure == "unanswered" else samples, OF_TEXTS[measure])
            return Tally(scores, scores, draws, look)
        tally = Tally(
            self.scores(answers, correct),
            self.scores(answers, lambda answer: self._by_other_rule(answer)[1]),
            draws,
            look,
            cut_off=np.nan_to_num(self.scores(answers, lost_to_cap)),
            answered=1 - (mean(map(unanswered, answers)) or 0) if answers else 0,
        )
        if measure.startswith(RECALL):
            return tally.only([row for row, label in enumerate(self.labels) if rests_on(measure, label)])
        return tally.as_macro_f1(self._classes(answers)) if measure == "macro-f1" else tally

    def _by_other_rule(self, answer: Response) -> tuple[str | None, float]:
        score = answer.score
        if self.rule == "stated":
            return score.predicted_last_word, score.correct_last_word
        return score.predicted_stated, score.correct_stated

    def _classes(self, answers: Sequence[Response]) -> Classes:
        numbers: dict[str | None, int] = {label: number for number, label in enumerate(dict.fromkeys(self.labels))}
        classes = np.full((len(self.item_rows), len(self.seed_columns), 4), NO_CLASS)
        for answer in answers:
            gold = answer.label
            other, is_other_right = self._by_other_rule(answer)
            given = gold if answer.score.correct == 1 else answer.score.predicted
            named = gold, given, gold if is_other_right == 1 else other, gold if lost_to_cap(answer) else given
            cell = self.item_rows[answer.id], self.seed_columns[answer.seed]
            classes[cell] = [numbers.get(label, NO_CLASS) for label in named]
        return classes


def _answers(responses: list[Response]) -> list[Response]:
    """One for each item and seed. A vote is the first sample with the winning answer, under the vote's score."""
    if responses[0].sample is None:
        return responses
    winners: dict[tuple[int, str], Response] = {}
    for response in responses:
        if response.vote and response.score.predicted == response.vote.predicted:
            winners.setdefault((response.seed, response.id), replace(response, score=response.vote))
    return list(winners.values())
