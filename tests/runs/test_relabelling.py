import json
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from tests.planted import Planted
from tests.support import command_line, pairs, write_csv

ROWS = [{"Ticket ID": f"00{number}", **row} for number, row in enumerate(pairs(12, "test"))]


@pytest.fixture
def run(experiment, server):
    """The target always says neutral, which is right for rows 1, 4, 7 and 10."""
    server.answer = lambda body: "The answer is neutral."
    write_csv("pool.csv", [{"Ticket ID": f"p{number}", **row} for number, row in enumerate(pairs(30, "pool"))])
    write_csv("test.csv", ROWS)
    experiment["task"] = {"id": "Ticket ID"}
    experiment["data"]["drop_labels"] = ["TBD"]
    result = selfinstruct.run(experiment, out="run")
    server.requests.clear()
    return result


def test_corrected_labels_score_as_a_fresh_run_does_and_cost_nothing(experiment, server):
    experiment["design"] = "crossed"
    old = selfinstruct.run(experiment, out="run")
    write_csv("test.csv", [row | {"label": "neutral"} for row in pairs(6, "test")] + pairs(12, "test")[6:])
    server.requests.clear()
    again = selfinstruct.report("run", labels="test.csv")
    assert server.requests == []
    assert list(again.items.original_label) == list(old.items.label)
    assert again.responses.response.equals(old.responses.response)
    assert again.summary.equals(selfinstruct.run(experiment, out="fresh").summary)
    assert not again.summary.equals(old.summary)


@pytest.mark.parametrize(
    "rows",
    [
        [{"id": "000", "label": "neutral"}, {"id": "002", "label": " Neutral "}, {"id": "p3", "label": "unread"}],
        [{"ticket id": "000", "Label": 1}, {"ticket id": "002", "Label": 1}, {"ticket id": "002", "Label": 1}],
        [ROWS[0] | {"label": "neutral"}, ROWS[2] | {"label": "neutral"}, *ROWS[3:]],
    ],
    ids=["as typed", "codes", "the data"],
)
def test_labels_are_joined_on_the_id(run, rows):
    again = selfinstruct.report(run, labels=write_csv("fixed.csv", rows, "utf-16", delimiter=";"))
    assert list(again.summary.accuracy) == [0.5, 0.5]
    assert again.items.set_index("id").label["002"] == "neutral"
    assert "2 of the 12 items were corrected" in again.render("md")


def test_a_row_without_a_label_keeps_the_stored_one(run, caplog):
    caplog.set_level("INFO", "selfinstruct")
    write_csv("fixed.csv", [{"id": "001", "label": ""}, {"id": "004", "label": "tbd"}, {"id": "007", "label": 1}])
    again = selfinstruct.report(run, labels="fixed.csv")
    assert again.summary.equals(run.summary)
    assert "labels 1 of the 12 items and changes 0" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": "000", "label": "nuetral"}], r"fixed\.csv, line 2: unknown label 'nuetral'"),
        ([{"id": "000", "label": "neutral"}, {"id": "000", "label": 2}], "line 3: 000 has another label on line 2"),
        ([{"id": "0", "label": "neutral"}], "no row labels a test item"),
        ([ROWS[0] | {"Ticket ID": "005"}], "005 had another text"),
        ([{"number": "000", "label": "neutral"}], "matched to the run's items by this column"),
        ([{"id": "000", "verdict": "neutral"}], "holds the corrected labels"),
    ],
)
def test_a_file_that_cannot_be_joined_is_refused_with_its_place(run, rows, message):
    with pytest.raises(InputError, match=message):
        selfinstruct.report(run, labels=write_csv("fixed.csv", rows))


def test_a_gate_and_several_runs_follow_the_corrected_labels(run, experiment):
    write_csv("fixed.csv", [row | {"label": "neutral"} for row in ROWS])
    command_line("report", "run", "--fail-under", "90", exit_code=3)
    command_line("report", "run", "--fail-under", "90", "--labels", "fixed.csv")
    selfinstruct.run(experiment, out="other")
    assert set(selfinstruct.report("run", "other", labels="fixed.csv").summary.accuracy) == {1}


@pytest.fixture
def mislabelled(planted, monkeypatch):
    """Half of the data's labels are wrong. The baseline agrees with the data, and `careful` with the truth."""
    rows = pairs(120, "test")
    truth = [row | {"label": "neutral"} if number % 2 else row for number, row in enumerate(rows)]
    write_csv("test.csv", rows)
    write_csv("truth.csv", truth)

    def respond(prompt, number, dice, model):
        return f"The answer is {(truth if 'Careful' in prompt else rows)[number]['label']}."

    monkeypatch.setattr(Planted, "respond", respond)
    return planted | {"conditions": {"hasty": {"instruction": "Hastily."}, "careful": {"instruction": "Careful!"}}}


def test_corrected_labels_reach_load_predict_and_the_folder_s_own_tables(mislabelled):
    selfinstruct.run(mislabelled, out="run")
    assert selfinstruct.load("run").condition == "hasty"
    selfinstruct.report("run", labels="truth.csv")
    Path("truth.csv").unlink()
    assert selfinstruct.load("run").condition == "careful"
    assert selfinstruct.predict("run", "test.csv").attrs["condition"] == "careful"
    assert json.loads(Path("run/summary.json").read_text())[1]["accuracy"] == 1

    undone = selfinstruct.report("run", labels="test.csv")
    assert "original_label" not in undone.items
    assert selfinstruct.load("run").condition == "hasty"


def test_a_resumed_run_keeps_its_corrected_labels(mislabelled):
    selfinstruct.run(mislabelled, out="run")
    corrected = selfinstruct.report("run", labels="truth.csv")
    mislabelled["conditions"]["added"] = {"instruction": "Careful now."}
    for run in (selfinstruct.run(mislabelled, out="run"), selfinstruct.report("run")):
        assert run.items.equals(corrected.items)
        assert list(run.summary.accuracy) == [*corrected.summary.accuracy, 1]


def test_compare_holds_both_runs_to_the_labels_that_were_corrected_in_either(mislabelled):
    for name in ("accepted", "later"):
        selfinstruct.run(mislabelled, out=name)
    selfinstruct.report("accepted", labels="truth.csv")
    for runs in (("accepted", "later"), ("later", "accepted")):
        careful = selfinstruct.compare(*runs).summary.set_index("condition").loc["careful"]
        assert (careful.n_paired, careful["first"], careful["second"]) == (120, 1, 1)
