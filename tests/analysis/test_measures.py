import json
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import selfinstruct
from selfinstruct import Completion, InputError
from selfinstruct.analysis.macro_f1 import macro_f1_scores
from selfinstruct.analysis.reasoning import copied_share
from selfinstruct.core.types import Example
from tests.analysis.simulated_measures import MEASURES, coverage
from tests.planted import Planted, answer, skilled
from tests.support import command_line, pairs, saved, write_csv


def macro_f1(rows):
    classes = {gold for gold, _ in rows}
    return fmean(2 * rows.count((c, c)) / sum((gold == c) + (given == c) for gold, given in rows) for c in classes)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 4)), min_size=2, max_size=20))
def test_macro_f1_scores_are_the_jackknife_s(rows):
    without = np.array([macro_f1(rows[:row] + rows[row + 1 :]) for row in range(len(rows))])
    expected = macro_f1(rows) + (len(rows) - 1) * (without.mean() - without)
    assert macro_f1_scores(*np.array(rows).T) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("measure", MEASURES)
def test_each_measure_s_interval_covers(measure):
    assert coverage(measure, 300, trials=300) >= 0.93


def test_length_and_endings_get_rates_and_verdicts(planted):
    def respond(prompt, number, dice, model):
        if "of plain" in prompt:
            return answer(number)
        return Completion("Let me see. " * 20, "length") if number % 4 == 0 else f"It is so. {answer(number)}"

    Planted.respond = respond
    planted |= {"conditions": skilled(plain=0, wordy=0), "seeds": [0, 1], "generation": {"max_tokens": 60}}
    write_csv("test.csv", pairs(240, "test"))
    run = selfinstruct.run(planted)
    wordy = run.measures[run.measures.condition == "wordy"].set_index("measure")
    assert wordy.verdict.to_dict() == {
        "last-word": "worse",
        "accuracy": "worse",
        "macro-f1": "worse",
        "length": "more",
        "unanswered": "more",
        "run-on": "undecided",
        "cut-off": "more",
    }
    assert wordy.loc["unanswered", ["n", "responses", "value", "baseline"]].tolist() == [240, 480, 0.25, "plain"]
    summary = run.summary.set_index("condition")
    assert wordy.delta["length"] == pytest.approx(summary.length["wordy"] - summary.length["plain"])
    assert 1 < wordy.delta_low["length"] < wordy.delta["length"] < wordy.delta_high["length"]
    assert wordy.value["macro-f1"] == pytest.approx(summary.macro_f1["wordy"])
    assert wordy.delta_low["accuracy"] == summary.delta_low["wordy"]
    assert len(json.loads((run.path / "measures.json").read_text())) == 14


@pytest.fixture
def rare_class(planted):
    """One item in twenty is neutral. `blunt` never says so, and `keen` says so a little too often."""
    rows = [row | {"label": "entailment"} for row in pairs(600, "test")]
    for row in rows[::20]:
        row["label"] = "neutral"
    write_csv("test.csv", rows)

    def respond(prompt, number, dice, model):
        is_keen = "of keen" in prompt or model == "keen"
        return answer(1 if is_keen and (number % 20 == 0 or number % 10 == 1) else 0)

    Planted.respond = respond
    return planted | {"conditions": skilled(blunt=0, keen=0)}


def test_the_measure_decides_verdicts_the_best_the_gates_and_the_prompt_that_is_used(rare_class, caplog):
    run = selfinstruct.run(rare_class)
    assert (run.summary.delta[1], run.best.condition[0]) == (pytest.approx(-0.05), "blunt")
    by_f1 = selfinstruct.report(run, measure="macro-f1")
    assert (by_f1.summary.verdict[1], by_f1.best.condition[0]) == ("better", "keen")
    assert by_f1.summary.delta[1] == pytest.approx(run.summary.macro_f1[1] - run.summary.macro_f1[0])
    assert by_f1.summary.accuracy.equals(run.summary.accuracy)
    command_line("report", str(run.path), "--fail-under", "90")
    command_line("report", run.path, "--fail-under", "90", "--measure", "recall:entailment", exit_code=3)
    assert "'keen' on planted:target has a recall:entailment of 89.47%" in caplog.text

    command_line("run", saved(rare_class | {"measure": "recall:neutral"}), "--fail-if", "worse")
    row = selfinstruct.report(run).summary.iloc[1]
    assert (row.measure, row.value, row.n_paired, row.verdict) == ("recall:neutral", 1, 30, "better")
    new = write_csv("new.csv", pairs(1, "new"))
    assert "neutral" in selfinstruct.predict(run, new).iloc[0].tolist()[4:]


def test_stopping_follows_the_measure(rare_class):
    run = selfinstruct.run(rare_class | {"measure": "recall:neutral", "design": {"until": "best"}})
    assert (run.best.condition[0], run.best.settled[0]) == ("keen", True)
    assert 72 < run.summary.n[0] < 600


