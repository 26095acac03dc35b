"""`make bench-verdicts`: error rates of runs in blocks, by seeded simulation. Writes results/verdicts.json."""

import argparse
import sys

from benchmarks.harness import save, start
from tests.analysis.simulation import Simulation

SIZES = [(100, 1), (100, 3), (600, 1), (600, 2), (5000, 1), (5000, 3)]


def rounded(figures):
    return {name: round(float(value), 3) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    trials = start(parser).trials
    rows = []
    for items, passes in SIZES:
        simulation = Simulation(items, passes, seed=1)
        figures = simulation.error_rates(trials) | simulation.without_stopping(5 * trials)
        rows.append({"items": items, "passes": passes, "looks": len(simulation.looks), **rounded(figures)})
        print(rows[-1], file=sys.stderr)
    save("verdicts", {"trials": trials, "sizes": rows, "2400 items": rounded(Simulation(2400, 1, 1).settling(trials))})


if __name__ == "__main__":
    main()
