import pytest
from playwright.sync_api import sync_playwright

import selfinstruct
from selfinstruct.models import BACKENDS
from tests.browser import CHROMIUM, launch
from tests.reports.scripted import AWKWARD, ITEMS, Scripted
from tests.support import need, pairs, write_csv


@pytest.fixture(scope="package")
def run(tmp_path_factory):
    """Two targets that differ, two seeds, a grid, and conditions with hostile names."""
    folder = tmp_path_factory.mktemp("report")
    price = {"input": 1000, "output": 0}
    test = write_csv(folder / "t.csv", ITEMS)
    experiment = {
        "name": "<i>trial & co",
        "data": {"demos": write_csv(folder / "p.csv", pairs(30, "pool")), "test": test, "slices": ["genre"]},
        "target": [
            {"backend": "scripted", "model": "acme/learner", "name": "small", "price": price},
            {"backend": "scripted", "model": "acme/stubborn", "name": "large", "price": price},
        ],
        "seeds": [0, 1],
        "design": "crossed",
        "conditions": {"none": {}, "why": {"rationale": "dataset", "shots": [1, 2]}} | {name: {} for name in AWKWARD},
        "published": {"none": 46.48},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKENDS, "scripted", Scripted)
        return selfinstruct.run(experiment, out=folder / "run", cache_dir=folder)


@pytest.fixture
def small(without_plots, monkeypatch):
    monkeypatch.setitem(BACKENDS, "scripted", Scripted)
    return {
        "name": "trial",
        "data": {"demos": write_csv("pool.csv", pairs(30, "pool")), "test": write_csv("test.csv", ITEMS)},
        "target": "scripted:acme/learner",
        "conditions": {"none": {}, "why": {"rationale": "dataset"}},
    }


@pytest.fixture(scope="module")
def browser():
    need(CHROMIUM, "Chromium")
    with sync_playwright() as playwright:
        yield launch(playwright)
