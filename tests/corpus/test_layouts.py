"""Nested fields, options as sets write them, and the rows and columns that an experiment picks."""

import json
from pathlib import Path

import datasets
import pandas
import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.corpus.load import load_corpus
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.options import split_question
from selfinstruct.experiment.data import Data
from selfinstruct.experiment.task import TaskSpec
from tests.corpus.files import write_jsonl
from tests.support import pairs, saved, write_csv

NESTED = [
    {"question": {"stem": "Which way?", "choices": [{"label": "A", "text": "up"}, {"label": "B", "text": "down"}]}}
    | {"gold": {"key": "B"}}
]


def parquet():
    pandas.DataFrame(NESTED).to_parquet("quiz.parquet")
    return "quiz.parquet"


def corpus(task, **data):
    return load_corpus(TaskSpec.model_validate(task), Data(**data), DataSources(None, Path("cache")))


@pytest.mark.parametrize(
    "source",
    [
        lambda: write_jsonl("quiz.jsonl", NESTED),
        parquet,
        lambda: pandas.DataFrame(NESTED),
        lambda: datasets.Dataset.from_list(NESTED),
        lambda: write_csv(
            "flat.csv", [{"question.stem": "Which way?", "question.choices": "up|down", "gold.key": "B"}]
        ),
    ],
)
def test_a_nested_field_is_named_with_dots(source):
    task = {"inputs": ["question.stem"], "options": "question.choices", "label": "gold.key"}
    (example,) = selfinstruct.data(source(), task=task).records
    assert example == {"question.stem": "Which way?", "options": ["up", "down"], "label": "B", "rationale": None}


def test_a_mistyped_field_lists_the_nested_ones():
    with pytest.raises(InputError, match=r"no column 'question\.text'.*question\.stem"):
        selfinstruct.data(write_jsonl("quiz.jsonl", NESTED), task={"inputs": ["question.text"], "labels": ["A", "B"]})


@pytest.mark.parametrize(
    ("options", "label"),
    [
        (["A)up", "B)down"], "B"),
        (["(a) up", "(b) down"], "(b)"),
        (["A)A)up", "B)B)down"], "down"),
        (["1. up", "2. down"], 2),
        ("a ) up , b ) down", "b"),
        ({"text": ["up", "down"], "label": ["1", "2"]}, "2"),
        ([{"label": "F", "text": "up"}, {"label": "G", "text": "down"}], "G"),
        ({"B": "up", "A": "down"}, "A"),
    ],
)
def test_options_lose_their_own_letters_and_a_label_may_be_their_key(options, label):
    path = write_jsonl("quiz.jsonl", [{"question": "Which way?", "options": options, "label": label}] * 2)
    example, _ = selfinstruct.data(path, task={"inputs": ["question"], "options": "options"}).records
    assert (example["options"], example["label"]) == (["up", "down"], "B")


@pytest.mark.parametrize("options", [["1.5", "2.5"], ["A. Smith", "C. Jones"], ["(a)", "(b)"], ["1:2", "2:3"]])
def test_options_that_only_look_lettered_stay_whole(options):
    path = write_jsonl("quiz.jsonl", [{"question": "Which?", "options": options, "label": "A"}])
    assert selfinstruct.data(path, task={"inputs": ["question"], "options": "options"}).records[0]["options"] == options


@pytest.mark.parametrize(
    ("text", "question", "options"),
    [
        ("Which?\nOptions:\n(A) up\n(B) down", "Which?", ("up", "down")),
        ("Which?\nA. up\nB. down\nAnswer:", "Which?", ("up", "down")),
        ("Which?\na) up\nb) down\nThink first.", "Which?\nThink first.", ("up", "down")),
        ("Which? (A) Vitamin A. (B) Vitamin B.", "Which?", ("Vitamin A.", "Vitamin B.")),
        ("Given:\na) x\nb) y\nWhich?\n(A) a\n(B) b", "Given:\na) x\nb) y\nWhich?", ("a", "b")),
        ("Which?\nA. 1B. 2\nC. 3", "Which?", ("1", "2", "3")),
        ("Which?\n(A) up\n(B) down (C) in\n(D) out", "Which?", ("up", "down", "in", "out")),
        ("Which?\nA. up\nB. downC. in", "Which?", ("up", "down", "in")),
        ("Which?\nA. Iron\nB. Vitamin C. It helps", "Which?", ("Iron", "Vitamin C. It helps")),
        ("Plan A. Then plan C.", "Plan A. Then plan C.", ()),
    ],
)
def test_options_inside_the_question(text, question, options):
    found, listed = split_question(text)
    assert (found, listed.texts) == (question, options)


