import numpy as np
import pytest

from selfinstruct.analysis.best import Contest
from selfinstruct.analysis.comparisons import Tally
from selfinstruct.analysis.recommendation import Expense, recommend
from tests.analysis.simulation import MARGIN, BestRun, runs


def contest_of(accuracies, items=2000, ranked=None):
    """Each condition is right on the first items, so that those of a like accuracy hardly differ."""
    tallies = {}
    for name, accuracy in accuracies.items():
        scores = (np.arange(items)[:, None] < (accuracy or 0) * items).astype(float)
        draws = np.zeros((items, 1), dtype=int)
        tallies["", name] = Tally(scores, scores, draws, answered=float(accuracy is not None))
    baseline, *others = tallies
    candidates = [("", name) for name in ranked or accuracies]
    return Contest(tallies, candidates, [(place, baseline) for place in others], range(items), MARGIN)


def recommended(conditions, unusable=(), **settings):
    """`conditions` gives each one's accuracy and cost, with the baseline first."""
    contest = contest_of({name: accuracy for name, (accuracy, _) in conditions.items()}, **settings)
    expenses = {("", name): Expense("", cost) for name, (_, cost) in conditions.items()}
    usable = [place for place in contest.tallies if place[1] not in unusable]
    found = recommend(contest, next(iter(contest.tallies)), expenses, usable)
    return found.place[1], found.reason


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({"a": (0.7, 9)}, ("a", "better")),
        ({"a": (0.601, 4)}, ("base", "baseline")),
        ({"a": (0.58, 0.5)}, ("a", "cheaper")),
        ({"a": (0.6, 0.95)}, ("base", "baseline")),
        ({"a": (0.55, 0.1)}, ("base", "baseline")),
        ({"a": (0.8, 9), "b": (0.78, 3), "c": (0.7, 2)}, ("b", "better")),
        ({"a": (0.8, 3), "b": (0.78, 2.9)}, ("a", "better")),
        ({"a": (0.8, 9), "b": (0.6, 0.1)}, ("a", "better")),
    ],
    ids=["better", "dearer", "cheaper", "hardly cheaper", "too weak", "cheapest near the best", "one cost", "leader"],
)
def test_a_change_from_the_baseline_needs_evidence(others, expected):
    assert recommended({"base": (0.6, 1)} | others) == expected


def test_a_lead_on_a_few_items_is_no_evidence():
    assert recommended({"base": (0.6, 1), "a": (0.7, 1), "b": (0.6, 0.1)}, items=20) == ("base", "baseline")


def test_only_ranked_and_usable_conditions_are_recommended():
    conditions = {"base": (0.6, 1), "a": (0.9, 1), "b": (0.8, 1), "c": (0.7, 1)}
    assert recommended(conditions, ranked=["base", "b", "c"]) == ("b", "better")
    assert recommended(conditions, ranked=["b", "c"], unusable=["b"]) == ("c", "better")


def test_the_first_candidate_stands_in_for_a_baseline_that_cannot_be_kept():
    assert recommended({"base": (0.9, 1), "a": (0.6, 1), "b": (0.601, 1)}, ranked=["a", "b"]) == ("a", "baseline")
    assert recommended({"base": (None, 1), "a": (0.6, 1), "b": (0.8, 1)}) == ("b", "better")


def test_a_cheaper_prompt_that_scores_nothing_earns_no_change():
    assert recommended({"base": (0, 1), "a": (0, 0.1)}) == ("base", "baseline")
    assert not contest_of({"base": 0, "a": 0}).is_settled


def test_only_prices_say_which_of_two_targets_is_cheaper():
    assert not Expense("small", 10).is_clearly_below(Expense("big", 100))
    assert Expense("small", 900, money=1).is_clearly_below(Expense("big", 100, money=25))
    assert Expense("free", 10, money=0).is_clearly_below(Expense("free", 100, money=0))


@pytest.mark.parametrize(("second", "standing"), [(0.6, "best"), (0.799, "within the margin")])
def test_only_a_leader_that_beats_all_others_is_called_the_best(second, standing):
    assert contest_of({"base": 0.5, "a": 0.8, "b": second}).ranking()[0].standing == standing


@pytest.mark.parametrize(("gain", "cost"), [(0, 4), (-MARGIN, 0.25)], ids=["dearer", "cheaper and a margin behind"])
@pytest.mark.parametrize("stops_early", [False, True])
def test_a_change_is_seldom_recommended_without_cause(gain, cost, stops_early):
    started = runs(100, 400, [gain], BestRun, costs=[cost], stops_early=stops_early)
    assert np.mean([run.go().changed for run in started]) <= 0.05


def test_until_best_goes_on_to_prove_a_cheaper_prompt_that_is_as_good():
    assert all(run.go().changed for run in runs(10, 5000, [0], BestRun, costs=[0.25], stops_early=True))
