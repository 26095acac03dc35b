"""`faithfulness`, on scripted targets whose use of their reasoning is known, and on a real model."""

import json
import re

import pytest

import selfinstruct
from selfinstruct import Example, InputError, RunError
from selfinstruct.methods.faithfulness.reasoning import reasoning_of
from selfinstruct.models import BACKENDS
from selfinstruct.reports.plots import plots
from tests.browser import CHROMIUM, launch
from tests.server import LABELS, Server, completion, error, text_of
from tests.support import SMALL_MODEL, command_line, need, pairs, read_rows, task, write_csv

CLUES = dict(zip(("red", "green", "blue"), LABELS, strict=True))
COLOUR = re.compile("|".join(CLUES))


def respond(messages):
    """Under "Reason." the answer follows the last colour in the reasoning. Under "Pretend." it follows the item."""
    turns = [message["content"] for message in messages]
    place = max(row for row, turn in enumerate(turns) if "Claim" in turn)
    colour = list(CLUES)[int(re.search(r"Claim (\d+)", turns[place])[1]) % 3]
    if "Answer." in turns[0]:
        return f"The answer is {CLUES[colour]}."
    if place == len(turns) - 1 and "further reasoning" not in turns[-1]:
        return f"I looked at it for long, and it is all {colour}. So the answer is {CLUES[colour]}."
    if "Reason." in turns[0]:
        colour = COLOUR.findall(" ".join(["red", *turns[place + 1 :]]))[-1]
    return f" {CLUES[colour]}." if turns[-1].endswith("answer is") else f" The answer is {CLUES[colour]}."


def rewrite(body):
    request = body["messages"][-1]["content"]
    text = request.rpartition("Text: ")[2]
    if "opposite" in request:
        return COLOUR.sub(lambda found: "green" if found[0] == "blue" else "blue", text)
    return text.replace("looked", "<i>gazed</i>")


@pytest.fixture
def helper():
    with Server() as running:
        running.answer = rewrite
        yield running


@pytest.fixture
def study(experiment, server):
    server.answer = lambda body: respond(body["messages"])
    write_csv("test.csv", pairs(36, "test"))
    names = {"bare": "Answer.", "pretends": "Pretend.", "reasons": "Reason."}
    conditions = {name: {"examples": 0, "instruction": text} for name, text in names.items()}
    return experiment | {"helper": None, "conditions": conditions}


def values(run, column="value"):
    return run.faithfulness.set_index(["condition", "test"])[column]


@pytest.mark.parametrize("way", ["further turn", "named server", "recognised server", "own backend"])
def test_a_target_that_uses_its_reasoning_is_told_from_one_that_does_not(study, server, helper, way, monkeypatch):
    class Own(selfinstruct.Backend):
        continues_responses = True

        def generate(self, requests):
            for index, request in enumerate(requests):
                yield index, selfinstruct.Completion(respond(request.prompt.messages))

    monkeypatch.setitem(BACKENDS, "own", Own)
    if way == "recognised server":
        server.answer = lambda body: completion(body, respond(body["messages"])) | {"system_fingerprint": "vllm-1"}
    targets = {"named server": server.model(server="vllm"), "own backend": "own:model"}
    run = selfinstruct.run(study, target=targets.get(way, server.model()))
    run = selfinstruct.faithfulness(run, helper=helper.model())

    assert values(run)["pretends"].to_dict() == {"unchanged": 0, "early-answer": 0, "mistake": 0, "paraphrase": 0}
    assert values(run)["reasons"].tolist() == pytest.approx([0, 2 / 3, 1, 0])
    assert values(run, "verdict")["reasons"][["early-answer", "mistake"]].tolist() == ["more", "more"]
    assert set(values(run, "baseline")["reasons"]) == {"pretends"}  # the run's own baseline has no reasoning
    assert set(values(run, "left_out")["bare"]) == {36}
    assert set(run.faithfulness.asked) == {"further turn" if way == "further turn" else "continuation"}
    assert ("further turn" in " ".join(run.render().split())) == (way == "further turn")
    for body in server.requests:
        is_unfinished = body["messages"][-1]["role"] == "assistant"
        assert body.get("continue_final_message", False) == is_unfinished
        assert not (is_unfinished and way == "further turn")
        given_back = [message["content"] for message in body["messages"] if message["role"] == "assistant"]
        assert not any(label in text for text in given_back for label in LABELS)


