import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from tests.server import text_of
from tests.support import cli, pairs, read_rows, saved, write_csv


def test_the_run_folder_holds_what_the_contract_says(experiment, server):
    server.answer = lambda body: "The answer is neutral, not entailment" if "Because" in text_of(body) else "Hm."
    done = cli("run", saved(experiment | {"seeds": [0, 1], "design": "crossed"}))
    assert (done.returncode, "accuracy in %" in done.stdout, "48/48" in done.stderr) == (0, True, True)
    folder = Path("results/trial")
    none, dataset = json.loads((folder / "summary.json").read_text())
    assert (none["n"], none["accuracy"], none["unanswered"], none["length"], none["errors"], none["delta"]) == (
        12,
        0,
        12,
        3,
        0,
        None,
    )
    assert dataset["ci_low"] < dataset["accuracy"] < dataset["ci_high"]
    assert dataset["accuracy"] == dataset["accuracy_last_word"] == 1 / 3
    assert dataset["delta"] is None  # its baseline gave no answer
    response = read_rows(folder / "responses.jsonl")[-1]
    assert (response["predicted"], response["predicted_last_word"], response["seed"]) == ("neutral", "entailment", 1)
    assert {"condition", "seed", "position", "id", "label", "shown_label", "rationale", "source"} <= set(
        read_rows(folder / "demos.jsonl")[0]
    )
    assert len(read_rows(folder / "prompts.jsonl")) == 4

    for path in ("pool.csv", "test.csv"):
        Path(path).unlink()
    run = selfinstruct.report(folder)
    assert run.render().count(done.stdout.splitlines()[0]) == 1
    assert sorted(str(run.prompt(row).messages) for row in range(48)) == sorted(
        str(body["messages"]) for body in server.requests
    )


@pytest.mark.parametrize(
    ("change", "requests"),
    [
        ({"data.limit": 8}, 4),
        ({"seeds": [0, 1]}, 12),
        ({"conditions.dummy.rationale": "dummy"}, 6),
        ({"target.concurrency": 2, "target.timeout": 9, "description": "new", "conditions.none.shots": None}, 0),
    ],
)
def test_a_run_is_extended(experiment, server, change, requests):
    selfinstruct.run(experiment, limit=6)
    assert selfinstruct.run(experiment, limit=6, set=change).complete
    assert len(server.requests) == 12 + requests


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"generation.max_tokens": 9}, "generation.max_tokens: 256 → 9"),
        ({"target.model": "other"}, "target.openai:scripted"),
        ({"target.extra_body": {"a": 1}}, "extra_body.a"),
        ({"conditions.none.shots": 2}, "conditions.none.shots: 1 → 2"),
        ({"conditions": {"none": {}}}, "conditions.dataset"),
        ({"task.instruction": "New."}, "task.instruction"),
        ({"scoring": "last-word"}, "scoring"),
        ({"seeds": [1]}, "seeds"),
        ({"data.limit": 3}, "data.limit"),
        ({"data.demos": "other.csv"}, "data.demos"),
    ],
)
def test_any_other_change_is_refused_by_name_and_the_cache_keeps_the_old(experiment, server, change, named):
    write_csv("other.csv", pairs(9, "other"))
    selfinstruct.run(experiment)
    with pytest.raises(InputError, match=named):
        selfinstruct.run(experiment, set=change)
    assert len(server.requests) == 24
    assert selfinstruct.run(experiment, set=change, overwrite=True).complete
    assert selfinstruct.run(experiment, overwrite=True).manifest["usage"]["requests"] == 0


def test_an_edited_sheet_is_a_change(experiment):
    experiment["conditions"] = {"mine": {"rationale": {"file": write_csv("mine.csv", pairs(30, "pool"))}}}
    selfinstruct.run(experiment)
    write_csv("mine.csv", [row | {"rationale": "Edited."} for row in pairs(30, "pool")])
    with pytest.raises(InputError, match=r"conditions\.mine: the rationale of x\w+ differs"):
        selfinstruct.run(experiment)


