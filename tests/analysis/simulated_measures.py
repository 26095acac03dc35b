"""Simulated pairs of conditions for the measures beside accuracy, with the clusters and draws of `simulation`."""

import numpy as np

from selfinstruct.analysis.comparisons import Difference, Tally
from selfinstruct.analysis.intervals import ALPHA
from tests.analysis.simulation import Run

POPULATION = 200_000


def classified(classes):
    """The first class is the commonest, and the better condition gives it for half of its wrong answers."""

    def sides(rng, run):
        shares = 1 / np.arange(1, classes + 1) ** 0.7
        gold = rng.choice(classes, size=run.draws.shape, p=shares / shares.sum())
        for right, bias in zip(run.scores, (0, 0.5), strict=True):
            wrong = np.where(rng.random(gold.shape) < bias, 0, rng.integers(classes, size=gold.shape))
            given = np.where(right == 1, gold, wrong)
            yield gold, given

    return sides


def macro_f1(classes):
    def tallies(rng, run):
        for gold, given in classified(classes)(rng, run):
            yield Tally(gold, gold, run.draws).as_macro_f1(np.stack([gold, given, given, given], axis=-1))

    return tallies


def rare_recall(rng, run):
    """Of a class that has one item in twenty."""
    rows = np.flatnonzero(rng.random(run.items) < 0.05)
    return [Tally(scores, scores, run.draws).only(rows) for scores in run.scores]


def length(rng, run):
    """Skewed, with the second condition running on to the cap in a share of items that depends on the draw."""
    shared = rng.normal(0, 0.4, run.draws.shape)
    for scale, runs_on in ((60, 0.01), (120, 0.1)):
        by_draw = rng.exponential(runs_on, run.draws.max() + 1)[run.draws]
        usual = scale * np.exp(shared + rng.normal(0, 0.4, shared.shape))
        scores = np.where(rng.random(shared.shape) < by_draw, 1000.0, usual)
        yield Tally(scores, scores, run.draws)


def rare_event(rng, run):
    """As unanswered, run-on and cut-off are: 1% against 4%, in shares that depend on the draw."""
    for share in (0.01, 0.04):
        by_draw = rng.exponential(share, run.draws.max() + 1)[run.draws]
        scores = (rng.random(run.draws.shape) < by_draw).astype(float)
        yield Tally(scores, scores, run.draws)


MEASURES = {
    "macro F1, 3 classes": macro_f1(3),
    "macro F1, 77 classes": macro_f1(77),
    "recall of a rare class": rare_recall,
    "length": length,
    "a rare ending": rare_event,
}


def coverage(measure, items, trials):
    """How often a lone 95% interval holds the difference of a very large run."""
    rng = np.random.default_rng(items)
    baseline, condition = MEASURES[measure](rng, Run(rng, POPULATION, [0.1]))
    truth = condition.value - baseline.value
    held = []
    for _ in range(trials):
        run = Run(rng, items, [0.1])
        baseline, condition = MEASURES[measure](rng, run)
        if difference := Difference.of(condition, baseline, run.clusters):
            low, high = difference.spread.interval(ALPHA, bound=np.inf)
            held.append(low <= truth <= high)
    return float(np.mean(held))
