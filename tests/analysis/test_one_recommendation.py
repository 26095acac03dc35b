"""The recommendation as a user meets it: in the headline, best.json, `predict`, `load` and `export`."""

import json

import pandas
import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.reports.document import short_document
from selfinstruct.reports.headlines import WHAT_TO_USE
from tests.planted import Planted, answer, skilled
from tests.support import pairs, write_csv

PRICED = [
    {"backend": "planted", "model": "big", "name": "big", "price": {"input": 25, "output": 25}},
    {"backend": "planted", "model": "small", "name": "small", "price": {"input": 1, "output": 1}},
]
ACROSS = [[{"target": "small", "condition": "tuned"}, {"target": "big", "condition": "production"}]]


def headline(run):
    return short_document(run._results).headlines[0]


def recommendation(run):
    return [each for each in short_document(run._results).headlines if each.question == WHAT_TO_USE][-1]


def deployed(run):
    """The condition that every way of using a run takes, which the report's recommendation names first."""
    router = selfinstruct.load(run)
    assert recommendation(run).answer.split("“")[1].startswith(f"{router.condition}”")
    assert selfinstruct.export(run) == selfinstruct.export(run, condition=router.condition, target=router.target)
    rows = pandas.DataFrame(pairs(12, "new"))[["premise", "hypothesis"]]
    named = selfinstruct.predict(run, rows, condition=router.condition, target=router.target)
    assert selfinstruct.predict(run, rows).equals(named)
    assert json.loads((run.path / "best.json").read_text()) == run.best.to_dict("records")
    return router.target, router.condition


def same_items_right(prompt, number, dice, model):
    return answer(number, number % 10 < 7)


@pytest.mark.parametrize(
    ("shots", "expected"),
    [({"short": 1, "long": 4}, ("short", "baseline")), ({"long": 4, "short": 1}, ("short", "cheaper"))],
)
def test_of_two_equal_prompts_the_dearer_is_not_recommended(planted, shots, expected):
    Planted.respond = same_items_right
    run = selfinstruct.run(
        planted | {"conditions": {name: {"shots": count} for name, count in shots.items()}}, limit=200
    )
    assert (run.best.recommended[0], run.best.reason[0]) == expected
    assert deployed(run)[1] == "short"


def test_a_lead_that_is_not_significant_keeps_the_baseline_and_its_advice_can_be_followed(planted):
    planted["conditions"] = skilled(today=60, new=66)
    write_csv("test.csv", pairs(6000, "test"))
    run = selfinstruct.run(planted, limit=150)
    assert (run.best.condition[0], run.best.recommended[0], run.best.reason[0]) == ("new", "today", "baseline")
    assert deployed(run)[1] == "today"
    limit = 150 + int(run.summary.more_items[1])
    assert f"`limit` to {limit:,}" in headline(run).evidence
    assert limit <= 6000


def test_the_chosen_target_keeps_its_own_recommended_prompt(planted):
    def respond(prompt, number, dice, model):
        if model == "small":
            return answer(number, number % 10 < 4)
        return answer(number, (number % 20 < 15) if "Today" in prompt else (number % 25 > 3))

    Planted.respond = respond
    conditions = {"today": {"instruction": "Today."}, "new": {"instruction": "Newer."}}
    run = selfinstruct.run(planted | {"conditions": conditions, "target": PRICED[::-1]}, limit=200)
    big = run.best.set_index("target").loc["big"]
    assert (big.condition, big.recommended) == ("new", "today")  # its lead is not significant
    assert deployed(run) == ("big", "today")


def test_no_higher_limit_is_advised_where_the_file_has_too_few_items(planted):
    write_csv("test.csv", pairs(124, "test"))
    run = selfinstruct.run(planted | {"conditions": skilled(today=60, new=62)}, limit=100)
    assert run.summary.more_items.isna().all()
    assert "`limit`" not in run.render("md")
    assert "larger test set" in headline(run).evidence


def test_a_crossed_run_with_few_seeds_is_advised_to_use_blocks(planted):
    settings = {"conditions": {name: own | {"shots": 1} for name, own in skilled(a=60, b=64).items()}}
    run = selfinstruct.run(planted | settings | {"design": "crossed", "seeds": [0, 1, 2]}, limit=90)
    assert "design: blocks" in headline(run).evidence


def test_a_condition_outside_rank_is_not_deployed(planted):
    run = selfinstruct.run(planted | {"conditions": skilled(a=30, b=70, oracle=100), "rank": ["a", "b"]}, limit=120)
    assert (deployed(run)[1], run.best.recommended[0], run.best.reason[0]) == ("b", "b", "better")


def test_until_best_proves_the_leader_against_the_baseline(planted):
    run = selfinstruct.run(planted | {"conditions": skilled(today=55, new=74, bad=30), "design": {"until": "best"}})
    assert (run.best.recommended[0], run.best.reason[0], run.summary.verdict[1]) == ("new", "better", "better")
    assert run.summary.n.max() < 600
    assert deployed(run)[1] == "new"


def test_two_prompts_that_score_nothing_are_neither_equivalent_nor_recommended(planted):
    Planted.respond = lambda prompt, number, *rest: answer(number, is_right=False)
    run = selfinstruct.run(planted | {"conditions": {"long": {"shots": 4}, "short": {"shots": 0}}}, limit=200)
    assert run.summary.verdict.isna().all()
    assert (run.best.reason[0], run.best.settled[0]) == ("baseline", False)
    assert "“" not in recommendation(run).answer