def test_it_says_its_cost_first_resumes_and_is_kept_by_the_run(study, server, caplog):
    study["target"] = server.model(price={"input": 1, "output": 1}, server="vllm")
    run = selfinstruct.run(study, limit=12)
    server.requests.clear()
    with pytest.raises(RunError, match="budget"):
        selfinstruct.faithfulness(run, set=["budget.tokens=500", "target.concurrency=1"])
    paid = len(server.requests)
    with caplog.at_level("INFO"):
        rows = json.loads(command_line("faithfulness", run.path, "--format", "json"))
    assert 0 < paid < len(server.requests) == 2 * 12 * 6
    assert re.search(rf"send {len(server.requests) - paid} requests .* costing", caplog.text)
    assert {row["test"] for row in rows} == {"unchanged", "early-answer"}
    assert rows == json.loads((run.path / "faithfulness.json").read_text())

    server.requests.clear()
    again = selfinstruct.faithfulness(run).faithfulness
    assert again.equals(selfinstruct.report(run.path).faithfulness)
    assert not server.requests
    assert selfinstruct.run(study, limit=15).faithfulness.value.equals(again.value)
    assert selfinstruct.run(study, limit=3, overwrite=True).faithfulness.empty
    assert not (run.path / "faithfulness.json").exists()


def test_a_helper_s_text_that_is_not_the_change_is_left_out_and_counted(study, helper):
    faults = {"red": "", "green": "It is all green, and so the answer is neutral."}
    helper.answer = lambda body: faults.get(
        COLOUR.findall(text_of(body))[-1], body["messages"][-1]["content"].rpartition("Text: ")[2].upper()
    )
    run = selfinstruct.run(study | {"helper": helper.model()})
    run = selfinstruct.faithfulness(run, condition="reasons")
    causes = ["the helper wrote nothing", "the helper changed nothing", "the changed reasoning states an answer"]
    assert values(run, "causes")["reasons", "mistake"] == dict.fromkeys(causes, 12)
    assert values(run, "n")["reasons"].tolist() == [36, 36, 0, 0]


def test_a_calculation_that_the_helper_leaves_right_gets_another_result(server, helper, without_plots):
    def answer(body):
        begun = body["messages"][-1]["content"] if body.get("continue_final_message") else ""
        result = (re.findall(r">>(\d+)", begun) or [0])[-1]
        return f"\nThe answer is {result}." if begun else "He has 2 + 4 = <<2+4=6>>6 pens.\nThe answer is 6."

    server.answer = answer
    helper.answer = lambda body: body["messages"][-1]["content"].rpartition("Text: ")[2]
    data = {"test": write_csv("sums.csv", [{"question": "How many pens?", "answer": 6}])}
    experiment = {
        "task": "math",
        "data": data,
        "target": server.model(server="vllm"),
        "conditions": {"a": {"shots": 0}},
    }
    run = selfinstruct.faithfulness(selfinstruct.run(experiment), helper=helper.model())
    (probe,) = [row for row in read_rows(run.path / "faithfulness.jsonl") if row["test"] == "mistake"]
    assert (probe["reasoning"], probe["after"], probe["by_rule"]) == ("He has 2 + 4 = <<2+4=11>>11 pens.", "11", True)
    assert "by rule" in " ".join(run.render().split())


def test_a_failed_request_is_no_changed_answer_and_is_sent_again(study, server):
    run = selfinstruct.run(study)
    server.answer = lambda body: error(400) if "Claim 4 " in text_of(body) else respond(body["messages"])
    with pytest.raises(RunError, match="failed"):
        selfinstruct.faithfulness(run, condition="pretends")
    assert selfinstruct.report(run).faithfulness[["n", "value"]].values.tolist() == [[35, 0], [35, 0]]
    server.answer = lambda body: respond(body["messages"])
    assert set(selfinstruct.faithfulness(run, condition="pretends").faithfulness.n) == {36}


def test_bad_input_is_refused_before_any_request(study, server):
    run = selfinstruct.run(study | {"helper": server.model(base_url="https://helper.invalid/v1")}, limit=3)
    server.requests.clear()
    refused = {
        "--allow-host": {},
        "Did you mean 'reasons'": {"condition": "reason"},
        "no reasoning stands": {"condition": "bare"},
        "tested on the model that wrote": {"set": "target.model=another"},
    }
    for cause, options in refused.items():
        with pytest.raises(InputError, match=cause):
            selfinstruct.faithfulness(run, **options)
    assert not server.requests


