"""How two Ray workers of one thread scale, beside one such worker, and one process of two threads.

Run it on an idle machine with two cores or more. Loading is not timed.
"""

import argparse
import json
import operator
import os
import time

from benchmarks import harness, workload

_SET_UPS = {"one process, two threads": (0, 2), "one worker": (1, 1), "two workers": (2, 1)}  # workers, threads each


def measure(workers: int) -> harness.Figures:
    """The prompts of "blocks" on the small model. Without workers, this process answers."""
    from selfinstruct.core.files import cache_folder
    from selfinstruct.experiment.model import Model
    from selfinstruct.models import make_backend
    from selfinstruct.models.backend import Permissions
    from selfinstruct.models.workers import Cluster, Workers

    requests = workload.blocks()
    model = Model(backend="transformers", model=workload.MODEL, dtype="float32", device="cpu")
    backend = make_backend(model, Permissions(), cache_folder(None))
    engine = Workers(backend, Cluster(workers)) if workers else backend
    try:
        loaded = engine.load()
        if workers:
            loaded.get([actor.load.remote() for actor in engine.actors])
        list(engine.generate(requests[:2]))  # warms up
        started = time.perf_counter()
        outcomes = dict(engine.generate(requests))
        seconds = time.perf_counter() - started
    finally:
        engine.close()
    return {"seconds": round(seconds, 1), "texts": [outcomes[index].text for index in range(len(requests))]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, help="measure only this many workers, and save nothing")
    arguments = harness.start(parser)
    if arguments.workers is not None:
        print(json.dumps(measure(arguments.workers)))
        return
    measured = {}
    for name, (workers, threads) in _SET_UPS.items():
        os.environ["OMP_NUM_THREADS"] = str(threads)
        measured[name] = harness.in_own_process("benchmarks.workers", "--workers", workers)
    one = measured["one worker"]
    figures = {
        name: {
            "seconds": each["seconds"],
            "speed-up over one worker": round(one["seconds"] / each["seconds"], 2),
            "same texts as one worker": sum(map(operator.eq, each["texts"], one["texts"])),
        }
        for name, each in measured.items()
    }
    harness.save("workers", {"model": workload.MODEL, "requests": len(one["texts"])} | figures)


if __name__ == "__main__":
    main()
