"""What `make reference` publishes."""

import json
from pathlib import Path

import pandas
import pytest

import selfinstruct
from benchmarks.reference import RUNS, publish
from selfinstruct.analysis.comparisons import Tally, compare_together
from selfinstruct.analysis.looks import Look
from selfinstruct.experiment.load import load
from selfinstruct.runs.manifest import Manifest
from selfinstruct.runs.migrations import migrated_manifest
from tests.support import ROOT


def assert_verdicts_follow_from_outcomes(folder):
    manifest = Manifest.model_validate(migrated_manifest(json.loads((folder / "manifest.json").read_text())))
    outcomes = pandas.read_csv(folder / "outcomes.csv")
    items = outcomes.drop_duplicates("id")

    def tally(target, name):
        own = outcomes[(outcomes.target == target) & (outcomes.condition == name)].set_index("id").reindex(items.id)
        scores = own[["correct"]].to_numpy(float)
        look = Look(manifest.plan, manifest.design.reached[target][name].look)
        return Tally(scores, scores, own[["draw"]].fillna(0).to_numpy(int), look)

    compared = [(name, own.baseline) for name, own in manifest.conditions.items() if own.baseline] + manifest.contrasts
    pairs = {
        (t, a, b): (tally(t, a), tally(t, b))
        for t in manifest.targets
        for a, b in compared
        if manifest.skipped.keys().isdisjoint((a, b))
    }
    recomputed = compare_together(pairs, list(items.cluster), manifest.experiment.margin / 100)
    rows = [row for name in ("summary", "contrasts") for row in json.loads((folder / f"{name}.json").read_text())]
    published = {(row["target"], row["condition"], row["baseline"]): row for row in rows if row.get("verdict")}
    assert published.keys() == recomputed.keys()
    for key, found in recomputed.items():
        assert found.verdict == published[key]["verdict"]
        assert (found.delta_low, found.delta_high) == pytest.approx(
            (published[key]["delta_low"], published[key]["delta_high"]), abs=1e-4
        )


@pytest.mark.parametrize("folder", sorted(ROOT.glob("results/reference/*/")), ids=lambda folder: folder.name)
def test_a_published_run_has_a_design_and_verdicts_that_follow_from_its_outcomes(folder):
    assert folder.name in RUNS
    assert_verdicts_follow_from_outcomes(folder)


@pytest.mark.parametrize("name", RUNS)
def test_each_run_s_design_loads(name):
    assert load(RUNS[name]["experiment"], RUNS[name].get("set", {})).grid.variants


def test_the_outcomes_give_the_run_s_accuracies_and_hold_no_text_of_the_data(planted):
    conditions = {"weak": {"instruction": "Skill 40"}, "strong": {"instruction": "Skill 80"}}
    run = selfinstruct.run(planted | {"conditions": conditions, "scoring": "last-word"}, limit=60)
    publish(run, Path("published"))
    assert_verdicts_follow_from_outcomes(Path("published"))
    assert "stated rule" in Path("published/table.md").read_text()
    outcomes = pandas.read_csv("published/outcomes.csv")
    accuracies = outcomes.groupby("condition").correct.mean()
    assert accuracies.to_dict() == pytest.approx(run.summary.set_index("condition").accuracy.to_dict())
    assert outcomes.cluster.nunique() == run.items.premise.nunique()
    assert not any(b"scene" in path.read_bytes() for path in Path("published").iterdir())


def test_a_published_search_holds_no_text_of_the_data(planted):
    run = selfinstruct.search(planted | {"conditions": {"a": {"instruction": "Skill 60"}}, "helper": None}, limit=60)
    publish(run, Path("published"))
    assert "scene" in run.render("md")
    assert not any(b"scene" in path.read_bytes() for path in Path("published").iterdir())
