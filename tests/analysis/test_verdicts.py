import numpy as np
import pytest
from scipy import special

from selfinstruct.analysis.comparisons import Difference, Tally, compare_together, next_looks
from selfinstruct.analysis.effects import RunDifferences, compare_runs
from selfinstruct.analysis.intervals import ALPHA, detectable_difference, paired_difference, pool_is_small
from selfinstruct.analysis.looks import ONE_LOOK, Look, LookPlan, plan_looks
from selfinstruct.analysis.results import draw_spread
from tests.analysis.simulation import MARGIN, Run, SpendingRun, block_sizes, runs


@pytest.mark.parametrize(("looks", "constant"), [(1, 1.960), (2, 2.178), (5, 2.413), (20, 2.672)])
def test_equal_steps_give_pococks_constants(looks, constant):
    level = Look(LookPlan(looks=tuple(range(1, looks + 1))), 1).level()
    assert -special.ndtri(level / 2) == pytest.approx(constant, abs=0.002)


@pytest.mark.parametrize("comparisons", [1, 6])
@pytest.mark.parametrize(("items", "limit"), [(300, None), (2000, 500), (20000, 30)])
def test_a_plan_spends_the_whole_error_and_no_more(items, limit, comparisons):
    plan = plan_looks(block_sizes(items), MARGIN, limit, stops_early=True)
    steps = np.random.default_rng(0).normal(size=(100_000, len(plan.looks))) * np.sqrt(np.diff([0, *plan.looks]))
    scores = steps.cumsum(axis=1) / np.sqrt(plan.looks)
    bounds = [-special.ndtri(Look(plan, items).level(comparisons) / 2) for items in plan.looks]
    assert comparisons * (np.abs(scores) > bounds).any(axis=1).mean() == pytest.approx(ALPHA, abs=0.005)


@pytest.mark.parametrize(("items", "limit"), [(1, None), (300, None), (300, 300), (300, 999), (50000, None)])
def test_a_whole_file_is_one_look_and_loses_no_power(items, limit):
    plan = plan_looks(block_sizes(items), MARGIN, limit)
    assert plan.looks == (items,)
    assert Look(plan, items).level(4) == ALPHA / 4


def test_the_looks_start_at_the_limit_or_after_eight_blocks():
    assert plan_looks([10] * 15, MARGIN, limit=105).looks == (105, 120, 140, 150)
    assert plan_looks([10] * 15, MARGIN, stops_early=True).looks == (80, 90, 100, 120, 140, 150)
    assert plan_looks([10] * 15, MARGIN, limit=25, stops_early=True).looks[:2] == (25, 80)
    assert plan_looks([10] * 4, MARGIN, stops_early=True).looks == (40,)


def test_beyond_the_horizon_only_a_run_to_the_end_has_a_look():
    assert plan_looks([10] * 5000, 0.25, stops_early=True).looks[-1] == 580
    assert plan_looks([10] * 5000, 0.25, limit=500).looks == (500, 550, 50000)


def test_the_last_look_of_a_small_file_keeps_half_of_the_error():
    small, large = (plan_looks(block_sizes(items), MARGIN, stops_early=True) for items in (2000, 8000))
    assert Look(small, 2000).level() == ALPHA / 2
    assert Look(small, 1999).level() == Look(small, 72).level() < ALPHA / 10
    assert Look(large, 8000).level() == Look(large, 72).level()


def test_all_extensions_together_stay_under_seven_per_cent():
    assert sum(Look(LookPlan(extensions=count), 0).level() for count in range(20)) == pytest.approx(0.0667, abs=1e-4)


@pytest.mark.parametrize(
    ("items", "settings", "act"),
    [
        (40, {}, Run.go),
        (300, {}, Run.go),
        (300, {}, lambda run: run.go(24).follow_advice()),
        (300, {}, lambda run: run.go(100).raise_limit_by(100)),
        (100, {"seeds": 2}, lambda run: run.go().add_seeds()),
        (150, {"stops_early": True}, Run.go),
    ],
    ids=["small file", "whole file", "advice", "raised limit", "more seeds", "settled"],
)
def test_false_verdicts_are_rare_however_a_run_goes_on(items, settings, act):
    finished = [act(run) for run in runs(300, items, [0], **settings)]
    assert np.mean([run.misled for run in finished]) <= 0.06
    assert np.mean([run.accuracy_covered for run in finished]) >= 0.93


def test_settling_takes_fewer_requests_than_alpha_spending():
    ours = [run.go() for run in runs(40, 4000, [0.1], stops_early=True)]
    spending = [run.go() for run in runs(40, 4000, [0.1], SpendingRun, stops_early=True)]
    assert not any(run.undecided for run in ours)
    assert sum(run.requests for run in ours) <= 0.85 * sum(run.requests for run in spending)