def test_a_question_that_lists_no_options_is_dropped_and_counted():
    rows = [{"q": "Which?\n(A) up\n(B) down", "label": "(B)"}, {"q": "Which?\n(A) cut o", "label": "(A)"}]
    reading = selfinstruct.data(write_jsonl("quiz.jsonl", rows), task={"inputs": ["q"], "options": "q"})
    assert reading.records == [{"q": "Which?", "options": ["up", "down"], "label": "B", "rationale": None}]
    assert reading.dropped == {"no lettered options in the question": [2]}


def test_a_missing_header_is_named():
    Path("quiz.csv").write_text("".join(f"What is {n} and one more?,{n + 1},0,A\n" for n in range(9)))
    with pytest.raises(InputError, match="the header is missing"):
        selfinstruct.data("quiz.csv")
    with pytest.raises(InputError, match="the header is missing"):
        selfinstruct.data("quiz.csv", task={"inputs": ["question"], "options": ["B", "C"]})


def test_dropped_labels_are_counted_and_are_no_class():
    rows = [{"text": f"Note {n}", "label": ["bug", "idea", "TBD", "tbd."][n % 4]} for n in range(40)]
    loaded = corpus({"inputs": ["text"]}, source=write_csv("notes.csv", rows), drop_labels=["TBD"])
    assert loaded.task.labels == ("bug", "idea")
    assert loaded.dropped == {"notes.csv": {"the label 'TBD'": 20}}
    experiment = {"task": {"inputs": ["text"]}, "data": {"source": "notes.csv", "drop_labels": "TBD"}}
    reading = selfinstruct.data("notes.csv", task=saved(experiment | {"conditions": {"a": {}}}))
    assert len(reading.records) == len(reading.dropped["the label 'TBD'"]) == 20


def test_slices_are_read_for_the_whole_test_split_and_not_asked_of_the_pool():
    rows = [row | {"Genre": f"g{number % 2}"} for number, row in enumerate(pairs(12, "test"))]
    pool = write_csv("pool.csv", pairs(6, "pool"))
    apart = corpus("nli", demos=pool, test=write_csv("test.csv", rows), slices=["genre"], limit=3)
    assert len(apart.items) == 3
    assert [item.columns for item in apart.test] == [{"genre": "g0"}, {"genre": "g1"}] * 6
    assert all(item.columns["genre"] for item in corpus("nli", source="test.csv", slices=["genre"]).test)
    with pytest.raises(InputError, match="no column 'topic'"):
        corpus("nli", demos=pool, test="test.csv", slices=["topic"])


@pytest.mark.parametrize(
    ("labels", "classes", "notice"),
    [
        (["billing"] * 5 + ["Billing!", "bug"], ("billing", "bug"), "'Billing!' is read as 'billing'"),
        (["Pay - Back", "Pay - Back", "Pay – Back", "bug"], ("bug", "Pay - Back"), ""),
        (["billing"] * 5 + ["Biling", "bug"], ("Biling", "billing", "bug"), "'Biling' (2 rows) may be a typo"),
        (["C", "C++", "C#"], ("C", "C#", "C++"), None),
        (["tier 1"] * 5 + ["tier 2"], ("tier 1", "tier 2"), None),
        (["happy"] * 5 + ["unhappy"], ("happy", "unhappy"), None),
    ],
)
def test_slips_are_merged_or_pointed_out(labels, classes, notice, caplog):
    rows = [{"text": f"Note {number}", "label": label} for number, label in enumerate(labels * 2)]
    assert corpus({"inputs": ["text"]}, source=write_csv("notes.csv", rows)).task.labels == classes
    assert not caplog.text if notice is None else notice in caplog.text


@pytest.mark.parametrize(
    ("notes", "warning"),
    [
        (lambda n, label: f"Call {n} passed to the {label} team.", "'notes' holds the answer"),
        (lambda n, label: f"Case {n}. The answer is {label}.", "'notes' states the answer"),
        (lambda n, label: f"Team {len(label)}", "'notes' has one value for each answer"),
        (lambda n, label: f"Case {n}: choose billing, bug or access.", None),
    ],
)
def test_plan_warns_of_an_input_that_gives_the_answer_away(notes, warning, server, caplog):
    labels = ["billing", "bug", "access"] * 15
    rows = [{"text": f"Note {n}", "notes": notes(n, label), "label": label} for n, label in enumerate(labels)]
    experiment = {"task": {"inputs": ["text", "notes"]}, "data": {"source": write_csv("notes.csv", rows)}}
    selfinstruct.plan(experiment | {"target": server.model(), "conditions": {"a": {"shots": 1}}})
    assert warning in caplog.text if warning else "The input" not in caplog.text
    assert "'text'" not in caplog.text


def test_a_list_of_steps_is_one_rationale():
    row = {"question": "Is it?", "answer": "5", "solution": ["Take two", "Add three."]}
    Path("sums.json").write_text(json.dumps([row]))
    assert selfinstruct.data("sums.json", task="math").records[0]["rationale"] == "Take two. Add three."
