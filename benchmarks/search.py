"""Our search beside DSPy's optimisers, with the same target, helper, splits and scorer. Writes results/search.json."""

import argparse
import json
import queue
import secrets
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.managers import BaseManager
from typing import Any

import pandas

import selfinstruct
from benchmarks.harness import ROOT, Figures, in_own_process, save, start
from benchmarks.reference import RUNS
from selfinstruct.core.types import Completion, Example, Message, Prefix, Prompt, Request, Sampling
from selfinstruct.experiment.load import load
from selfinstruct.runs.development import development_items
from selfinstruct.runs.study import Study

OPTIMISERS = ("random search", "MIPROv2", "KNNFewShot")
# DSPy's programs. The classes are added to the instruction, since a `Literal` type would repeat them after each item,
# and would reject an answer that our scorer accepts. Only the task on which reasoning is known to help has any.
TASKS = {
    "search": {"instruction": "Say whether the premise entails the hypothesis.", "neighbours": 4, "max_tokens": 64},
    "search-banking77": {"instruction": "Name the intent of the customer's text.", "neighbours": 8, "max_tokens": 64},
    "search-svamp": {"instruction": "Solve the problem. The answer is a number.", "neighbours": 4, "max_tokens": 400},
}
END_OF_REPLY = "[[ ## completed"
QUIET_SECONDS = 0.2  # after which the requests that have arrived are sent as one batch

Waiting = queue.SimpleQueue[tuple[Request, Future[str]]]


class Host:
    """What one of DSPy's optimisers gets from us: its data, the model and the scorer."""

    def __init__(self, study: Study, name: str, requests: int, waiting: Waiting) -> None:
        self.study = study
        self.name = name
        self.requests = requests
        self.waiting = waiting
        self.asked: dict[str, set[Request]] = defaultdict(set)  # a repeat is free, as DSPy's own cache would make it
        self.samples: Counter[Prompt] = Counter()

    def task(self) -> dict[str, Any]:
        corpus = self.study.corpus
        task = self.study.task
        settings = TASKS[self.name] | {"requests": self.requests, "reasons": task.has_working}
        if task.labels:
            settings["instruction"] += f" The answer is one of: {', '.join(task.labels)}."

        def row(example: Example) -> dict[str, str]:
            reasoning = {"reasoning": example.rationale} if settings["reasons"] and example.rationale else {}
            return {**example.inputs, **reasoning, "answer": example.label}

        splits = {"pool": corpus.pool, "dev": development_items(self.study), "test": corpus.items}
        rows = {split: [row(example) for example in examples] for split, examples in splits.items()}
        return rows | settings | {"inputs": list(corpus.items[0].inputs)}

    def complete(self, role: str, turns: list[tuple[str, str]], max_tokens: int, temperature: float) -> str:
        *earlier, (_, question) = turns
        prompt = Prompt(Prefix(True, tuple(Message(*turn) for turn in earlier)), question)
        self.samples[prompt] += bool(temperature)
        seed = self.samples[prompt] if temperature else None
        request = Request(prompt, Sampling(max_tokens, temperature, stop=(END_OF_REPLY,), seed=seed))
        self.asked[role].add(request)
        reply: Future[str] = Future()
        self.waiting.put((request, reply))
        return reply.result()

    def is_right(self, answer: str, label: str) -> bool:
        task = self.study.task
        found = task.read_response(answer).predicted
        return bool(found and task.is_right(found, label))


def serve(study: Study, waiting: Waiting, peers: list[Future[Figures]]) -> None:
    """Answer all the optimisers' requests in batches, until they are done."""
    (model,) = study.targets.values()
    with study:
        while not all(peer.done() for peer in peers):
            seen = -1
            while seen != (seen := waiting.qsize()):
                time.sleep(QUIET_SECONDS)
            batch = [waiting.get() for _ in range(seen)]
            outcomes = study.models.answer(model, [request for request, _ in batch], ["DSPy"] * seen, "DSPy")
            for (_, reply), outcome in zip(batch, outcomes, strict=True):
                assert isinstance(outcome, Completion), outcome
                reply.set_result(outcome.text)