def test_advice_comes_true():
    paused = [run for run in runs(40, 8000, [MARGIN / 2]) if run.go(200).undecided]
    advised = [run.reports[-1][0].more_items for run in paused]
    settled = [not run.go(200 + more).undecided for run, more in zip(paused, advised, strict=True)]
    assert len(settled) > 30
    assert np.mean(settled) >= 0.95
    assert {200 + more for more in advised if 200 + more <= 8000} <= set(paused[0].plan.looks)


def test_advice_says_what_the_file_has_left_and_ends_with_the_plan():
    (run,) = runs(1, 300, [0])
    (paused,), (ended,) = run.go(100).go().reports
    assert (paused.verdict, paused.items_left) == ("undecided", 200)
    assert paused.more_items > 200
    assert (ended.verdict, ended.more_items, ended.items_left) == ("undecided", None, 0)


def sides(wins, losses, items, look=ONE_LOOK):
    first, second = np.zeros((2, items, 1))
    first[:wins] = second[wins : wins + losses] = 1
    draws = np.zeros((items, 1), dtype=int)
    return Tally(first, first, draws, look), Tally(second, second, draws, look)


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
    found = compare_together({0: sides(*counts)}, range(counts[2]), MARGIN)[0]
    assert (found.verdict, found.within_margin) == (verdict, small)


def test_the_verdict_and_the_p_value_follow_from_the_one_interval():
    look = Look(plan_looks(block_sizes(2000), MARGIN, 400), 400)
    table = compare_together({wins: sides(wins, 20, 400, look) for wins in range(30, 70)}, range(400), MARGIN)
    assert {found.verdict for found in table.values()} == {"better", "undecided"}
    for found in table.values():
        assert (found.verdict == "better") == (found.delta_low > 0) == (found.p_value < ALPHA)
        assert (found.ruled_out_below, found.ruled_out_above) == (found.delta_low, found.delta_high)


def test_the_two_accuracies_are_on_the_paired_items():
    first, second = sides(10, 40, 100)
    found = compare_together({0: (first.only(range(20)), second)}, range(100), MARGIN)[0]
    assert (found.n_paired, found.accuracy_paired, found.baseline_accuracy_paired) == (20, 0.5, 0.5)


def test_only_undecided_pairs_go_on_and_only_within_the_limit():
    look = Look(LookPlan(looks=(100, 200, 300)), 100)
    winner, baseline = sides(60, 10, 100, look)
    tallies = {"baseline": baseline, "winner": winner, "close": sides(12, 0, 100, look)[0]}
    pairs = [("winner", "baseline"), ("close", "baseline")]
    assert next_looks(tallies, pairs, range(100), MARGIN, limit=300) == {"close": 200, "baseline": 200}
    assert next_looks(tallies, pairs, range(100), MARGIN, limit=150) == {"close": 150, "baseline": 150}
    assert next_looks(tallies, pairs, range(100), MARGIN, limit=100) == {}


@pytest.mark.parametrize(("data", "narrowing"), [("aa", 1), ("ab", 2**-0.5)])
def test_a_joint_report_is_one_table_and_only_unrelated_runs_narrow_it(data, narrowing):
    pair = sides(60, 40, 400)
    differences = {("model", "rationale", "none"): Difference.of(*pair, range(400))}
    ((first,), _), (pooled,) = compare_runs([RunDifferences(differences, frozenset(own)) for own in data], MARGIN)
    assert first.comparison == compare_together(dict.fromkeys(range(3), pair), range(400), MARGIN)[0]
    assert pooled.comparison.delta == pytest.approx(0.05)
    assert pooled.comparison.delta_high - 0.05 == pytest.approx(narrowing * (first.comparison.delta_high - 0.05))


def test_a_pool_is_small_below_one_draw_for_every_ten_items():
    assert pool_is_small(12, items=500)
    assert not pool_is_small(115, items=1000)
    assert pool_is_small(115 / 2, items=1000)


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
    gain = detectable_difference(480, 480, ALPHA, draws=60)
    found = []
    for _ in range(400):
        wins = 0.125 + (gain + rng.normal(0, 0.05, 60)[draws]) / 2
        dice = rng.random(draws.shape)
        differences = np.where(dice < wins, 1.0, np.where(dice < 0.25, -1.0, 0.0))
        found.append(paired_difference(differences, 0 * differences, range(480), [draws]).p_value() < 0.05)
    assert 0.72 < np.mean(found) < 0.88
    assert detectable_difference(160, 160, ALPHA, seeds=3, draws=3) > 2 * gain


def test_draws_that_agree_by_chance_do_not_rule_out_a_spread():
    scores = (np.arange(320)[:, None] % 2).astype(float)
    spread = draw_spread(Tally(scores, scores, np.arange(320)[:, None] // 8), np.arange(320))
    assert spread.draw_spread == 0 < 0.1 < spread.draw_spread_high
