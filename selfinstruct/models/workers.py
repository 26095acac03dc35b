"""Spread a backend over Ray actors. Each holds one replica; the driver alone writes."""

import contextlib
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
from unittest import mock

from selfinstruct.core.errors import InputError, RunError, log, require_extra
from selfinstruct.core.types import Request
from selfinstruct.models.backend import Backend, Outcome, by_prefix
from selfinstruct.models.local.base import LocalBackend

MOST_RESTARTS = 2
_LARGEST_SHARD = 1024  # requests; a worker that dies redoes at most this many
_SECONDS_BETWEEN_CHECKS = 2
_SECONDS_TO_CLOSE = 150


@dataclass(frozen=True)
class Cluster:
    """How many replicas to start, and on which Ray cluster. Without an address, a local one is started."""

    workers: int
    address: str | None = None


class _Replica:
    def __init__(self, kind: type[Backend], *arguments: Any) -> None:
        self.backend = kind(*arguments)

    def load(self) -> None:
        self.backend.load()

    def generate(self, requests: list[Request]) -> Iterator[tuple[Outcome, list[str]]]:
        for outcome in self.backend.generate(requests):
            yield outcome, self.backend.notes

    def close(self) -> None:
        self.backend.close()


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
    """Stands in for a backend, and hands its requests to the replicas.

    Only a replica that has loaded its model gets requests, and a dead one is replaced here and not by Ray. Ray would
    keep its requests until it could restart it, which is never if its node has died and the others are full.
    """

    def __init__(self, backend: Backend, cluster: Cluster) -> None:
        self.backend = backend
        self.cluster = cluster
        self.actors: dict[Any, int] = {}  # each with the restarts that are left to it
        self._idle: list[Any] = []
        self._needs: dict[str, float] = {}  # of each replica, by Ray's names for resources
        self._problem = ""  # why the latest replica was given up
        self._started_ray = False

    def generate(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        ray = self.load()
        title = self.backend.model.title
        waiting = deque(shards(requests, self.cluster.workers))
        loading = {actor.load.remote(): actor for actor in self.actors}
        running: dict[Any, Any] = {}  # the actors, by their streams of outcomes
        assigned: dict[Any, list[int]] = {}  # the shards, by actor
        done: set[int] = set()
        self._idle = []
        while waiting or running:
            while waiting and self._idle:
                actor = self._idle.pop()
                assigned[actor] = waiting.popleft()
                # Only the driver reads responses, and a worker may not know the task.
                shard = [replace(requests[index], has_answered=None) for index in assigned[actor]]
                running[actor.generate.remote(shard)] = actor
            if not self.actors:
                raise RunError(f"{title}: no worker is left: {self._problem}")
            ready, _ = ray.wait([*loading, *running], timeout=_SECONDS_BETWEEN_CHECKS)
            if not ready:
                self._check_nodes(ray)
                continue
            (task,) = ready
            actor = loading.pop(task, None) or running[task]
            try:
                if task not in running:
                    ray.get(task)
                    self._idle.append(actor)
                    continue
                (position, outcome), notes = ray.get(next(task))
            except StopIteration:
                if done.isdisjoint(assigned[actor]):
                    raise RunError(f"{title}: a worker answered none of its requests.") from None
                self._idle.append(actor)
            except ray.exceptions.RayError as error:
                if successor := self._replace(ray, actor, error):
                    loading[successor.load.remote()] = successor
            else:
                self.backend.notes += [note for note in notes if note not in self.backend.notes]
                done.add(assigned[actor][position])
                yield assigned[actor][position], outcome
                continue
            running.pop(task, None)
            if missing := [index for index in assigned.pop(actor, ()) if index not in done]:
                waiting.appendleft(missing)

    def _replace(self, ray: Any, actor: Any, error: Exception) -> Any:
        """A new replica for one that died. One that raised an error, or has died too often, gets none."""
        restarts = self.actors.pop(actor)
        ray.kill(actor)
        cause = getattr(error, "cause", None)
        if restarts and not isinstance(cause, Exception):
            log.warning(
                "A worker died. Its requests go to the others, and it is restarted on a node with free resources."
            )
            return self._start_replica(ray, restarts - 1)
        self._problem = str(cause) if isinstance(cause, Exception) else "every worker died too often"
        log.warning(
            "A worker will not be restarted: %s", cause if isinstance(cause, Exception) else "it died too often"
        )
        return None

    def _check_nodes(self, ray: Any) -> None:
        """Ray would wait without end for a node on which a replica fits."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(all(node.get(name, 0) >= amount for name, amount in self._needs.items()) for node in nodes):
            needs = " and ".join(f"{amount:g} {name}" for name, amount in self._needs.items() if amount)
            raise RunError(f"{self.backend.model.title}: no worker is left: no living node has the {needs} for one.")

    def close(self) -> None:
        if self.actors or self._started_ray:
            import ray

            # Ray gives a killed actor's GPU to the next at once, before vLLM's processes have freed its memory.
            closing = [actor.close.remote() for actor in self._idle]
            if closing:
                ray.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
            for actor in self.actors:
                ray.kill(actor)
            if self._started_ray:
                ray.shutdown()
        self.actors = {}
        self._idle = []
        self._started_ray = False

    def load(self) -> Any:
        """Start Ray and the replicas, unless they are running. Returns the `ray` module."""
        require_extra("ray", "--workers")
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ.setdefault("RAY_worker_niceness", "0")  # at Ray's own 15, a busy machine starves the replicas
        import ray

        if not ray.is_initialized():
            address = self.cluster.address
            local = {} if address else self._local_options()
            on_termination = signal.getsignal(signal.SIGTERM)
            try:
                with contextlib.nullcontext() if address else on_loopback_only():
                    ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"--ray-address {address}: {error}") from error
            self._started_ray = True
            if callable(on_termination) and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_termination)  # Ray puts its own in its place
        if not self.actors:
            self._needs = self._resources(ray)
            for _ in range(self.cluster.workers):
                self._start_replica(ray, MOST_RESTARTS)
        return ray

    def _start_replica(self, ray: Any, restarts: int) -> Any:
        replica = ray.remote(num_cpus=self._needs["CPU"], num_gpus=self._needs["GPU"])(_Replica)
        backend = self.backend
        # The driver's revision and number type are in the cache key, so workers may not choose their own.
        actor = replica.remote(type(backend), backend.pinned_model(), backend.permissions, backend.cache_dir)
        self.actors[actor] = restarts
        return actor

    def _local_options(self) -> dict[str, Any]:
        """For a cluster of this machine alone. Ray would count Apple's GPU, and one that torch cannot use."""
        options: dict[str, Any] = {"include_dashboard": False}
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
        return {"GPU": gpus, "CPU": math.floor(cores) or math.floor(cores * 100) / 100}


@contextlib.contextmanager
def on_loopback_only() -> Iterator[None]:
    """Keep the Ray nodes that start meanwhile off the network. Ray has no public option for either step.

    By default a node listens on the machine's outer address, even when it is given 127.0.0.1. And the dashboard's
    process asks three cloud metadata addresses where it runs, even with the dashboard and usage statistics off.
    """
    switch = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # Ray's processes read it on Linux too
    before = os.environ.get(switch)
    os.environ[switch] = "0"
    try:
        with (
            mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False, create=True),
            mock.patch("ray._private.node.Node.start_api_server", create=True),
        ):
            yield
    finally:
        del os.environ[switch]
        if before is not None:
            os.environ[switch] = before
