"""Simulated runs in blocks, through the product's own dealing, looks and stopping.

Items come in clusters of three. A score has effects of the cluster and the item, of each condition on a cluster, and
of the draw, partly shared and partly each condition's own. Some responses and some whole blocks are missing.
"""

import numpy as np
from scipy import stats

from selfinstruct import Example
from selfinstruct.analysis.intervals import ALPHA, accuracy_interval, paired_difference
from selfinstruct.analysis.looks import plan_looks
from selfinstruct.analysis.scoreboard import Tally
from selfinstruct.analysis.stopping import Stopping
from selfinstruct.runs.blocks import deal

EASE, TASTE, SHARED_LUCK, OWN_LUCK, NOISE = 1.0, 0.5, 0.4, 0.3, 1.2
TOTAL = np.sqrt(2 * EASE**2 + TASTE**2 + SHARED_LUCK**2 + OWN_LUCK**2 + NOISE**2)
BASE_ACCURACY = 0.55
MISSING_RESPONSES, MISSING_BLOCKS = 0.03, 0.05


class Simulation:
    def __init__(self, items, passes, seed=0, block=8):
        self.rng = np.random.default_rng([items, passes, seed])
        self.clusters = np.arange(items) // 3
        rows = [Example(str(row), {}, "", cluster=str(row // 3)) for row in range(items)]
        clusters = [rows[start : start + 3] for start in range(0, items, 3)]
        blocks = [(column, own) for column in range(passes) for own in deal(clusters, items, block, column)]
        self.draws = np.empty((items, passes), dtype=np.int64)
        for number, (column, own) in enumerate(blocks):
            self.draws[[int(item.id) for item in own], column] = number
        self.looks = plan_looks({number: len(own) for number, (_, own) in enumerate(blocks)})

    def scores(self, gains):
        """A matrix for the baseline, and one for each gain over it."""
        normal, count = self.rng.normal, self.draws.max() + 1
        items = len(self.clusters)
        ease = normal(0, EASE, items)[self.clusters] + normal(0, EASE, items)
        shared = ease[:, None] + normal(0, SHARED_LUCK, count)[self.draws]
        matrices = []
        for gain in (0, *gains):
            own = normal(0, TASTE, items)[self.clusters, None] + normal(0, OWN_LUCK, count)[self.draws]
            skill = TOTAL * stats.norm.ppf(BASE_ACCURACY + gain)
            right = (skill + shared + own + normal(0, NOISE, self.draws.shape) > 0).astype(float)
            right[self.rng.random(right.shape) < MISSING_RESPONSES] = np.nan
            right[(self.rng.random(count) < MISSING_BLOCKS)[self.draws]] = np.nan
            matrices.append(right)
        return matrices

    def run(self, gains, margin):
        """The comparisons with the baseline when all have stopped, the baseline's tally, and each one's items."""
        matrices = {("", str(number)): matrix for number, matrix in enumerate(self.scores(gains))}
        baseline, *others = matrices
        stopping = Stopping(self.looks, [(place, baseline) for place in others], margin, dict.fromkeys(matrices, 0))

        def tally(place, share):
            seen = np.where(self.draws <= self.looks[stopping.reached[place]].draw, matrices[place], np.nan)
            return Tally(seen, seen, self.draws, share)

        while True:
            comparisons = stopping.compare(tally, self.clusters)
            if not stopping.advance(stopping.still_open(comparisons)):
                spent = [self.looks[stopping.reached[place]].items for place in others]
                return list(comparisons.values()), tally(baseline, self.looks[stopping.reached[baseline]].share), spent

    def error_rates(self, trials):
        """For tables of six conditions: one of true nulls that takes every look, and one with gains at the margin."""
        margin = min(0.2, 2.5 / np.sqrt(len(self.clusters)))  # wide enough for equivalence to be within reach
        false_findings, false_equivalences, covered, covered_accuracy = [], [], [], []
        for _ in range(trials):
            nulls, _, _ = self.run([0] * 5, margin=1e-6)
            false_findings.append(any(found.verdict != "undecided" for found in nulls))
            at_margin, baseline, _ = self.run([margin] * 5, margin)
            false_equivalences.append(any(found.within_margin for found in at_margin))
            covered += [found.delta_low <= 0 <= found.delta_high for found in nulls]
            covered += [found.delta_low <= margin <= found.delta_high for found in at_margin]
            low, high = accuracy_interval(baseline.headline, self.clusters, [self.draws], ALPHA * baseline.share)
            covered_accuracy.append(low <= BASE_ACCURACY <= high)
        return {
            "coverage": np.mean(covered),
            "coverage_of_accuracy": np.mean(covered_accuracy),
            "false_better_or_worse": np.mean(false_findings),
            "false_equivalent": np.mean(false_equivalences),
        }

    def without_stopping(self, trials):
        """Coverage of a difference on all the items, and how much wider the last look makes its interval."""
        covered, widenings = [], []
        for _ in range(trials):
            baseline, better = self.scores([0.1])
            fixed, last = (
                paired_difference(better, baseline, self.clusters, [self.draws], share)
                for share in (1, self.looks[-1].share)
            )
            covered.append(fixed.low <= 0.1 <= fixed.high)
            widenings.append((last.high - last.low) / (fixed.high - fixed.low))
        return {"coverage_without_stopping": np.mean(covered), "widest_last_look": max(widenings)}

    def settling(self, trials):
        """How soon a gain of 20 points is found, and how often a true null is equivalent at a margin of 8."""
        soon, equivalent, spent_on_null = [], [], []
        for _ in range(trials):
            (planted, null, *_), _, spent = self.run([0.2, 0, 0, 0, 0], margin=0.08)
            soon.append(planted.verdict == "better" and spent[0] <= 600)
            equivalent.append(null.verdict == "equivalent")
            spent_on_null.append(spent[1])
        return {
            "planted_found_within_600": np.mean(soon),
            "null_equivalent": np.mean(equivalent),
            "median_items_for_null": np.median(spent_on_null),
        }
