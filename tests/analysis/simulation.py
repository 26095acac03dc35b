"""Simulated runs in blocks, through the product's own plan, stopping, intervals, advice and recommendation.

The baseline is right on 55% of items, which come in clusters of three and blocks of nine. Two equal conditions
disagree on 31% of them, their difference varies by 5 points between draws, and 3% of responses are missing.
"""

from functools import cache, cached_property

import numpy as np
from scipy import optimize, special, stats

from selfinstruct.analysis.best import Contest
from selfinstruct.analysis.comparisons import Tally, compare_together
from selfinstruct.analysis.intervals import ALPHA, accuracy_interval
from selfinstruct.analysis.looks import Look, plan_looks, resumed_plan
from selfinstruct.analysis.recommendation import Expense, recommend
from selfinstruct.analysis.stopping import looks_toward_best, next_looks

EASE, TASTE, SHARED_LUCK, OWN_LUCK, NOISE = 1.0, 0.5, 0.4, 0.18, 1.19
TOTAL = np.sqrt(2 * EASE**2 + TASTE**2 + SHARED_LUCK**2 + OWN_LUCK**2 + NOISE**2)
BASE_ACCURACY = 0.55
MISSING = 0.03
CLUSTER, BLOCK = 3, 9
MARGIN = 0.05
TABLE_1 = [-0.062, -0.059, 0.042, 0.099, -0.199, 0.012]  # the study's, against no rationales
BASELINE = ("", 0)


