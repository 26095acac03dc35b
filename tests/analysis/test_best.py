import json

import numpy as np
import pytest

import selfinstruct
from selfinstruct import InputError
from tests.analysis.simulation import TABLE_1, BestRun, RareClassRun, runs
from tests.planted import Planted, answer, by_skill, skilled
from tests.support import command_line, saved


def test_the_best_of_seven_is_named_on_a_fraction_of_the_items():
    finished = [run.go() for run in runs(20, 2000, TABLE_1, BestRun, stops_early=True)]
    assert all(run.named and not run.named_wrongly for run in finished)
    assert np.mean([run.requests for run in finished]) <= 0.25 * 7 * 2000


def test_the_leader_of_six_equals_is_proven_against_a_baseline_that_is_behind():
    finished = [run.go() for run in runs(20, 3000, [0.1] * 6, BestRun, stops_early=True)]
    assert {run.recommendation.reason for run in finished} == {"better"}
    assert np.mean([run.requests for run in finished]) <= 0.3 * 7 * 3000


def test_a_large_gain_on_a_small_file_is_proven_before_the_run_stops():
    finished = [run.go() for run in runs(100, 237, [0.19], BestRun, stops_early=True)]
    assert all(run.changed for run in finished if run.requests < 2 * 237)
    assert np.mean([run.changed for run in finished]) >= 0.95


def test_a_prompt_that_misses_a_rare_class_is_not_named_before_the_class_comes_up():
    finished = [run.go() for run in runs(60, 1000, [-0.1], RareClassRun, share=0.01, stops_early=True)]
    assert not any(run.named_wrongly or run.changed for run in finished)


def test_among_equals_one_is_seldom_ruled_out():
    assert np.mean([run.go().dropped_a_best for run in runs(100, 300, [0] * 6, BestRun)]) <= 0.06


@pytest.fixture
def contest(planted):
    return planted | {"design": {"until": "best"}, "conditions": skilled(none=25, good=74, best=86)}


def test_a_run_goes_on_until_two_that_beat_the_baseline_are_told_apart(contest):
    run = selfinstruct.run(contest)
    n = run.summary.set_index("condition").n
    assert n["none"] < n["good"] == n["best"] < 600
    (best,) = run.best.to_dict("records")
    assert (best["target"], best["condition"], best["settled"]) == ("planted:target", "best", True)
    assert "none" in best["ruled_out"]
    assert "best" not in best["ruled_out"]
    assert json.loads((run.path / "best.json").read_text()) == [best]
    assert selfinstruct.report(run).best.equals(run.best)


def test_a_run_in_steps_ends_as_an_unbroken_one(contest):
    whole = selfinstruct.run(contest, out="whole")
    paused = selfinstruct.run(contest, set={"design.pause_after": 80})
    assert not paused.best.settled[0]
    assert paused.manifest["design"]["paused"]
    assert selfinstruct.run(contest).summary.equals(whole.summary)


def test_a_leader_on_few_items_is_not_settled(contest):
    best = selfinstruct.run(contest, limit=30, set={"conditions": skilled(a=60, b=60, c=60)}).best.iloc[0]
    assert (best.settled, best.ruled_out) == (False, [])


def test_controls_do_not_compete_unless_they_are_ranked(contest):
    contest["conditions"] = skilled(none=25, good=70, control=100)
    contest["conditions"]["control"]["corrupt"] = "random-label"
    assert selfinstruct.run(contest).best.condition[0] == "good"
    ranked = selfinstruct.run(contest | {"rank": ["good", "control"]}, out="ranked").best.iloc[0]
    assert ranked.condition == "control"
    assert "none" not in ranked.ruled_out
    with pytest.raises(InputError, match=r"rank.*no condition 'god'.*'good'"):
        selfinstruct.run(contest | {"rank": ["god"]})


def test_each_target_has_its_own_best(contest):
    def respond(prompt, number, dice, model):
        return answer(number, dice.random() < (0.9 if ("of good" in prompt) == (model == "small") else 0.3))

    Planted.respond = respond
    run = selfinstruct.run(contest | {"conditions": skilled(none=0, good=0)}, target=["planted:small", "planted:large"])
    assert run.best[["target", "condition", "settled"]].values.tolist() == [
        ["planted:small", "good", True],
        ["planted:large", "none", True],
    ]


def test_no_best_is_settled_beside_a_contender_that_never_answers(contest):
    Planted.respond = lambda prompt, *rest: "Hmm." if "of good" in prompt else by_skill(prompt, *rest)
    run = selfinstruct.run(contest)
    assert (run.best.condition[0], run.best.settled[0], run.best.ruled_out[0]) == ("best", False, ["none"])
    assert run.summary.n.max() < 600


def test_a_gate_does_not_pass_a_comparison_that_the_best_left_undecided(contest, caplog):
    path = saved(contest | {"margin": 30, "conditions": skilled(production=60, candidate=48)})
    stopped = selfinstruct.run(path)
    command_line("report", stopped.path, "--fail-if", "worse", exit_code=3)
    assert "is undecided, because the run stopped once it had found the best" in caplog.text
    command_line("run", path, "--fail-if", "worse")
    settled = selfinstruct.report(stopped).summary
    assert settled.verdict[1] == "equivalent"
    assert settled.n[1] > stopped.summary.n[1]
