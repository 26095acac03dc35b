from dataclasses import replace

import pytest

import selfinstruct
from selfinstruct.experiment.registries import ABLATIONS, SOURCES
from tests.server import text_of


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
    def backwards(demos, task, seed):
        return [replace(demo, rationale=demo.rationale[::-1]) for demo in demos]

    selfinstruct.register_ablation("reversed", backwards)
    conditions = {"a": {"rationale": "dataset", "corrupt": ["none", "reversed"]}, "b": {}}
    run = selfinstruct.run(experiment | {"conditions": conditions, "baseline": "b"})
    rationales = list(run.demos.rationale.dropna())
    assert [text[::-1] for text in rationales[:3]] == rationales[3:]
    assert "stroppus" in str(run.prompt(12).messages)
