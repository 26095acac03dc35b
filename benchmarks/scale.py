"""`make bench-scale`: how time and memory grow. Updates results/scale.json."""

import random
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from benchmarks.commands import commands
from benchmarks.harness import Figures, in_own_process, measure_parts
from benchmarks.synthetic import LABELS, experiment, files, response


def measured(*arguments: object, module: str = "benchmarks.overhead") -> dict[str, Any]:
    result = in_own_process(module, *arguments)
    return {key: round(x, 2) if isinstance(x, float) else x for key, x in result.items() if not isinstance(x, list)}


def cells() -> dict[str, Any]:
    sizes = ((51, 2), (512, 2), (512, 8))
    return {f"{n} items, {k}-shot": measured("selfinstruct", n, k, module="benchmarks.engines") for n, k in sizes}


def pool() -> dict[str, Any]:
    figures = {}
    for rows in (55_000, 550_000):
        with files(rows, 500) as folder:
            figures[f"{rows} rows"] = measured("draw", folder)
    return figures


def choosing() -> dict[str, Any]:
    with files(550_000, 1000) as folder:
        return {"blocks from 550000 rows": measured("blocks", folder), "banking77": measured("retrieve")}


def overhead() -> dict[str, Any]:
    with files(300, 2000) as folder:
        figures = {f"100000 {state} responses": measured("grid", folder) for state in ("new", "cached")}
        shutil.rmtree(f"{folder}/run")
        return figures | {"100000 cached responses, in a new folder": measured("grid", folder)}


def api() -> dict[str, Any]:
    from tests.server import Server

    figures = {}
    for requests in (1600, 8000):
        with Server(latency=0.2) as server, files(300, requests) as folder:
            figures[f"{requests} requests"] = measured("call", folder, server.url)
    return figures


def scoring() -> dict[str, Any]:
    from selfinstruct.experiment.task import TaskSpec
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
                task.read_response(unit * (size // len(unit)))
                worst = max(worst, time.perf_counter() - started)
        figures[f"{size} characters"] = {"seconds": round(worst, 2)}
    return figures


def page() -> dict[str, Any]:
    from pydoc_data.topics import topics

    rng = random.Random(0)
    prose = " ".join(" ".join(topics.values()).split())  # real English, which compresses worse than random words

    def short() -> str:
        return response(rng, 55)

    def long() -> str:
        start = rng.randrange(len(prose) - 20_000)
        return f"{prose[start : start + 20_000]}\nThe answer is {rng.choice(LABELS)}."

    grid = {"grid": {"shots": [1, 2, 3, 4], "rationale": ["none", "dataset", "dummy"]}}
    return {
        "12 x 3 x 512": _page_of(512, short, seeds=range(3), conditions=grid, baseline="grid[shots=1,rationale=none]"),
        "3000 x 20 KB": _page_of(1500, long, conditions={"none": {}, "dataset": {"rationale": "dataset"}}),
    }


def _page_of(items: int, reply: Callable[[], str], **settings: Any) -> dict[str, float]:
    """A page's size, the time until its items show, and that of a first search through all its texts."""
    from playwright.sync_api import sync_playwright

    import selfinstruct
    from tests.browser import launch

    class Instant(selfinstruct.Backend):
        def generate(self, requests: Sequence[Any]) -> Iterator[Any]:
            return ((index, selfinstruct.Completion(reply())) for index in range(len(requests)))

    selfinstruct.register_backend(f"instant{items}", Instant)
    with files(300, items) as folder, sync_playwright() as playwright:
        study = experiment(folder, {"backend": f"instant{items}", "model": "any"}, **settings)
        path = selfinstruct.run(study, out=f"{folder}/run", cache_dir=folder).path / "report.html"
        tab = launch(playwright).new_page()
        started = time.perf_counter()
        tab.goto(path.as_uri())
        tab.wait_for_selector("#items tbody tr")
        opened = time.perf_counter() - started
        filtering = tab.evaluate(
            """async () => { const started = performance.now(); await go({text: "dog runs"});
                             document.body.offsetHeight; return (performance.now() - started) / 1000; }"""
        )
        size = round(path.stat().st_size / 2**20, 1)
    return {"open_seconds": round(opened, 2), "filter_seconds": round(filtering, 3), "megabytes": size}


def _named(part: Callable[[], Any]) -> Callable[[], Figures]:
    return lambda: {part.__name__: part()}


if __name__ == "__main__":
    parts = cells, pool, choosing, overhead, commands, api, scoring, page
    measure_parts("scale", {part.__name__: _named(part) for part in parts}, __doc__)
