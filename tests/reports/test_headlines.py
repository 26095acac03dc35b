"""Each report's first sentence, and the tables behind it, for models whose accuracy is known."""

import re

import pytest

import selfinstruct
from selfinstruct.models import BACKENDS
from tests.server import LABELS
from tests.support import command_line, pairs, saved, write_csv

ITEMS = 240
# Of every ten items, how many a model gets right, by the word that its prompt has.
RIGHT = {
    "learner": {"Sound": 9, "Vague": 3, "Ground": 6, "asked": 5, "none": 3},
    "expert": {"Sound": 9, "Vague": 9, "Ground": 9, "asked": 9, "none": 9},
    "contrary": {"Sound": 1, "Vague": 3, "Ground": 3, "asked": 3, "none": 9},
}
CONDITIONS = {"none": {}, "person": {"rationale": "dataset"}, "helper": {"rationale": "helper"}}


class Known(selfinstruct.Backend):
    def generate(self, requests):
        for index, request in enumerate(requests):
            yield index, selfinstruct.Completion(self.text(str(request.prompt.messages)), "stop", 100, 10)

    def text(self, prompt):
        if self.model.model in ("Sound", "Vague"):
            return f"{self.model.model} reading of the scene shows it."
        *shown, number = map(int, re.findall(r"Claim (\d+)", prompt))
        word = next((word for word in ("Sound", "Vague", "Ground") if word.lower() in prompt.lower()), None)
        word = word or ("none" if shown else "asked")
        model = "contrary" if "other scene" in prompt else self.model.model
        if word == "Ground" and number % 10 == 9 and model == "learner":
            return "Hard to say."
        label = LABELS[(number + (number % 10 >= RIGHT[model][word])) % 3]
        return label if word == "none" else f"{word} reading of these two sentences shows that the answer is {label}."


@pytest.fixture
def known(without_plots, monkeypatch):
    monkeypatch.setitem(BACKENDS, "known", Known)
    return {
        "name": "trial",
        "data": data("first"),
        "target": "known:learner",
        "helper": "known:Sound",
        "conditions": CONDITIONS,
    }


def data(name):
    pool = write_csv(f"{name}-pool.csv", pairs(300, f"{name} pool"))
    return {"demos": pool, "test": write_csv(f"{name}.csv", pairs(ITEMS, name))}


def words(text):
    return " ".join(text.split())


def test_every_format_opens_with_the_two_answers_and_then_the_recommendation(known):
    printed = words(command_line("run", saved(known)))
    helps, whose, use = re.match(
        r"(Do rationales help\?.*) (Whose .*) (What should .*?) known:learner", printed
    ).groups()
    assert re.search("Yes.* both comparisons.* “helper” against “none” [(][+]60.0 points", helps)
    assert re.search("the helper Sound: “helper” beats “person” by 30.0 points", whose)
    assert "Use “helper”: it is the best, and beats “none” by 60.0 points. It uses 110 tokens" in use
    run = selfinstruct.report("trial")
    assert words(run.render()).startswith(f"{helps} {whose} {use}")
    assert words(run.render("md")).startswith(f"# trial {helps} {whose} {use}")
    assert run.render("latex").splitlines()[1] == f"% {helps}"
    assert "| person | significantly behind | helper | 240 | -30.0 |" in run.render("md", table="ranking")


def test_a_tie_keeps_the_baseline_and_too_few_items_decide_nothing(known):
    tie = words(selfinstruct.run(known | {"target": "known:expert"}).render())
    assert tie.startswith("Do rationales help? No")
    assert "Keep “none”: every other prompt is equivalent to it, to within 5 points." in tie
    first, *_ = selfinstruct.run(known, limit=4, out="few").render().split("\n\n")
    assert first.startswith("Nothing is decided")
    assert "raise or remove `limit`" in words(first)


def test_a_run_without_a_contest_opens_with_its_comparison_or_its_figure(known):
    spoiled = {"person": {"rationale": "dataset"}, "spoiled": {"rationale": "dataset", "corrupt": "scrambled"}}
    assert selfinstruct.run(known | {"conditions": spoiled}).render().startswith("“spoiled” is equivalent to “person”")
    alone = selfinstruct.run(known | {"conditions": {"none": {}}}, out="alone")
    assert alone.render().startswith("“none” has 30.0% accuracy on 240 items")


