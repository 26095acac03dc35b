"""What a release stored must open in every later one. Never regenerate a folder under `stored/`; add one."""

import json
import re
import shutil
import sqlite3
import struct
from pathlib import Path

import numpy as np
import pytest

import selfinstruct
from selfinstruct.methods.compression import artefacts
from selfinstruct.methods.judge import judge, quality
from selfinstruct.methods.judge.cases import Case
from selfinstruct.methods.judge.reader import ReaderOutput
from selfinstruct.models import cache
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.runs import migrations
from selfinstruct.serving import saved
from tests.support import pairs, read_rows, write_csv

STORED = Path(__file__).parent.with_name("stored")


def test_the_current_versions_have_a_sample():
    runs = {json.loads(path.read_text())["format_version"] for path in STORED.glob("*/run/manifest.json")}
    dumps = "".join(path.read_text() for path in STORED.glob("*/cache.sql"))
    caches = {int(version) for version in re.findall(r"PRAGMA user_version ?= ?(\d+)", dumps)}
    assert runs == set(range(1, migrations.FORMAT_VERSION + 1))
    assert caches == set(range(1, cache.FORMAT_VERSION + 1))
    programs = {json.loads(path.read_text())["format_version"] for path in STORED.glob("*/router/program.json")}
    assert programs == set(range(1, saved.FORMAT_VERSION + 1))


@pytest.fixture(params=sorted(path.name for path in STORED.glob("version-*")))
def stored(request, monkeypatch):
    shutil.copytree(STORED / request.param, ".", dirs_exist_ok=True)
    monkeypatch.delattr("selfinstruct.models.api.backend.OpenAI._directly")
    return json.loads(Path("run/summary.json").read_text())


# The first release measured a rationale before the template, and advice now follows the plan of looks.
MEASURED_OTHERWISE = {"rationale_length", "more_items"}
REMOVED = {"more_seeds", "ruled_out_below", "ruled_out_above"}


def test_a_stored_run_opens_and_carries_on_without_its_cache(stored):
    opened = selfinstruct.report("run")
    design = {} if "design" in opened.manifest else {"design": "crossed"}
    for run in (opened, selfinstruct.run("experiment.yaml", out="run", set=design), selfinstruct.report("run")):
        assert run.responses.equals(opened.responses)
        for row, expected in zip(json.loads(run.render("json")), stored, strict=True):
            kept = expected.keys() - MEASURED_OTHERWISE - REMOVED
            if len(opened.manifest["plan"]["looks"]) > 1 and row["verdict"]:  # it once included the looks' correction
                kept -= {"p_uncorrected"}
                assert row["p_uncorrected"] <= expected["p_uncorrected"]
            if row["condition"] == "near":  # it draws nothing, so its interval no longer allows for draws
                kept -= {"ci_low", "ci_high", "value_low", "value_high"}
                assert expected["ci_low"] <= row["ci_low"] < row["ci_high"] <= expected["ci_high"]
            if row["measure"] == "macro-f1" and row["verdict"]:  # its interval now allows for the rarest class
                kept -= {"p_value", "p_uncorrected"}
                assert expected["p_value"] <= row["p_value"] < expected["p_value"] + 0.001
            assert {key: rounded(row[key]) for key in kept} == {key: rounded(expected[key]) for key in kept}


def rounded(value):
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 8))


def test_an_old_crossed_run_says_how_it_is_carried_on():
    shutil.copytree(STORED / "version-1", ".", dirs_exist_ok=True)
    with pytest.raises(selfinstruct.InputError, match="Set `design: crossed` to resume it"):
        selfinstruct.run("experiment.yaml", out="run")


def test_a_stored_run_s_prompt_is_exported(stored):
    run = selfinstruct.report("run")
    template = json.loads(selfinstruct.export(run, condition="none"))
    items = {item["id"]: item for item in map(json.loads, Path("run/items.jsonl").read_text().splitlines())}
    item = items[run.responses.id[0]]["inputs"]
    assert [message | {"content": message["content"].format(**item)} for message in template] == run.prompt(0).messages


