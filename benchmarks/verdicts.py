"""`make bench-verdicts`: error rates and costs of verdicts, by seeded simulation. Writes results/STUDY.json."""

import argparse
import itertools
import sys

import numpy as np

from benchmarks.harness import save, start
from selfinstruct.analysis.intervals import pool_is_small
from tests.analysis.simulated_measures import MEASURES, coverage
from tests.analysis.simulation import MARGIN, TABLE_1, AllPairsRun, BestRun, Run, SpendingRun, runs

SETTLED = {"stops_early": True}
# How a run is used: the file's items, its settings, and what its user does.
QUICK_USES = {
    "whole file of 40": (40, {}, Run.go),
    "whole file of 100": (100, {}, Run.go),
    "whole file of 2000": (2000, {}, Run.go),
    "limit 24 of 100, then advice": (100, {}, lambda run: run.go(24).follow_advice()),
    "limit 100 of 2000, then advice": (2000, {}, lambda run: run.go(100).follow_advice()),
    "whole file of 300, then 2 more seeds": (300, {"seeds": 3}, lambda run: run.go().add_seeds()),
    "settled, 100": (100, SETTLED, Run.go),
}
SLOW_USES = {
    "limit 500 of 16000, then advice": (16000, {}, lambda run: run.go(500).follow_advice()),
    "limit 500 of 1500, raised by 100 at a time": (1500, {}, lambda run: run.go(500).raise_limit_by(100)),
    "settled, 2000": (2000, SETTLED, Run.go),
    "settled, limit 40 of 16000, then advice": (16000, SETTLED, lambda run: run.go(40).follow_advice()),
    "settled, limit 100 of 300, raised by 50 at a time": (300, SETTLED, lambda run: run.go(100).raise_limit_by(50)),
}
# The true differences in a table, and its share of the trials.
TABLES = {"one equal": ([0], 1), "one at the margin": ([MARGIN], 0.25), "six equal": ([0] * 6, 0.25)}
GAINS = (0, 0.025, 0.05, 0.1)
FIELDS = {"the study's table 1": TABLE_1, "one ahead by the margin": [0] * 5 + [MARGIN], "all equal": [0] * 6}


def means(finished, *names):
    values = np.mean([[getattr(run, name) for name in names] for run in finished], axis=0)
    return {name: round(float(value), 3) for name, value in zip(names, values, strict=True)}


def error_rates(trials):
    for (use, (items, settings, act)), table in itertools.product((QUICK_USES | SLOW_USES).items(), TABLES):
        gains, share = TABLES[table]
        count = int(trials * share * (2 if use in QUICK_USES else 1))
        figures = means(map(act, runs(count, items, gains, **settings)), "misled", "covered", "accuracy_covered")
        yield {"use": use, "table": table, "trials": count, **figures}


def settling(trials):
    for items, comparisons, gain in itertools.product((300, 2000, 4000), (1, 6), GAINS):
        count = trials // (4 if comparisons == 1 else 12)
        row = {"items": items, "comparisons": comparisons, "gain": gain, "trials": count}
        for name, kind in (("ours", Run), ("alpha_spending", SpendingRun)):
            started = runs(count, items, [gain] * comparisons, kind, stops_early=True)
            row[name] = means((run.go() for run in started), "requests", "undecided")
        yield row


def advice(trials):
    """How often the advised items settle an undecided comparison, where the file has them."""
    for limit, gain in itertools.product((40, 500), GAINS[:3]):
        settled = []
        for run in runs(trials // 4, 16000, [gain]):
            (found,) = run.go(limit).reports[-1]
            if found.more_items and found.more_items <= found.items_left:
                settled.append(not run.go(limit + found.more_items).undecided)
        yield {"limit": limit, "gain": gain, "advised": len(settled), "came_true": round(float(np.mean(settled)), 3)}


def pools(trials):
    """False verdicts about the kind of prompt: with the smallest pool that is not called small, and a fifth of it."""
    for items in (300, 2000):
        enough = next(pool for pool in itertools.count(1) if not pool_is_small(pool, items))
        for pool in (enough, enough // 5):
            finished = (run.go() for run in runs(2 * trials, items, [0], pool=pool))
            yield {"items": items, "pool": pool, **means(finished, "misled")}


def best(trials):
    """The best of seven within 2,000 items, beside a run that settles every pair."""
    for field, gains in FIELDS.items():
        finished = (run.go() for run in runs(trials // 4, 2000, gains, BestRun, stops_early=True))
        figures = means(finished, "named", "named_wrongly", "dropped_a_best", "requests")
        all_pairs = (run.go() for run in runs(trials // 48, 2000, gains, AllPairsRun, stops_early=True))
        yield {"field": field, "trials": trials // 4, **figures, "all_pairs": means(all_pairs, "requests")["requests"]}


def measures(trials):
    for measure, items in itertools.product(MEASURES, (100, 500, 2000)):
        covered = round(coverage(measure, items, 2 * trials), 3)
        yield {"measure": measure, "items": items, "trials": 2 * trials, "covered": covered}


STUDIES = {"verdicts": (settling, error_rates, advice, pools), "best": (best, measures)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--trials", type=int, default=480)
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