def block_sizes(items, block=BLOCK):
    return np.bincount(np.arange(items) // block).tolist()


class Run:
    """A test file of so many `items`, a baseline (number 0), and a condition for each of the true `gains`."""

    cluster = CLUSTER

    def __init__(self, rng, items, gains, stops_early=False, seeds=1, pool=None, block=BLOCK, costs=None):
        """With `pool`, a draw is one of so many, whose luck then does not average out. The baseline costs 1."""
        self.items, self.gains, self.stops_early = items, gains, stops_early
        self.blocks = block_sizes(items, block)
        rows = np.arange(items)
        self.clusters = rows // self.cluster
        # Each pass cuts its blocks at other places.
        self.draws = np.stack([seed * items + (rows + seed * CLUSTER) // block for seed in range(seeds)], axis=1)
        self.scores = self._scores(rng, pool)
        self.places = [("", number) for number in range(len(self.scores))]
        self.pairs = [(place, BASELINE) for place in self.places[1:]]
        costs = [1, *(costs or [1] * len(gains))]
        self.expenses = {place: Expense("", cost) for place, cost in zip(self.places, costs, strict=True)}
        self.plan = None
        self.limit = 0
        self.seeds = 1
        self.reached = dict.fromkeys(self.places, 0)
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
        return {place: self._tally(place[1], items, rows) for place, items in self.reached.items()}

    def _tally(self, number, items, rows):
        seen = self.scores[number][:rows, : self.seeds].copy()
        seen[items:] = np.nan
        return Tally(seen, seen, self.draws[:rows, : self.seeds], Look(self.plan, items))

    def go(self, limit=None):
        """Start, or resume with a higher limit, and report."""
        limit = min(limit or self.items, self.items)
        fresh = plan_looks(self.blocks, MARGIN, limit, self.stops_early)
        self.plan = resumed_plan(self.plan, self.limit, fresh, limit) if self.plan else fresh
        self.limit = limit
        first = min(self.plan.looks[0], limit) if self.stops_early else limit
        self.reached = {place: max(first, items) for place, items in self.reached.items()}
        while self.stops_early and (wanted := self._next_looks(limit)):
            self.reached |= wanted
        self._report()
        return self

    def _report(self):
        tallies = self._tallies()
        sides = {place[1]: (tallies[place], tallies[BASELINE]) for place, _ in self.pairs}
        self.reports.append(list(compare_together(sides, self.clusters, MARGIN, advise=True).values()))

    def _next_looks(self, limit):
        return next_looks(self._tallies(), self.pairs, self.clusters, MARGIN, limit)

    def follow_advice(self):
        while advised := [found.more_items for found in self.reports[-1] if found.more_items]:
            self.go(self.limit + max(advised))
        return self

    def raise_limit_by(self, step):
        """Go on in steps that ignore the plan, for as long as anything is undecided."""
        while any(found.items_left for found in self.reports[-1]):
            self.go(self.limit + step)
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
    def found(self):
        """Whether the first condition is shown to be better."""
        return self.reports[-1][0].verdict == "better"

    @property
    def dunnett_found(self):
        """The same by Dunnett's test, for a sample size that was fixed. Its units are the independent ones."""
        differences = (self.scores[1] - self.scores[0])[: self.limit, 0]
        paired = ~np.isnan(differences)
        units = self._independent_units()[: self.limit][paired]
        totals = np.bincount(units, differences[paired] - differences[paired].mean())
        error = np.sqrt((totals**2).sum() * len(totals) / (len(totals) - 1)) / paired.sum()
        return differences[paired].mean() / error > stats.t.isf(dunnett_tail(len(self.gains)), len(totals) - 1)

    def _independent_units(self):
        return self.draws[:, 0]

    @property
    def misled(self):
        """Whether any report on the way had a false verdict."""
        return any(is_false(*each) for report in self.reports for each in zip(report, self.gains, strict=True))

    @property
    def withdrew(self):
        """Whether the last report has no verdict where the first had one."""
        both = zip(self.reports[0], self.reports[-1], strict=True)
        return any(first.verdict != "undecided" and last.verdict == "undecided" for first, last in both)

    @property
    def accuracy_covered(self):
        baseline = self._tallies()[BASELINE]
        low, high = accuracy_interval(baseline.headline, self.clusters, baseline.drawings, baseline.look.level())
        return low <= BASE_ACCURACY <= high

    def _contest(self):
        return Contest(self._tallies(), self.places, self.pairs, self.clusters, MARGIN)

    @cached_property
    def contest(self):
        return self._contest()

    @cached_property
    def recommendation(self):
        return recommend(self.contest, BASELINE, self.expenses, self.places)

    def _gain(self, place):
        return (0, *self.gains)[place[1]]

    def _shortfall(self, place):
        return max(0, *self.gains) - self._gain(place)

    @property
    def changed(self):
        """Whether another condition than the baseline is recommended."""
        return self.recommendation.reason != "baseline"

    @property
    def changed_wrongly(self):
        """Whether the reason that is given for a change is false."""
        least = {"better": 0, "cheaper": -MARGIN, "baseline": -1}[self.recommendation.reason]
        return self._gain(self.recommendation.place) <= least

    @property
    def named(self):
        return self.contest.is_settled

    @property
    def named_wrongly(self):
        return self.named and self._shortfall(self.contest.survivors[0]) >= MARGIN - 1e-9

    @property
    def dropped_a_best(self):
        return any(self._shortfall(place) == 0 for place in self.contest.beaten_by)


class BestRun(Run):
    """`until: best`, in which all conditions are candidates."""

    def _next_looks(self, limit):
        return looks_toward_best(self._contest(), BASELINE, self.expenses, self.pairs, limit)

    def _report(self):
        pass


class IndependentRun(Run):
    """The textbook's case: no clusters, and demonstrations that make no difference."""

    cluster = 1

    def _scores(self, rng, pool):
        ease = rng.normal(0, 0.75, self.draws.shape)
        skills = [special.ndtri(BASE_ACCURACY + gain) for gain in (0, *self.gains)]
        return [(skill + ease + rng.normal(0, np.sqrt(1 - 0.75**2), ease.shape) > 0).astype(float) for skill in skills]

    def _independent_units(self):
        return self.clusters


class RepeatedRun(Run):
    """Every pass is asked at once. The baseline scores 96%, and nearly all errors are on items that always fail."""

    cluster = 1

    def _scores(self, rng, pool):
        (gain,) = self.gains
        is_solvable = rng.random((self.items, 1)) < 0.96 / 0.99
        baseline, condition = (is_solvable & (rng.random((2, *self.draws.shape)) < 0.99)).astype(float)
        condition[rng.random(self.items) < -gain / 0.96] = 0
        return [baseline, condition]

    def go(self, limit=None):
        self.seeds = self.draws.shape[1]
        return super().go(limit)


class CollapsingRun(Run):
    """One of the condition's draws in twenty scores zero, and the others 95%. The baseline is as good on average."""

    cluster = 1

    def _scores(self, rng, pool):
        works = (rng.random(self.draws.max() + 1) < 0.95)[self.draws]
        return [(rng.random(works.shape) < chance).astype(float) for chance in (0.95**2, 0.95 * works)]


class RareClassRun(BestRun):
    """Macro F1 over three classes. The condition is the better on the two common ones, and seldom finds the third.

    `gains` holds only the sign of its true loss, which is over 10 points.
    """

    cluster = 1
    recalls = ((0.8, 0.8, 0.9), (0.9, 0.9, 0.1))

    def __init__(self, rng, items, gains, share, **settings):
        self.gold = rng.choice(3, size=(items, 1), p=[(1 - share) / 2, (1 - share) / 2, share])
        super().__init__(rng, items, gains, **settings)

    def _scores(self, rng, pool):
        wrong = np.where(self.gold == 0, 1, 0)
        chances = [np.array(recalls)[self.gold] for recalls in self.recalls]
        return [np.where(rng.random(chance.shape) < chance, self.gold, wrong) for chance in chances]

    def _tally(self, number, items, rows):
        classes = np.stack([self.gold, *[self.scores[number]] * 3], axis=-1)[:rows]
        classes[items:] = -1
        count = int(self.gold.max()) + 1
        return Tally(0, 0, self.draws[:rows], Look(self.plan, items), class_count=count).as_macro_f1(classes)


@cache
def dunnett_tail(comparisons):
    """The normal tail beyond Dunnett's two-sided critical value, for comparisons that share one baseline."""
    baseline, weights = np.polynomial.hermite_e.hermegauss(60)

    def excess(bound):
        inside = special.ndtr(baseline + np.sqrt(2) * bound) - special.ndtr(baseline - np.sqrt(2) * bound)
        return inside**comparisons @ weights / weights.sum() - (1 - ALPHA)

    return special.ndtr(-optimize.brentq(excess, 1, 5))


def is_false(found, gain):
    if found.within_margin and abs(gain) >= MARGIN:
        return True
    return (found.verdict == "better" and gain <= 0) or (found.verdict == "worse" and gain >= 0)


def runs(trials, items, gains, kind=Run, **settings):
    """Seeded runs that have not started. Equal arguments give equal data, whatever is then done with them."""
    rng = np.random.default_rng([items, *(round(1000 * gain) % 1000 for gain in gains)])
    return (kind(rng, items, gains, **settings) for _ in range(trials))
