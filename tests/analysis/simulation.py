"""Simulated runs in blocks, through the product's own plan, stopping, intervals and advice.

The baseline is right on 55% of items, which come in clusters of three and blocks of nine. Two equal conditions
disagree on 23% of them, their difference varies by 5 points between draws, and 3% of responses are missing.
"""

import itertools
from functools import cached_property

import numpy as np
from scipy import special

from selfinstruct.analysis.best import contests, looks_toward_best
from selfinstruct.analysis.comparisons import Tally, compare_together, next_looks
from selfinstruct.analysis.intervals import ALPHA, accuracy_interval
from selfinstruct.analysis.looks import Look, LookPlan, plan_looks

EASE, TASTE, SHARED_LUCK, OWN_LUCK, NOISE = 1.0, 0.5, 0.4, 0.15, 0.65
TOTAL = np.sqrt(2 * EASE**2 + TASTE**2 + SHARED_LUCK**2 + OWN_LUCK**2 + NOISE**2)
BASE_ACCURACY = 0.55
MISSING = 0.03
CLUSTER, BLOCK = 3, 9
MARGIN = 0.05
TABLE_1 = [-0.062, -0.059, 0.042, 0.099, -0.199, 0.012]  # the study's, against no rationales


def block_sizes(items, block=BLOCK):
    return np.bincount(np.arange(items) // block).tolist()


class Run:
    """A test file of so many `items`, a baseline (number 0), and a condition for each of the true `gains`."""

    look_type = Look

    def __init__(self, rng, items, gains, stops_early=False, seeds=1, pool=None, block=BLOCK):
        """With `pool`, a draw is one of so many, whose luck then does not average out."""
        self.items, self.gains, self.stops_early = items, gains, stops_early
        self.blocks = block_sizes(items, block)
        rows = np.arange(items)
        self.clusters = rows // CLUSTER
        # Each pass cuts its blocks at other places.
        self.draws = np.stack([seed * items + (rows + seed * CLUSTER) // block for seed in range(seeds)], axis=1)
        self.scores = self._scores(rng, pool)
        self.pairs = [(number, 0) for number in range(1, len(self.scores))]
        self.plan = None
        self.seeds = 1
        self.reached = dict.fromkeys(range(len(self.scores)), 0)
        self.reports = []

    def _scores(self, rng, pool):
        count = self.draws.max() + 1
        shown = rng.integers(pool, size=count)[self.draws] if pool else self.draws
        ease = rng.normal(0, EASE, self.items)[self.clusters] + rng.normal(0, EASE, self.items)
        shared = ease[:, None] + rng.normal(0, SHARED_LUCK, pool or count)[shown]
        matrices = []
        for gain in (0, *self.gains):
            taste = rng.normal(0, TASTE, self.items)[self.clusters, None]
            luck = rng.normal(0, OWN_LUCK, pool or count)[shown]
            skill = TOTAL * special.ndtri(BASE_ACCURACY + gain)
            right = (skill + shared + taste + luck + rng.normal(0, NOISE, shown.shape) > 0).astype(float)
            right[rng.random(right.shape) < MISSING] = np.nan
            matrices.append(right)
        return matrices

    def _tallies(self):
        rows = max(self.reached.values())
        tallies = {}
        for number, items in self.reached.items():
            seen = self.scores[number][:rows, : self.seeds].copy()
            seen[items:] = np.nan
            tallies[number] = Tally(seen, seen, self.draws[:rows, : self.seeds], self.look_type(self.plan, items))
        return tallies

    def go(self, limit=None):
        """Start, or carry on to a higher limit, and report."""
        limit = min(limit or self.items, self.items)
        self.plan = self.plan or plan_looks(self.blocks, MARGIN, limit, self.stops_early)
        first = min(self.plan.looks[0], limit) if self.stops_early else limit
        self.reached = {number: max(first, items) for number, items in self.reached.items()}
        while self.stops_early and (wanted := self._next_looks(limit)):
            self.reached |= wanted
        tallies = self._tallies()
        sides = {number: (tallies[number], tallies[0]) for number, _ in self.pairs}
        self.reports.append(list(compare_together(sides, self.clusters, MARGIN, advise=True).values()))
        return self

    def _next_looks(self, limit):
        return next_looks(self._tallies(), self.pairs, self.clusters, MARGIN, limit)

    def follow_advice(self):
        while advised := [found.more_items for found in self.reports[-1] if found.more_items]:
            self.go(self.reached[0] + max(advised))
        return self

    def raise_limit_by(self, step):
        """Go on in steps that ignore the plan, for as long as anything is undecided."""
        while any(found.items_left for found in self.reports[-1]):
            self.go(self.reached[0] + step)
        return self

    def add_seeds(self):
        while self.undecided and self.seeds < self.draws.shape[1]:
            self.seeds += 1
            self.plan = plan_looks(self.blocks, MARGIN, None, self.stops_early, self.plan.extensions + 1)
            self.go()
        return self

    @property
    def requests(self):
        return self.seeds * sum(self.reached.values())

    @property
    def undecided(self):
        return np.mean([found.verdict == "undecided" for found in self.reports[-1]])

    @property
    def misled(self):
        """Whether any report on the way had a false verdict."""
        return any(is_false(*each) for report in self.reports for each in zip(report, self.gains, strict=True))

    @property
    def covered(self):
        """Whether every interval of the last report holds its true difference."""
        last = zip(self.reports[-1], self.gains, strict=True)
        return all(found.delta_low <= gain <= found.delta_high for found, gain in last)

    @property
    def accuracy_covered(self):
        baseline = self._tallies()[0]
        low, high = accuracy_interval(baseline.headline, self.clusters, [baseline.draws], baseline.look.level())
        return low <= BASE_ACCURACY <= high


class AllPairsRun(Run):
    """The way to a best without a ranking: settle every pair."""

    def _next_looks(self, limit):
        return next_looks(self._tallies(), list(itertools.combinations(self.reached, 2)), self.clusters, MARGIN, limit)


class BestRun(Run):
    """All conditions compete. A place is ("", number)."""

    def _by_place(self):
        tallies = {("", number): tally for number, tally in self._tallies().items()}
        return tallies, [(("", first), ("", second)) for first, second in self.pairs]

    def _next_looks(self, limit):
        tallies, pairs = self._by_place()
        wanted = looks_toward_best(tallies, self.reached, pairs, self.clusters, MARGIN, limit)
        return {number: items for (_, number), items in wanted.items()}

    @cached_property
    def best(self):
        (contest,) = contests(*self._by_place(), self.clusters, MARGIN)
        return contest.best()

    def _shortfall(self, number):
        return max(0, *self.gains) - (0, *self.gains)[number]

    @property
    def named(self):
        return self.best.settled

    @property
    def named_wrongly(self):
        return self.best.settled and self._shortfall(self.best.condition) >= MARGIN

    @property
    def dropped_a_best(self):
        return any(self._shortfall(number) == 0 for number in self.best.ruled_out)


class SpendingLook(Look):
    def level(self, comparisons=1):
        early_looks = len(self.plan.looks) - 1
        return ALPHA / comparisons * (0.5 / early_looks if self.items_left else 0.5)


class SpendingRun(Run):
    """The yardstick, alpha spending: a look after half as many items again, and half of the error for the last."""

    look_type = SpendingLook

    def go(self, limit=None):
        looks = []
        for total in list(itertools.accumulate(self.blocks))[7:]:
            if (1.5 * looks[-1] if looks else 64) <= total <= 0.8 * self.items:
                looks.append(total)
        self.plan = LookPlan(looks=(*looks, self.items))
        return super().go()


def is_false(found, gain):
    if found.within_margin and abs(gain) >= MARGIN:
        return True
    return (found.verdict == "better" and gain <= 0) or (found.verdict == "worse" and gain >= 0)


def runs(trials, items, gains, kind=Run, **settings):
    """Seeded runs that have not started. Equal arguments give equal data, whatever the kind."""
    rng = np.random.default_rng([items, *(round(1000 * gain) % 1000 for gain in gains)])
    return (kind(rng, items, gains, **settings) for _ in range(trials))
