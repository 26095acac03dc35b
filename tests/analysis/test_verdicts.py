import numpy as np
import pytest

from selfinstruct.analysis.comparisons import compare_together
from selfinstruct.analysis.intervals import paired_difference
from selfinstruct.analysis.looks import plan_looks
from selfinstruct.analysis.power import detectable_difference
from selfinstruct.analysis.results import draw_spread
from selfinstruct.analysis.scoreboard import Tally
from tests.analysis.simulation import Simulation


@pytest.mark.parametrize(("items", "passes"), [(100, 1), (100, 3), (400, 1)])
def test_error_rates_hold_over_all_looks(items, passes):
    simulation = Simulation(items, passes)
    figures = simulation.error_rates(trials=120) | simulation.without_stopping(trials=600)
    assert min(figures["coverage"], figures["coverage_of_accuracy"], figures["coverage_without_stopping"]) >= 0.93
    assert max(figures["false_better_or_worse"], figures["false_equivalent"]) <= 0.06
    assert figures["widest_last_look"] <= 1.25


def test_a_large_effect_settles_early_and_a_null_is_equivalent():
    figures = Simulation(2400, 1).settling(trials=30)
    assert figures["planted_found_within_600"] >= 0.95 and figures["null_equivalent"] >= 0.9


@pytest.mark.parametrize("blocks", [1, 9, 12, 300])
def test_the_looks_spend_exactly_the_whole_error(blocks):
    looks = plan_looks(dict.fromkeys(range(blocks), 8))
    assert sum(look.share for look in looks) == pytest.approx(1)
    assert (looks[-1].draw, looks[-1].items) == (blocks - 1, 8 * blocks)


def compared(wins, losses, items, margin=0.05):
    first, second = np.zeros((2, items, 1))
    first[:wins] = second[wins : wins + losses] = 1
    draws = np.zeros((items, 1), dtype=int)
    return compare_together({0: (Tally(first, first, draws), Tally(second, second, draws))}, range(items), margin)[0]


@pytest.mark.parametrize(
    ("counts", "verdict", "small"),
    [
        ((60, 10, 400), "better", False),
        ((10, 60, 400), "worse", False),
        ((20, 20, 400), "equivalent", True),
        ((30, 20, 400), "undecided", False),
        ((80, 30, 4000), "better", True),
        ((0, 0, 20), "undecided", False),
    ],
)
def test_the_four_verdicts(counts, verdict, small):
    found = compared(*counts)
    assert (found.verdict, found.within_margin, found.more_items is None) == (verdict, small, verdict != "undecided")


@pytest.mark.parametrize(("wins", "losses"), [(16, 10), (13, 13)])
def test_the_items_that_are_said_to_be_lacking_settle_the_same_estimate(wins, losses):
    factor = 1 + compared(wins, losses, 100).more_items / 100
    verdicts = [compared(wins * k, losses * k, 100 * k).verdict for k in (int(0.6 * factor), int(factor) + 1)]
    assert verdicts[0] == "undecided" != verdicts[1]


@pytest.mark.parametrize("crossed", [False, True])
def test_the_spread_between_draws_is_recovered(crossed):
    rng = np.random.default_rng(0)
    draws = np.tile(np.arange(20), (90, 1)) if crossed else np.arange(1800)[:, None] // 9
    spreads = []
    for _ in range(100):
        chance = 0.5 + rng.normal(0, 0.1, draws.max() + 1)[draws] + rng.uniform(-0.2, 0.2, (len(draws), 1))
        scores = (rng.random(draws.shape) < chance).astype(float)
        spreads.append(draw_spread(Tally(scores, scores, draws), np.arange(len(draws)) // 3))
    assert np.mean([spread.draw_spread for spread in spreads]) == pytest.approx(0.1, abs=0.01)
    assert np.mean([spread.draw_spread_low <= 0.1 <= spread.draw_spread_high for spread in spreads]) >= 0.9


def test_a_plan_for_blocks_finds_its_difference_about_four_times_in_five():
    rng = np.random.default_rng(0)
    draws = np.arange(480)[:, None] // 8
    gain = detectable_difference(480, 480, comparisons=1, draws=60)
    found = []
    for _ in range(400):
        wins = 0.125 + (gain + rng.normal(0, 0.05, 60)[draws]) / 2
        dice = rng.random(draws.shape)
        differences = np.where(dice < wins, 1.0, np.where(dice < 0.25, -1.0, 0.0))
        found.append(paired_difference(differences, 0 * differences, range(480), [draws]).p_value < 0.05)
    assert 0.72 < np.mean(found) < 0.88
    assert detectable_difference(160, 160, 1, seeds=3, draws=3) > 2 * gain


def test_draws_that_agree_by_chance_do_not_rule_out_a_spread():
    scores = (np.arange(320)[:, None] % 2).astype(float)
    spread = draw_spread(Tally(scores, scores, np.arange(320)[:, None] // 8), np.arange(320))
    assert spread.draw_spread == 0 < 0.1 < spread.draw_spread_high