def test_a_helper_that_works_is_never_pooled_with_one_that_does_not(known):
    known["target"] = ["known:learner", "known:expert"]
    known["conditions"] = {"none": {}, "by": {"rationale": "helper", "helper": ["known:Sound", "known:Vague"]}}
    run = selfinstruct.run(known)
    text = words(run.render())
    assert re.match("On “known:learner”: .* Use “by \\(helper: Sound\\)”: it is the best.* On “known:expert”:", text)
    assert "Over all models: What should you use? Use “by (helper: Sound)” on “known:learner”" in text
    assert "“by” beats" not in text
    learner, expert = run.render("md", table="effects").split("**known:expert")
    assert "| by | none |" not in learner
    assert "| by | none |" in expert
    assert "depends on the model: +60.0 points on “known:learner”, and +0.0 on “known:expert”" in text
    assert "| 240 | +60.0 | +0.0 | -60.0 |" in run.render("md", table="interactions")


def test_asking_is_told_from_showing_and_asking_in_vain_is_flagged(known):
    known["conditions"] = CONDITIONS | {"asked": {"examples": 0, "answer": "last"}, "vain": {"answer": "last"}}
    run = selfinstruct.run(known)
    text = words(run.render())
    assert "asking for reasoning (“asked”) gives +20.0 points, a significant gain." in text
    assert "Compared with asking, “helper” gives +40.0 points, a significant gain." in text
    assert (
        "“vain” requests reasoning, but only 0% of the 120 responses checked have any. The model copies its demon"
        in text
    )
    assert "| helper | 100.0 (120/120) |" in run.render("md", table="why")


def test_rates_have_their_denominators_and_the_studys_columns_are_one_table(known):
    known["published"] = {"person": {"accuracy": 40.3, "length": 283.4, "unanswered": 24.7, "items": 500}}
    run = selfinstruct.run(known)
    assert re.search(
        r"unanswered \| person \| 10.0 \(24/240\) \| \+10.0 \|.*\| more", run.render("md", table="measures")
    )
    assert "| neutral | helper | 90.0 (72/80) |" in run.render("md", table="classes")
    study = run.render("latex", table="study")
    assert study.count(r"\begin{table}") == 1
    assert re.search(r"person & 240 & 60.0 \(\+30.0{\*}\) & 40.3 & .* & 283.4 & 10.0 .* & 4.9 \(24.7/500\)", study)


def test_headings_name_the_measure_and_count_its_items(known):
    selfinstruct.run(known | {"published": {"none": 46.5}})
    run = selfinstruct.report("trial", measure="recall:neutral")
    assert "they raise recall of neutral significantly" in words(run.render())
    table = run.render("md", table="accuracy")
    assert "recall of neutral in % (80 of 240 items" in table
    assert "46.5" not in table
    assert "recall of neutral" in run.plots()["cost"].axes[0].get_ylabel()


def test_a_joint_report_pools_for_each_target_and_keeps_the_contrasts(known):
    known |= {"target": ["known:learner", "known:expert"], "contrasts": [["helper", "person"]]}
    joint = selfinstruct.report(*(selfinstruct.run(known | {"data": data(name)}, out=name) for name in "ab"))
    opening = words(joint.render().partition("\n\n")[0])
    assert re.search("help significantly in “a” on “known:learner” and “b” on “known:learner”, and make no", opening)
    pooled = joint.effects.set_index(["target", "condition", "baseline"]).delta
    assert pooled["known:learner", "helper", "none"] == pytest.approx(0.6)
    assert pooled["known:expert", "helper", "none"] == 0
    assert pooled["known:learner", "helper", "person"] == pytest.approx(0.3)
    assert list(joint.summary.query("target == 'known:learner' and condition == 'helper'").delta.round(9)) == [0.6] * 2
    assert list(joint.contrasts.run) == ["a", "a", "b", "b"]
    titles = {text.get_text(): text.get_position() for text in joint.plots()["forest"].axes[0].texts}
    assert titles["a, on known:learner"][1] == titles["a, on known:expert"][1]
    assert titles["a, on known:expert"][0] == titles["pooled, on known:expert"][0]
    assert joint.save_plots("pdf")[0].read_bytes().startswith(b"%PDF")


def test_a_joint_report_says_when_the_runs_disagree(known):
    runs = [selfinstruct.run(known | {"data": data(name)}, out=name) for name in ("first", "other")]
    joint = selfinstruct.report(*runs)
    text = words(joint.render())
    assert text.startswith("Do rationales help? They help significantly in “first”, and hurt significantly in “other”.")
    assert "Use “helper” in “first”, and keep “none” in “other”." in text
    assert "between “helper” and “none” on “known:learner” is not pooled" in joint.render("md")
    assert len(joint.effects) == 2
    assert "| pooled |" not in joint.render("md")
    assert not any("pooled" in text.get_text() for text in joint.plots()["forest"].axes[0].texts)
