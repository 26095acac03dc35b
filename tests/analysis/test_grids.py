"""Grids of instructions and rationales, with planted effects."""

import random
import re

import pytest

import selfinstruct
from selfinstruct.reports.numbers import named
from tests.planted import Planted, answer
from tests.support import command_line, saved

WORDINGS = ["Skill 30.", "Skill 45.", "Skill 60.", "Skill 75."]
ONE_GRID = {"grid": {"instruction": WORDINGS, "rationale": ["none", "dataset"]}}
TWO_GRIDS = {"none": {"instruction": WORDINGS}, "why": {"instruction": WORDINGS, "rationale": "dataset"}}
LAYOUTS = [(ONE_GRID, ("grid[rationale=dataset]", "grid[rationale=none]")), (TWO_GRIDS, ("why", "none"))]


def gain_under(*skills):
    """Each wording has its own level, and rationales add 10 points under these."""

    def respond(prompt, number, dice, model):
        skill = int(re.search(r"Skill (\d+)", prompt)[1])
        gain = 10 * ("Because" in prompt and skill in skills)
        return answer(number, 100 * random.Random(number).random() < skill + gain)

    return respond


def sentences_about(text, names):
    sentences = re.split(r"(?<=[a-z]\.) ", " ".join(text.split()))
    return [sentence for sentence in sentences if all(named(name) in sentence for name in names)]


@pytest.mark.parametrize(("conditions", "names"), LAYOUTS)
def test_a_gain_under_every_wording_is_reported_though_the_wordings_differ(planted, conditions, names):
    Planted.respond = gain_under(30, 45, 60, 75)
    printed = command_line("run", saved(planted | {"conditions": conditions}))
    run = selfinstruct.report("trial")
    effect = run.effects.set_index(["condition", "baseline"]).loc[names]
    assert effect.verdict == "better"
    assert effect.delta_low < 0.1 < effect.delta_high
    row = "| why | none |" if conditions is TWO_GRIDS else "| grid (dataset rationales) | grid (no rationales) |"
    assert row in run.render("md", table="effects")
    for text in (printed, run.render()):
        (sentence,) = sentences_about(text, names)
        assert f"{100 * effect.delta:.1f} points" in sentence
    assert len(run.interactions) == 6
    assert not set(run.interactions.verdict) & {"larger", "smaller"}


@pytest.mark.parametrize(("conditions", "names"), LAYOUTS)
def test_a_gain_under_two_wordings_is_an_interaction(planted, conditions, names):
    Planted.respond = gain_under(60, 75)
    printed = command_line("run", saved(planted | {"conditions": conditions}))
    run = selfinstruct.report("trial")
    real = run.interactions.query("verdict in ('larger', 'smaller')")
    assert set(zip(real.condition, real.baseline, real.factor, real.verdict, strict=True)) == {
        (*names, "instruction", "larger")
    }
    assert (set(real.other_level), set(real.level), len(real)) == (set(WORDINGS[:2]), set(WORDINGS[2:]), 4)
    assert any("`instruction`" in sentence for sentence in sentences_about(printed, names))
    assert run.render("md", table="interactions").count("| significant |") == 4


def test_a_control_with_demonstrations_asks_for_reasoning_too(planted):
    Planted.respond = gain_under(30, 45)
    own = {"instruction": WORDINGS[:2]}
    planted["conditions"] = {
        "spoilt": own | {"answer": "last", "corrupt": "random-label"},
        "asked": own | {"answer": "last"},
        "why": own | {"rationale": "dataset"},
    }
    run = selfinstruct.run(planted)
    found = {row.condition: (row.baseline, row.comparison.verdict) for row in run._results.beyond_asking}
    assert found == {f"why[instruction={each}]": (f"asked[instruction={each}]", "better") for each in WORDINGS[:2]}


def test_the_spread_between_draws_is_that_of_the_measure(planted):
    def respond(prompt, number, dice, model):
        """The draw decides the recall of one class, and the other two are always right."""
        is_lucky = random.Random(str(re.findall(r"Claim (\d+)", prompt)[:-1])).random() < 0.5
        return answer(number, number % 3 != 1 or dice.random() < (0.9 if is_lucky else 0.1))

    Planted.respond = respond
    accuracy = selfinstruct.run(planted | {"conditions": {"none": {}}}).summary.iloc[0]
    recall = selfinstruct.report("trial", measure="recall:neutral").summary.iloc[0]
    assert accuracy.draw_spread_high < recall.draw_spread_low < 0.4 < recall.draw_spread_high
