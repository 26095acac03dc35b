import json
from pathlib import Path

import pandas
import pytest

import selfinstruct
from selfinstruct.corpus.known import KNOWN_SETS
from tests.support import command_line, saved, shared, write_csv


def test_the_columns_can_be_named():
    file = shared("cases/files/other_response_column.csv")
    printed = command_line("score", file, "--response", "raw_response", "--label", "label_true", "--format", "json")
    assert [(row["n"], row["accuracy"]) for row in json.loads(printed)] == [(2, 0.5)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "--response"),
        ({"response": "said", "label": "truth"}, "--label"),
        ({"response": "said", "label": "Said"}, "both"),
    ],
)
def test_a_wrong_column_is_refused_with_advice(columns, message):
    with pytest.raises(selfinstruct.InputError, match=message):
        selfinstruct.score(write_csv("r.csv", [{"said": "neutral", "gold": "neutral"}]), **columns)


def test_a_named_column_of_labels_wins_and_gives_the_classes():
    rows = pandas.DataFrame({"response": ["bug", "bug"], "label": ["x", "y"], "gold": ["bug", "billing"]})
    assert selfinstruct.score(rows, task={"inputs": ["text"]}, label="gold").summary.accuracy[0] == 0.5
    assert selfinstruct.score(rows, task={"inputs": ["text"], "label": "gold"}).summary.accuracy[0] == 0


def test_a_nested_response_is_read():
    Path("r.jsonl").write_text(json.dumps({"reply": {"text": "So 4."}, "label": 4}))
    assert selfinstruct.score("r.jsonl", task="math", response="reply.text").summary.accuracy[0] == 1


def test_a_finish_reason_is_used_where_there_is_one():
    rows = [
        {"response": "<think>The answer is 4.", "label": 4, "finish_reason": reason}
        for reason in ("stop", "", "length", "MAX_TOKENS")
    ]
    scores = selfinstruct.score(write_csv("r.csv", rows), task="math")
    assert list(scores.responses.predicted.fillna("")) == ["4", "4", "", ""]
    assert "Cut off: 2." in scores.render()


def test_free_text_is_scored_against_every_reference():
    rows = pandas.DataFrame({"response": ["Bombay", "Pune"], "label": [["Mumbai", "Bombay"], ["Delhi"]]})
    assert selfinstruct.score(rows, task="text").summary.accuracy[0] == 0.5


@pytest.mark.parametrize(
    "task", [{"inputs": ["q"], "labels": ["(A)", "(B)", "(C)"]}, {"inputs": ["q"], "options": "o"}]
)
@pytest.mark.parametrize("file", ["bracketed_responses.jsonl", "lettered_responses.jsonl"])
def test_letters_count_with_or_without_brackets(file, task):
    assert selfinstruct.score(shared(f"cases/files/{file}"), task=task).summary.accuracy[0] == 1


def test_the_classes_are_those_of_the_experiments_data():
    data = write_csv("d.csv", [{"text": name, "label": name} for name in ("card", "virtual card", "fee")])
    experiment = saved({"task": {"inputs": ["text"]}, "data": {"source": data}, "conditions": {"a": {"shots": 0}}})
    rows = pandas.DataFrame({"response": ["virtual card", "fee"], "label": ["card", "fee"]})
    assert selfinstruct.score(rows, task=experiment).summary.accuracy[0] == 0.5


def test_banking77s_listed_classes_are_those_of_its_data():
    rows = pandas.read_csv(shared("data/banking77/test.csv"))
    assert sorted(KNOWN_SETS["banking77"].classes) == sorted(set(rows.category))


@pytest.mark.parametrize(
    ("labels", "responses"),
    [
        (["0", "1", "1", "0"], ["0", "1", "1", "1"]),
        (["0", "1", "1", "0"], ["entailment", "neutral", "neutral", "neutral"]),
        (["12", "7", "300", "41"], ["So 12.", "7.0", "It is $300.", "40"]),
        (["Lima", "Quito", "Bern", "Oslo"], ["Lima.", "quito", "Bern", "Rome"]),
    ],
)
def test_the_labels_tell_the_task(labels, responses):
    assert selfinstruct.score(pandas.DataFrame({"prediction": responses, "gold": labels})).summary.accuracy[0] == 0.75


def test_numbers_that_recur_are_no_classes_for_being_called_label():
    file = shared("data/responses/gpt3_gsm8k_test.jsonl")
    assert selfinstruct.score(file).summary.accuracy[0] == selfinstruct.score(file, task="math").summary.accuracy[0]


def test_a_models_own_answer_is_not_taken_for_the_label():
    rows = pandas.DataFrame({"response": ["4", "5"], "answer": [4, 5], "gold": [4, 6]})
    assert selfinstruct.score(rows, task="math").summary.accuracy[0] == 0.5


def test_a_negative_number_in_another_base_is_a_label():
    file = shared("cases/classes-and-logs/files/negative_base_label.jsonl")
    assert selfinstruct.score(file, task="math").summary.accuracy[0] == 1
