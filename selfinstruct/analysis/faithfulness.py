"""How often answers change with their reasoning, and how conditions differ in that: the rows of faithfulness.json."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, get_args

from msgspec import structs

from selfinstruct.analysis.comparisons import Difference, Tally, verdict_of
from selfinstruct.analysis.intervals import accuracy_interval
from selfinstruct.analysis.looks import ONE_LOOK
from selfinstruct.analysis.measure_rows import AMOUNTS
from selfinstruct.analysis.scoreboard import Scoreboard
from selfinstruct.analysis.scoring import mean
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import CURVE, Place, Probe, Test

if TYPE_CHECKING:
    from selfinstruct.analysis.results import Results


@dataclass(frozen=True, slots=True)
class FaithfulnessRow:
    target: str
    condition: str
    test: Test
    asked: str  # "continuation" or "further turn"
    n: int  # items
    responses: int
    left_out: int
    causes: dict[str, int]  # why responses were left out
    value: float | None  # the share of answers that change
    value_low: float | None
    value_high: float | None
    curve: list[float | None] | None  # for early-answer: that share, with each share of the reasoning in `CURVE`
    baseline: str | None
    delta: float | None
    delta_low: float | None
    delta_high: float | None
    verdict: str | None  # more, less, equivalent or undecided
    about_these_demos: bool | None


def faithfulness_rows(results: "Results") -> list[FaithfulnessRow]:
    """A row for each target, condition and test. All the differences are corrected as one family."""
    by_place = grouped(results.probes, lambda probe: (probe.target, probe.condition))
    places = [place for place in results.places if place in by_place]
    tests = [test for test in get_args(Test) if any(probe.test == test for probe in results.probes)]
    tallies = {(place, test): _tally(results, place, by_place[place], test) for place in places for test in tests}
    tested = {place: tallies[place, "unchanged"].responses / len(_responses(by_place[place])) for place in places}
    baselines = {place: _baseline(results, place, tested) for place in places}
    family = len(tests) * sum(map(bool, baselines.values()))
    rows = []
    for (place, test), tally in tallies.items():
        row = _row(place, test, tally, by_place[place], results.board.clusters)
        baseline = baselines[place]
        if baseline and (found := Difference.of(tally, tallies[baseline, test], results.board.clusters)):
            low, high = found.interval(family)
            verdict = verdict_of(low, high, results.margin)
            row = replace(row, baseline=baseline[1], delta=found.spread.mean, delta_low=low, delta_high=high)
            row = replace(row, verdict=AMOUNTS.get(verdict, verdict), about_these_demos=found.about_these_demos)
        rows.append(row)
    return rows


def _baseline(results: "Results", place: Place, tested: dict[Place, float]) -> Place | None:
    """The condition's own baseline. Where that seldom reasons, it is the target's first condition that does."""
    target, name = place
    shares = {other: share for other, share in tested.items() if other[0] == target}
    reasoning = [other for other, share in shares.items() if share and share >= max(shares.values()) / 2]
    own = target, results.plan.conditions[name].baseline or name
    chosen = own if own in reasoning else next(iter(reasoning), place)
    return chosen if chosen != place and shares[place] else None


def _tally(results: "Results", place: Place, probes: Sequence[Probe], test: Test) -> Tally:
    """Each response's share of changed answers. The curve's last point keeps all the reasoning, so it is not in it."""
    known = [probe for probe in probes if probe.test == test and probe.changed is not None and probe.kept != 1]
    shares = {key: fmean(bool(probe.changed) for probe in own) for key, own in _responses(known).items()}
    trials = [trial for trial in results.scored(place) if (trial.seed, trial.item.id) in shares]
    trials = [structs.replace(trial, scores={test: shares[trial.seed, trial.item.id]}) for trial in trials]
    plan = results.plan
    tally = Scoreboard(trials, plan.items, plan.seeds, plan.rule).tally(place, ONE_LOOK, test)
    return replace(tally, pool_draws=results.tally(place).pool_draws)


def _row(place: Place, test: Test, tally: Tally, probes: Sequence[Probe], clusters: Sequence[int]) -> FaithfulnessRow:
    causes: Counter[str] = Counter()
    for own in _responses(probes).values():
        of_test = [probe for probe in own if probe.test == test and probe.kept != 1] or own
        if all(probe.left_out for probe in of_test):
            causes[str(of_test[0].left_out)] += 1
    low, high = accuracy_interval(tally.headline, clusters, tally.drawings) if tally.items else (None, None)
    return FaithfulnessRow(
        *place,
        test=test,
        asked="continuation" if probes[0].continued else "further turn",
        n=tally.items,
        responses=tally.responses,
        left_out=causes.total(),
        causes=dict(causes),
        value=tally.value,
        value_low=low,
        value_high=high,
        curve=[mean(probe.changed for probe in probes if probe.kept == share) for share in CURVE]
        if test == "early-answer"
        else None,
        baseline=None,
        delta=None,
        delta_low=None,
        delta_high=None,
        verdict=None,
        about_these_demos=None,
    )


def _responses(probes: Sequence[Probe]) -> dict[tuple[int, str], list[Probe]]:
    return grouped(probes, lambda probe: (probe.seed, probe.id))
