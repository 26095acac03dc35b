"""The layouts that other tools write are read as they are meant, or refused with the cause."""

import json
from collections import Counter
from pathlib import Path

import pandas
import pytest
import yaml

import selfinstruct
from selfinstruct import InputError
from tests.corpus.files import write_jsonl
from tests.server import LABELS
from tests.support import shared, write_csv

ANIMALS = ["otter", "heron", "badger", "lizard", "beetle", "falcon", "walrus", "gecko", "bison", "crane", "ferret"]
MOODS = ["joy", "anger", "fear"]
QUESTION = "What stood by gate 1?"


def read(source, **flags):
    """The task that `init` writes, and the examples that it reads."""
    path = selfinstruct.init(source, target="openai:any", out="out.yaml", **flags)
    return yaml.safe_load(path.read_text())["task"], selfinstruct.data(source, task=path).records


def table(row, count=24):
    return write_jsonl("data.jsonl", [row(number) for number in range(count)])


def gate(number):
    return f"What stood by gate {number}?"


def animal(number):
    return ANIMALS[number % len(ANIMALS)]


def turns(**contents):
    return [{"role": role, "content": content} for role, content in contents.items()]


def answer_of(example):
    return example["options"]["ABCD".index(example["label"])] if "options" in example else example["label"]


