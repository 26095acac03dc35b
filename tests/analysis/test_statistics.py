"""Seeded simulation: items in clusters of three, with effects of the cluster, the item and the seed."""

import numpy as np
import pytest
from scipy import stats

import selfinstruct
from selfinstruct.analysis.intervals import ALPHA, accuracy_interval, detectable_difference, paired_difference
from tests.server import error, text_of
from tests.support import pairs, write_csv

TRIALS = 1500


def simulate(rng, items, seeds, seed_effect, skills):
    """A score matrix for each skill. The conditions share their items, and each has its own seed effects."""
    clusters = np.arange(items) // 3
    ease = rng.normal(size=items)[clusters] + rng.normal(size=items)
    matrices = []
    for skill in skills:
        own = rng.normal(0, 0.5, items)[clusters, None] + rng.normal(0, seed_effect, seeds)
        matrices.append((skill + ease[:, None] + own + rng.normal(0, 1.5, (items, seeds)) > 0).astype(float))
    return matrices, clusters


def true_accuracy(skill, seed_effect):
    return stats.norm.cdf(skill / np.sqrt(2 + 0.5**2 + 1.5**2 + seed_effect**2))


@pytest.mark.parametrize("seed_effect", [0, 0.2, 0.6])
@pytest.mark.parametrize("items", [50, 500])
@pytest.mark.parametrize("seeds", [3, 10])
def test_coverage_width_and_false_positives(seeds, items, seed_effect):
    rng = np.random.default_rng([seeds, items, int(10 * seed_effect)])
    accuracy = true_accuracy(1, seed_effect)
    gain = accuracy - true_accuracy(0.5, seed_effect)
    accuracies, gains, false_alarms = [], [], []
    for _ in range(TRIALS):
        (better, base, same), clusters = simulate(rng, items, seeds, seed_effect, (1, 0.5, 0.5))
        accuracies.append((better.mean(), *accuracy_interval(better, clusters)))
        found = paired_difference(better, base, clusters)
        low, high = found.interval(ALPHA)
        gains.append((found.mean, low, high))
        assert (found.p_value() < ALPHA) == (low > 0 or high < 0)
        false_alarms.append(paired_difference(same, base, clusters).p_value() < ALPHA)

    # Against an interval that knows the true spread. Student's t on three numbers is 1.95 times as wide as that.
    widest = 2.1 if seeds == 3 else 1.3
    for truth, trials in ((accuracy, accuracies), (gain, gains)):
        estimate, low, high = np.transpose(trials)
        coverage, width = np.mean((low <= truth) & (truth <= high)), np.mean(high - low) / (2 * 1.96 * estimate.std())
        print(f"coverage {coverage:.3f}, width {width:.2f}")
        assert coverage >= 0.92
        assert width <= widest
    print(f"false positives {np.mean(false_alarms):.3f}")
    assert np.mean(false_alarms) <= 0.07


def test_the_planned_difference_is_found_about_four_times_in_five():
    rng, clusters = np.random.default_rng(0), np.arange(500)
    gain, zeros = detectable_difference(500, 500, ALPHA), np.zeros((500, 1))
    differences = rng.choice([1.0, -1.0, 0.0], (1000, 500, 1), p=[0.125 + gain / 2, 0.125 - gain / 2, 0.75])
    assert 0.75 < np.mean([paired_difference(each, zeros, clusters).p_value() < 0.05 for each in differences]) < 0.85


def test_independent_items_and_one_seed_agree_with_the_exact_methods():
    scores, clusters = (np.arange(400) < 120).astype(float)[:, None], np.arange(400)
    assert accuracy_interval(scores, clusters) == pytest.approx(
        stats.binomtest(120, 400).proportion_ci(method="wilson"), abs=0.001
    )
    for wins, losses in ((4, 0), (6, 0), (12, 3), (40, 25)):
        differences = np.array([1.0] * wins + [-1.0] * losses + [0.0] * (400 - wins - losses))[:, None]
        exact = stats.binomtest(wins, wins + losses).pvalue
        assert paired_difference(differences, 0 * scores, clusters).p_value() == pytest.approx(exact, rel=0.3)


