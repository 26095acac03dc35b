"""`--fail-if may-be-worse`, `--fresh` and `--fail-under`, on planted accuracies."""

import sqlite3
from contextlib import closing

import pytest

import selfinstruct
from benchmarks.gate import CONDITIONS, MARGIN, fail_rate, real_runs
from selfinstruct import InputError
from tests.planted import Planted, answer, skilled
from tests.server import completion
from tests.support import command_line, pairs, saved, write_csv

GATE = ("--fail-if", "may-be-worse")


@pytest.fixture
def small(planted):
    write_csv("test.csv", pairs(240, "test"))
    return planted


def test_an_unchanged_prompt_passes_and_one_that_is_a_margin_worse_fails(without_plots, tmp_path):
    records = real_runs(tmp_path, CONDITIONS)
    assert fail_rate(records, trials=60, accuracy=0.9, loss=0) <= 0.1
    assert fail_rate(records, trials=60, accuracy=0.9, loss=MARGIN) >= 0.95


@pytest.mark.parametrize(
    ("lost", "gained", "verdict", "exit_code"),
    [(0, 0, "equivalent", 0), (6, 11, "undecided", 0), (11, 6, "undecided", 3), (30, 0, "worse", 3)],
)
def test_may_be_worse_goes_by_the_interval_and_not_the_verdict(small, lost, gained, verdict, exit_code):
    def respond(prompt, number, dice, model):
        wrong = range(0, 8 * lost, 8) if "of new" in prompt else range(1, 8 * gained, 8)
        return answer(number, number not in wrong)

    Planted.respond = respond
    small |= {"conditions": skilled(old=0, new=0), "margin": 4}
    command_line("run", saved(small), *GATE, exit_code=exit_code)
    row = selfinstruct.report("trial").summary.iloc[1]
    assert (row.verdict, row.delta_low <= -0.04) == (verdict, exit_code == 3)
    command_line("report", "trial", *GATE, exit_code=exit_code)
    for name in ("old", "new"):
        selfinstruct.run(small | {"conditions": {"own": small["conditions"][name]}}, out=name)
    command_line("compare", "old", "new", *GATE, exit_code=exit_code)


def test_a_real_loss_within_the_margin_passes(small):
    Planted.respond = lambda prompt, number, dice, model: answer(number, "of old" in prompt or number % 16 > 0)
    experiment = saved(small | {"conditions": skilled(old=0, new=0), "margin": 15})
    command_line("run", experiment, *GATE)
    command_line("run", experiment, "--fail-if", "worse", exit_code=3)


def test_two_prompts_that_score_nothing_do_not_pass(small):
    command_line("run", saved(small | {"conditions": skilled(old=0, new=0)}), *GATE, exit_code=3)


def cached():
    with closing(sqlite3.connect("cache/completions.sqlite")) as database:
        return dict(database.execute("SELECT * FROM completions"))


def test_fresh_sees_drift_keeps_the_cache_and_reuses_the_rationales(small, server):
    small["conditions"] = {name: own | {"rationale": "helper"} for name, own in skilled(old=90, new=90).items()}
    experiment = saved(small)
    command_line("run", experiment, "--out", "accepted")
    before, rationales = cached(), len(server.requests)
    assert rationales > 10
    Planted.respond = lambda prompt, number, dice, model: answer(number, dice.random() < 0.7)

    command_line("run", experiment, "--out", "ci")
    command_line("compare", "accepted", "ci", *GATE)
    assert list(selfinstruct.plan(small, fresh=True).summary.query("cached == 0").to_send) == [240, 240]
    command_line("run", experiment, "--out", "ci", "--overwrite", "--fresh")
    command_line("compare", "accepted", "ci", *GATE, exit_code=3)
    assert cached() == before
    assert len(server.requests) <= rationales + 1  # one asks which model answers
    assert selfinstruct.run(small, out="again").summary.accuracy.min() > 0.8


def test_fresh_asks_again_for_a_response_that_needed_more_tokens(experiment, server):
    server.answer = lambda body: completion(body, "Let me think", "length")
    selfinstruct.run(experiment, out="first")
    sent = len(server.requests)
    assert sent > 24
    selfinstruct.run(experiment, out="second", fresh=True)
    assert len(server.requests) == 2 * sent


def test_fresh_resumes_its_own_run_and_never_passes_off_old_responses(experiment, server):
    budget = {"budget.tokens": 1000, "target.concurrency": 1}
    assert not selfinstruct.run(experiment, out="part", set=budget).complete
    selfinstruct.run(experiment, out="cached")
    server.requests.clear()
    stopped = selfinstruct.run(experiment, fresh=True, set=budget)
    assert 0 < len(server.requests) < 24
    assert selfinstruct.run(experiment, fresh=True).complete
    assert len(server.requests) == 24
    for out in ("cached", "part", stopped.path):
        with pytest.raises(InputError, match="fresh"):
            selfinstruct.run(experiment, out=out, fresh=True)


@pytest.mark.parametrize(
    ("skills", "floor", "failing"),
    [
        ({"old": 40, "new": 90}, 80, []),
        ({"old": 40, "new": 70}, 80, ["new"]),
        ({"old": 40, "new": 90, "other": 60}, 80, ["other"]),
        ({"old": 70, "new": 70}, 80, ["old", "new"]),
    ],
)
def test_fail_under_passes_over_a_replaced_baseline_and_a_corrupted_control(small, caplog, skills, floor, failing):
    spoilt = {"spoilt": {"instruction": "Skill 20.", "corrupt": "random-label"}}
    experiment = saved(small | {"conditions": skilled(**skills) | spoilt})
    command_line("run", experiment, "--fail-under", floor, exit_code=3 if failing else 0)
    assert [line.split("'")[1] for line in caplog.messages if "--fail-under" in line] == failing


def test_fail_under_holds_for_a_control_that_is_alone(small):
    spoilt = {"spoilt": {"instruction": "Skill 20.", "corrupt": "random-label"}}
    command_line("run", saved(small | {"conditions": spoilt}), "--fail-under", 50, exit_code=3)
