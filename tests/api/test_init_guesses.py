"""`init` writes the right task, or says why it cannot."""

import logging
from pathlib import Path

import pytest
import yaml

import selfinstruct
from selfinstruct import InputError
from selfinstruct.experiment.load import load
from tests.corpus.files import write_jsonl
from tests.support import shared

TOPICS = ["billing", "bug", "access"]
TOWNS = [f"{start}{end}" for start in ("Ash", "Elm", "Oak", "Fir", "Yew", "Box") for end in ("by", "ton", "ham", "ley")]


def written(source, **flags):
    path = selfinstruct.init(source, target="openai:any", out="out.yaml", **flags)
    return yaml.safe_load(path.read_text())


def table(row, count=24):
    return write_jsonl("data.jsonl", [row(number) for number in range(count)])


def choice(inputs, label, options, **more):
    return {"inputs": inputs, "label": label, "options": options, **more}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cases/files/story_and_question.json", {"kind": "math", "inputs": ["Body", "Question"]}),
        ("cases/files/solution_beside_answer.jsonl", {"kind": "math", "inputs": None, "rationale": "solution"}),
        ("cases/files/reasoning_column.jsonl", choice(["question"], "answer", ["options"], rationale="cot_content")),
        ("cases/files/bracketed_targets.json", choice(["input"], "target", ["input"])),
        ("cases/files/nested_choices.jsonl", choice(["question.stem"], "answerKey", ["question.choices"])),
        ("cases/files/lettered_options.jsonl", choice(["question"], "correct", ["options"])),
        ("cases/files/counts_as_targets.json", {"kind": "math", "inputs": ["input"]}),
        ("cases/files/category_beside_answer.jsonl", choice(["question"], "answer", ["options"])),
        ("cases/files/letter_or_digit_keys.jsonl", choice(["question"], "answerKey", ["choices"], first_option=None)),
        ("cases/files/nli_label_text.csv", {"kind": "nli", "label": "label_text"}),
        ("data/svamp/SVAMP.json", {"kind": "math", "inputs": ["Body", "Question"], "rationale": "Equation"}),
        ("data/aqua/test.json", choice(["question"], "correct", ["options"], rationale="rationale")),
        ("data/bbh/bbh/word_sorting.json", {"kind": "text", "inputs": ["input"]}),
        ("data/bbh/bbh/multistep_arithmetic_two.json", {"kind": "math", "inputs": ["input"]}),
        ("data/bbh/bbh/navigate.json", {"labels": ["No", "Yes"], "options": None}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_published_layouts(name, expected):
    task = written(shared(name))["task"]
    assert {key: task.get(key) for key in expected} == expected


def test_facts_may_be_premises_or_reasons_so_it_asks():
    source = shared("data/strategyqa/dev.json")
    with pytest.raises(InputError, match=r"'facts'.* may be part of the question"):
        written(source)
    assert written(source, inputs=["question"])["task"]["rationale"] == "facts"


ROWS = {
    "an agent's notes": (
        lambda n: {"message": f"It broke on day {n}.", "memo": f"Sent {n} to {TOPICS[n % 3]}.", "team": TOPICS[n % 3]},
        {"inputs": ["message"], "label": "team", "rationale": None},
    ),
    "a solution under any name": (
        lambda n: {"task": f"Take {n} lots of nine.", "howto": f"Nine lots make {9 * n}.", "result": 9 * n},
        {"kind": "math", "inputs": ["task"]},
    ),
    "a passage that holds the answer": (
        lambda n: {"question": f"Where is inn {n}?", "answer": TOWNS[n], "passage": f"Inn {n} is in {TOWNS[n]}."},
        {"kind": "text", "inputs": ["passage", "question"]},
    ),
    "several references": (
        lambda n: {"question": f"Where is inn {n}?", "answers": {"text": [TOWNS[n], "there"], "start": [0, 1]}},
        {"kind": "text", "label": "answers.text"},
    ),
    "expressions": (
        lambda n: {"problem": f"What is the root of {4 * n + 8}?", "answer": f"2\\sqrt{{{n + 2}}}"},
        {"kind": "math", "template": None},
    ),
    "dates": (lambda n: {"question": f"When did inn {n} open?", "answer": f"1990-05-{n + 1:02}"}, {"kind": "text"}),
    "ratings": (
        lambda n: {"review": f"Visit {n} was fine.", "stars": n % 5 + 1},
        {"kind": None, "labels": ["1", "2", "3", "4", "5"]},
    ),
    "codes beside their names": (
        lambda n: {"text": f"Note {n} here", "label": n % 3, "label_text": TOPICS[n % 3]},
        {"inputs": ["text"], "label": "label_text"},
    ),
    "numbered options": (
        lambda n: {"goal": f"Fix pipe {n}", "sol1": f"Use tape {n}", "sol2": f"Use glue {n}", "label": n % 2},
        choice(["goal"], "label", ["sol1", "sol2"], first_option=0),
    ),
    "options counted from one": (
        lambda n: {"sentence": f"Cup {n} fell.", "option1": "up", "option2": "down", "answer": n % 2 + 1},
        choice(["sentence"], "answer", ["option1", "option2"], first_option=1),
    ),
    "an option's index beside a category": (
        lambda n: {"question": f"Town {n}?", "options": TOWNS[:3], "answer_index": n % 3, "category": "xy"[n % 2]},
        choice(["question"], "answer_index", ["options"], first_option=0),
    ),
    "a repeated option": (
        lambda n: {"question": f"Who lays egg {n}?", "A": "hen", "B": "cow", "C": "hen", "answer": "hen"},
        choice(["question"], "answer", ["A", "B", "C"]),
    ),
    "options known only by the answer": (
        lambda n: {
            "q": f"Town {n} is?",
            "w1": TOWNS[n],
            "w2": TOWNS[n - 1],
            "pick": TOWNS[n - n % 2],
            "set": "xy"[n % 2],
        },
        choice(["q"], "pick", ["w1", "w2"]),
    ),
    "a text and its halves": (
        lambda n: {
            "ctx_a": f"Man {n} sits.",
            "ctx": f"Man {n} sits. Then he",
            "endings": ["naps", "eats"],
            "label": n % 2,
        },
        choice(["ctx"], "label", ["endings"], first_option=0),
    ),
}


@pytest.mark.parametrize("kind", ROWS)
def test_the_cells_decide(kind):
    row, expected = ROWS[kind]
    task = written(table(row))["task"]
    assert {key: task.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (lambda n: {"text": f"Note {n} here", "team": TOPICS[n % 3], "urgent": n % 2}, "could be in team, urgent"),
        (lambda n: {"text": f"Note {n} here", "labels": TOPICS[: n % 3 + 1]}, "several labels in a row"),
        (lambda n: {"question": f"Why {n}?", "answer": f"Reason {n} goes on and on " * 9}, "too long"),
        (lambda n: {"question": f"Half of {2 * n + 1}?", "answer": f"{n},5"}, "line 1: unknown label '0,5'"),
        (lambda n: {"question": f"Way {n}?", "options": ["a b", "c", "d"], "label": n % 2 + 1}, "from 0 or from 1"),
        (lambda n: {"problem": f"Sum {n}?", "type": TOPICS[n % 3], "solution": f"So it is {n}"}, "with --label"),
    ],
)
def test_it_asks_where_it_cannot_tell(row, message):
    with pytest.raises(InputError, match=message):
        written(table(row))
    assert not Path("out.yaml").exists()


