import json
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import Completion, Example, InputError
from selfinstruct.prompting.helper_checks import check
from tests.support import task
from tests.tasks.helpers import stated

TEXT = task("text")


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("Lisbon", "lisbon"),
        (" The Tagus.\n", "tagus"),
        ("It lies on the coast. So the answer is Lisbon.", "lisbon"),
        ("The answer is Lisbon. It lies on the Tagus.", "lisbon"),
        ("The answer is Lisbon, because it lies on the Tagus.", "lisbon"),
        ("The answer is Lisbon (in Portugal).", "lisbon"),
        ("The answer is Porto. No, wait. The answer is Lisbon.", "lisbon"),
        ("The answer is Lisbon. The answer is not Porto.", "lisbon"),
        ("The answer is **Lisbon**, on the Tagus.", "lisbon"),
        ("**Final Answer:**\n\nLisbon", "lisbon"),
        ("**Answer: Lisbon**\n\nIt is old.", "lisbon"),
        ('{"answer": "Lisbon", "why": "the river"}', "lisbon"),
        ("<answer>Lisbon</answer>", "lisbon"),
        (r"$\boxed{\text{Lisbon}}$", "lisbon"),
        ("The capital is **Lisbon**. It lies on the Tagus.", "lisbon"),
        ("Lisbon\n\nIt has been the capital for centuries.", "lisbon"),
        ("It has been the capital for centuries.\n\nLisbon", "lisbon"),
        ("Lisbon\n\nQuestion: And Spain?\nResponse: The answer is Madrid.", "lisbon"),
        ("<think>The answer is Porto.</think>Lisbon", "lisbon"),
        ("The answer is St. Louis.", "st louis"),
        ("The answer is J. R. R. Tolkien.", "j r r tolkien"),
        ("The answer is vitamin C. It is in fruit.", "vitamin c"),
        ("The answer is Washington, D.C.", "washington dc"),
        ('The answer is "ant", "bee", "cow".', "ant bee cow"),
        ("So the answer is ] } >.", "]}>"),
        ("So the answer is > ) ]", ">)]"),
        ("答案是里斯本。", "里斯本"),
        ("The capital of Portugal is Lisbon.", "lisbon"),
        ("It is called Lisbon.", "lisbon"),
        ("Final answer: The capital is Lisbon.", "lisbon"),
        ("The poem was written by Camões.", "camões"),
        ("We need a city on the Tagus. Therefore, the capital is Lisbon.", "lisbon"),
        ("Love is blind", "love is blind"),
        ("The answer is The world is flat.", "world is flat"),
        ("", None),
        ("I don't know.", None),
        ("The answer is", None),
        ("There are many cities in Portugal. Several of them have been its capital.", None),
    ],
)
def test_stated_phrase(response, answer):
    assert stated(TEXT, response) == answer


@pytest.mark.parametrize(
    ("label", "right", "wrong"),
    [
        ("The Hague", "hague", "The Hague area"),
        ("U.S.", "US", "U"),
        ("O'Neill", "O’Neill", "Neill"),
        ("well-known", "Well known", "known"),
        ("1,000", "1000", "1"),
        ("3.5", "3.5", "35"),
        ("-4", "−4", "4"),
        ("C++", "c++", "C#"),
        ("A", "a", "the"),
        ("कि", "कि", "का"),
        ("] )", "])", ") ]"),
        ("ant bee", "ant, bee", "bee ant"),
        ('["Mumbai", "Bombay"]', "Bombay", "Pune"),
        ("['Mumbai', 'Bombay']", "Mumbai", "Mumbai Bombay"),
        ('{"text": ["Mumbai", "Bombay"], "answer_start": [3, 9]}', "Bombay", "3"),
        ("[1, 2]", "[1, 2]", "1"),
    ],
)
def test_exact_match_with_any_reference(label, right, wrong):
    gold = TEXT.read_label(label, ())
    answers = [stated(TEXT, f"The answer is {answer}.") for answer in (TEXT.shown_label(gold), right, wrong)]
    assert [TEXT.is_right(answer, gold) for answer in answers] == [True, True, False]


def test_spellings_of_a_phrase_are_one_vote():
    assert TEXT.same_answer("The Hague.", "hague")
    assert not TEXT.same_answer("The Hague", "The Hague area")


def test_a_row_without_references_has_no_label():
    assert [TEXT.read_label(cell, ()) for cell in ("", "[]", '{"text": []}')] == [None] * 3


def test_reasoning_that_was_cut_off_is_no_answer():
    assert stated(TEXT, "First we sort the words by their", finish_reason="length") is None


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("It lies on the Tagus", None),
        ("It lies on the Tagus, so the answer is Lisboa.", None),
        ("The answer is Lisbon because It lies on the Tagus", None),
        ("It lies on the Tagus, so the answer is Porto.", "for another label"),
    ],
)
def test_a_helpers_rationale_is_held_to_any_reference(text, fault):
    checked = check(Completion(text), Example("x", {"question": "?"}, '["Lisbon", "Lisboa"]'), TEXT, None)
    assert (checked.rationale, checked.fault) == ("It lies on the Tagus", fault)


TAGS = ["billing", "urgent", "login", "refund", "mobile"]


def tagged(column):
    return [
        {"question": f"Ticket {n}?", column: [TAGS[n % 5], TAGS[(n + 1 + n % 3) % 5]], "response": TAGS[n % 5]}
        for n in range(30)
    ]


def as_json_lines(rows):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "rows.jsonl"


@pytest.mark.parametrize("column", ["label", "answer", "tags"])
def test_a_list_of_tags_is_refused_before_any_request(experiment, server, column):
    spec, source = {"kind": "text", "label": column}, as_json_lines(tagged(column))
    with pytest.raises(InputError, match=f"rows.jsonl: '{column}' holds several labels in a row"):
        selfinstruct.run(experiment | {"task": spec, "data": {"source": source}, "conditions": {"a": {}}})
    assert server.requests == []
    with pytest.raises(InputError, match="several labels in a row"):
        selfinstruct.score(source, task=spec)


def test_the_advice_for_a_list_of_tags_works():
    renamed = selfinstruct.score(as_json_lines(tagged("references")), task={"kind": "text", "label": "references"})
    rows = [row | dict.fromkeys(["label", "response"], ", ".join(sorted(row["label"]))) for row in tagged("label")]
    joined = selfinstruct.score(as_json_lines(rows), task="text")
    assert (renamed.summary.accuracy[0], joined.summary.accuracy[0]) == (1, 1)


def test_wordings_of_one_answer_are_not_taken_for_tags():
    wordings = [["Mumbai", "Bombay"], ["Mumbai"], ["Bombay"], ["Denver Broncos", "Broncos"], ["2", "two"], ["1", "one"]]
    rows = [{"label": label, "response": label[-1]} for label in wordings * 3]
    assert selfinstruct.score(as_json_lines(rows), task="text").summary.accuracy[0] == 1
