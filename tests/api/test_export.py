import json
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from tests.support import cli, pairs, write_csv

AWKWARD = ['{premise} {0} {{x}} }{ "q" \\1 $HOME', "Premise", "e", "two\nlines é 猫", "<b>%s</b> {% raw %}"]


@pytest.fixture
def awkward(experiment):
    rows = [row | {"premise": text} for row, text in zip(pairs(5, "test"), AWKWARD, strict=True)]
    write_csv("test.csv", rows)
    write_csv("pool.csv", [row | {"rationale": "A {hypothesis} } is no field."} for row in pairs(9, "{pool}")])
    conditions = {"dataset": {"rationale": "dataset", "reminder": "both"}}
    return experiment | {"design": "crossed", "conditions": conditions}, rows


def filled(text, fields):
    return [message | {"content": message["content"].format(**fields)} for message in json.loads(text)]


@pytest.mark.parametrize("demos_as", ["turns", "single"])
def test_exported_messages_are_those_that_were_sent(awkward, server, demos_as):
    experiment, rows = awkward
    text = selfinstruct.export(selfinstruct.run(experiment, set={"target.demos_as": demos_as}))
    assert sorted(str(filled(text, row)) for row in rows) == sorted(str(body["messages"]) for body in server.requests)


@pytest.mark.parametrize("format", ["plain", "alpaca"])
def test_exported_text_is_what_was_sent(awkward, server, format):
    experiment, rows = awkward
    run = selfinstruct.run(experiment, set={"target.format": format})
    text = cli("export", run.path, "--condition", "dataset").stdout
    assert {text.format(**row) for row in rows} == {body["prompt"] for body in server.requests}
    assert selfinstruct.export(run, item=run.responses.id[0], out="one.txt") == run.prompt(0).text
    assert Path("one.txt").read_bytes().decode() == run.prompt(0).text
    with pytest.raises(InputError, match="sent as raw text"):
        selfinstruct.export(run, format="json")


@pytest.mark.parametrize(
    "template, fields",
    [
        (None, {"_1_Frage_": "Which 0?", "options": "A. x0\nB. y0"}),
        (
            "{{ inputs['1. Frage?'] }} {{ options.A }} or {{ options.B }}",
            {"_1_Frage_": "Which 0?", "option_A": "x0", "option_B": "y0"},
        ),
    ],
)
def test_options_and_odd_column_names_become_fields(experiment, template, fields):
    rows = [{"1. Frage?": f"Which {n}?", "a": f"x{n}", "b": f"y{n}", "label": "A"} for n in range(8)]
    changes = {
        "task": {"inputs": ["1. Frage?"], "options": ["a", "b"], "template": template},
        "data": {"demos": write_csv("p.csv", rows[4:]), "test": write_csv("t.csv", rows[:4])},
        "conditions": {"a": {}},
    }
    run = selfinstruct.run(experiment | changes)
    assert filled(selfinstruct.export(run), fields) == run.prompt(0).messages


def test_a_template_that_changes_its_fields_is_exported_item_by_item(experiment):
    run = selfinstruct.run(experiment | {"conditions": {"a": {"template": "{{ premise | upper }} {{ hypothesis }}"}}})
    with pytest.raises(InputError, match="no plain template equals it"):
        selfinstruct.export(run)
    assert json.loads(selfinstruct.export(run, item=run.responses.id[3])) == run.prompt(3).messages


def test_the_cell_is_chosen_by_name(experiment):
    run = selfinstruct.run(experiment | {"seeds": [4, 5]})
    first, default, second = (selfinstruct.export(run, condition="none", seed=seed) for seed in (4, None, 5))
    assert first == default != second
    assert selfinstruct.export(run) == selfinstruct.export(run, condition=run.best.recommended[0])
    for options, message in [
        ({"condition": "datset"}, "Did you mean 'dataset'"),
        ({"condition": "none", "seed": 6}, "--seed 6"),
        ({"condition": "none", "item": "nope"}, "--item nope"),
        ({"condition": "none", "format": "text"}, "several chat messages"),
        ({"condition": "none", "format": "yaml"}, "json or text"),
    ]:
        with pytest.raises(InputError, match=message):
            selfinstruct.export(run, **options)