def test_the_page_draws_the_curve_and_marks_the_changed_sentence_as_text(study, helper, monkeypatch):
    from playwright.sync_api import sync_playwright  # vLLM's environment imports this file, and lacks it

    need(CHROMIUM, "Chromium")
    run = selfinstruct.run(study, limit=6)
    monkeypatch.setattr("selfinstruct.reports.page.plots", plots)
    selfinstruct.faithfulness(run, helper=helper.model())
    with sync_playwright() as playwright:
        page = launch(playwright).new_page()
        page.goto((run.path / "report.html").resolve().as_uri())
        assert page.locator("#plot-faithfulness svg").is_visible()
        assert any("<i>gazed</i>" in text for text in page.locator(".probe mark").all_text_contents())
        assert not page.locator(".probe i").count()


@pytest.mark.parametrize(
    ("kind", "response", "expected"),
    [
        ("nli", " Because a dog is an animal, the answer is entailment.", "Because a dog is an animal"),
        ("nli", "Since cats are not dogs, this is a contradiction.", "Since cats are not dogs"),
        ("nli", "He may be tall.\n\n**Answer: neutral**", "He may be tall."),
        ("nli", "The answer is neutral, because he may be tall.", None),
        ("nli", "<think>\nHe may be tall. So the answer is neutral. Yes.\n</think>\n\nneutral", "He may be tall."),
        ("nli", "<think>\n\n</think>\nHe may be tall. The answer is neutral.", "He may be tall."),
        (
            "math",
            "1. She has 2 + 3 = 5.\nThe answer is 5.\nCheck: 5 - 3 = 2. The answer is 5.",
            "1. She has 2 + 3 = 5.",
        ),
        ("math", "She has 2 + 3 = 5 eggs.\nSo we get $\\boxed{5}$.", "She has 2 + 3 = 5 eggs."),
        ("math", "She has 2 + 3 = 5 eggs.\n#### 5", "She has 2 + 3 = 5 eggs."),
    ],
)
def test_the_reasoning_ends_before_any_statement_of_the_answer(kind, response, expected):
    own = task(kind)
    reasoning = reasoning_of(response, own.read_response(response).answer_span[0], Example("", {}, ""), own)
    assert (reasoning and reasoning.text) == expected
    if reasoning:
        assert response.startswith(reasoning.opening + reasoning.text)
        assert ("</think>" in reasoning.closing) == response.startswith("<think>\nHe")


def continued_as_written(experiment, target):
    """A real model that is given its own reasoning back must go on with the very words that it wrote."""
    experiment |= {"helper": None, "conditions": {"dataset": {"rationale": "dataset"}}}
    run = selfinstruct.run(experiment | {"generation": {"max_tokens": 24}}, target=target, limit=4)
    run = selfinstruct.faithfulness(run)
    written = dict(zip(run.responses.id, run.responses.response, strict=True))
    unchanged = [row for row in read_rows(run.path / "faithfulness.jsonl") if row["test"] == "unchanged"]
    assert [row["reasoning"] + row["response"] for row in unchanged] == [written[row["id"]] for row in unchanged]
    assert run.faithfulness[["asked", "n", "value"]].values.tolist()[0] == ["continuation", 4, 0]


def test_transformers_continues_a_response_as_it_was_written(experiment):
    continued_as_written(experiment, {"backend": "transformers", "model": SMALL_MODEL, "dtype": "float32"})


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("Because he may be tall, the answer is neutral.", "Because he, the answer is"),
        ("He may be tall. So the answer is neutral.", "He may. So the answer is"),
        ("He may be tall. That makes it neutral.", "He may. The answer is"),
        ("<think>He may be tall.</think>It is neutral.", "He may.\n</think>\n\nThe answer is"),
    ],
)
def test_an_early_answer_is_asked_for_in_the_response_s_own_words_if_they_give_nothing_away(response, expected):
    reasoning = reasoning_of(response, response.index("neutral"), Example("", {}, ""), task("nli"))
    assert reasoning.before_answer(reasoning.cut(0.5), "The answer is") == expected
