import gc

import pytest

from selfinstruct.experiment.providers import PROVIDERS
from selfinstruct.models import BACKENDS
from tests.planted import Planted, by_skill
from tests.server import Server
from tests.support import ROOT, pairs, write_csv

# From the experiment file to the table, against the scripted server.
QUICK = ["experiment", "tasks", "cli", "prompting/test_prompts.py", "runs/test_folder.py", "test_docs.py"]


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(ROOT / "tests" / part) for part in QUICK):
        item.add_marker("quick")


def pytest_collection_finish():
    gc.freeze()  # closing a model collects garbage, which would walk all of torch and transformers each time


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """An empty working directory and cache, no key, and retries that do not keep the tests waiting."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SELFINSTRUCT_CACHE_DIR", str(tmp_path / "cache"))
    of_providers = [name for each in PROVIDERS.values() for name in (each.key_variable, each.url_variable) if name]
    for name in ("SELFINSTRUCT_DATA_DIR", "SELFINSTRUCT_ALLOW_HOSTS", "ANTHROPIC_CUSTOM_HEADERS", *of_providers):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("selfinstruct.models.api.dispatch.FIRST_WAIT_SECONDS", 0.002)


@pytest.fixture
def without_plots(monkeypatch):
    """Drawing takes most of a small run's time, and other tests cover it."""
    monkeypatch.setattr("selfinstruct.reports.page.plots", lambda *_, **__: {})


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def experiment(server, without_plots):
    return {
        "name": "trial",
        "data": {"demos": write_csv("pool.csv", pairs(30, "pool")), "test": write_csv("test.csv", pairs(12, "test"))},
        "helper": server.model(),
        "target": server.model(),
        "conditions": {"none": {"shots": 1}, "dataset": {"shots": 1, "rationale": "dataset"}},
    }


@pytest.fixture
def planted(experiment, monkeypatch):
    """An experiment on 600 items, whose target responds as `Planted.respond` says."""
    monkeypatch.setitem(BACKENDS, "planted", Planted)
    monkeypatch.setattr(Planted, "respond", by_skill)
    write_csv("pool.csv", pairs(600, "pool"))
    write_csv("test.csv", pairs(600, "test"))
    return experiment | {"target": "planted:target"}
