"""What `decide: probability` costs beside `decide: text`, in CPU time, on e-SNLI with and without rationales.

Its argument is transformers or vllm.
"""

import sys
from dataclasses import replace

import psutil

from benchmarks.workload import MAX_TOKENS, MODEL
from selfinstruct.api.run import prompter_for
from selfinstruct.core.types import Request
from selfinstruct.experiment.load import load
from selfinstruct.models.backend import Backend
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.study import Study

ITEMS = 32
ENGINES = {"transformers": {"device": "cpu"}, "vllm": {"enforce_eager": True, "max_model_len": 1024}}


def cpu_seconds() -> float:
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.cpu_times().user + process.cpu_times().system for process in family)


def timed(backend: Backend, requests: list[Request], number: int) -> float:
    if backend.model.backend == "vllm":  # its prefix cache would serve one pass from the one before
        prefix = replace(requests[0].prompt.prefix, text=f"{number}. {requests[0].prompt.prefix.text}")
        requests = [replace(request, prompt=replace(request.prompt, prefix=prefix)) for request in requests]
    started = cpu_seconds()
    outcomes = dict(backend.generate(requests))
    seconds = cpu_seconds() - started
    assert all(bool(outcomes[index].log_probabilities) == bool(each.decision) for index, each in enumerate(requests))
    return seconds


def main(engine: str = "transformers") -> None:
    experiment = {
        "data": {"demos": "esnli:train", "test": "esnli:test", "limit": ITEMS},
        "target": {"backend": engine, "model": MODEL, "dtype": "float32", "format": "plain", **ENGINES[engine]},
        "design": "crossed",
        "generation": {"max_tokens": MAX_TOKENS, "stop": ["\n"]},
        "conditions": {name: {"shots": 1, "rationale": name, "decide": "probability"} for name in ("none", "dataset")},
    }
    with Study(load(experiment), {}) as study:
        design = design_of(study)
        cells = list(prompter_for(design).cells(design.assignments()).values())
        backend = study.models.hold(study.models.backend(study.experiment.target[0]))
        timed(backend, cells[0].requests[:2], 0)  # loads and warms it
        for number, cell in enumerate(cells):
            deciding = cell.requests
            plain = [replace(request, decision=None) for request in deciding]
            order = [plain, deciding, deciding, plain]
            passes = [timed(backend, requests, 4 * number + turn + 1) for turn, requests in enumerate(order)]
            text = (passes[0] + passes[3]) / 2
            probability = (passes[1] + passes[2]) / 2
            print(f"rationale: {cell.place[1]}: text {text:.1f} s, probability {probability:.1f} s")
            print(f"  {probability / text:.2f} times; passes {[round(seconds, 1) for seconds in passes]}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
