"""Each command through its command line, in this process."""

import inspect
import json
import re
from pathlib import Path

import pytest
import typer.main

import selfinstruct
from selfinstruct.cli.commands import app
from selfinstruct.runs.study import Options
from tests.support import command_line, read_rows, saved, write_csv


def test_score():
    rows = [{"response": "The answer is 4.", "label": 4}, {"response": "It is 5", "label": 6}]
    printed = command_line(
        "score", write_csv("r.csv", rows), "--task", "math", "--out", "scored.jsonl", "--format", "json"
    )
    assert json.loads(printed)[0]["accuracy"] == 0.5
    assert [row["predicted"] for row in read_rows("scored.jsonl")] == ["4", "5"]


def test_compare(experiment):
    selfinstruct.run(experiment, out="a")
    selfinstruct.run(experiment, out="b", set={"task.instruction": "Other."})
    assert json.loads(command_line("compare", "a", "b", "--format", "json")) == json.loads(
        selfinstruct.compare("a", "b").render("json")
    )
    assert "Differs in the second run: task.instruction" in command_line("compare", "a", "b")


def test_rationales(experiment, server):
    experiment["design"] = "crossed"
    path = saved(experiment | {"conditions": {"helper": {"rationale": "helper"}}})
    assert "3 demonstrations" in command_line("rationales", path, "--sheet", "sheet.csv")
    assert server.requests == []
    assert len(json.loads(command_line("rationales", path, "--format", "json"))) == len(server.requests) == 3
    server.answer = lambda body: "Sorry, no."
    assert "a refusal" in command_line("rationales", path, "--set", "seeds=[1]", "--format", "md", exit_code=1)


def test_report_saves_each_format(experiment):
    selfinstruct.run(experiment)
    for format, name, start in (("csv", "t.csv", b"target,"), ("html", "p.html", b"<!doc")):
        command_line("report", "trial", "--format", format, "--out", name)
        assert Path(name).read_bytes().startswith(start)
    command_line("report", "trial", "--format", "pdf", "--out", "plots")
    assert Path("plots/forest.pdf").read_bytes().startswith(b"%PDF")


def test_schema():
    assert json.loads(command_line("schema")) == selfinstruct.json_schema()


@pytest.mark.parametrize("words", ["run", "search", "plan", "rationales", "gist train", "judge train"])
def test_every_flag_that_is_shown_reaches_its_function(words, monkeypatch):
    class Called(Exception):
        pass

    def record(experiment, **options):
        raise Called(options)

    name = words.replace(" ", "_")
    accepted = inspect.signature(getattr(selfinstruct, name)).parameters.keys() | Options.__optional_keys__
    monkeypatch.setattr(selfinstruct, name, record)
    command = typer.main.get_command(app)
    for word in words.split():
        command = command.commands[word]
    flags = [flag for flag in command.params[1:] if not flag.hidden and flag.name in accepted]
    values = {flag.name: True if flag.is_flag else number for number, flag in enumerate(flags, start=2)}
    arguments = [part for flag in flags for part in [flag.opts[0], values[flag.name]][: 1 if flag.is_flag else 2]]
    with pytest.raises(Called) as call:
        command_line(*words.split(), "e.yaml", *arguments)
    (given,) = call.value.args
    assert len(flags) >= 6
    assert given.keys() <= accepted
    assert {key: str(given[key]).strip("[']") for key in values} == {key: str(value) for key, value in values.items()}


def test_plan_takes_a_run_s_command_line_and_sends_nothing(experiment, server):
    path = saved(experiment)
    flags = "--out o --overwrite --allow-host a --workers 2 --ray-address a --all-tables --fail-if worse --fail-under 5"
    assert command_line("plan", path, *flags.split()) == command_line("plan", path)
    assert server.requests == []
    assert "--overwrite" not in command_line("plan", "--help")
    assert "--fail-if VERDICT" in command_line("run", "--help")


def test_help_lists_every_command_once_and_leads_with_those_for_a_first_table():
    sections = command_line("--help").partition("Start here:")[2].partition("Add --debug")[0]
    listed = re.findall(r"^  (\w+)  ", sections, re.MULTILINE)
    assert listed[:3] == ["init", "run", "report"]
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)


def test_predict_passes_the_encoding_on(monkeypatch):
    def record(run, file, out, **options):
        raise LookupError(options["encoding"])

    monkeypatch.setattr("selfinstruct.api.predict.predict_into", record)
    with pytest.raises(LookupError, match=r"^cp1250$"):
        command_line("predict", "trial", "new.csv", "--out", "out.csv", "--encoding", "cp1250")