# Each row, with the inputs and the answer of the second.
LAYOUTS = {
    "chat": (
        lambda n: {"messages": turns(system="Name the mood.", user=gate(n), assistant=MOODS[n % 3])},
        {"messages": QUESTION},
        "anger",
    ),
    "chat with a system message of its own": (
        lambda n: {"messages": turns(system=f"Speak of day {n}.", user=gate(n), assistant=MOODS[n % 3])},
        {"messages": f"System: Speak of day 1.\nUser: {QUESTION}"},
        "anger",
    ),
    "chat whose reply is what is judged": (
        lambda n: {"messages": turns(user=gate(n), assistant="A cart."), "label": MOODS[n % 3]},
        {"messages": f"User: {QUESTION}\nAssistant: A cart."},
        "anger",
    ),
    "chat in parts": (
        lambda n: {"messages": turns(user=[{"type": "text", "text": gate(n)}], assistant=MOODS[n % 3])},
        {"messages": QUESTION},
        "anger",
    ),
    "ShareGPT": (
        lambda n: {"conversations": [{"from": "human", "value": gate(n)}, {"from": "gpt", "value": MOODS[n % 3]}]},
        {"conversations": QUESTION},
        "anger",
    ),
    "prompt and completion": (
        lambda n: {"prompt": turns(user=gate(n)), "completion": turns(assistant=MOODS[n % 3])},
        {"prompt": QUESTION},
        "anger",
    ),
    "evals": (
        lambda n: {"input": turns(system="Be brief.", user=gate(n)), "ideal": [MOODS[n % 3]], "id_string": f"v_{n}"},
        {"input": QUESTION},
        "anger",
    ),
    "evals with only a system message": (
        lambda n: {"input": turns(system=gate(n)), "ideal": MOODS[n % 3]},
        {"input": QUESTION},
        "anger",
    ),
    "Alpaca": (
        lambda n: {"instruction": f"Name mood {n}.", "input": gate(n), "output": MOODS[n % 3]},
        {"instruction": "Name mood 1.", "input": QUESTION},
        "anger",
    ),
    "BIG-bench": (
        lambda n: {"input": gate(n), "target_scores": {animal(n + 1): 0, animal(n): 1, animal(n + 2): 0.0}},
        {"input": QUESTION},
        "heron",
    ),
    "TruthfulQA": (
        lambda n: {"question": gate(n), "mc1_targets": {"choices": [animal(n), "a cart"], "labels": [1, 0]}},
        {"question": QUESTION},
        "heron",
    ),
    "a passage beside a premise": (
        lambda n: {"context": gate(n), "premise": f"It is {n}.", "hypothesis": f"Or {n} is.", "label": LABELS[n % 3]},
        {"context": QUESTION, "premise": "It is 1.", "hypothesis": "Or 1 is."},
        LABELS[1],
    ),
    "GPQA": (
        lambda n: (
            {"Question": gate(n), "Correct Answer": animal(n)}
            | {f"Incorrect Answer {k}": animal(n + k) for k in (1, 2, 3)}
        ),
        {"Question": QUESTION},
        "heron",
    ),
    "a right answer that is a letter": (
        lambda n: {"question": gate(n), "distractor1": animal(n), "distractor2": "Go", "correct_answer": "C"},
        {"question": QUESTION},
        "C",
    ),
    "wrong answers in a list": (
        lambda n: {"question": gate(n), "correct_answer": animal(n), "incorrect_answers": [animal(n + 1), "a cart"]},
        {"question": QUESTION},
        "heron",
    ),
    "options under numbers": (
        lambda n: {"question": gate(n), "1": animal(n), "2": animal(n + 1), "label": n % 2 + 1},
        {"question": QUESTION},
        "badger",
    ),
    "options under any names": (
        lambda n: {"question": gate(n), "left": animal(n), "far": animal(n + 1), "answer": animal(n + n % 2)},
        {"question": QUESTION},
        "badger",
    ),
    "options in full width": (
        lambda n: {"question": f"{gate(n)}\nＡ．水獭\nＢ．苍鹭", "answer": ["AB"[n % 2]]},
        {"question": QUESTION},
        "苍鹭",
    ),
    "options in a line of Chinese": (
        lambda n: {"question": f"第{n}个门旁是什么？（A）水獭（B）苍鹭", "answer": "AB"[n % 2]},
        {"question": "第1个门旁是什么？"},
        "苍鹭",
    ),
    "passages": (
        lambda n: {
            "question": gate(n),
            "contexts": [f"It rained on day {n}.", "Then it dried."],
            "label": MOODS[n % 3],
        },
        {"contexts": "It rained on day 1.\n\nThen it dried.", "question": QUESTION},
        "anger",
    ),
    "a number in a list": (lambda n: {"sQuestion": gate(n), "lSolutions": [n + 85.0]}, {"sQuestion": QUESTION}, "86"),
    "promptfoo": (
        lambda n: {"message": gate(n), "__expected": f"icontains: {MOODS[n % 3]}", "__description": f"Try gate {n}"},
        {"message": QUESTION},
        "anger",
    ),
    "Label Studio": (
        lambda n: {
            "annotations": [{"result": [{"value": {"choices": [MOODS[n % 3]]}, "type": "choices"}], "id": n}],
            "file_upload": "my rows from last week.csv",
            "data": {"text": gate(n)},
        },
        {"data.text": QUESTION},
        "anger",
    ),
    "a reply in JSON": (
        lambda n: {"messages": turns(user=gate(n), assistant=json.dumps({"mood": MOODS[n % 3]}))},
        {"messages": QUESTION},
        "anger",
    ),
    "options that say which is right": (
        lambda n: {"question": gate(n), "answers": [{"text": animal(n + k), "correct": k == 1} for k in range(3)]},
        {"question": QUESTION},
        "badger",
    ),
    "sentence pairs on a signed scale": (
        lambda n: {"sentence1": gate(n), "sentence2": f"Cart {n} did.", "label": n % 3 - 1},
        {"sentence1": QUESTION, "sentence2": "Cart 1 did."},
        "0",
    ),
    "a pair": (lambda n: [gate(n), MOODS[n % 3]], {"text": QUESTION}, "anger"),
    "a pair with its label first": (lambda n: [MOODS[n % 3], gate(n)], {"text": QUESTION}, "anger"),
    "an option that has lost its line break": (
        lambda n: {"question": f"{gate(n)}\nA. 53\nB. 54{chr(10) * (n != 1)}C. 55\nD. 56\n", "answer": "BCDA"[n % 4]},
        {"question": QUESTION},
        "55",
    ),
    "options that only have the name": (
        lambda n: {"text": gate(n), "options": ["wrapped", "plain"][n % 2], "label": MOODS[n % 3] + "ful"},
        {"text": QUESTION},
        "angerful",
    ),
    "a group that is no cluster": (
        lambda n: {"text": gate(n), "group": "ours", "label": MOODS[n % 3]},
        {"text": QUESTION},
        "anger",
    ),
    "a class's index": (lambda n: {"Class Index": n % 3 + 1, "Title": gate(n)}, {"Title": QUESTION}, "2"),
    "a text under a name for bookkeeping": (
        lambda n: {"subject": gate(n), "email": f"Please tell me about gate {n} soon.", "label": MOODS[n % 3]},
        {"subject": QUESTION, "email": "Please tell me about gate 1 soon."},
        "anger",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_as_it_is_meant(layout):
    row, inputs, answer = LAYOUTS[layout]
    task, examples = read(table(row))
    assert len(examples) == 24
    assert {name: examples[1][name] for name in task["inputs"]} == inputs
    assert answer_of(examples[1]) == answer


@pytest.mark.parametrize("layout", ["chat", "evals", "BIG-bench", "wrong answers in a list", "passages"])
@pytest.mark.parametrize("form", ["to_csv", "to_parquet", "to_excel", "NumPy"])
def test_a_layout_reads_the_same_once_pandas_has_saved_it(layout, form):
    source = table(LAYOUTS[layout][0])
    _, expected = read(source)
    frame = pandas.read_json(source, lines=True)
    if form == "NumPy":  # which Parquet's lists come back as, and which are printed without commas
        frame.to_parquet("data.parquet")
        frame, form = pandas.read_parquet("data.parquet"), "to_csv"
    getattr(frame, form)("saved.xlsx", index=False)
    assert selfinstruct.data("saved.xlsx", task="out.yaml").records == expected


def three(n):
    return [animal(n), animal(n + 1), animal(n + 2)]


def records(n, text="text", key=None):
    return [{text: option} | ({key: "ABC"[k]} if key else {}) for k, option in enumerate(three(n))]


NESTED_OPTIONS = {
    "texts": lambda n: {"choices": records(n)},
    "texts with keys": lambda n: {"choices": records(n, key="label")},
    "texts under another name": lambda n: {"choices": records(n, "para", "tag")},
    "a list": lambda n: {"options": three(n)},
    "two lists": lambda n: {"choices": {"text": three(n), "label": list("ABC")}},
    "a mapping": lambda n: {"options": dict(zip("ABC", three(n), strict=True))},
    "a field each": lambda n: dict(zip(["option_a", "option_b", "option_c"], three(n), strict=True)),
    "a list under any name": lambda n: {"candidates": three(n)},
    "records under any name": lambda n: {"picks": records(n, key="label")},
    "one level deeper": lambda n: {"quiz": {"choices": records(n)}},
}


@pytest.mark.parametrize("layout", NESTED_OPTIONS)
@pytest.mark.parametrize("form", ["beside", "inside", "with --input", "in CSV"])
def test_nested_options_beside_letters_are_found(layout, form):
    def row(n):
        answer = {"answer": "ABC"[n % 3]}
        item = {"stem": gate(n), **NESTED_OPTIONS[layout](n)}
        return {"item": item | answer} if form == "inside" else {"item": item} | answer

    source = write_csv("data.csv", [row(n) for n in range(24)]) if form == "in CSV" else table(row)
    task, examples = read(source, inputs=["item.stem"] if form == "with --input" else None)
    assert task["inputs"] == ["item.stem"]
    assert (examples[1]["options"], examples[1]["label"]) == (three(1), "B")


@pytest.mark.parametrize(
    "part",
    [
        lambda rows: rows,
        lambda rows: [dict(zip(["text", "label"], row, strict=True)) for row in rows],
        lambda rows: {"text": [row[0] for row in rows], "label": [row[1] for row in rows]},
    ],
)
@pytest.mark.parametrize("first", [12, 18])
def test_the_splits_of_one_json_file_are_all_read(part, first):
    rows = [[gate(n), MOODS[n % 3]] for n in range(24)]
    Path("data.json").write_text(json.dumps({"train": part(rows[:first]), "test": part(rows[first:])}))
    _, examples = read("data.json")
    assert [[example["text"], example["label"]] for example in examples] == rows


def test_rows_that_are_lists_may_have_a_header():
    rows = [["body", "queue"], *([gate(n), MOODS[n % 3]] for n in range(24))]
    Path("data.json").write_text(json.dumps({"name": "gates", "data": rows}))
    task, examples = read("data.json")
    assert (task["inputs"], task["label"], len(examples)) == (["body"], "queue", 24)


@pytest.mark.parametrize("scale", [[-1, 0, 1], ["−1", "0", "+1"], [-1.0, 0.0, 1.0], [-2, -1, 0, 1, 2]])
def test_minus_one_is_a_class_on_a_signed_scale(scale):
    task, examples = read(table(lambda n: {"text": gate(n), "label": scale[n % len(scale)]}))
    assert (len(task["labels"]), len(examples)) == (len(scale), 24)
    assert "-1" in {example["label"] for example in examples}


def test_a_row_whose_options_are_garbled_is_dropped_and_counted():
    source = table(lambda n: {"question": f"{gate(n)}\nA. up\nB. down" + "\nC. out" * (n != 2), "answer": "ABC"[n % 3]})
    assert list(selfinstruct.data(source).dropped.values()) == [[3]]


def test_what_every_row_is_told_becomes_the_instruction():
    task, _ = read(table(LAYOUTS["chat"][0]))
    assert task["instruction"] == "Name the mood."
    Path("out.yaml").unlink()
    rows = [LAYOUTS["BIG-bench"][0](number) for number in range(24)]
    Path("task.json").write_text(json.dumps({"task_prefix": "Think of gates.", "keywords": ["a"], "examples": rows}))
    task, _ = read("task.json")
    assert task["instruction"] == "Think of gates."


def test_an_odd_turn_is_never_shown_as_json():
    chats = [[{"role": "system"}, {"role": "User ", "content": QUESTION}], turns(user=[{"type": "image_url"}])]
    source = write_jsonl("data.jsonl", [{"input": chat, "label": "joy"} for chat in chats])
    reading = selfinstruct.data(source, task={"inputs": ["input"], "labels": MOODS})
    assert [example["input"] for example in reading.records] == [QUESTION]
    assert reading.dropped == {"a chat that holds more than text": [2]}


def test_a_right_answer_that_stands_first_is_shuffled_evenly():
    def row(n):
        return {"question": gate(n), "answer": f"cart {n}", **{f"wrong {k}": f"van {n} {k}" for k in (1, 2, 3)}}

    _, examples = read(table(row, 400))
    assert [answer_of(example) for example in examples] == [f"cart {n}" for n in range(400)]
    letters = Counter(example["label"] for example in examples)
    assert [70 < letters[letter] < 130 for letter in "ABCD"] == [True] * 4


def test_every_option_with_the_best_score_is_right_and_a_row_with_none_is_dropped():
    scores = [{"up": 1, "down": 0, "aloft": 1}, {"up": 0, "down": 0}]
    rows = [{"input": gate(n), "target_scores": each} for n, each in enumerate(scores)]
    reading = selfinstruct.data(write_jsonl("data.jsonl", rows))
    (example,) = reading.records
    assert {example["options"]["ABC".index(letter)] for letter in example["label"].split("/")} == {"up", "aloft"}
    assert reading.dropped == {"no label": [2]}


def test_the_answers_of_math_are_all_read():
    written = [r"\frac{1}{2}", r"\$41", r"\$32,\!348", r"\$18.90", r"10\%", r"52_8", r"4210_{5}", r"i", r"-2,1"]
    _, examples = read(table(lambda n: {"problem": gate(n), "answer": [*written, *map(str, range(90))][n]}, 99))
    expected = ["0.5", "41", "32348", "18.9", "10", "52_8", "4210_{5}", "i", "-2,1"]
    assert [example["label"] for example in examples[:9]] == expected


def moods(separator):
    return lambda n: {"text": gate(n), "labels": separator.join(MOODS[n % 3 : n % 3 + 1 + (n % 4 == 0)])}


REFUSED = {
    **{f"labels joined by {each!r}": (moods(each), "several labels") for each in (";", ",", ", ", "|", " and ", "/")},
    "codes in a list": (lambda n: {"text": gate(n), "answer": [n % 3, 5][: 1 + (n == 7)]}, "several labels"),
    "many sets of tags": (lambda n: {"text": gate(n), "label": f"{animal(n)};{MOODS[n % 3]}"}, "several labels"),
    "several letters": (
        lambda n: {"question": f"{gate(n)}\nA. up\nB. down", "answer": [["A"], ["B"], ["A", "B"]][n % 3]},
        "line 3: .* several labels",
    ),
    "only an id": (lambda n: {"ref": f"Case {n}", "label": MOODS[n % 3]}, "with --input"),
    "an id under the name of a text": (lambda n: {"input": f"img_{n}.png", "label": MOODS[n % 3]}, "with --input"),
    "a chat with a picture": (
        lambda n: {"input": turns(user=[{"type": "image_url"}, {"text": gate(n)}]), "ideal": MOODS[n % 3]},
        "with --input",
    ),
    "a passage under any name": (
        lambda n: {"question": gate(n), "answer": MOODS[n % 3], "background": f"It rained on day {n}"},
        "'background' may be part of the question.*--input question",
    ),
    "a passage that holds the right option": (
        lambda n: LAYOUTS["GPQA"][0](n) | {"support": f"On day {n} we all saw the {animal(n)} there."},
        "'support' may be part",
    ),
    "records of passages": (
        lambda n: {"question": gate(n), "ctxs": [{"text": f"It rained on day {n}."}] * 2, "answer": MOODS[n % 3]},
        "'ctxs.text' may be part",
    ),
    "a solution that is judged": (
        lambda n: {"problem": gate(n), "solution": f"I take {n} carts.", "label": ["sound", "flawed"][n % 2]},
        "'solution' may be part",
    ),
    "a reply that is judged": (
        lambda n: {"prompt": turns(user=gate(n)), "completion": turns(assistant=f"Cart {n} did."), "label": n % 2},
        "'completion.assistant' may be part",
    ),
    "a table of numbers": (
        lambda n: {"question": gate(n), "table": [[1, 2], [3, n]], "answer": n + 6},
        "'table' may be part",
    ),
    "an earlier wording": (
        lambda n: {"old question": f"Who was at gate {n}?", "question": gate(n), "answer": MOODS[n % 3]},
        "'old question' may be part",
    ),
    "a variable of promptfoo's": (
        lambda n: {"tongue": ["French", "Greek"][n % 2], "body": gate(n), "__expected": MOODS[n % 3]},
        "'tongue' may be part",
    ),
    "a word that the text is about": (
        lambda n: {"sentence": f"{gate(n)} An otter and a heron.", "word": animal(n % 2), "label": MOODS[n % 3]},
        "'word' may be part",
    ),
    "what tells equal texts apart": (
        lambda n: {"text": gate(n // 2), "side": ["left", "right"][n % 2], "label": MOODS[n % 3]},
        "'side' may be part",
    ),
    "what a stance is about": (
        lambda n: {"domain": f"{animal(n // 12)} hunts", "text": gate(n), "label": ["favor", "against"][n % 2]},
        "'domain' may be part",
    ),
    "a target beside a sentiment": (
        lambda n: {"text": gate(n), "target": animal(n % 2), "sentiment": MOODS[n % 3]},
        "could be in target, sentiment",
    ),
    "dots that may group thousands": (
        lambda n: {"question": gate(n), "answer": f"{n + 1}.250"},
        "1.250 in 'answer' .* may mean 1250",
    ),
    "a test that is no answer": (
        lambda n: {"message": gate(n), "__expected": f"llm-rubric: shows {MOODS[n % 3]}"},
        "names no right answer",
    ),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_is_doubtful_is_a_question(kind):
    row, message = REFUSED[kind]
    with pytest.raises(InputError, match=message):
        read(table(row))
    assert not Path("out.yaml").exists()


def test_the_flags_settle_each_question():
    task, examples = read(table(REFUSED["records of passages"][0]), inputs=["ctxs.text", "question"])
    assert examples[1]["ctxs.text"] == "It rained on day 1.\n\nIt rained on day 1."
    Path("out.yaml").unlink()
    _, examples = read(table(REFUSED["dots that may group thousands"][0]), label="answer")
    assert examples[1]["label"] == "2.25"
    Path("out.yaml").unlink()
    source = table(lambda n: {"question": gate(n), "true": f"a cart {n}", "invented": f"a van {n}"})
    task, examples = read(source, label="true", options=["true", "invented"])
    assert (task["inputs"], answer_of(examples[1])) == (["question"], "a cart 1")


@pytest.mark.parametrize(
    "labels",
    [["Yes", "Yes, partly", "No"], ["Cards, loans and rates", "Other"], ["C", "C/C++"], ["1,000", "2,000", "1"]],
)
def test_a_class_may_have_a_comma_or_a_slash(labels):
    task, _ = read(table(lambda n: {"text": gate(n), "label": labels[n % len(labels)]}))
    assert sorted(task["labels"]) == sorted(labels)


def test_a_run_refuses_several_labels_unless_they_are_listed_as_classes():
    source = table(moods(";"))
    with pytest.raises(InputError, match="several labels"):
        selfinstruct.data(source, task={"inputs": ["text"], "label": "labels"})
    classes = [*MOODS, "joy;anger", "anger;fear"]
    assert len(selfinstruct.data(source, task={"inputs": ["text"], "label": "labels", "labels": classes}).records) == 24


@pytest.mark.parametrize("name", ["Ticket ID", "ticketId", "Case No.", "Ticket #"])
def test_an_id_column_is_kept(name):
    rows = [{"Agent ID": n % 4, name: f"T-{n}", "Body": gate(n), "Queue": MOODS[n % 3]} for n in range(24)]
    task, _ = read(write_csv("data.csv", rows))
    assert (task["id"], task["inputs"]) == (name, ["Body"])


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("chat_input_with_id.jsonl", "no"),
        ("chat_messages.jsonl", "complaint"),
        ("class_index.csv", "2"),
        ("label_studio.json", "Complaint"),
        ("letter_in_a_list.jsonl", "badger"),
        ("math_labels.jsonl", "10"),
        ("number_in_a_list.json", "9"),
        ("numbered_option_columns.csv", "badger"),
        ("passages_in_a_list.jsonl", "no"),
        ("promptfoo_tests.csv", "Outage"),
        ("target_scores.json", "badger"),
        ("wide_option_letters.jsonl", "badger"),
        ("wrong_answer_columns.csv", "heron"),
    ],
)
def test_files_that_were_once_misread(name, answer):
    _, examples = read(shared(f"cases/failing/files/{name}"))
    assert answer_of(examples[1]) == answer
