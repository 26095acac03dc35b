from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from selfinstruct.analysis.comparisons import Difference, Tally, compare_together
from selfinstruct.analysis.intervals import ALPHA, detectable_difference, paired_difference, pool_is_small
from selfinstruct.analysis.looks import ONE_LOOK, Look, LookPlan, plan_looks, resumed_plan
from selfinstruct.analysis.results import draw_spread
from selfinstruct.analysis.several import RunDifference, pooled_over_runs
from selfinstruct.analysis.stopping import next_looks
from tests.analysis.simulation import MARGIN, CollapsingRun, RepeatedRun, Run, block_sizes, dunnett_tail, runs


@pytest.mark.parametrize(("looks", "constant"), [(1, 1.960), (2, 2.178), (5, 2.413), (20, 2.672)])
def test_equal_steps_give_pococks_constants(looks, constant):
    level = Look(LookPlan(looks=tuple(range(1, looks + 1))), 1).level()
    assert -special.ndtri(level / 2) == pytest.approx(constant, abs=0.002)


@pytest.mark.parametrize("comparisons", [1, 6])
@pytest.mark.parametrize(
    ("items", "limit", "stops_early"), [(300, None, True), (2000, 500, True), (20000, 30, True), (10000, 500, False)]
)
def test_a_plan_spends_the_whole_error_and_no_more(items, limit, stops_early, comparisons):
    plan = plan_looks(block_sizes(items), MARGIN, limit, stops_early)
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
    assert plan_looks([10] * 15, MARGIN, limit=70, stops_early=True).looks[:2] == (70, 80)
    assert plan_looks([10] * 4, MARGIN, stops_early=True).looks == (40,)


def test_beyond_the_horizon_only_a_run_to_the_end_has_a_look():
    assert plan_looks([10] * 5000, 0.25, stops_early=True).looks[-1] == 580
    assert plan_looks([10] * 5000, 0.25, limit=500).looks == (500, 550, 50000)


def test_the_last_look_of_a_small_file_keeps_half_of_the_error():
    small, large = (plan_looks(block_sizes(items), MARGIN, stops_early=True) for items in (2000, 8000))
    assert Look(small, 2000).level() == ALPHA / 2
    assert Look(small, 1999).level() == Look(small, 72).level() < ALPHA / 10
    assert Look(large, 8000).level() == Look(large, 72).level()


@pytest.mark.parametrize("stops_early", [False, True])
def test_the_first_limit_gets_most_of_the_error(stops_early):
    plan = plan_looks(block_sizes(10000), MARGIN, 500, stops_early)
    assert Look(plan, 500).level(3) == pytest.approx(0.9 * ALPHA / 3)
    assert Look(plan, 1000).level() == Look(plan, 10000).level() < ALPHA / 20


@pytest.mark.parametrize("limit", [500, None])
def test_a_trial_run_leaves_the_plan_to_the_next_limit(limit):
    (tried,), (direct,) = runs(1, 2000, [0.05]), runs(1, 2000, [0.05])
    assert Look(tried.go(20).plan, 20).level() == pytest.approx(0.001)
    assert tried.go(40).go(limit).reports[-1] == direct.go(limit).reports[-1]


def test_a_plan_without_a_primary_look_keeps_its_levels_when_it_is_resumed():
    stored = LookPlan(looks=(20, 100, 200), reserve=0.5)
    resumed = resumed_plan(stored, 20, plan_looks(block_sizes(200), MARGIN, 100), 100)
    assert [Look(resumed, items).level() for items in (20, 100, 200)] == pytest.approx(
        [0.0155, 0.0155, 0.025], abs=1e-3
    )


def test_dunnetts_critical_values_are_the_published_ones():
    assert [-special.ndtri(dunnett_tail(count)) for count in (1, 3, 6)] == pytest.approx([1.96, 2.35, 2.57], abs=0.005)


@pytest.mark.parametrize("conditions", [2, 4])
def test_a_limit_has_nearly_the_power_of_dunnetts_test(conditions):
    finished = [run.go(500) for run in runs(300, 10000, [0.08] + [0] * (conditions - 2))]
    assert np.mean([int(run.dunnett_found) - run.found for run in finished]) <= 0.06


def test_raising_the_limit_withdraws_no_verdict():
    finished = [run.go(500).go(552).go(700).go(720) for run in runs(100, 3000, [0.06])]
    found = np.array([[report[0].verdict == "better" for report in run.reports] for run in finished])
    assert 30 < found[:, 0].sum() < 70
    assert (found[:, 1:] >= found[:, :-1]).all()
    for (last,) in (run.reports[-1] for run in finished):
        assert last.delta_low <= last.delta <= last.delta_high
        assert (last.verdict == "better") == (last.p_value < ALPHA)


