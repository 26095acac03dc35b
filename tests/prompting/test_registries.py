import os
from dataclasses import replace
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct.experiment.condition import ABLATIONS, SOURCES
from tests.server import text_of
from tests.support import ROOT, cli, read_rows, saved


@pytest.fixture(autouse=True)
def forgotten_afterwards(monkeypatch):
    monkeypatch.setitem(SOURCES, "echo", None)
    monkeypatch.setitem(ABLATIONS, "reversed", None)


def test_a_source_can_be_added_from_outside(experiment, server):
    class Echo(selfinstruct.RationaleSource):
        def rationale(self, example):
            return f"they said {example.inputs['hypothesis'].upper()}"

    selfinstruct.register_source("echo", Echo)
    run = selfinstruct.run(experiment | {"conditions": {"a": {"rationale": "echo"}}})
    assert set(run.demos.source) == {"echo"}
    assert all(text_of(body).count("Because they said CLAIM") == 3 for body in server.requests)


def test_an_ablation_can_be_added_from_outside(experiment):
    experiment["design"] = "crossed"

    def backwards(demos, task, seed):
        return [replace(demo, rationale=demo.rationale[::-1]) for demo in demos]

    selfinstruct.register_ablation("reversed", backwards)
    conditions = {"a": {"rationale": "dataset", "corrupt": ["none", "reversed"]}, "b": {}}
    run = selfinstruct.run(experiment | {"conditions": conditions, "baseline": "b"})
    rationales = list(run.demos.rationale.dropna())
    assert [text[::-1] for text in rationales[:3]] == rationales[3:]
    assert "stroppus" in str(run.prompt(12).messages)


PLUGIN = """
import selfinstruct
from selfinstruct.tasks.classification import Nli

class Source(selfinstruct.RationaleSource):
    def rationale(self, example):
        return "plugged in"

def ablation(demos, task, seed):
    return demos[:1]

class Backend(selfinstruct.Backend):
    def generate(self, requests):
        return enumerate(selfinstruct.Completion("neutral") for _ in requests)
"""


def test_the_command_line_sees_what_an_installed_package_adds(experiment):
    Path("site/plugin-1.dist-info").mkdir(parents=True)
    Path("site/plugin.py").write_text(PLUGIN)
    Path("site/plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    entries = {"sources": "Source", "ablations": "ablation", "tasks": "Nli", "backends": "Backend"}
    sections = [f"[selfinstruct.{group}]\nmine = plugin:{name}\nnone = broken:x\n" for group, name in entries.items()]
    Path("site/plugin-1.dist-info/entry_points.txt").write_text("\n".join(sections))
    conditions = {"a": {"rationale": "mine", "corrupt": "mine"}, "b": {}}
    path = saved(experiment | {"task": "mine", "target": "mine:x", "conditions": conditions, "design": "crossed"})
    done = cli("run", path, env=os.environ | {"PYTHONPATH": os.pathsep.join(["site", str(ROOT)])})
    assert done.returncode == 0, done.stderr
    assert [row["rationale"] for row in read_rows("results/trial/demos.jsonl")] == ["plugged in", None, None, None]


def test_an_experiment_cannot_name_code(experiment):
    with pytest.raises(selfinstruct.InputError, match="unknown source 'os:system'"):
        selfinstruct.plan(experiment, set={"conditions.none.rationale": "os:system"})
