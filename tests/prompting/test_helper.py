import pytest

import selfinstruct
from selfinstruct import Completion, Example
from selfinstruct.prompting.helper_checks import check
from tests.server import is_helper, text_of
from tests.support import cli, saved, task, write_csv

EXAMPLE = Example("x", {"premise": "A poodle barks.", "hypothesis": "A dog barks."}, "entailment")


def checked(text, finish_reason="stop", max_words=None):
    return check(Completion(text, finish_reason), EXAMPLE, task("nli"), max_words)


@pytest.mark.parametrize(
    "text",
    [
        "A poodle is a dog",
        'Sure! Here is the rationale: "A poodle is a dog"',
        "**Explanation:** A poodle is a dog, so the answer is entailment.",
        "The answer is entailment because A poodle is a dog",
        "Entailment. A poodle is a dog",
        "A poodle is a dog\nAnswer: entailment",
        "<think>neutral?</think>A poodle is a dog",
        "A poodle is a dog\n\nPremise: A cat.\nHypothesis: No cat.\nCorrect answer: contradiction",
    ],
)
def test_a_rationale_is_cleaned(text):
    assert (checked(text).rationale, checked(text).fault) == ("A poodle is a dog", None)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ([" \n"], "empty"),
        (["The answer is entailment."], "empty"),
        (["Premise: A cat naps.\nHypothesis: It rests.\nResponse: To nap is to rest."], "empty"),
        (["A poodle is", "length"], "cut off"),
        (["I'm sorry, but I can't help with that."], "a refusal"),
        (["It may be any dog, so this is neutral."], "for another label"),
        (["The hypothesis contradicts the premise."], "for another label"),
        (["A poodle is a dog.", "stop", 4], "too long"),
        (["A poodle is a dog. It is not neutral, and nothing contradicts it."], None),
        (["I cannot picture a poodle that is no dog."], None),
    ],
)
def test_faults(arguments, fault):
    assert checked(*arguments).fault == fault


@pytest.fixture
def helped(experiment):
    experiment["design"] = "crossed"
    experiment["conditions"] = {"none": {}, "helper": {"rationale": "helper", "shots": [1, 2]}}
    return experiment


def test_each_drawn_demonstration_is_asked_for_once_with_its_label(helped, server):
    written = selfinstruct.rationales(helped).summary
    assert len(server.requests) == len(written) == 6
    for row in written.itertuples():
        assert sum(f"{row.hypothesis}\nCorrect answer: {row.label}" in text_of(body) for body in server.requests) == 1
    run = selfinstruct.run(helped)
    assert sum(map(is_helper, server.requests)) == 6
    assert set(run.demos.rationale.dropna()) == set(written.rationale)


def test_a_bad_rationale_is_asked_for_again_in_other_words(helped, server):
    server.answer = lambda body: None if "attempt 3" in text_of(body) else "Sorry, no."
    assert set(selfinstruct.rationales(helped).summary.attempts) == {3}
    assert len({text_of(body) for body in server.requests}) == len(server.requests) == 18


def test_a_hopeless_helper_is_reported_and_can_be_accepted_as_it_is(helped, server):
    server.answer = lambda body: "Sorry, no." if is_helper(body) else None
    done = cli("run", saved(helped))
    assert (done.returncode, "--set helper_checks=false" in done.stderr, "a refusal" in done.stderr) == (1, True, True)
    assert list(selfinstruct.report("trial").summary.condition) == ["none"]
    accepted = selfinstruct.run(helped, set=["helper_checks=false"])
    assert accepted.complete
    assert set(accepted.demos.rationale.dropna()) == {"Sorry, no."}
    assert sum(map(is_helper, server.requests)) == 3 * 12  # the first six, and their replacements


def test_conditions_choose_their_helper_detail_and_length(helped, server):
    helped["conditions"] = {
        "a": {"rationale": "helper", "helper": server.model(model="other"), "detail": "detailed", "max_words": 9}
    }
    selfinstruct.rationales(helped)
    assert {body["model"] for body in server.requests} == {"other"}
    assert all(
        "two to four sentences" in text_of(body) and "at most 9 words" in text_of(body) for body in server.requests
    )


def test_an_input_may_have_the_name_of_one_of_our_columns(helped):
    rows = [{"problem": f"What is {n} + 1?", "answer": n + 1} for n in range(20)]
    helped |= {"task": {"kind": "math", "inputs": ["problem"]}, "data": {"source": write_csv("sums.csv", rows)}}
    written = selfinstruct.rationales(helped)
    assert written.complete
    assert written.summary["input.problem"][0] in written.render("md")