def test_an_artefact_of_version_1_opens():
    """Written out here, since the project holds no weights."""
    about = json.dumps({"format_version": 1, "record": {"method": "soft", "tokens": 1}})
    layout = {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}
    header = json.dumps({"__metadata__": {"selfinstruct": about}, "embeddings": layout}).encode()
    Path("soft.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<2f", 1, 2))
    record = artefacts.read_record(Path("soft.safetensors"))
    assert artefacts.artefact_path(Path(), record).name == "soft-3627c4dcabfafde8a0d8.safetensors"
    assert artefacts.read_tensors("soft.safetensors")["embeddings"].tolist() == [[1, 2]]


def test_a_stored_cache_still_answers_the_same_requests(stored):
    Path("cache").mkdir()
    sqlite3.connect("cache/completions.sqlite").executescript(Path("cache.sql").read_text()).connection.close()
    run = selfinstruct.report("run")
    sent = run.responses.query("condition == 'none' and draw == 0").merge(run.items.drop(columns="label"), on="id")
    again = selfinstruct.predict(run, sent[["premise", "hypothesis"]], condition="none")
    assert list(again.response) == list(sent.response)


def test_a_condition_added_to_an_old_run_shares_its_demonstrations(monkeypatch):
    shutil.copytree(STORED / "version-1", ".", dirs_exist_ok=True)
    answers = lambda self, requests: enumerate([selfinstruct.Completion("neutral")] * len(requests))  # noqa: E731
    monkeypatch.setattr("selfinstruct.models.api.backend.OpenAI.generate", answers)
    before = selfinstruct.report("run").demos.query("condition == 'none'").id
    run = selfinstruct.run(
        "experiment.yaml", out="run", set={"conditions.dummy.rationale": "dummy", "design": "crossed"}
    )
    assert list(run.demos.query("condition == 'dummy'").id) == list(before)


@pytest.fixture
def sent(monkeypatch):
    """The requests that reach the server of a stored run."""
    requests = []

    def generate(self, asked):
        requests.extend(asked)
        return enumerate([selfinstruct.Completion("A reason holds, so the answer is neutral.")] * len(asked))

    monkeypatch.setattr("selfinstruct.models.api.backend.OpenAI.generate", generate)
    return requests


def test_a_stored_run_is_extended_and_pays_for_nothing_again(stored, sent):
    before = selfinstruct.report("run")
    more = {"data.limit": 1000, "seeds": [0, 1, 2], "conditions.more.shots": 2}
    more |= {} if "design" in before.manifest else {"design": "crossed"}
    after = selfinstruct.run("experiment.yaml", out="run", set=more)
    assert after.complete
    columns = ["condition", "seed", "id", "key", "response"]
    assert len(before.responses.merge(after.responses, on=columns)) == len(before.responses) < len(after.responses)
    old_prompts = {before.prompt(row) for row in range(len(before.responses))}
    assert old_prompts.isdisjoint(request.prompt for request in sent)
    assert set(after.items.premise).isdisjoint(inputs["premise"] for inputs in after.demos.inputs)
    shown = after.demos.groupby(["condition", "draw"]).id.apply(set)
    assert all(shown["none", draw] < ids for draw, ids in shown["more"].items())

    sent.clear()
    again = selfinstruct.run("experiment.yaml", out="run", set=more, cache_dir="empty")
    assert again.responses.equals(after.responses)
    assert again.manifest["helpers"] == after.manifest["helpers"]
    assert not sent