def test_it_shows_a_prompt_and_names_what_it_left(caplog):
    caplog.set_level(logging.INFO, "selfinstruct")
    labels = [*TOPICS, "bug.", "TBD", "billing"]
    source = table(lambda n: {"question": f"Why\x1b[2J {n}?", "answer": labels[n % 6], "aside": "xy"[n % 4 // 2]})
    experiment = written(source)
    assert experiment["task"]["labels"] == {"access": [], "billing": [], "bug": ["bug."]}
    assert experiment["data"]["drop_labels"] == ["TBD"]
    said = "\n".join(caplog.messages)
    assert "Response: The answer is bug." in said
    assert "\x1b" not in said
    assert "Columns not used: aside" in said
    assert "dropped 4 rows with the label 'TBD'" in said


def test_a_known_set_keeps_its_own_splits():
    experiment = written("bbh/date_understanding", data_dir=shared("data"))
    assert experiment["data"]["source"] == "bbh/date_understanding"
    assert "split" not in experiment["data"]
    assert experiment["conditions"]["dataset"] == {"examples": 3, "rationale": "dataset"}
    assert selfinstruct.plan("out.yaml", data_dir=shared("data"), limit=1).prompts


def test_the_local_default_leaves_its_precision_to_the_machine_that_runs_it():
    experiment = load(selfinstruct.init(table(ROWS["ratings"][0]))).experiment
    assert experiment.target == [experiment.helper]
    assert (experiment.helper.backend, experiment.helper.quantization) == ("auto", "auto")


@pytest.mark.parametrize(("rows", "seeds", "limit"), [(50, 5, None), (250, 3, None), (1000, 1, None), (2000, 1, 1000)])
def test_a_small_file_gets_more_passes_and_a_large_one_a_limit(rows, seeds, limit):
    experiment = written(table(ROWS["ratings"][0], rows))
    assert experiment["design"] == {"until": "best"}
    assert (experiment["seeds"], experiment["data"].get("limit")) == (list(range(seeds)), limit)


def test_it_replaces_no_file():
    source = table(ROWS["ratings"][0])
    Path("selfinstruct.schema.json").write_text("mine")
    schema = (
        selfinstruct.init(source, target="openai:any", out="first.yaml")
        .read_text()
        .partition("\n")[0]
        .rpartition("=")[2]
    )
    assert Path("selfinstruct.schema.json").read_text() == "mine"
    assert "$defs" in Path(schema).read_text()
    Path("link.yaml").symlink_to("elsewhere.yaml")
    for taken in (source, "first.yaml", "link.yaml"):
        with pytest.raises(InputError, match="already exists"):
            selfinstruct.init(source, out=taken)
