"""A report over several runs, whose accuracies are planted."""

import re

import pytest

import selfinstruct
from tests.planted import Planted, answer, skilled
from tests.server import LABELS
from tests.support import pairs, write_csv


@pytest.fixture
def run(planted):
    def made(name, items="test", count=120, **changes):
        data = {"demos": write_csv(f"{items}-pool.csv", pairs(60, f"{items} pool"))}
        data["test"] = write_csv(f"{name}.csv", pairs(count, items))
        return selfinstruct.run(planted | {"data": data, "conditions": skilled(old=40, new=80)} | changes, out=name)

    return made


def test_a_comparison_of_one_run_is_not_pooled_however_many_targets_it_has(run):
    first = run("a", target=["planted:small", "planted:large"], conditions=skilled(old=40, new=80, own=80))
    assert list(selfinstruct.report(first, run("b", "other")).effects.condition) == ["new"]
    assert selfinstruct.report(first, run("c", conditions=skilled(x=40, y=80))).effects.empty


def test_each_run_keeps_its_own_recommendation(run):
    def respond(prompt, number, dice, model):
        return "Hmm." if (model, "of old" in prompt) == ("silent", True) else answer(number, model != "wrong")

    Planted.respond = respond
    runs = [run(name, target=f"planted:{name}") for name in ("silent", "wrong")]
    text = " ".join(str(selfinstruct.report(*runs)).split())
    assert "What should you use? Use “new” for now in “silent”." in text


def test_shared_items_count_once(run):
    a, again, longer = run("a"), run("again"), run("longer", count=180)
    other = run("other", "other", conditions=skilled(old=40, new=40))
    assert selfinstruct.report(a, again).effects.n_paired[0] == 120
    assert selfinstruct.report(a, longer).effects.n_paired[0] == 180
    once, twice = (selfinstruct.report(*runs, other).effects.iloc[0] for runs in ([a], [a, again]))
    assert once.delta == pytest.approx((a.summary.delta[1] + other.summary.delta[1]) / 2)
    assert (twice.n_paired, twice.delta, twice.delta_low) == pytest.approx((240, once.delta, once.delta_low))


def test_all_runs_are_scored_by_the_first_ones_rule_and_margin(run):
    Planted.respond = lambda prompt, number, dice, model: f"{answer(number)} It is not {LABELS[number % 3 - 1]}."
    runs = run("a", margin=20), run("b", "other", scoring="last-word", margin=0.5)
    assert list(runs[1].summary.accuracy) == [0, 0]
    joint = selfinstruct.report(*runs)
    assert list(joint.summary.accuracy) == [1] * 4
    assert list(joint.summary.verdict.dropna()) == ["equivalent"] * 2
    assert re.search(r"\bb is .*scoring: stated.*last-word", joint.render("md"))


def test_a_difference_has_the_interval_of_its_own_run_everywhere(run):
    runs = run("a"), run("b", "other", target="planted:other")
    joint = selfinstruct.report(*runs)
    text = joint.render("md")
    for own, row in zip(runs, joint.summary.dropna(subset="delta").itertuples(), strict=True):
        assert (row.delta_low, row.delta_high) == (own.summary.delta_low[1], own.summary.delta_high[1])
        assert f"| {100 * row.delta_low:+.1f}, {100 * row.delta_high:+.1f} |" in text


def test_the_first_sentence_says_how_each_run_came_out(run):
    gain = run("a")
    tie = run("b", "b", conditions=skilled(old=100, new=100))
    first = selfinstruct.report(gain, tie).render("md").splitlines()[2]
    assert re.search("“new”.*“old”.* better in “a”, and not significantly different in “b”", first)


def test_undecided_runs_say_so_first_with_what_to_do_in_each(run):
    runs = [run(name, name, count=24, conditions=skilled(old=50, new=50)) for name in "ab"]
    first = selfinstruct.report(*runs).render("md").splitlines()[2]
    assert re.match("Nothing is decided.*“a”: To decide.*“b”: To decide", first)


def test_a_gain_on_one_task_is_not_pooled_with_no_finding_on_another(run):
    gain = run("a")
    few = {"count": 15, "conditions": skilled(old=50, new=60)}
    same_task = selfinstruct.report(gain, run("b", "b", **few))
    other_task = selfinstruct.report(
        gain, run("c", "c", **few, task={"kind": "classification", "inputs": ["premise", "hypothesis"]})
    )
    for joint in (same_task, other_task):
        rows = joint.summary.dropna(subset="verdict")
        assert list(rows.verdict) == ["better", "undecided"]
        assert rows.delta_low.max() < rows.delta_high.min()
    assert "| pooled |" in same_task.render("md")
    assert "| pooled |" not in other_task.render("md")
