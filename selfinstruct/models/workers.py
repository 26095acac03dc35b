"""Spread a backend over Ray actors. Each holds one replica; the driver alone writes."""

import logging
import math
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from selfinstruct.core.errors import InputError, RunError, log, require_extra
from selfinstruct.core.types import Request
from selfinstruct.models.backend import Backend, Outcome, by_prefix
from selfinstruct.models.local.base import LocalBackend

MOST_RESTARTS = 2
_LARGEST_SHARD = 1024  # requests; a worker that dies redoes at most this many


@dataclass(frozen=True)
class Cluster:
    """How many replicas to start, and on which Ray cluster. Without an address, a local one is started."""

    workers: int
    address: str | None = None


class _Replica:
    def __init__(self, kind: type[Backend], *arguments: Any) -> None:
        self.backend = kind(*arguments)

    def generate(self, requests: list[Request]) -> Iterator[tuple[Outcome, list[str]]]:
        self.backend.load()
        for outcome in self.backend.generate(requests):
            yield outcome, self.backend.notes


def shards(requests: Sequence[Request], workers: int) -> Iterator[list[int]]:
    """Split the requests' indices among workers, in whole cells where it can, so that a prefix is computed once."""
    size = min(_LARGEST_SHARD, math.ceil(len(requests) / workers))
    shard: list[int] = []
    for group in by_prefix(requests):
        for start in range(0, len(group), size):
            if shard and len(shard) + len(group[start : start + size]) > size:
                yield shard
                shard = []
            shard += group[start : start + size]
    yield shard


class Workers:
    """Stands in for a backend, and hands its requests to the replicas."""

    def __init__(self, backend: Backend, cluster: Cluster) -> None:
        self.backend = backend
        self.cluster = cluster
        self.actors: list[Any] = []
        self._started_ray = False

    def generate(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        ray = self.load()
        waiting = deque(shards(requests, self.cluster.workers))
        idle = list(self.actors)
        running: dict[Any, tuple[Any, list[int]]] = {}
        done: set[int] = set()
        problem = "every worker died too often"
        while running or (waiting and idle):
            while waiting and idle:
                actor = idle.pop()
                shard = waiting.popleft()
                # Only the driver reads responses, and a worker may not know the task.
                stream = actor.generate.remote([replace(requests[index], has_answered=None) for index in shard])
                running[stream] = actor, shard
            (stream,), _ = ray.wait(list(running))
            actor, shard = running[stream]
            try:
                (position, outcome), notes = ray.get(next(stream))
            except StopIteration:
                if done.isdisjoint(shard):
                    raise RunError(f"{self.backend.model.title}: a worker answered none of its requests.") from None
                idle.append(actor)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None)
                problem = str(cause if isinstance(cause, Exception) else problem)
                log.warning("A worker is given up: %s", problem)
            else:
                self.backend.notes += [note for note in notes if note not in self.backend.notes]
                if shard[position] not in done:
                    done.add(shard[position])
                    yield shard[position], outcome
                continue
            # A retried stream skips as many outcomes as it had sent, which need not be the same ones.
            del running[stream]
            if missing := [index for index in shard if index not in done]:
                waiting.appendleft(missing)
        if waiting:
            raise RunError(f"{self.backend.model.title}: no worker is left: {problem}")

    def close(self) -> None:
        if self.actors or self._started_ray:
            import ray

            for actor in self.actors:
                ray.kill(actor)
            if self._started_ray:
                ray.shutdown()
        self.actors = []
        self._started_ray = False

    def load(self) -> Any:
        """Start Ray and the replicas, unless they are running. Returns the `ray` module."""
        require_extra("ray", "--workers")
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ.setdefault("RAY_worker_niceness", "0")  # at Ray's own 15, a busy machine starves the replicas
        import ray

        if not ray.is_initialized():
            local = {} if self.cluster.address else self._local_options()
            on_termination = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(self.cluster.address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"--ray-address {self.cluster.address}: {error}") from error
            self._started_ray = True
            if callable(on_termination) and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_termination)  # Ray puts its own in its place
        if not self.actors:
            as_actor = ray.remote(max_restarts=MOST_RESTARTS, max_task_retries=MOST_RESTARTS, **self._resources(ray))
            replica = as_actor(_Replica)
            backend = self.backend
            # The driver's revision and number type are in the cache key, so workers may not choose their own.
            arguments = type(backend), backend.pinned_model(), backend.permissions, backend.cache_dir
            self.actors = [replica.remote(*arguments) for _ in range(self.cluster.workers)]
        return ray

    def _local_options(self) -> dict[str, Any]:
        """For a cluster of this machine alone. Ray would count Apple's GPU, and one that torch cannot use."""
        options: dict[str, Any] = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
        off_cuda = isinstance(self.backend, LocalBackend) and not self.backend.device.startswith("cuda")
        if off_cuda or sys.platform == "darwin":
            options["num_gpus"] = 0
        return options

    def _resources(self, ray: Any) -> dict[str, float]:
        """The GPUs and cores that each worker asks Ray for."""
        resources = ray.cluster_resources()
        workers = self.cluster.workers
        model = self.backend.model
        gpus = (model.tensor_parallel_size or 1) if resources.get("GPU") and model.device != "cpu" else 0
        if gpus * workers > resources.get("GPU", 0):
            raise InputError(f"--workers {workers} needs {gpus * workers} GPUs, and Ray has {resources['GPU']:g}.")
        largest_node = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        cores = 1 if gpus else min(largest_node, resources.get("CPU", 0) / workers)
        return {"num_gpus": gpus, "num_cpus": math.floor(cores) or math.floor(cores * 100) / 100}
