"""The order in which a run asks its models: how often each loads, and what is paid before a pilot fails."""

from typing import ClassVar

import pytest

import selfinstruct
from selfinstruct.models import BACKENDS
from tests.planted import Planted, answer
from tests.server import is_helper
from tests.support import pairs, write_csv


class Noted(Planted):
    loads: ClassVar[list] = []
    is_loaded = False

    def load(self):
        if not self.is_loaded:
            self.loads.append(self.model.model)
        self.is_loaded = True

    def close(self):
        self.is_loaded = False

    @staticmethod
    def respond(prompt, number, dice, model):
        if "Correct answer" in prompt:
            return f"Clue {number} holds."
        return "Hmm." if model == "mute" else answer(number, dice.random() < 0.7)


@pytest.fixture
def local(experiment, monkeypatch):
    monkeypatch.setitem(BACKENDS, "noted", Noted)
    monkeypatch.setattr(Noted, "loads", [])
    write_csv("test.csv", pairs(60, "test"))
    experiment["conditions"]["helper"] = {"rationale": "helper"}
    return experiment | {"helper": "noted:helper", "target": ["noted:first", "noted:second"]}


@pytest.mark.parametrize(
    ("helper", "loads"), [("helper", ["helper", "first", "second"]), ("second", ["second", "first"])]
)
def test_each_local_model_loads_once(local, helper, loads):
    assert selfinstruct.run(local, helper=f"noted:{helper}").complete
    assert Noted.loads == loads


def test_early_stopping_goes_on_with_the_target_that_is_loaded(local):
    write_csv("test.csv", pairs(200, "test"))
    del local["conditions"]["helper"]
    assert selfinstruct.run(local | {"design": {"until": "settled"}}).complete
    assert Noted.loads == ["first", "second", "first"]


def test_an_api_gets_only_its_pilot_if_a_later_local_target_gives_no_answer(local, server):
    run = selfinstruct.run(local, target=[server.model(), "noted:mute"])
    assert "gave no answer in its first 24 responses" in run.manifest["problems"][0]
    assert sum(not is_helper(body) for body in server.requests) == 24
