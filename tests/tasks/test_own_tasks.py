import re

import pandas
import pytest

import selfinstruct
from selfinstruct.models import BACKENDS
from selfinstruct.tasks import TASKS
from tests.server import is_helper, text_of
from tests.support import ROOT

OWN_TASKS = {
    "labels that contain one another": (
        {"inputs": ["text"]},
        [{"text": f"Review {n} says so.", "label": ["good", "very good", "плохо"][n % 3]} for n in range(45)],
    ),
    "multiple choice": (
        {"inputs": ["text"], "options": "choices"},
        [
            {"text": f"Question {n}?", "choices": [f"{n} up", f"{n} down", "off"], "label": "ABC"[n % 3]}
            for n in range(45)
        ],
    ),
    "free text": (
        {"kind": "text", "inputs": ["text"]},
        [{"text": f"Who is number {n}?", "label": f"Agent {n}"} for n in range(45)],
    ),
    "expressions": (
        {"kind": "math", "inputs": ["text"]},
        [{"text": f"What is the root of {2 * n * n}?", "label": f"{n}\\sqrt{{2}}"} for n in range(2, 47)],
    ),
    "math": ({"kind": "math", "inputs": ["text"]}, [{"text": f"What is {n} + 1?", "label": n + 1} for n in range(45)]),
}


@pytest.mark.parametrize("kind", OWN_TASKS)
def test_every_source_and_ablation_works_for_every_kind_of_task(experiment, server, kind):
    spec, rows = OWN_TASKS[kind]

    def oracle(body):
        label = next(row["label"] for row in rows if f"Text: {row['text']}" in body["messages"][-1]["content"])
        return f"The words show it. The answer is {label}." if is_helper(body) else f"The answer is {label}."

    server.answer = oracle
    corruptions = ["none", "random-label", "random-rationale", "random-rationale-and-label"]
    conditions = {"all": {"examples": 3, "rationale": ["helper", "dummy"], "corrupt": corruptions, "reminder": "both"}}
    run = selfinstruct.run(
        experiment | {"task": spec, "data": {"source": pandas.DataFrame(rows)}, "conditions": conditions}
    )
    assert list(run.summary.accuracy) == [1.0] * 8
    assert list(run.summary.accuracy_last_word) == [float(kind != "expressions")] * 8  # it reads the last number
    assert "The words show it." in set(run.demos.rationale)


def test_a_math_prompt_allows_for_expressions(experiment, server):
    spec, rows = OWN_TASKS["expressions"]
    selfinstruct.run(experiment | {"task": spec, "data": {"source": pandas.DataFrame(rows)}, "conditions": {"a": {}}})
    assert "Write the answer as a number or a simplified expression." in text_of(server.requests[0])


def test_descriptions_reach_the_target_and_the_helper(experiment, server):
    spec, rows = OWN_TASKS["labels that contain one another"]
    described = spec | {"descriptions": {"Good": "Mild praise,\n  no more"}}
    server.answer = lambda body: "The words show it."
    conditions = {"a": {"rationale": "helper"}}
    selfinstruct.run(
        experiment | {"task": described, "data": {"source": pandas.DataFrame(rows)}, "conditions": conditions}
    )
    assert {is_helper(body) for body in server.requests} == {True, False}
    assert all("What the labels mean:\n- good: Mild praise, no more\n" in text_of(body) for body in server.requests)


def test_a_task_and_a_backend_can_be_added_from_outside(experiment, monkeypatch):
    class Shout(selfinstruct.Task):
        default_inputs = ("word",)

        def read_label(self, text, options):
            return text

        def stated(self, text, options, explicit_only=False):
            return selfinstruct.Answer(text, 0, len(text))

        def last_word(self, text, options):
            return None

        def wrong_labels(self, example):
            return ["?"]

    class Upper(selfinstruct.Backend):
        def generate(self, requests):
            return enumerate(selfinstruct.Completion(r.prompt.suffix.split()[-1].upper()) for r in requests)

    monkeypatch.setitem(BACKENDS, "upper", None)  # so that both are removed afterwards
    with monkeypatch.context() as temporary:
        temporary.setitem(TASKS, "shout", None)
        selfinstruct.register_task("shout", Shout)
        selfinstruct.register_backend("upper", Upper)
        words = pandas.DataFrame({"word": list("abcdefghij"), "label": list("ABCDEFGHIJ")})
        run = selfinstruct.run(
            {"task": "shout", "data": {"source": words}, "target": "upper:any", "conditions": {"a": {}}}
        )
    assert run.summary.accuracy[0] == selfinstruct.report(run.path).summary.accuracy[0] == 1


def documented_task():
    """The class that the manual gives as its example."""
    code = re.search(r"```python\n(class Keywords.*?)\n\n\n", (ROOT / "docs/scoring.md").read_text(), re.DOTALL)[1]
    names = {"selfinstruct": selfinstruct}
    exec(code, names)
    return names["Keywords"]


def keywords_experiment(experiment, server, **condition):
    server.answer = lambda body: "The answer is red."
    rows = pandas.DataFrame({"text": [f"Note {n}" for n in range(8)], "label": ["red", "red a b c"] * 4})
    data = {"demos": pandas.DataFrame({"text": ["Pool"], "label": ["blue"]}), "test": rows}
    return experiment | {"task": "keywords", "data": data, "conditions": {"a": condition}}


@pytest.mark.parametrize("samples", [1, 3])
def test_scores_between_0_and_1_are_averaged_even_where_the_task_is_unknown(experiment, server, monkeypatch, samples):
    with monkeypatch.context() as temporary:
        temporary.setitem(TASKS, "keywords", documented_task())
        run = selfinstruct.run(keywords_experiment(experiment, server, samples=samples))
    assert set(run.responses.correct) == {0.25, 1}
    for result in (run, selfinstruct.report(run.path)):
        assert result.summary.accuracy[0] == result.summary.accuracy_answered[0] == 0.625


def test_a_difference_is_one_of_mean_scores(experiment, server, monkeypatch):
    monkeypatch.setitem(TASKS, "keywords", documented_task())
    experiment = keywords_experiment(experiment, server) | {"conditions": {"a": {}, "b": {"system": "Say more."}}}
    server.answer = lambda body: "The answer is red a." if "Say more." in text_of(body) else "The answer is red."
    assert selfinstruct.run(experiment).summary.delta[1] == pytest.approx(0.5 - 0.625)


@pytest.mark.parametrize("score", [1.5, -1, float("nan"), None, "yes"])
def test_a_score_outside_0_and_1_is_an_error(experiment, server, monkeypatch, score):
    monkeypatch.setitem(TASKS, "keywords", type("Wild", (documented_task(),), {"is_right": lambda *_: score}))
    with pytest.raises(selfinstruct.InputError, match=r"Wild\.is_right gave .* a number from 0 to 1"):
        selfinstruct.run(keywords_experiment(experiment, server))
