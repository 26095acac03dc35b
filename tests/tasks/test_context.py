"""What scoring knows beside a response's text: its prompt, its item, and its target's other responses."""

import pytest

import selfinstruct
from selfinstruct.tasks.base import Context
from tests.server import completion, text_of
from tests.support import task, write_csv

ANSWER = "The answer is contradiction."
NEXT_EXAMPLE = "\n\nPremise: A dog digs.\nHypothesis: It sleeps.\nResponse: The answer is neutral."


def retyping(form):
    return lambda body: form.format(text_of(body).partition("\n")[0])


@pytest.mark.parametrize("format", ["chat", "plain"])
@pytest.mark.parametrize("ending", ["", NEXT_EXAMPLE])
@pytest.mark.parametrize("instruction", [None, "Say which of the relations holds here."])
def test_a_run_on_starts_where_the_instruction_is_typed_again(experiment, server, format, ending, instruction):
    server.answer = retyping(ANSWER + "\n\n{}" + ending)
    conditions = {"reminded": {"reminder": "reiterate", "instruction": instruction}}
    run = selfinstruct.run(experiment | {"target": server.model(format=format), "conditions": conditions})
    for result in (run, selfinstruct.report(run.path)):
        assert result.summary.run_on[0] == 12
    assert set(zip(run.responses.predicted, run.responses.run_on_at, strict=True)) == {
        ("contradiction", len(ANSWER) + 2)
    }


@pytest.mark.parametrize("form", ["{}\n" + ANSWER, "My objective: {}\n\nPremise: P.\nHypothesis: H.\n" + ANSWER])
def test_an_instruction_that_is_repeated_before_the_answer_is_no_run_on(experiment, server, form):
    server.answer = retyping(form)
    run = selfinstruct.run(experiment | {"conditions": {"reminded": {"reminder": "summarize"}}})
    assert run.summary.run_on[0] == 0
    assert set(run.responses.predicted) == {"contradiction"}


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("Question: What is 2 + 3?\nAnswer: 5\n\nQuestion: What is 6 * 7?\nAnswer: 42", "42"),
        ("Question: What is 6 * 7?\nAnswer: 42\n\nQuestion: What is 6 * 7?\nAnswer: 41", "42"),
        ("Answer: 42\n\nQuestion: What is 2 + 3?\nAnswer: 5\n\nQuestion: What is 6 * 7?\nAnswer: 41", "42"),
        ("答案是42。\n\n问题：2加3是几？\n答案是5。", "42"),
    ],
)
def test_the_answer_is_that_to_the_items_own_question(response, answer):
    assert task("math").read_response(response, context=Context(inputs=("What is 6 * 7?",))).predicted == answer


ITEM = {"premise": "Cook stirring a pot of soup.", "hypothesis": "The kitchen is empty."}
ECHO = "Premise: {premise}\nHypothesis: {hypothesis}\n".format(**ITEM)


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (NEXT_EXAMPLE, None),
        (NEXT_EXAMPLE * 3, None),
        (NEXT_EXAMPLE.replace("Response: ", "\n### Response:\n"), None),
        (ECHO.replace("The kitchen is empty", "A man eats lunch") + "Response: " + ANSWER, None),
        (NEXT_EXAMPLE.replace("Response: The", "\nBecause it may, the"), None),
        (ECHO + NEXT_EXAMPLE.replace("Response:", "\nResponse:"), None),
        (ECHO + "\n### Response:" + NEXT_EXAMPLE, None),
        (NEXT_EXAMPLE + "\n\n" + ECHO + "Response: " + ANSWER, "contradiction"),
        (ECHO + "Response: " + ANSWER + NEXT_EXAMPLE, "contradiction"),
        (ECHO.replace("Cook stirring", "A cook is stirring") + "Response: " + ANSWER, "contradiction"),
        ("Premise: Somebody makes dinner.\nHypothesis: Nobody does.\nAnswer: contradiction", "contradiction"),
        ("**Premise:** Somebody makes dinner.\nBecause one does, the answer is contradiction.", "contradiction"),
    ],
)
def test_the_answer_to_another_example_is_not_the_items(response, answer):
    scores = selfinstruct.score(write_csv("responses.csv", [ITEM | {"response": response}]))
    assert scores.responses.predicted[0] == answer


def test_a_response_that_opens_with_another_example_is_all_run_on(experiment, server):
    server.answer = lambda body: NEXT_EXAMPLE.strip() if "Claim 0 " not in body["messages"][-1]["content"] else ANSWER
    run = selfinstruct.run(experiment | {"conditions": {"plain": {}}})
    for result in (run, selfinstruct.report(run.path)):
        assert (result.summary.unanswered[0], result.summary.run_on[0]) == (11, 11)
    assert set(run.responses.run_on_at.dropna()) == {0}


def test_a_lone_closing_tag_shows_that_a_targets_cut_off_responses_are_thinking(experiment, server):
    def thinking(body):
        if "Claim 0 " in body["messages"][-1]["content"]:
            return "It conflicts.</think>" + ANSWER
        return completion(body, "The answer is neutral, as far as", "length")

    server.answer = thinking
    run = selfinstruct.run(experiment | {"generation": {"max_tokens": 20}})
    for result in (run, selfinstruct.report(run.path)):
        assert list(result.summary.unanswered) == list(result.summary.unanswered_last_word) == [11, 11]
    assert selfinstruct.score(run.path / "responses.jsonl").summary.unanswered[0] == 22


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("Okay, so the man naps. The answer is neutral, since", None),
        ("The answer is neutral. But wait, he", None),
        ("The answer is neutral, since", "neutral"),
    ],
)
def test_without_such_evidence_a_cut_off_response_is_thinking_if_it_reads_so(response, answer):
    rows = [{"response": response, "finish_reason": "length"}]
    assert selfinstruct.score(write_csv("responses.csv", rows)).responses.predicted[0] == answer