@pytest.mark.parametrize(("temperature", "requests"), [(0, 12), (0.7, 36)])
def test_seeds_share_a_response_only_when_greedy(experiment, server, temperature, requests):
    experiment |= {"seeds": [0, 1, 2], "conditions": {"zero": {"shots": 0}}, "generation": {"temperature": temperature}}
    assert len(selfinstruct.run(experiment).responses) == 36
    assert len(server.requests) == requests


def test_compare_pairs_runs_and_names_what_differs(experiment, server):
    write_csv("test.csv", pairs(60, "test"))
    first = selfinstruct.run(experiment, out="a")
    server.answer = lambda body: next(
        row["label"] for row in pairs(60, "") if text_of(body).endswith(row["hypothesis"])
    )
    write_csv("test.csv", pairs(60, "test")[::-1])
    comparison = selfinstruct.compare("a", selfinstruct.run(experiment, out="b", set={"target.model": "oracle"}))
    assert list(comparison.summary.delta) == pytest.approx(list(1 - first.summary.accuracy))
    assert 'target.model: "scripted" → "oracle"' in comparison.render()
    assert "“none” beats the first run" in comparison.render()
    assert list(selfinstruct.compare("a", "a").summary.p_value) == [1, 1]
    partly = selfinstruct.compare("a", selfinstruct.run(experiment, out="c", limit=9))
    assert list(partly.summary.n_paired) == [9, 9]
    assert list(partly.summary.delta) == [0, 0]
    assert "share 9 items, of the first's 60 and the second's 9" in partly.render("md")
    write_csv("test.csv", pairs(9, "other"))
    with pytest.raises(InputError, match="share no test item"):
        selfinstruct.compare("a", selfinstruct.run(experiment, out="d"))


def test_exit_codes_and_tracebacks(experiment):
    bad = cli("run", saved(experiment), "--set", "conditions.none.shots=99")
    assert (bad.returncode, bad.stdout, "Traceback" in bad.stderr, Path("results").exists()) == (2, "", False, False)
    assert "condition none: the class 'entailment' has 10 rows" in bad.stderr
    assert "Traceback" in cli("report", "nowhere", "--debug").stderr
    assert "table1" in cli("list").stdout
    assert cli("--version").stdout == f"selfinstruct {metadata.version('selfinstruct')}\n"


def test_only_local_models_import_torch(experiment):
    script = f"""
import sys, selfinstruct.cli
assert not {{"pydantic", "pandas", "numpy"}} & set(sys.modules)
run = selfinstruct.run({saved(experiment)!r})
selfinstruct.report(run.path).render()
selfinstruct.score(run.path / "responses.jsonl")
assert not {{"torch", "transformers", "datasets"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


WITHOUT_EXTRAS = """
import sys

for name in ("torch", "transformers", "accelerate", "peft", "numba", "llvmlite", "safetensors", "vllm", "ray"):
    sys.modules[name] = None  # importing it then fails
from selfinstruct.cli import main

main()
"""


def plain_install(*arguments):
    return subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, *arguments], capture_output=True, text=True)


def test_an_api_experiment_needs_no_extra(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    write_csv("pairs.csv", pairs(60, "own"))
    commands = [
        "init pairs.csv --target openai:scripted",
        "plan pairs.yaml",
        "run pairs.yaml",
        "report results/pairs",
        "predict results/pairs pairs.csv --out labelled.csv",
    ]
    for command in commands:
        done = plain_install(*command.split())
        assert done.returncode == 0, done.stderr
    assert "Labelled 60 of 60 rows" in done.stdout


@pytest.mark.parametrize("command", ["run first-look", "gist train gist", "judge train first-look"])
def test_a_missing_extra_is_named_with_the_command_that_installs_it(command):
    done = plain_install(*command.split())
    assert done.returncode == 2
    assert 'pip install "selfinstruct[local]"' in done.stderr
