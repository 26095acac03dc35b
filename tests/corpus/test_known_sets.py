"""The sets that have a name, on copies of their published files."""

import hashlib
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.corpus.known import KNOWN_SETS
from tests.support import shared, write_csv

BBH = {
    **dict.fromkeys(["boolean_expressions", "date_understanding", "disambiguation_qa", "navigate"], 250),
    **dict.fromkeys(["logical_deduction_three_objects", "multistep_arithmetic_two", "object_counting"], 250),
    **{"sports_understanding": 250, "word_sorting": 250, "causal_judgement": 187},
}


def read(source):
    return selfinstruct.data(source, data_dir=shared("data"))


@pytest.mark.parametrize(
    ("source", "rows", "with_rationale", "options"),
    [
        ("svamp", 1000, 1000, 0),
        ("aqua:test", 254, 254, 5),
        ("aqua:validation", 254, 254, 5),
        ("cose:train", 1000, 1000, 3),
        ("cose:dev", 950, 950, 3),
        ("strategyqa:validation", 229, 229, 0),
        ("banking77:test", 3080, 0, 0),
    ],
)
def test_a_set_is_read_whole(source, rows, with_rationale, options):
    records = read(source).records
    assert (len(records), sum(bool(row["rationale"]) for row in records)) == (rows, with_rationale)
    assert {len(row.get("options", ())) for row in records} == {options}
    assert not any(row["options"][0].startswith("A)") for row in records if options)


@pytest.mark.parametrize("name", BBH)
def test_a_bbh_task_has_its_items_and_three_worked_examples(name):
    items, worked = (read(f"bbh/{name}:{split}").records for split in ("test", "train"))
    assert (len(items), len(worked)) == (BBH[name], 3)
    assert not any("So the answer" in row["rationale"] or "step by step" in row["rationale"] for row in worked)
    assert not any("(A)" in row["input"] for row in items + worked)


def test_the_checksums_are_those_of_the_copies():
    checked = 0
    for name, known in KNOWN_SETS.items():
        for file, sha256 in (entry for files in known.files.values() for entry in files.items()):
            for copy in shared("data").glob(f"{name.partition('/')[0]}/**/{Path(file).name}"):
                assert hashlib.sha256(copy.read_bytes()).hexdigest() == sha256, copy
                checked += 1
    assert checked == 29


@pytest.mark.parametrize("name", ["sports_understanding", "date_understanding", "object_counting", "word_sorting"])
def test_the_shipped_experiment_takes_any_bbh_task(name, server, without_plots):
    server.answer = lambda body: "The words show it."
    settings = {"data.source": f"bbh/{name}", "seeds": [0]}
    models = {"target": server.model(), "helper": server.model()}
    run = selfinstruct.run("bbh", limit=2, data_dir=shared("data"), set=settings, **models)
    assert run.complete
    assert len(run.responses) == 8


def test_one_set_s_file_is_not_taken_for_another_s():
    Path("mine/other").mkdir(parents=True)
    write_csv("mine/other/test.csv", [{"text": "Theirs", "category": label} for label in "ab"])
    Path("cache/data/banking77").mkdir(parents=True)
    write_csv("cache/data/banking77/test.csv", [{"text": "Ours", "category": label} for label in "ab"])
    assert selfinstruct.data("banking77:test", data_dir="mine").records[0]["text"] == "Ours"


@pytest.mark.parametrize("source", ["bbh", "bbh/navigat", "bbh/navigat:test"])
def test_a_mistyped_bbh_task(source):
    with pytest.raises(InputError, match="bbh/navigate"):
        selfinstruct.data(source)