def test_copies_within_a_cluster_add_no_evidence():
    scores = (np.arange(60) % 3 == 0).astype(float)[:, None]
    copied = accuracy_interval(scores.repeat(5, axis=0), np.arange(300) // 5)
    assert copied == pytest.approx(accuracy_interval(scores, np.arange(60)))


def test_the_edges():
    ones, clusters = np.ones((30, 3)), np.arange(30) // 3
    assert accuracy_interval(ones, clusters) == pytest.approx((0.025**0.1, 1))
    assert accuracy_interval(0 * ones, clusters) == pytest.approx((0, 1 - 0.025**0.1))
    same = paired_difference(ones, ones, clusters)
    assert (same.mean, same.p_value()) == (0, 1)
    assert same.half_width(ALPHA) > 0
    assert paired_difference(ones, 0 * ones, clusters).p_value() < 0.001
    assert accuracy_interval(ones[:1], [0]) == (0, 1)
    assert paired_difference(ones[:1], 0 * ones[:1], [0]).p_value() == 1
    assert paired_difference(ones[:1], 0 * ones[:1], [0]).interval(ALPHA) == (-1, 1)
    assert paired_difference(ones, np.nan * ones, clusters) is None


def test_a_table_pairs_on_what_both_sides_have_and_corrects_together(experiment, server):
    experiment["design"] = "crossed"
    rows = pairs(60, "test")
    write_csv("test.csv", rows)

    def answer(body):
        number = next(n for n, row in enumerate(rows) if text_of(body).endswith(row["hypothesis"]))
        if "Because ground" not in text_of(body):
            return "neutral"
        return error(400) if number < 6 else f"The answer is {rows[number]['label']}.\nPremise: neutral"

    server.answer = answer
    experiment["conditions"]["dummy"] = {"rationale": "dummy"}
    run = selfinstruct.run(experiment | {"contrasts": [["dataset", "dummy"]]})
    none, dataset, dummy = (row for _, row in run.summary.iterrows())
    assert (dataset.n, dataset.n_paired, dataset.errors, dataset.accuracy) == (54, 54, 6, 1)
    assert (dataset.delta, dataset.delta_from_scoring, run.contrasts.delta[0]) == pytest.approx((2 / 3,) * 3)
    assert (dataset.accuracy_paired, dataset.baseline_accuracy_paired) == pytest.approx((1, 1 / 3))
    assert dataset.p_value / dataset.p_uncorrected == pytest.approx(3)
    assert dummy.p_value == 1
    assert (none.macro_f1, none["recall.neutral"], none.majority_baseline) == pytest.approx((0.5 / 3, 1, 1 / 3))
    text = " ".join(run.render().split())
    assert "54 to 60 of 60 items" in text
    assert "over 90% of the answers are 'neutral' in none, dummy" in text
    assert "“dataset” beats “none” by 66.7 points on 54 items, for these demonstrations only." in text
    assert "“dummy” is not significantly different from “none” on 60 items, for these demonstrations only." in text


@pytest.mark.parametrize(("ending", "is_shaped"), [("", False), ("\nPremise: neutral", True)])
def test_a_report_says_where_the_last_word_rule_hides_what_was_stated(experiment, server, ending, is_shaped):
    rows = pairs(60, "test")
    write_csv("test.csv", rows)

    def answer(body):
        label = next(row["label"] for row in rows if text_of(body).endswith(row["hypothesis"]))
        return f"The answer is {label}.{ending}" if "Because ground" in text_of(body) else "neutral"

    server.answer = answer
    run = selfinstruct.run(experiment | {"scoring": "last-word"})
    assert ("dataset against none from +0.0 to +66.7" in run.render("md")) == is_shaped
    assert ("rule shapes" in run.render("md")) == is_shaped
    assert "rule shapes" not in selfinstruct.report(run.path, scoring="stated").render("md")