def dspy_results(studies: dict[str, Study], requests: int) -> dict[tuple[str, str], Figures]:
    """All optimisers run at once, since most of their steps send one request at a time."""
    waiting: Waiting = queue.SimpleQueue()
    hosts = {(name, each): Host(studies[name], name, requests, waiting) for name in studies for each in OPTIMISERS}
    key = secrets.token_hex()
    BaseManager.register("host", lambda *names: hosts[names])
    server = BaseManager(("127.0.0.1", 0), key.encode()).get_server()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    _, port = server.address
    with ThreadPoolExecutor(len(hosts)) as threads:
        peers = [
            threads.submit(in_own_process, "benchmarks.dspy_peer", port, key, *names, environment=".venv-dspy")
            for names in hosts
        ]
        serve(next(iter(studies.values())), waiting, peers)
    return {names: dspy_result(host, peer.result()) for (names, host), peer in zip(hosts.items(), peers, strict=True)}


def dspy_result(host: Host, reported: Figures) -> Figures:
    pairs = zip(host.study.corpus.items, reported["answers"], strict=True)
    return {
        "version": reported["version"],
        "requests": len(host.asked["target"]),
        "helper_requests": len(host.asked["helper"]),
        "unparsed": reported["unparsed"],
        "right": {item.id: host.is_right(answer, item.label) for item, answer in pairs},
    }


def our_result(name: str, overrides: dict[str, Any], requests: int) -> Figures:
    out = ROOT / "results" / f"{name}-{requests}-requests"
    overrides = overrides | {"search": {"requests": requests}}
    run = selfinstruct.search(RUNS[name]["experiment"], set=overrides, out=out, overwrite=True)
    return winners_result(run.manifest, run.responses)


def published_result(name: str, study: Study) -> Figures:
    """The reference run, which has the default budget, on those of its test items that the others get."""
    folder = ROOT / "results" / "reference" / name
    outcomes = pandas.read_csv(folder / "outcomes.csv", dtype={"id": str})
    shared = outcomes[outcomes.id.isin([item.id for item in study.corpus.items])]
    return winners_result(json.loads((folder / "manifest.json").read_text()), shared)


def winners_result(manifest: Figures, responses: pandas.DataFrame) -> Figures:
    searched = responses[responses.condition == "searched"]
    return {
        "requests": manifest["search"]["requests"],
        "unparsed": int(searched.predicted_stated.isna().sum()),
        "right": dict(zip(searched.id, map(bool, searched.correct), strict=True)),
    }


def compared(ours: dict[str, Figures], theirs: dict[str, Figures]) -> dict[str, Figures]:
    """Each one's accuracy, and the paired difference of each of our searches from the best of DSPy's."""
    results = ours | theirs
    right = pandas.DataFrame({name: result.pop("right") for name, result in results.items()}).astype(float)
    assert not right.isna().any(axis=None), "all must have answered the same items"
    best = right[list(theirs)].mean().idxmax()
    for name, result in results.items():
        result["accuracy"] = round(100 * right[name].mean(), 1)
    for name, result in ours.items():
        gaps = 100 * (right[name] - right[best])
        interval = [round(gaps.mean() + side * 1.96 * gaps.sem(), 1) for side in (-1, 1)]
        result["against_the_best"] = {"optimiser": best, "difference": round(gaps.mean(), 1), "interval": interval}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=600, help="about what each optimiser gets. Ours gets half")
    parser.add_argument("--items", type=int, default=100, help="test items of each task, at most 120")
    arguments = start(parser)
    overrides = {name: RUNS[name]["set"] | {"data.limit": arguments.items} for name in TASKS}
    studies = {name: Study(load(RUNS[name]["experiment"], overrides[name]), {}) for name in TASKS}
    for study in studies.values():
        if not study.corpus.dev:
            study.hold_out_development()
    peers = dspy_results(studies, arguments.requests)
    figures: Figures = {"items": arguments.items}
    for name, study in studies.items():
        half = our_result(name, overrides[name], arguments.requests // 2)
        ours = {"ours, half the budget": half, "ours, default": published_result(name, study)}
        figures[name] = compared(ours, {optimiser: peers[name, optimiser] for optimiser in OPTIMISERS})
    save("search", figures)


if __name__ == "__main__":
    main()