def test_a_source_that_an_earlier_release_split_keeps_its_pool_and_the_size_of_its_test(sent):
    shutil.copytree(STORED / "version-4-source", ".", dirs_exist_ok=True)
    pool = {row["id"] for row in read_rows("run/retrieval.jsonl")}
    plan = json.loads(Path("run/manifest.json").read_text())["plan"]
    run = selfinstruct.run("experiment.yaml", out="run", limit=1000)
    assert {row["id"] for row in read_rows("run/retrieval.jsonl")} == pool
    assert len(run.items) == plan["looks"][-1] == 36
    assert run.manifest["plan"]["extensions"] == 0


@pytest.mark.parametrize("table", ["items", "demos"])
@pytest.mark.parametrize("edit", [{"hypothesis": "Another."}, {"label": "contradiction"}])
def test_an_edit_to_a_row_that_an_old_split_run_used_is_refused(sent, table, edit):
    shutil.copytree(STORED / "version-4-source", ".", dirs_exist_ok=True)
    used = next(row for row in read_rows(f"run/{table}.jsonl") if row["label"] == "neutral")
    write_csv("data.csv", [row | edit if row.items() >= used["inputs"].items() else row for row in pairs(60, "whole")])
    with pytest.raises(selfinstruct.InputError, match=used["id"]):
        selfinstruct.run("experiment.yaml", out="run")
    assert not sent


def test_an_old_search_on_a_split_source_resumes_but_tests_no_row_that_it_may_have_chosen_on(sent):
    shutil.copytree(STORED / "search-4", ".", dirs_exist_ok=True)
    before = selfinstruct.report("run")
    for _ in range(2):
        with pytest.raises(selfinstruct.InputError, match="keep the limit at 6"):
            selfinstruct.search("experiment.yaml", out="run", limit=20)
        after = selfinstruct.search("experiment.yaml", out="run")
        assert after.responses.equals(before.responses)
        assert after.manifest["search"] == before.manifest["search"]
    assert not sent


def test_an_old_run_that_was_worded_otherwise_says_so_and_still_gives_its_own_prompt(monkeypatch):
    shutil.copytree(STORED / "version-3", ".", dirs_exist_ok=True)
    before = selfinstruct.export("run", condition="none")
    render = PromptTemplate.render

    def reworded(self, block, *arguments, **values):
        return "New words." if block == "instruction" else render(self, block, *arguments, **values)

    monkeypatch.setattr(PromptTemplate, "render", reworded)
    assert selfinstruct.export("run", condition="none") == before
    with pytest.raises(selfinstruct.InputError, match="started by a release with different prompt wording"):
        selfinstruct.run("experiment.yaml", out="run")


def test_a_saved_program_of_version_1_sends_the_same_messages():
    router = selfinstruct.load(STORED / "program-1/router")
    item = {"premise": "The pool scene 1 is set.", "hypothesis": "Claim 4 is new."}
    assert router.messages(**item) == json.loads((STORED / "program-1/messages.json").read_text())
    assert router.read("Because it is new, the answer is neutral.", **item) == "neutral"


def test_an_import_of_version_5_gives_the_same_table():
    folder = STORED / "imported-5/run"
    table = json.loads(selfinstruct.report(folder).render("json"))
    assert rounded(table) == rounded(json.loads((folder / "summary.json").read_text()))


def test_a_judge_of_version_1_gives_the_same_scores():
    """Its weights are made up. Real ones hold only while each feature keeps its place and its definition."""
    record = judge.read_record(STORED / "judge-1")
    inputs = {"premise": "A brown dog is running.", "hypothesis": "The dog runs home."}
    cases = [Case(selfinstruct.Example("x", inputs, "neutral"), "a brown dog need not run home")]
    impressions = [ReaderOutput(np.array([1.0, 4.0, 0.5]), np.array([0.3, -0.2]))]
    evidence = quality.evidence(cases, np.array([0.6]), impressions, record["labels"], record["commonness"])
    assert quality.fit(record["fit"], cases, record["commonness"])[0] == pytest.approx(0.53435323)
    assert quality.merit(record["merit"], evidence)[0] == pytest.approx(0.97337946)
