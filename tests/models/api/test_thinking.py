"""Servers that send thinking apart from the response."""

import pytest

import selfinstruct
from tests.server import completion


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("empty", ["", None])
def test_a_stop_string_does_not_end_separate_thinking(experiment, server, empty, batch):
    def answer(body):
        if "stop" in body:
            return completion(body, empty, reasoning="Let me read.")
        return completion(body, "\n\nneutral\nOr entailment.", reasoning="Let me read.\nDone.")

    server.answer = answer
    target = server.model(concurrency=1, batch=batch)
    run = selfinstruct.run(experiment | {"generation": {"stop": ["\n"]}, "target": target})
    assert set(run.responses.response) == {"neutral"}
    assert len(server.requests) == run.manifest["usage"]["requests"] == 24 + 1


@pytest.mark.parametrize("reasoning", [None, "Let me read."])
def test_empty_responses_are_put_down_to_the_user_s_stop_string(experiment, server, reasoning):
    server.answer = lambda body: completion(body, "", reasoning=reasoning)
    run = selfinstruct.run(experiment | {"generation": {"stop": ["\n"]}})
    assert "generation.stop" in selfinstruct.report(run.path).render("md")


@pytest.mark.parametrize("empty", ["", "\n", None])
@pytest.mark.parametrize("reasoning", ['{"final_label": "neutral"}', '```json\n{"final_label": "neutral"}\n```'])
def test_json_that_arrives_as_reasoning_is_the_answer(experiment, server, empty, reasoning):
    server.answer = lambda body: completion(body, empty, reasoning_content=reasoning)
    run = selfinstruct.run(experiment | {"conditions": {"a": {"shots": 1, "answer_field": "final_label"}}})
    assert list(selfinstruct.report(run.path).responses.predicted) == ["neutral"] * 12


def test_prose_that_arrives_as_reasoning_is_unanswered_with_the_cause(experiment, server):
    server.answer = lambda body: completion(body, "", reasoning_content="It may be neutral.")
    run = selfinstruct.run(experiment)
    assert run.responses.predicted.isna().all()
    assert "only reasoning" in run.render("md")