def test_recall_has_its_counts(rare_class):
    recalls = selfinstruct.run(rare_class).recalls
    assert recalls[["condition", "label", "right", "responses"]].values.tolist() == [
        ["blunt", "entailment", 570, 570],
        ["blunt", "neutral", 0, 30],
        ["keen", "entailment", 510, 570],
        ["keen", "neutral", 30, 30],
    ]


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        ("macro_f1", "no measure 'macro_f1'.*'macro-f1'"),
        ("recall:nuetral", "no class 'nuetral'.*'neutral'"),
        ("recall:contradiction", "no test item has the class"),
    ],
)
def test_a_measure_that_cannot_be_had_is_refused(rare_class, measure, message):
    with pytest.raises(InputError, match=f"measure: .*{message}"):
        selfinstruct.run(rare_class | {"measure": measure})


def test_compare_shows_the_class_that_moved_and_writes_the_items(rare_class):
    rare_class["conditions"] = skilled(production=0)
    old = selfinstruct.run(rare_class, target="planted:keen", out="old")
    new = selfinstruct.run(rare_class, target="planted:blunt", out="new")
    compared = selfinstruct.compare(old, new, out="changed.jsonl")
    assert compared.classes[["label", "first", "second", "responses", "verdict"]].values.tolist() == [
        ["neutral", 30, 0, 30, "worse"],
        ["entailment", 510, 570, 570, "better"],
    ]
    assert "“neutral” fell from 30 of 30 right to 0 of 30" in " ".join(str(compared).split())
    changed = [json.loads(line) for line in (old.path.parent / "changed.jsonl").read_text().splitlines()]
    assert len(changed) == 90
    lost = next(row for row in changed if row["hypothesis"] == "Claim 20 is made.")
    assert [lost[key] for key in ("label", "first", "second", "change")] == [
        "neutral",
        "neutral",
        "entailment",
        "worse",
    ]
    command_line("compare", "old", "new", "--fail-if", "worse")
    command_line("compare", "old", "new", "--fail-if", "worse", "--measure", "macro-f1", exit_code=3)


def test_an_effect_that_differs_between_targets_is_told_from_one_that_does_not(planted):
    def respond(prompt, number, dice, model):
        helps = "of both" in prompt or ("of large" in prompt and model == "large")
        return answer(number, dice.random() < 0.4 + 0.1 * (model == "large") + 0.4 * helps)

    Planted.respond = respond
    planted["conditions"] = skilled(none=0, both=0, large=0)
    found = selfinstruct.run(planted, target=["planted:small", "planted:large"]).interactions.set_index("condition")
    assert found.verdict.to_dict() == {"both": "undecided", "large": "larger"}
    row = found.loc["large"]
    assert (row.target, row.other_target) == ("planted:large", "planted:small")
    assert row.delta_low < 0.4 < row.delta_high
    assert row.delta == pytest.approx(row.effect - row.other_effect)


def test_showing_is_told_from_asking_and_asking_in_vain_is_flagged(planted):
    def respond(prompt, number, dice, model):
        reasons = "Because" in prompt or ("step by step" in prompt and "pool scene" not in prompt)
        return "The two sentences speak of one scene. " * reasons + answer(number, dice.random() < 0.3 + 0.5 * reasons)

    Planted.respond = respond
    asking = {"asked": {"examples": 0, "answer": "last"}, "copying": {"answer": "last"}}
    run = selfinstruct.run(planted | {"conditions": planted["conditions"] | asking})
    assert run.summary.verdict.tolist()[1:3] == ["better", "better"]
    (beyond,) = run._results.beyond_asking
    assert (beyond.condition, beyond.baseline) == ("dataset", "asked")
    assert beyond.comparison.delta_low < 0 < beyond.comparison.delta_high
    assert run.reasoning.with_reasoning.tolist() == [0, 1, 1, 0]
    assert run.reasoning.asked_in_vain.tolist() == [False, False, False, True]


def test_copying_and_imitation_are_counted(planted):
    def respond(prompt, number, dice, model):
        if "plainly so" in prompt:
            return f"Because it is plainly so to anyone, {answer(number).lower()}"
        return f"Because claim {number} is made and nothing else matters, {answer(number).lower()}"

    Planted.respond = respond
    rows = [row | {"other": "It is plainly so to anyone."} for row in pairs(30, "pool")]
    write_csv("pool.csv", [row | {"rationale": f"{row['hypothesis'][:-1]} by some person here."} for row in rows])
    conditions = {"dataset": {"rationale": "dataset"}, "other": {"rationale": {"column": "other"}}}
    found = selfinstruct.run(planted | {"conditions": conditions}, limit=24).reasoning.set_index("condition")
    assert found.demos_copied.tolist() == [0.5, 0]
    assert found.copied.tolist() == [pytest.approx(4 / 9), 0]
    assert found.like_own["other"] > 0.9
    assert found.like_others["other"] == 0 == found.like_own["dataset"]


def test_copied_words_are_found_in_a_script_without_spaces():
    assert copied_share(tuple("他在公园很开心了"), Example("", {"text": "今天他在公园。"}, "")) == 0.5
