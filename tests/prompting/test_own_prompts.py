import json
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from tests.server import is_helper, text_of
from tests.support import pairs, saved, under_a_cap, write_csv

MESSAGES = [
    {"role": "system", "content": 'Reply as {{"label": ...}}.'},
    {"role": "user", "content": "Given: {premise}"},
    {"role": "assistant", "content": "Go on."},
    {"role": "user", "content": " Is it so that {hypothesis}?\n"},
]


@pytest.mark.parametrize(
    "model", [{}, {"demos_as": "single"}, {"format": "plain"}, {"format": "alpaca"}], ids=lambda model: str(model)
)
def test_a_system_message_comes_first_in_every_format(experiment, server, model):
    conditions = {"task's": {"rationale": "helper"}, "own": {"system": "Be terse."}, "without": {"system": ""}}
    settings = {"task": {"system": "You judge."}, "conditions": conditions, "target": server.model(**model)}
    run = selfinstruct.run(experiment | settings, limit=1)
    tasks, own, without = (run.prompt(row) for row in range(3))
    if "format" in model:
        assert tasks.text.startswith("You judge.\n\n")
        assert own.text == "Be terse.\n\n" + without.text
    else:
        assert tasks.messages[0] == {"role": "system", "content": "You judge."}
        assert own.messages == [{"role": "system", "content": "Be terse."}, *without.messages]
    assert not [body for body in server.requests if is_helper(body) and "You judge" in text_of(body)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_file_is_sent_as_written_with_its_own_generation(experiment, server, encoding):
    rows = [row | {"premise": f"{{0}} {{hypothesis}} {row['premise']}"} for row in pairs(3, "test")]
    write_csv("test.csv", rows)
    Path("mine.json").write_text(json.dumps(MESSAGES), encoding)
    mine = {"prompt": "mine.json", "generation": {"max_tokens": 7}}
    run = selfinstruct.run(experiment | {"conditions": {"mine": mine, "none": {}}, "design": "blocks"})
    sent = [body["messages"] for body in server.requests if body["max_tokens"] == 7]
    expected = [[message | {"content": message["content"].format(**row)} for message in MESSAGES] for row in rows]
    assert sorted(map(str, sent)) == sorted(map(str, expected))
    assert len(server.requests) == 6
    assert [run.prompt(row).messages in expected for row in range(3)] == [True] * 3
    assert json.loads(selfinstruct.export(run, condition="mine")) == MESSAGES


@pytest.mark.parametrize(("format", "name"), [("chat", "p.json"), ("plain", "p.txt"), ("alpaca", "p.txt")])
def test_what_export_writes_gives_the_run_s_own_requests(experiment, server, format, name):
    experiment["design"] = "crossed"
    experiment |= {"target": server.model(format=format), "task": {"system": "Mind {braces}."}}
    selfinstruct.export(selfinstruct.run(experiment), condition="dataset", out=name)
    run = selfinstruct.run(experiment, set={"conditions.again.prompt": name})
    assert run.summary.accuracy[2] == run.summary.accuracy[1]
    assert len(server.requests) == 24


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.txt", "{premis}", r"placeholder 'premis'.*\{premise\}"),
        ("p.txt", '{premise} as {"a": 1}', "twice, as"),
        ("p.txt", "{premise} }", "unpaired brace"),
        ("p.txt", "{premise.__class__}", "not plainly one of"),
        ("p.txt", "{premise:>999999999}", "not plainly one of"),
        ("p.txt", "Hello.", "no placeholder"),
        ("p.txt", "{demos} {premise}", "Say how many demonstrations go there"),
        ("p.txt", "{premise}" * 101, "101 placeholders, and the limit is 100"),
        ("p.json", "[", r"p\.json: not valid JSON"),
        ("p.json", "[1]", "message 1 must have"),
        ("p.json", json.dumps(MESSAGES[:3]), "must be the user's"),
    ],
)
def test_a_bad_prompt_file_is_refused_by_name(experiment, server, name, content, message):
    Path(name).write_text(content)
    with pytest.raises(InputError, match=f"condition mine: .*{message}"):
        selfinstruct.run(experiment | {"conditions": {"helped": {"rationale": "helper"}, "mine": {"prompt": name}}})
    assert server.requests == []