def test_a_verdict_stands_when_only_one_side_goes_past_the_limit():
    plan = plan_looks(block_sizes(2000), MARGIN, 400).model_copy(update={"reported": (400,)})
    first, second = sides(40, 20, 400, Look(plan, 400))
    table = {"at": (first, second), "past": (first, replace(second, look=Look(plan, 900)))}
    verdicts = [compare_together({0: pair}, range(400), MARGIN)[0].verdict for pair in table.values()]
    assert verdicts == ["better", "better"]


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


def test_passes_over_a_few_items_do_not_make_a_loss_look_equivalent():
    assert np.mean([run.go().misled for run in runs(200, 30, [-MARGIN], RepeatedRun, seeds=5, block=1)]) <= 0.02


def test_a_draw_for_each_item_keeps_the_error_rate_where_some_draws_collapse():
    assert np.mean([run.go().misled for run in runs(400, 200, [0], CollapsingRun, block=1)]) <= 0.05


def test_settling_stops_long_before_the_file_ends():
    finished = [run.go() for run in runs(40, 4000, [0.1], stops_early=True)]
    assert not any(run.undecided for run in finished)
    assert np.mean([run.requests for run in finished]) < 1200


@pytest.mark.parametrize(("limit", "gain"), [(40, MARGIN), (500, 0), (500, MARGIN)])
def test_the_advised_items_are_likely_to_give_a_verdict_and_are_not_far_too_many(limit, gain):
    paused = [run for run in runs(100, 10000, [gain]) if run.go(limit).reports[-1][0].more_items]
    settled = [not run.go(limit + run.reports[-1][0].more_items).undecided for run in paused]
    assert len(settled) > 40
    assert 0.45 <= np.mean(settled) <= 0.9


def test_no_items_are_advised_that_the_file_lacks():
    (run,) = runs(1, 124, [0])
    (paused,), (ended,) = run.go(100).go().reports
    assert (paused.verdict, paused.more_items, paused.items_left) == ("undecided", None, 24)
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
        ((1, 1, 20), "undecided", False),
    ],
)
def test_the_four_verdicts(counts, verdict, small):
    found = compare_together({0: sides(*counts)}, range(counts[2]), MARGIN)[0]
    assert (found.verdict, found.within_margin) == (verdict, small)


def test_the_verdict_and_the_p_value_follow_from_the_one_interval():
    look = Look(plan_looks(block_sizes(2000), MARGIN, 300), 400)
    table = compare_together({wins: sides(wins, 20, 400, look) for wins in range(30, 70)}, range(400), MARGIN)
    assert {found.verdict for found in table.values()} == {"better", "undecided"}
    for found in table.values():
        assert (found.verdict == "better") == (found.delta_low > 0) == (found.p_value < ALPHA)


def test_the_uncorrected_p_value_allows_for_no_other_look():
    look = Look(plan_looks(block_sizes(2000), MARGIN, stops_early=True), 400)
    interim, alone = (
        compare_together({0: sides(40, 20, 400, each)}, range(400), MARGIN)[0] for each in (look, ONE_LOOK)
    )
    assert interim.p_uncorrected == alone.p_value < interim.p_value / 5


def test_prompts_that_draw_nothing_do_not_rest_on_the_number_of_blocks():
    plain = sides(12, 1, 16)
    in_blocks = [replace(side, draws=np.arange(16)[:, None] // 8) for side in plain]
    fixed = [replace(side, is_drawn=False) for side in in_blocks]
    found = [compare_together({0: tuple(pair)}, range(16), MARGIN)[0] for pair in (plain, fixed, in_blocks)]
    assert found[0] == found[1]
    assert (found[1].verdict, found[2].verdict) == ("better", "undecided")
    assert compare_together({0: (fixed[0], in_blocks[1])}, range(16), MARGIN)[0] == found[2]


def test_two_prompts_that_score_nothing_get_no_verdict():
    assert compare_together({0: sides(0, 0, 400)}, range(400), MARGIN) == {}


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
def test_only_unrelated_runs_narrow_a_pooled_effect(data, narrowing):
    pair = sides(60, 40, 400)
    names, difference = ("model", "rationale", "none"), Difference.of(*pair, range(400))
    runs = [RunDifference(f"run {run}", names, difference, Counter({own: 400}), "") for run, own in enumerate(data)]
    (pooled,) = pooled_over_runs(runs, MARGIN)
    alone = compare_together({0: pair}, range(400), MARGIN)[0]
    assert pooled.comparison.delta == pytest.approx(0.05)
    assert pooled.comparison.delta_high - 0.05 == pytest.approx(narrowing * (alone.delta_high - 0.05))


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
