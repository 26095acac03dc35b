"""What `make reference` publishes."""

from pathlib import Path

import pandas
import pytest

import selfinstruct
from benchmarks.reference import RUNS, publish
from selfinstruct.experiment.load import load


@pytest.mark.parametrize("name", RUNS)
def test_each_run_s_design_loads(name):
    assert load(RUNS[name]["experiment"], RUNS[name].get("set", {})).grid.variants


def test_the_outcomes_give_the_run_s_accuracies_and_hold_no_text_of_the_data(planted):
    conditions = {"weak": {"instruction": "Skill 40"}, "strong": {"instruction": "Skill 80"}}
    run = selfinstruct.run(planted | {"conditions": conditions}, limit=60)
    publish(run, Path("published"))
    outcomes = pandas.read_csv("published/outcomes.csv")
    accuracies = outcomes.groupby("condition").correct.mean()
    assert accuracies.to_dict() == pytest.approx(run.summary.set_index("condition").accuracy.to_dict())
    assert outcomes.cluster.nunique() == run.items.premise.nunique()
    assert not any(b"scene" in path.read_bytes() for path in Path("published").iterdir())
