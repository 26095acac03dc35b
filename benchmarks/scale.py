"""`make bench-scale`: how time and memory grow. Updates results/scale.json; name parts to run only those."""

import csv
import json
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.workload import ROOT, in_own_process, peak_memory_gb, save, use_data_dir

LABELS = ("entailment", "neutral", "contradiction")
WORDS = [
    "a",
    "man",
    "woman",
    "dog",
    "child",
    "runs",
    "sits",
    "beside",
    "the",
    "red",
    "old",
    "bench",
    "river",
    "street",
    "holding",
    "watches",
    "near",
    "small",
    "crowd",
]


def sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


def write_pairs(path: Path, rows: int) -> Path:
    """Random words, in rows of e-SNLI's width."""
    rng = random.Random(rows)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["pairID", "gold_label", "Sentence1", "Sentence2", "Explanation_1", "marked_1", "marked_2"])
        for row in range(rows):
            premise, hypothesis = sentence(rng, 14), sentence(rng, 8)
            writer.writerow(
                [f"{row}.jpg#{rows}r1n", LABELS[row % 3], premise, hypothesis, sentence(rng, 14), premise, hypothesis]
            )
    return path


def experiment(folder: str, target: Any, **changes: Any) -> dict[str, Any]:
    data = {"demos": f"{folder}/pool.csv", "test": f"{folder}/test.csv"}
    return {"data": data, "target": target, "conditions": {"cell": {"shots": 2, "rationale": "dataset"}}} | changes


def draw(folder: str) -> dict[str, Any]:
    from selfinstruct.running.study import Study

    started = time.perf_counter()
    Study(experiment(folder, "openai:unused", seeds=[0, 1, 2]), {})
    return {"seconds": time.perf_counter() - started}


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
                text = f"Because {sentence(rng, 25)[:-1]}, the answer is {rng.choice(LABELS)}."
                yield index, selfinstruct.Completion(text + f"\n\nPremise: {sentence(rng, 20)}" * (index % 2))

    selfinstruct.register_backend("babbler", Babbler)
    conditions = {"grid": {"shots": [1, 2, 3, 4, 5], "rationale": ["none", "dataset"]}}
    settings = experiment(
        folder, "babbler:any", seeds=range(5), conditions=conditions, baseline="grid[shots=1,rationale=none]"
    )
    run = selfinstruct.run(settings, out=f"{folder}/run", cache_dir=folder)
    return figures | {"seconds": time.perf_counter() - started, "requests": run.manifest["usage"]["requests"]}


def call(folder: str, url: str) -> dict[str, Any]:
    import openai  # noqa: F401  (imported before the clock starts)

    import selfinstruct

    target = {"backend": "openai", "model": "any", "base_url": url, "concurrency": 32}
    usage = selfinstruct.run(experiment(folder, target), out=f"{folder}/run", cache_dir=folder).manifest["usage"]
    return {"seconds": usage["seconds"], "share_of_ideal": usage["requests"] / usage["seconds"] / (32 / 0.2)}


def measured(*arguments: object, module: str = "benchmarks.scale") -> dict[str, Any]:
    result = in_own_process(module, *arguments)
    return {key: round(x, 2) if isinstance(x, float) else x for key, x in result.items() if not isinstance(x, list)}


def files(pool: int, test: int) -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory()
    write_pairs(Path(folder.name) / "pool.csv", pool)
    write_pairs(Path(folder.name) / "test.csv", test)
    return folder


def cells() -> dict[str, Any]:
    sizes = ((51, 2), (512, 2), (512, 8))
    return {f"{n} items, {k}-shot": measured("selfinstruct", n, k, module="benchmarks.engines") for n, k in sizes}


def pool() -> dict[str, Any]:
    figures = {}
    for rows in (55_000, 550_000):
        with files(rows, 500) as folder:
            figures[f"{rows} rows"] = measured("--draw", folder)
    return figures


def overhead() -> dict[str, Any]:
    with files(300, 2000) as folder:
        return {f"100000 {state} responses": measured("--grid", folder) for state in ("new", "cached")}


def api() -> dict[str, Any]:
    from tests.server import Server

    figures = {}
    for requests in (1600, 8000):
        with Server(latency=0.2) as server, files(300, requests) as folder:
            figures[f"{requests} requests"] = measured("--call", folder, server.url)
    return figures


def scoring() -> dict[str, Any]:
    from selfinstruct.experiment.schema import TaskSpec
    from selfinstruct.tasks import make_task

    units = (
        "The answer is neutral. ",
        "not neutral or ",
        "Premise: ",
        "<think>",
        "1,",
        "9",
        " ",
        "\n",
        "*",
        "answer is ",
    )
    figures = {}
    for size in (50_000, 500_000):
        worst = 0.0
        for task in (make_task(TaskSpec(kind=kind)) for kind in ("nli", "math")):
            for unit in units:
                started = time.perf_counter()
                task.judge(unit * (size // len(unit)))
                worst = max(worst, time.perf_counter() - started)
        figures[f"{size} characters"] = {"seconds": round(worst, 2)}
    return figures


def page() -> dict[str, Any]:
    from playwright.sync_api import sync_playwright

    import selfinstruct
    from tests.browser import launch
    from tests.server import Server

    conditions = {"grid": {"shots": [1, 2, 3, 4], "rationale": ["none", "dataset", "dummy"]}}
    with Server() as server, files(300, 512) as folder, sync_playwright() as playwright:
        rng = random.Random(0)
        server.answer = lambda body: f"Because {sentence(rng, 55)[:-1]}, the answer is {rng.choice(LABELS)}."
        target = {"backend": "openai", "model": "any", "base_url": server.url}
        settings = experiment(
            folder, target, seeds=range(3), conditions=conditions, baseline="grid[shots=1,rationale=none]"
        )
        path = selfinstruct.run(settings, out=f"{folder}/run", cache_dir=folder).path / "report.html"
        tab = launch(playwright).new_page()
        started = time.perf_counter()
        tab.goto(path.as_uri())
        tab.wait_for_selector("#items tbody tr")
        opened = time.perf_counter() - started
        filtering = tab.evaluate(
            """() => { const box = document.getElementById("text"), started = performance.now();
                       box.value = "dog runs"; box.dispatchEvent(new Event("input", {bubbles: true}));
                       document.body.offsetHeight; return (performance.now() - started) / 1000; }"""
        )
        size = round(path.stat().st_size / 2**20, 1)
    return {
        "12 x 3 x 512": {"open_seconds": round(opened, 2), "filter_seconds": round(filtering, 3), "megabytes": size}
    }


def main() -> None:
    if measure := {"--draw": draw, "--grid": grid, "--call": call}.get(sys.argv[1] if sys.argv[1:] else ""):
        print(json.dumps(measure(*sys.argv[2:]) | {"peak_memory_gb": peak_memory_gb()}))
        return
    use_data_dir(sys.argv)
    parts = {part.__name__: part for part in (cells, pool, overhead, api, scoring, page)}
    chosen = [name for name in parts if name in sys.argv] or parts
    record = ROOT / "results" / "scale.json"
    kept = json.loads(record.read_text()) if record.exists() else {}
    save("scale", {name: parts[name]() if name in chosen else kept.get(name) for name in parts})


if __name__ == "__main__":
    main()
