"""A run's responses, graded and laid out for comparison."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from selfinstruct.analysis.grading import Graded, Grader
from selfinstruct.analysis.probabilities import label_bias
from selfinstruct.analysis.spread import Draws, Scores
from selfinstruct.analysis.voting import votes
from selfinstruct.core.rows import ItemRow, Place, Response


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
        self,
        responses: Sequence[Response],
        items: Sequence[ItemRow],
        seeds: Sequence[int],
        samples: Mapping[str, int],
        grader: Grader,
        calibrated: Collection[str] = (),
    ) -> None:
        """`samples` has the size of each condition's vote. In the `calibrated` ones, each draw loses its bias."""
        self.grader = grader
        self.rule = grader.rule
        self.item_rows = {item.id: row for row, item in enumerate(items)}
        self.seed_columns = {seed: column for column, seed in enumerate(seeds)}
        numbers: dict[str, int] = {}
        self.clusters = [numbers.setdefault(item.cluster, len(numbers)) for item in items]

        options = {item.id: item.options for item in items}
        by_prompt = defaultdict(list)
        for response in responses:
            if response.condition in calibrated:
                by_prompt[response.place, response.draw].append(response)
        biases = {prompt: label_bias(own) for prompt, own in by_prompt.items()}
        self.graded = [
            grader.graded(response, options[response.id], biases.get((response.place, response.draw)))
            for response in responses
        ]
        self.samples: dict[Place, list[Graded]] = defaultdict(list)
        for graded in self.graded:
            self.samples[graded.response.place].append(graded)
        # One for each item and seed: the response, or its samples' vote.
        self.answers: dict[Place, list[Graded]] = {}
        for place, own in self.samples.items():
            size = samples[place[1]]
            self.answers[place] = votes(own, size, grader) if size > 1 else own

    def tally(self, place: Place, share: float = 1.0) -> Tally:
        headline, other = np.full((2, len(self.item_rows), len(self.seed_columns)), np.nan)
        draws = np.zeros(headline.shape, dtype=np.int64)
        for answer in self.answers.get(place, ()):
            cell = self.item_rows[answer.response.id], self.seed_columns[answer.response.seed]
            draws[cell] = answer.response.draw
            headline[cell] = answer.grade.right
            other[cell] = answer.grade.right_last_word if self.rule == "stated" else answer.grade.right_stated
        return Tally(headline, other, draws, share)