def test_keys_that_a_prompt_file_would_ignore_are_refused(experiment, server):
    Path("p.json").write_text(json.dumps(MESSAGES))
    with pytest.raises(InputError, match=r"mine\.rationale: a `prompt` is sent as written"):
        selfinstruct.plan(experiment, set={"conditions.mine": {"prompt": "p.json", "rationale": "dataset"}})
    with pytest.raises(InputError, match=r"mine\.system: a `prompt` is sent as written"):
        selfinstruct.plan(experiment, set={"conditions.mine": {"prompt": "p.json", "shots": 2, "system": "Hi."}})
    with pytest.raises(InputError, match=r"condition mine: p\.json has no \{demos\} slot"):
        selfinstruct.plan(experiment, set={"conditions.mine": {"prompt": "p.json", "shots": 2}})
    with pytest.raises(InputError, match="the target takes raw text"):
        selfinstruct.plan(experiment, set={"conditions.mine.prompt": "p.json", "target.format": "plain"})


SLOTTED = [{"role": "system", "content": "As in {{these}}:\n{demos}"}, {"role": "user", "content": "{hypothesis}"}]


@pytest.mark.parametrize(
    ("condition", "response"),
    [
        ({}, "entailment"),
        ({"rationale": "dataset"}, "Because ground 0 supports it, the answer is entailment."),
        ({"answer_field": "relation"}, '{"relation": "entailment"}'),
    ],
)
def test_a_slot_takes_the_demonstrations_as_text(experiment, server, condition, response):
    write_csv("pool.csv", [pairs(1, "{premise}")[0]])
    Path("p.json").write_text(json.dumps(SLOTTED))
    run = selfinstruct.run(experiment | {"conditions": {"mine": {"prompt": "p.json", "examples": 1, **condition}}})
    demo = f"Premise: The {{premise}} scene 0 is set.\nHypothesis: Claim 0 is made.\nResponse: {response}"
    assert {body["messages"][0]["content"] for body in server.requests} == {f"As in {{these}}:\n{demo}"}
    assert json.loads(selfinstruct.export(run))[0]["content"].format() == f"As in {{these}}:\n{demo}"


def test_a_slot_shows_the_same_draws_as_other_conditions_and_may_be_empty(experiment):
    Path("p.json").write_text(json.dumps(SLOTTED))
    run = selfinstruct.run(experiment, set={"conditions.mine": {"prompt": "p.json", "shots": [0, 1]}})
    shown = run.demos.groupby("condition").id.agg(list)
    assert shown["mine[shots=1]"] == shown["none"]
    empty = run.responses.query("condition == 'mine[shots=0]'").index[0]
    assert run.prompt(empty).messages[0]["content"] == "As in {these}:\n"


def test_an_input_that_is_named_demos_keeps_its_placeholder(experiment, server):
    data = {"source": write_csv("all.csv", [{"demos": f"Song {n}", "label": "ab"[n % 2]} for n in range(10)])}
    Path("p.txt").write_text("{demos}")
    conditions = {"mine": {"prompt": "p.txt"}}
    selfinstruct.run(experiment | {"task": {"inputs": ["demos"]}, "data": data, "conditions": conditions})
    assert {text_of(body)[:4] for body in server.requests} == {"Song"}


def test_a_prompt_file_cannot_use_up_time_or_memory(experiment):
    Path("fields.txt").write_text("{premise}" * 110_000)
    Path("braces.txt").write_text("{{" * 490_000 + "{nothing}")
    path = saved(experiment)
    refusals = under_a_cap(
        f"selfinstruct.plan({path!r}, set='conditions.a.prompt=' + case)", "fields.txt", "braces.txt"
    )
    assert "110,000 placeholders" in refusals[0]
    assert "placeholder 'nothing'" in refusals[1]


def test_a_search_s_winner_in_a_slot_can_be_used(experiment):
    Path("p.json").write_text(json.dumps(SLOTTED))
    experiment["data"]["dev"] = write_csv("dev.csv", pairs(9, "dev"))
    experiment["conditions"] = {"mine": {"prompt": "p.json", "shots": 1, "rationale": "helper"}}
    run = selfinstruct.search(experiment | {"search": {"candidates": 1, "sets": 2, "orders": 1}})
    assert set(run.demos.groupby("condition").position.max()) == {2}
    labelled = selfinstruct.predict(run, run.items, condition="searched")
    assert list(labelled.response) == list(run.responses.query("condition == 'searched'").response)


def test_a_search_keeps_the_experiment_s_baseline(experiment):
    Path("p.json").write_text(json.dumps(MESSAGES))
    experiment["data"]["dev"] = write_csv("dev.csv", pairs(9, "dev"))
    experiment["conditions"] = {"production": {"prompt": "p.json"}, "helper": {"rationale": "helper"}}
    run = selfinstruct.search(experiment | {"search": {"candidates": 1, "sets": 2, "orders": 1}})
    assert list(run.summary.condition) == ["production", "no-rationale", "unsearched", "searched"]
    assert list(run.contrasts.baseline) == ["no-rationale", "production"]
    assert selfinstruct.search(run.path / "experiment.yaml", out="again").responses.equals(run.responses)
