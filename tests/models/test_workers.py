"""A real local Ray cluster, with a real small model."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

import selfinstruct
from selfinstruct import InputError, Request
from selfinstruct.core.types import Prefix, Prompt, Sampling
from selfinstruct.models.local.transformers import Transformers
from selfinstruct.models.workers import Cluster, Workers, shards
from tests.server import usual_answer
from tests.support import ROOT, SMALL_MODEL, all_ended, backend, pairs, wait_until, write_csv


@pytest.mark.parametrize(("cells", "expected"), [(4, [2, 2]), (1, [1, 1])])
def test_a_prefix_stays_on_one_worker_where_it_can(cells, expected):
    requests = [Request(Prompt(Prefix(False, text=str(n % cells)), str(n)), Sampling()) for n in range(40)]
    parts = list(shards(requests, workers=2))
    assert sorted(index for part in parts for index in part) == list(range(40))
    assert [len({requests[index].prompt.prefix for index in part}) for part in parts] == expected


def test_without_ray_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"--workers needs the `ray` extra.*pip install"):
        Workers(backend("m", "openai"), Cluster(2)).load()


class DiesOnce(Transformers):
    """The first replica to get to its second response is killed. Each notes its process and its priority."""

    def generate(self, requests):
        (self.cache_dir / f"{os.getpid()}.replica").write_text(str(os.nice(0)))
        for number, outcome in enumerate(super().generate(requests)):
            if number == 1:
                with contextlib.suppress(FileExistsError):
                    (self.cache_dir / "killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
            yield outcome


def test_two_workers_equal_one_process_though_one_is_killed(experiment, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setitem(selfinstruct.models.BACKENDS, "dies-once", DiesOnce)
    experiment["target"] = {"backend": "transformers", "model": SMALL_MODEL, "batch_size": 2}
    experiment["generation"] = {"max_tokens": 10}
    alone = selfinstruct.run(experiment, limit=4, out="alone", cache_dir="other").responses

    before = set(psutil.Process().children(recursive=True))
    shared = selfinstruct.run(experiment, limit=4, set={"target.backend": "dies-once"}, workers=2)
    assert shared.complete
    columns = ["condition", "id", "response", "finish_reason", "completion_tokens"]
    assert shared.responses[columns].equals(alone[columns])
    replicas = {int(path.stem) for path in Path("cache").glob("*.replica")}
    assert len(replicas) == 3
    assert {path.read_text() for path in Path("cache").glob("*.replica")} == {str(os.nice(0))}
    wait_until(lambda: all_ended(process for process in psutil.process_iter() if process.pid in replicas))
    wait_until(lambda: all_ended(set(psutil.Process().children(recursive=True)) - before))


class Doomed(selfinstruct.Backend):
    def generate(self, requests):
        with Path(self.model.model).open("a") as deaths:
            deaths.write("x")
        os._exit(1)


def test_restarts_are_bounded(experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setitem(selfinstruct.models.BACKENDS, "doomed", Doomed)
    run = selfinstruct.run(experiment, target=f"doomed:{tmp_path / 'deaths'}", workers=1)
    assert "no worker is left" in run.manifest["problems"][0]
    assert (tmp_path / "deaths").read_text() == "xxx"


class Counting(selfinstruct.Backend):
    """Its answer depends on the whole prompt, and it notes each process that loads it."""

    def load(self):
        with Path(self.model.model).open("a") as loads:
            loads.write(f"{os.getpid()}\n")

    def generate(self, requests):
        for index, request in enumerate(requests):
            yield index, selfinstruct.Completion(usual_answer({"messages": request.prompt.messages}))


def test_the_same_workers_serve_every_round_of_blocks(experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setitem(selfinstruct.models.BACKENDS, "counting", Counting)
    write_csv("test.csv", pairs(200, "test"))
    loads = tmp_path / "loads"
    experiment |= {"design": {"until": "settled"}, "target": f"counting:{loads}"}
    shared = selfinstruct.run(experiment, workers=2)
    assert len(set(loads.read_text().split())) <= 2 < len(shared.manifest["plan"]["looks"])
    alone = selfinstruct.run(experiment, out="alone", cache_dir="other")
    assert len(shared.responses) == 400
    assert shared.responses.equals(alone.responses)
