import json
import ntpath
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import selfinstruct
from selfinstruct import InputError
from selfinstruct.experiment.load import load
from tests.server import is_helper
from tests.support import ROOT, cli, pairs, write_csv


@pytest.fixture(autouse=True)
def only_an_api_key(server, monkeypatch, without_plots):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.answer = lambda body: "The words show it." if is_helper(body) else "The answer is 1, so it is neutral."


def test_from_a_spreadsheet_to_a_table_in_two_commands(server):
    shutil.copy(ROOT / "experiments" / "samples" / "tickets.csv", ".")
    assert cli("init", "tickets.csv", "--target", "openai:any").returncode == 0
    written = yaml.safe_load(Path("tickets.yaml").read_text())
    labels = ["account", "billing", "bug", "feature request", "how-to"]
    assert written["task"] == {"inputs": ["subject", "body"], "label": "queue", "labels": labels}
    jsonschema.validate(written, json.loads(Path("selfinstruct.schema.json").read_text()))
    server.answer = lambda body: "The words show it." if is_helper(body) else "billing"
    done = cli("run", "tickets.yaml")
    assert done.returncode == 0
    assert "no significant difference between “helper” and “no-rationale”" in " ".join(done.stdout.split())
    with pytest.raises(InputError, match="already exists"):
        selfinstruct.init("tickets.csv")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (pairs(45, "some"), "kind: nli"),
        ([{"question": f"What is {n} + 1?", "answer": f"Add.\n#### {n + 1}"} for n in range(30)], "kind: math"),
        (
            [{"question": f"Way {n} now?", "A": "up", "B": "down", "answer": "AB"[n % 2]} for n in range(30)],
            "options:\n  - A\n  - B\n",
        ),
        ([{"Text: all": f"Note {n} here", "kind": ["no", "null", "a: b", "#1"][n % 4]} for n in range(40)], '- "null"'),
        (
            [{"text": f"Note {n} here", "label": f"class {n % 25}"} for n in range(100)],
            "retrieved: {examples: 8, choose: similar}",
        ),
        ([{"text": f"Note {n} here", "label": f"{n % 2}.0"} for n in range(30)], 'labels:\n  - "0"\n  - "1"\n'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_init_writes_runs_as_it_stands(rows, expected):
    path = selfinstruct.init(write_csv("my data.csv", rows), target="openai:any", out="studies/first.yaml")
    assert expected in path.read_text()
    assert selfinstruct.run(path, limit=3).complete


def test_rationales_are_compared_with_merely_asking_for_them(server):
    path = selfinstruct.init(write_csv("data.csv", pairs(45, "some")), target="openai:any")
    responses = selfinstruct.run(path, limit=1, set={"seeds": [0]}).responses
    assert set(responses.condition) == {"no-rationale", "asked", "helper", "dataset"}
    (asked,) = (body["messages"] for body in server.requests if "step by step" in body["messages"][0]["content"])
    assert len(asked) == 1


MANY_CLASSES = [{"text": f"Note {n} is on topic{n % 25}", "label": f"class {n % 25}"} for n in range(200)]


@pytest.mark.parametrize("slot", ["", "{demos}\n"])
def test_for_many_classes_the_user_s_prompt_is_compared_with_retrieval(slot, server):
    Path("my: prompt.txt").write_text(slot + "Sort this: {text}")
    source = write_csv("data.csv", MANY_CLASSES)
    path = selfinstruct.init(source, target="openai:any", prompt="my: prompt.txt", out="studies/first.yaml")
    summary = selfinstruct.run(path, limit=2).summary
    assert list(summary.condition) == ["production", "retrieved"]
    assert summary.baseline[1] == "production"
    assert sum("Sort this" in str(body["messages"]) for body in server.requests) == 4
    Path("wrong.txt").write_text("Sort this: {body}")
    with pytest.raises(InputError, match=r"wrong\.txt: .*placeholder 'body'"):
        selfinstruct.init(source, prompt="wrong.txt")


FOR_AN_API = """
import sys, selfinstruct
for name in ("few.csv", "many.csv"):
    assert selfinstruct.run(selfinstruct.init(name, target="openai:any"), limit=1).complete
print(*sys.modules)
"""


def test_what_init_writes_for_an_api_needs_no_extra():
    write_csv("few.csv", pairs(45, "some"))
    write_csv("many.csv", MANY_CLASSES)
    done = subprocess.run([sys.executable, "-c", FOR_AN_API], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) & {"sklearn", "torch", "transformers", "numba", "peft", "ray"} == {"sklearn"}


def test_data_on_another_drive_is_named_in_full(monkeypatch):
    source = write_csv("data.csv", pairs(45, "some"))
    with monkeypatch.context() as windows:
        windows.setattr("os.path.relpath", lambda path, start: ntpath.relpath(f"D:{path}", f"C:{start}"))
        path = selfinstruct.init(source, target="openai:any", out="studies/first.yaml")
    assert yaml.safe_load(path.read_text())["data"]["source"] == Path(source).absolute().as_posix()


def test_a_test_set_alone_is_enough_without_demonstrations(server):
    Path("mine.txt").write_text("Sort this: {text}")
    experiment = {"task": {"inputs": ["text"]}, "data": {"test": write_csv("data.csv", MANY_CLASSES[:30])}}
    conditions = {"mine": {"prompt": "mine.txt"}, "plain": {"shots": 0}, "asked": {"examples": 0, "answer": "last"}}
    server.answer = lambda body: "class 3"
    run = selfinstruct.run(experiment | {"conditions": conditions}, target=server.model())
    assert list(run.summary.n) == [30] * 3
    assert "0 other rows" not in run.render()
    with pytest.raises(InputError, match="shown shows demonstrations, so name their source in `demos`"):
        selfinstruct.plan(experiment | {"conditions": conditions | {"shown": {}}}, target=server.model())


def test_init_asks_where_it_cannot_tell():
    rows = [{"text": f"Note {n} here", "other": f"More {n} words"} for n in range(30)]
    with pytest.raises(InputError, match="text, other with --label"):
        selfinstruct.init(write_csv("data.csv", rows))


def test_awkward_names_come_back_as_they_were():
    labels = ["#1", "007", "a: b", "it's", "null", "{x}", "~", "żółć"]
    rows = [{'The\n"text"': f"Note {n} here", "- kind": labels[n % 8], "not\nused\x07": n % 2} for n in range(80)]
    path = selfinstruct.init(write_csv("no.csv", rows), label="- kind", target="openai:any")
    experiment = load(path).experiment
    assert experiment.name == "no"
    assert experiment.task.inputs == ['The\n"text"']
    assert experiment.task.label == "- kind"
    assert sorted(experiment.task.labels) == labels


WITHOUT_HEAVY_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "datasets", "pandas", "pyarrow", "openpyxl"]))
import selfinstruct
selfinstruct.data("data.csv")
selfinstruct.score("data.csv", response="rationale")
selfinstruct.init("data.csv")
"""


def test_a_csv_needs_no_heavy_library_and_init_says_what_the_default_model_needs():
    write_csv("data.csv", pairs(45, "some"))
    done = subprocess.run([sys.executable, "-c", WITHOUT_HEAVY_LIBRARIES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "selfinstruct[local]" in done.stderr
    assert yaml.safe_load(Path("data.yaml").read_text())["target"]["model"] == "HuggingFaceTB/SmolLM2-1.7B-Instruct"
