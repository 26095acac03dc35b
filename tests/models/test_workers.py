"""A real local Ray cluster, with a real small model."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

import selfinstruct
from selfinstruct import InputError, Request, RunError
from selfinstruct.core.types import Prefix, Prompt, Sampling
from selfinstruct.models.local.transformers import Transformers
from selfinstruct.models.workers import Cluster, Workers, on_loopback_only, shards
from tests.models.asking import numbered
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

    def load(self):
        (self.cache_dir / f"{os.getpid()}.replica").write_text(str(os.nice(0)))
        return super().load()

    def generate(self, requests):
        for number, outcome in enumerate(super().generate(requests)):
            if number == 1:
                with contextlib.suppress(FileExistsError):
                    (self.cache_dir / "killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
                # Or the other replica could finish the run before the dead one's successor has started.
                wait_until(lambda: len(list(self.cache_dir.glob("*.replica"))) == 3)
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

    def close(self):
        Path(f"{self.model.model}.{os.getpid()}.closed").touch()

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
    assert list(tmp_path.glob("*.closed"))  # a replica frees its model before it is killed
    alone = selfinstruct.run(experiment, out="alone", cache_dir="other")
    assert len(shared.responses) == 400
    assert shared.responses.equals(alone.responses)


def test_a_local_cluster_listens_on_loopback_only_and_starts_no_dashboard(tmp_path, monkeypatch):
    """The dashboard's process would ask cloud metadata addresses, even with usage statistics off."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setitem(selfinstruct.models.BACKENDS, "counting", Counting)
    workers = Workers(backend(tmp_path / "loads", "counting"), Cluster(1))
    try:
        assert len(list(workers.generate(numbered(2)))) == 2
        assert_on_loopback_only()
    finally:
        workers.close()


def assert_on_loopback_only():
    addresses = set()
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            assert "dashboard.py" not in " ".join(process.cmdline())
            addresses |= {socket.laddr.ip.removeprefix("::ffff:") for socket in process.net_connections()}
    assert addresses
    assert addresses <= {"127.0.0.1", "::1"}


class Gated(selfinstruct.Backend):
    """It notes its node and its process, and holds back all but its first response until the test opens the gate."""

    def generate(self, requests):
        import ray

        folder = Path(self.model.model)
        (folder / f"{ray.get_runtime_context().get_node_id()}.node").write_text(str(os.getpid()))
        for index, request in enumerate(requests):
            yield index, selfinstruct.Completion(request.prompt.suffix)
            wait_until((folder / "open").exists)


@pytest.fixture
def cluster(monkeypatch):
    """A head that takes no work, and two nodes with room for one worker each. All are processes of this machine."""
    import ray.cluster_utils

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")
    monkeypatch.setitem(selfinstruct.models.BACKENDS, "gated", Gated)
    quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}
    with on_loopback_only():
        started = ray.cluster_utils.Cluster(enable_token_auth=False)
        try:
            started.add_node(num_cpus=0, include_dashboard=False, _system_config=quick_to_notice)
            for _ in range(2):
                started.add_node(num_cpus=1)
            yield started
        finally:
            started.shutdown()


def test_a_cluster_outlives_a_node_and_stops_when_none_is_left(cluster, tmp_path):
    asked = numbered(12)
    first, second = cluster.worker_nodes

    def kill(node):
        worker = psutil.Process(int((tmp_path / f"{node.node_id}.node").read_text()))
        cluster.remove_node(node, allow_graceful=False)
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()  # it would outlive its node by a second, which no worker of a dead machine does

    workers = Workers(backend(tmp_path, "gated"), Cluster(2, cluster.address))
    try:
        stream = workers.generate(asked)
        outcomes = [next(stream), next(stream)]  # one from each node
        assert {path.stem for path in tmp_path.glob("*.node")} == {first.node_id, second.node_id}
        assert_on_loopback_only()
        kill(first)
        (tmp_path / "open").touch()
        outcomes += stream
        assert sorted((index, done.text) for index, done in outcomes) == [(n, f"item {n:03}") for n in range(12)]

        kill(second)
        with pytest.raises(RunError, match="no living node has the 1 CPU"):
            list(workers.generate(asked))
    finally:
        workers.close()
