import pytest

from tests.support import task
from tests.tasks.helpers import stated

NLI = task("nli")
ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
MARKERS = [("<think>", "</think>"), ("[THINK]", "[/THINK]"), (ANALYSIS, FINAL), ("analysis", "assistantfinal")]


@pytest.mark.parametrize(("opens", "closes"), MARKERS)
def test_thinking_is_set_aside(opens, closes):
    assert stated(NLI, f"{opens}The answer is entailment.{closes}neutral") == "neutral"


@pytest.mark.parametrize("opens", [opens for opens, _ in MARKERS])
@pytest.mark.parametrize("finish_reason", ["length", "reasoning_length"])
def test_thinking_that_was_cut_off_is_no_answer_under_either_rule(opens, finish_reason):
    prediction = NLI.read_response(f"{opens}The answer is entailment.", (), finish_reason)
    assert (prediction.predicted_stated, prediction.predicted_last_word) == (None, None)


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("<think>He may be asleep. So the answer is neutral.", "neutral"),
        ("<think>He may be asleep.\n\n**Final Answer:**\nneutral\n", "neutral"),
        ("<think>He may be asleep\nAnswer: neutral", "neutral"),
        ("<think>The answer is neutral. Let me check that again.", None),
        ("<think>Maybe the answer is neutral.", None),
        ("<think>It contradicts the premise.", None),
    ],
)
def test_thinking_that_ends_by_itself_counts_if_it_ends_in_a_statement(response, answer):
    assert stated(NLI, response) == answer


def test_an_answer_before_the_thinking_survives_a_cut():
    assert stated(NLI, "Neutral.\n<think>Or the answer is entailment", finish_reason="length") == "neutral"


def test_a_turns_last_token_is_no_part_of_the_answer():
    assert stated(task("text"), f"{ANALYSIS}Hm.{FINAL}Lisbon<|return|>") == "lisbon"


def test_the_word_analysis_is_no_marker():
    assert stated(NLI, "analysis: it contradicts the premise") == "contradiction"
