"""The suite's own work, one measurement to a process, so that its peak memory is its own."""

import json
import random
import sys
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import peak_memory_gb
from benchmarks.synthetic import experiment, response, sentence


def draw(folder: str) -> dict[str, Any]:
    from selfinstruct.experiment.load import load
    from selfinstruct.runs.blocks import design_of
    from selfinstruct.runs.study import Study

    started = time.perf_counter()
    design_of(Study(load(experiment(folder, "openai:unused", design="crossed", seeds=[0, 1, 2])), {}))
    return {"seconds": time.perf_counter() - started}


def blocks(folder: str) -> dict[str, Any]:
    """A fresh draw for each test item, once the pool is read."""
    from selfinstruct.experiment.load import load
    from selfinstruct.runs.blocks import design_of
    from selfinstruct.runs.study import Study

    study = Study(load(experiment(folder, "openai:unused", design={"block": 1})), {})
    read = peak_memory_gb()
    started = time.perf_counter()
    design = design_of(study)
    seconds = time.perf_counter() - started
    return {"draws": len(design.draws), "seconds": seconds, "memory_gb_once_read": read}


def retrieve() -> dict[str, Any]:
    """Eight demonstrations for each of Banking77's test items, imports included."""
    from selfinstruct.experiment.load import load
    from selfinstruct.runs.blocks import design_of
    from selfinstruct.runs.study import Study

    data = {"demos": "banking77:train", "test": "banking77:test"}
    conditions = {"similar": {"examples": 8, "choose": "similar"}}
    study = Study(load({"data": data, "target": "openai:unused", "conditions": conditions}), {})
    started = time.perf_counter()
    assignments = design_of(study).assignments()
    seconds = time.perf_counter() - started
    hits = [item.label in {row.label for row in each.examples} for each in assignments for item in each.draw.items]
    return {"items": len(hits), "right_class_shown_percent": 100 * sum(hits) / len(hits), "seconds": seconds}


def grid(folder: str) -> dict[str, Any]:
    """A whole `run` of 100,000 responses, imports and report included."""
    started = time.perf_counter()
    import selfinstruct

    figures = {}

    class Babbler(selfinstruct.Backend):
        def generate(self, requests: Any) -> Iterator[tuple[int, Any]]:
            figures["memory_gb_with_all_pending"] = peak_memory_gb()
            rng = random.Random(0)
            for index in range(len(requests)):
                text = response(rng, 25)
                yield index, selfinstruct.Completion(text + f"\n\nPremise: {sentence(rng, 20)}" * (index % 2))

    selfinstruct.register_backend("babbler", Babbler)
    conditions = {"grid": {"shots": [1, 2, 3, 4, 5], "rationale": ["none", "dataset"]}}
    settings = experiment(
        folder,
        "babbler:any",
        design="crossed",
        seeds=range(5),
        conditions=conditions,
        baseline="grid[shots=1,rationale=none]",
    )
    run = selfinstruct.run(settings, out=f"{folder}/run", cache_dir=folder)
    return figures | {"seconds": time.perf_counter() - started, "requests": run.manifest["usage"]["requests"]}


def call(folder: str, url: str) -> dict[str, Any]:
    import openai  # noqa: F401  (imported before the clock starts)

    import selfinstruct

    target = {"backend": "openai", "model": "any", "base_url": url, "concurrency": 32}
    usage = selfinstruct.run(experiment(folder, target), out=f"{folder}/run", cache_dir=folder).manifest["usage"]
    return {"seconds": usage["seconds"], "share_of_ideal": usage["requests"] / usage["seconds"] / (32 / 0.2)}


if __name__ == "__main__":
    measure = {"draw": draw, "blocks": blocks, "retrieve": retrieve, "grid": grid, "call": call}[sys.argv[1]]
    print(json.dumps(measure(*sys.argv[2:]) | {"peak_memory_gb": peak_memory_gb()}))
