"""Trials laid out by item and seed, so that conditions can be compared on the same items."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from selfinstruct.analysis.comparisons import Tally
from selfinstruct.analysis.intervals import Scores
from selfinstruct.analysis.looks import Look
from selfinstruct.analysis.macro_f1 import NO_CLASS, Classes
from selfinstruct.analysis.measures import RECALL, is_accuracy, lost_to_cap, rests_on
from selfinstruct.analysis.recommendation import Expense
from selfinstruct.analysis.scoring import CORRECT, mean, other_rule
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Example, Place, Response, Rule, Trial
from selfinstruct.models.backend import prefix_characters


class _Grid(NamedTuple):
    """What all measures of one target and condition share."""

    trials: Sequence[Trial]
    cells: tuple[NDArray[np.int64], NDArray[np.int64]]  # each trial's row and column
    draws: NDArray[np.int64]
    is_drawn: bool


class Scoreboard:
    def __init__(
        self, trials: Sequence[Trial], items: Sequence[Example], seeds: Sequence[int], rule: Rule, repeats: bool = False
    ) -> None:
        """With `repeats`, a seed only numbers an item's responses, and ties none of them to another condition's."""
        self.repeats = repeats and len(seeds) > 1
        self.other_rule = other_rule(rule)
        self.labels = [item.label for item in items]
        self.item_rows = {item.id: row for row, item in enumerate(items)}
        self.seed_columns = {seed: column for column, seed in enumerate(seeds)}
        numbers: dict[str, int] = {}
        self.clusters = [numbers.setdefault(item.cluster, len(numbers)) for item in items]
        # Those whose responses have all arrived, by target and condition.
        self.scored = dict(grouped((trial for trial in trials if trial.answer), lambda trial: trial.place))
        self._grids: dict[Place, _Grid] = {}

    def tally(self, place: Place, look: Look, measure: str = "accuracy") -> Tally:
        """`measure` is accuracy, macro-f1, recall:CLASS or the name of a score."""
        if place not in self._grids:
            self._grids[place] = self._grid(place)
        trials, cells, draws, is_drawn = self._grids[place]

        def laid_out(value: Callable[[Trial], float]) -> Scores:
            """A row for each item and a column for each seed, with NaN where there is no value."""
            values = np.full((len(self.item_rows), len(self.seed_columns)), np.nan)
            values[cells] = [value(trial) for trial in trials]
            return values

        if not is_accuracy(measure):
            scores = laid_out(lambda trial: trial.scores.get(measure, np.nan))
            return Tally(scores, scores, draws, look, is_drawn=is_drawn)
        tally = Tally(
            laid_out(lambda trial: trial.scores[CORRECT]),
            laid_out(self._by_other_rule),
            draws,
            look,
            cut_off=np.nan_to_num(laid_out(lost_to_cap)),
            answered=mean(1 - trial.scores["unanswered"] for trial in trials) or 0,
            class_count=len(set(self.labels)),
            is_drawn=is_drawn,
        )
        if measure.startswith(RECALL):
            return tally.only([row for row, label in enumerate(self.labels) if rests_on(measure, label)])
        return tally.as_macro_f1(self._classes(self._grids[place])) if measure == "macro-f1" else tally

    def _grid(self, place: Place) -> _Grid:
        trials = self.scored.get(place, [])
        trials = self._in_every_column(trials) if self.repeats else trials
        rows = np.array([self.item_rows[trial.item.id] for trial in trials], dtype=np.int64)
        columns = np.array([self.seed_columns[trial.seed] for trial in trials], dtype=np.int64)
        draws = np.zeros((len(self.item_rows), len(self.seed_columns)), dtype=np.int64)
        draws[rows, columns] = [trial.draw for trial in trials]
        return _Grid(trials, (rows, columns), draws, _is_drawn(trials))

    def _in_every_column(self, trials: Sequence[Trial]) -> list[Trial]:
        """An item with fewer repeats fills the columns with them in turn, so that all of the other side's count."""
        filled = []
        for own in grouped(trials, lambda trial: trial.item.id).values():
            turns = zip(self.seed_columns, itertools.cycle(own))
            filled += [trial if trial.seed == seed else structs.replace(trial, seed=seed) for seed, trial in turns]
        return filled

    def expense(self, place: Place) -> Expense:
        trials = self.scored.get(place, [])

        def per_item(size: Callable[[Response], int | None]) -> float | None:
            sizes = [size(response) for trial in trials for response in trial.responses]
            return None if not sizes or None in sizes else sum(filter(None, sizes)) / len(trials)

        return Expense(place[0], per_item(_characters), per_item(_tokens), mean(trial.cost for trial in trials))

    def _by_other_rule(self, trial: Trial) -> float:
        return trial.scores.get(self.other_rule, trial.scores[CORRECT])

    def _classes(self, grid: _Grid) -> Classes:
        numbers: dict[str | None, int] = {label: number for number, label in enumerate(dict.fromkeys(self.labels))}
        classes = np.full((len(self.item_rows), len(self.seed_columns), 4), NO_CLASS)
        given_classes = []
        for trial in grid.trials:
            assert trial.answer
            gold = trial.item.label
            given = gold if trial.scores[CORRECT] == 1 else trial.predicted
            other = gold if self._by_other_rule(trial) == 1 else trial.answer.under(self.other_rule)
            named = gold, given, other, gold if lost_to_cap(trial) else given
            given_classes += [numbers.get(label, NO_CLASS) for label in named]
        classes[grid.cells] = np.reshape(given_classes, (-1, 4))
        return classes


def _is_drawn(trials: Sequence[Trial]) -> bool:
    """Whether each draw has demonstrations of its own, which its items share. Fixed and retrieved ones are not."""
    by_draw = {trial.draw: trial.demos for trial in trials}
    if any(trial.demos is not by_draw[trial.draw] and trial.demos != by_draw[trial.draw] for trial in trials):
        return False
    return len(by_draw) < 2 or any(demos != trials[0].demos for demos in by_draw.values())


def _characters(response: Response) -> int | None:
    prompt = response.prompt
    completion = response.completion
    written = len(completion.text) + len(completion.reasoning or "")
    return prefix_characters(prompt.prefix) + len(prompt.suffix) + written if prompt else None


def _tokens(response: Response) -> int | None:
    read, written = response.completion.prompt_tokens, response.completion.completion_tokens
    return None if read is None or written is None else read + written
