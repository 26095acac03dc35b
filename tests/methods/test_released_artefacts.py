"""Artefacts that the first release trains are found and served. They are made here, as the project holds no weights."""

import os
import subprocess
import sys
from pathlib import Path

import selfinstruct
from tests.support import ROOT, need, read_rows, saved
from tests.tiny_models import GROUPED, random_model

RELEASE = "9ee232638cfd61c9f17e2df5ffc0eeafc87b6c75"
TRAIN_AND_RUN = """
import selfinstruct
assert "released" in selfinstruct.__file__
selfinstruct.gist_train("experiment.yaml")
selfinstruct.run("experiment.yaml", out="old", limit=3)
"""


def test_a_released_gist_and_soft_prompt_give_the_same_responses(experiment, tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, "the project's git history")
    Path("released").mkdir()
    subprocess.run(["tar", "-xC", "released"], input=archive.stdout, check=True)
    schedule = {"steps": 4, "lessons": 3}
    experiment |= {
        "target": f"transformers:{random_model(tmp_path / 'model', 'llama', GROUPED)}",
        "generation": {"max_tokens": 4},
        "training": {"gist": schedule, "soft": schedule},
        "conditions": {m: {"rationale": "dataset", "compress": {"method": m, "tokens": 4}} for m in ("gist", "soft")},
    }
    saved(experiment)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "released")}
    subprocess.run([sys.executable, "-c", TRAIN_AND_RUN], env=environment, check=True)

    for cached in Path("cache").glob("completions.*"):
        cached.unlink()
    assert list(selfinstruct.gist_train(experiment).summary.new) == [False, False]
    run = selfinstruct.run(experiment, out="new", limit=3)
    assert run.manifest["usage"]["requests"] == 6
    assert list(zip(run.responses.key, run.responses.response, strict=True)) == [
        (row["key"], row["response"]) for row in read_rows("old/responses.jsonl")
    ]
    for path in map(Path, selfinstruct.gist_train(experiment, cache_dir="again").summary.path):
        assert path.read_bytes() == Path("cache/compression", path.name).read_bytes()