def test_prompts_without_demonstrations_get_an_interval_on_a_file_of_two_blocks(planted):
    write_csv("test.csv", pairs(18, "test"))
    conditions = {name: own | {"shots": 0} for name, own in skilled(weak=10, strong=100).items()}
    summary = selfinstruct.run(planted | {"conditions": conditions, "design": {"block": 9}}).summary
    assert (summary.draws[1], summary.verdict[1]) == (2, "better")


@pytest.mark.parametrize("design", ["blocks", "crossed", {"until": "settled"}], ids=str)
def test_a_trial_run_changes_nothing_in_the_run_that_follows(planted, design):
    planted |= {"conditions": skilled(a=60, b=70), "design": design}
    assert "trial run" in headline(selfinstruct.run(planted, limit=20)).evidence
    assert selfinstruct.run(planted, limit=200).summary.equals(selfinstruct.run(planted, limit=200, out="b").summary)


def test_a_higher_limit_keeps_the_plan_and_the_verdict(planted):
    Planted.respond = lambda prompt, number, *rest: answer(
        number, number % 2 or ("of b" in prompt and number % 25 == 0)
    )
    planted["conditions"] = skilled(a=0, b=0)
    first = selfinstruct.run(planted, limit=400)
    plan, before = first.manifest["plan"], first.summary.iloc[1]
    later = selfinstruct.run(planted, limit=410)
    assert (before.verdict, later.summary.verdict[1]) == ("better", "better")
    assert later.summary.p_value[1] == pytest.approx(before.p_value)
    assert later.manifest["plan"] == plan | {"reported": [400]}


@pytest.fixture
def two_models(planted):
    def respond(prompt, number, dice, model):
        text = same_items_right(prompt, number, dice, model)
        text = text if model == "big" or "of tuned" in prompt else answer(number, number % 10 < 3)
        return selfinstruct.Completion(text, prompt_tokens=len(prompt) // 4, completion_tokens=5)

    Planted.respond = respond
    return planted | {"target": PRICED, "conditions": skilled(production=0, tuned=0), "contrasts": ACROSS}


@pytest.mark.parametrize("until", ["end", "settled", "best"])
def test_a_cheaper_model_with_a_better_prompt_is_tested_against_the_dear_one(two_models, until):
    run = selfinstruct.run(two_models | {"design": {"until": until}}, limit=300)
    (contrast,) = run.contrasts.itertuples()
    assert (contrast.target, contrast.condition) == ("small", "tuned")
    assert (contrast.baseline_target, contrast.baseline, contrast.verdict) == ("big", "production", "equivalent")
    assert run.best.recommended.tolist() == ["production", "tuned"]
    assert deployed(run) == ("small", "tuned")
    assert selfinstruct.load(run, target="big").condition == "production"
    assert selfinstruct.load(run, condition="production").target == "big"
    assert selfinstruct.report(run.path).contrasts.equals(run.contrasts)


def test_without_prices_an_equal_model_earns_no_change(two_models):
    unpriced = [{key: value for key, value in target.items() if key != "price"} for target in PRICED]
    assert deployed(selfinstruct.run(two_models | {"target": unpriced}, limit=200)) == ("big", "production")


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"target": "bog", "condition": "tuned"}, r"contrasts.*no target 'bog'.*'big'"),
        ({"target": "big", "condition": "tune"}, r"contrasts.*no condition 'tune'"),
        ({"target": "big"}, r"contrasts.*condition.*required"),
        ({"model": "big", "condition": "tuned"}, r"contrasts.*model.*unknown key"),
        ({"target": "small", "condition": "tuned"}, "two different"),
        ("production", "both sides"),
    ],
)
def test_a_bad_contrast_between_targets_is_refused(two_models, second, cause):
    with pytest.raises(InputError, match=cause):
        selfinstruct.plan(two_models | {"contrasts": [[ACROSS[0][0], second]]})


@pytest.mark.parametrize("limit", [24, 240])
def test_a_search_that_found_nothing_does_not_recommend_its_prompt(planted, limit):
    planted["data"]["dev"] = write_csv("dev.csv", pairs(24, "dev"))
    planted |= {
        "conditions": {"only": skilled(only=60)["only"] | {"shots": 1}},
        "search": {"try": "demonstrations", "sets": 4, "requests": 96},
    }
    run = selfinstruct.search(planted, limit=limit)
    assert "found nothing" in headline(run).answer
    assert (run.best.recommended[0], selfinstruct.load(run).condition) == ("unsearched", "unsearched")


def test_a_search_says_first_that_its_start_beats_the_baseline(planted):
    planted["data"]["dev"] = write_csv("dev.csv", pairs(24, "dev"))
    planted |= {
        "conditions": {"old": skilled(old=20)["old"] | {"shots": 0}, "new": skilled(new=100)["new"] | {"shots": 1}},
        "search": {"try": "demonstrations", "sets": 2, "requests": 48},
    }
    answer = headline(selfinstruct.search(planted, limit=90)).answer
    assert answer.startswith("The starting prompt, “unsearched”, beats “old”. The search found nothing more")
