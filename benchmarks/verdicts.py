"""`make bench-verdicts`: power, error rates and costs, by seeded simulation. Writes results/STUDY.json."""

import argparse
import itertools
import sys

import numpy as np

from benchmarks.harness import save, start
from selfinstruct.analysis.intervals import pool_is_small
from tests.analysis.simulated_measures import MEASURES, coverage
from tests.analysis.simulation import (
    MARGIN,
    TABLE_1,
    BestRun,
    CollapsingRun,
    IndependentRun,
    RareClassRun,
    RepeatedRun,
    Run,
    runs,
)

EARLY = {"stops_early": True}
WORLDS = {
    "clusters and draws that matter": (Run, 9),
    "independent items, a draw for each": (IndependentRun, 1),
    "independent items in blocks": (IndependentRun, 9),
}
# How a run is used: the file's items, its settings, and what its user does.
USES = {
    "whole file of 40": (40, {}, Run.go),
    "whole file of 2000": (2000, {}, Run.go),
    "limit 500 of 10000": (10000, {}, lambda run: run.go(500)),
    "limit 24, then 500 of 10000, then advice": (10000, {}, lambda run: run.go(24).go(500).follow_advice()),
    "limit 500 of 1500, raised by 200 at a time": (1500, {}, lambda run: run.go(500).raise_limit_by(200)),
    "whole file of 300, then 2 more seeds": (300, {"seeds": 3}, lambda run: run.go().add_seeds()),
    "settled, 500": (500, EARLY, Run.go),
    "settled, limit 200 of 600, then all": (600, EARLY, lambda run: run.go(200).go()),
}
# The true differences in a family of comparisons, and its share of the trials.
FAMILIES = {"one equal": ([0], 1), "one at the margin": ([MARGIN], 0.5), "six equal": ([0] * 6, 0.25)}
# The true differences against the baseline, and each condition's cost as a multiple of the baseline's.
CONTESTS = {
    "seven, the baseline 10 points behind": ([0.1] * 6, None),
    "seven, as in the study's table 1": (TABLE_1, None),
    "seven, one ahead by the margin": ([0] * 5 + [MARGIN], None),
    "seven equal, six of them dearer": ([0] * 6, [4] * 6),
    "two, one ahead by 10": ([0.1], None),
    "two, one ahead by the margin": ([MARGIN], None),
    "two equal, one dearer": ([0], [4]),
    "two equal, one cheaper": ([0], [0.25]),
    "two, one cheaper and a margin behind": ([-MARGIN], [0.25]),
}


def means(finished, *names):
    values = [[getattr(run, name) for name in names] for run in finished]
    figures = {name: round(float(value), 3) for name, value in zip(names, np.mean(values, axis=0), strict=True)}
    return {"trials": len(values), **figures}


def power(trials):
    """How often one true gain is found with a limit of 500 from 10,000 rows, beside Dunnett's test on the same."""
    for world, conditions, gain in itertools.product(WORLDS, (2, 4, 7), (0.05, 0.08)):
        kind, block = WORLDS[world]
        started = runs(trials, 10000, [gain] + [0] * (conditions - 2), kind, block=block)
        figures = means((run.go(500) for run in started), "found", "dunnett_found")
        yield {"world": world, "conditions": conditions, "gain": gain, **figures}


def error_rates(trials):
    for (use, (items, settings, act)), family in itertools.product(USES.items(), FAMILIES):
        gains, share = FAMILIES[family]
        finished = map(act, runs(int(2 * trials * share), items, gains, **settings))
        yield {"use": use, "family": family, **means(finished, "misled", "accuracy_covered")}


def raised_limits(trials):
    """A true gain of 6 points, with a limit of 500 from 10,000 rows that is then raised."""
    for limit in (552, 1000, 2000):
        figures = means((run.go(500).go(limit) for run in runs(trials, 10000, [0.06])), "found", "withdrew")
        at_once = means((run.go(limit) for run in runs(trials, 10000, [0.06])), "found")
        yield {"limit": limit, **figures, "found_as_the_first_limit": at_once["found"]}


def advice(trials):
    """How often the advised items give an undecided comparison a verdict."""
    for limit, gain in itertools.product((40, 500), (0, 0.025, 0.05, 0.1)):
        advised, settled = [], []
        for run in runs(trials // 2, 10000, [gain]):
            if more := run.go(limit).reports[-1][0].more_items:
                advised.append(more)
                settled.append(not run.go(limit + more).undecided)
        if advised:
            figures = {"median_items": int(np.median(advised)), "came_true": round(float(np.mean(settled)), 3)}
            yield {"limit": limit, "gain": gain, "advised": len(advised), **figures}


def hard_cases(trials):
    for items in (30, 100):
        repeated = (run.go() for run in runs(2 * trials, items, [-MARGIN], RepeatedRun, seeds=5, block=1))
        yield {"case": f"five passes over {items} items", **means(repeated, "misled")}
    for block in (8, 1):
        collapsing = (run.go() for run in runs(2 * trials, 200, [0], CollapsingRun, block=block))
        yield {"case": f"collapsing draws, blocks of {block}", **means(collapsing, "misled")}
    for share in (0.01, 0.02, 0.03):
        rare = (run.go() for run in runs(trials // 2, 1000, [-0.1], RareClassRun, share=share, **EARLY))
        figures = means(rare, "named", "named_wrongly", "changed_wrongly", "requests")
        yield {"case": f"until best, macro F1 with a class of {share:.0%}", **figures}


def pools(trials):
    """False verdicts about the kind of prompt: with the smallest pool that is not called small, and a fifth of it."""
    for items in (300, 2000):
        enough = next(pool for pool in itertools.count(1) if not pool_is_small(pool, items))
        for pool in (enough, enough // 5):
            finished = (run.go() for run in runs(2 * trials, items, [0], pool=pool))
            yield {"items": items, "pool": pool, **means(finished, "misled")}


def best(trials):
    """`until: best` on a file of 3,000 items."""
    for name, (gains, costs) in CONTESTS.items():
        count = trials // (2 if len(gains) == 1 else 4)
        finished = (run.go() for run in runs(count, 3000, gains, BestRun, costs=costs, **EARLY))
        yield {"contest": name, **means(finished, "changed", "changed_wrongly", "named", "named_wrongly", "requests")}


def measures(trials):
    for measure, items in itertools.product(MEASURES, (100, 500, 2000)):
        covered = round(coverage(measure, items, 2 * trials), 3)
        yield {"measure": measure, "items": items, "trials": 2 * trials, "covered": covered}


STUDIES = {"verdicts": (power, error_rates, raised_limits, advice, hard_cases, pools), "best": (best, measures)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--trials", type=int, default=800)
    arguments = start(parser)
    for study in arguments.studies:
        figures = {}
        for part in STUDIES[study]:
            figures[part.__name__] = []
            for row in part(arguments.trials):
                print(row, file=sys.stderr)
                figures[part.__name__].append(row)
        save(study, figures)


if __name__ == "__main__":
    main()
