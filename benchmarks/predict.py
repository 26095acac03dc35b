"""`python -m benchmarks.predict`: `predict` against a backend that answers at once. Updates results/predict.json."""

import json
import random
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import selfinstruct
from benchmarks.harness import in_own_process, measure_parts, peak_memory_gb
from benchmarks.synthetic import LABELS, experiment, files, sentence, write_pairs

# The numbers of rows, and the characters of thinking before each answer.
PARTS = {"short": ((10_000, 100_000), 0), "long": ((15_000, 45_000), 2000)}


class Instant(selfinstruct.Backend):
    """No two responses are alike, so the scorer reads each."""

    thinking = ""

    def generate(self, requests: Sequence[selfinstruct.Request]) -> Iterator[tuple[int, selfinstruct.Completion]]:
        rng = random.Random(requests[0].prompt.suffix)
        for index in range(len(requests)):
            text = f"{self.thinking}Because {sentence(rng, 25)[:-1]}, the answer is {rng.choice(LABELS)}."
            yield index, selfinstruct.Completion(text)


def command(folder: str, rows: str, thinking: str) -> dict[str, Any]:
    """The whole command, from CSV to CSV, with an empty cache."""
    from selfinstruct.cli.commands import app

    Instant.thinking = f"<think>{'hm. ' * (int(thinking) // 4)}</think>" if int(thinking) else ""
    out = Path(folder, f"{rows}-{thinking}.csv")
    arguments = ["predict", f"{folder}/run", f"{folder}/{rows}.csv", "--out", str(out), "--cache-dir", f"{out}.cache"]
    app(arguments, standalone_mode=False)
    return {
        "cpu_seconds": round(time.process_time(), 1),
        "peak_memory_gb": peak_memory_gb(),
        "output_mb": round(out.stat().st_size / 1e6),
    }


def measured(part: str) -> dict[str, Any]:
    sizes, thinking = PARTS[part]
    figures = {}
    with files(300, 30) as folder:
        in_own_process("benchmarks.predict", "prepare", folder)
        for rows in sizes:
            write_pairs(Path(folder, f"{rows}.csv"), rows)
            started = time.perf_counter()
            result = in_own_process("benchmarks.predict", "command", folder, rows, thinking)
            figures[f"{rows} rows"] = {"seconds": round(time.perf_counter() - started, 1)} | result
    return {f"{part} responses": figures}


def prepare(folder: str) -> dict[str, Any]:
    conditions = {"none": {"shots": 2}, "dataset": {"shots": 2, "rationale": "dataset"}}
    selfinstruct.run(experiment(folder, "instant:any", conditions=conditions), out=f"{folder}/run", cache_dir=folder)
    return {}


if __name__ == "__main__":
    selfinstruct.register_backend("instant", Instant)
    steps: dict[str, Any] = {"prepare": prepare, "command": command}
    if sys.argv[1:] and sys.argv[1] in steps:
        print(json.dumps(steps[sys.argv[1]](*sys.argv[2:])))
    else:
        measure_parts("predict", {part: partial(measured, part) for part in PARTS}, __doc__)
