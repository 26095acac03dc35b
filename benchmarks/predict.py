"""`make bench-predict`: `predict` against a backend that answers at once. Updates results/predict.json."""

import argparse
import json
import random
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import selfinstruct
from benchmarks.harness import in_own_process, peak_memory_gb, save, start
from benchmarks.synthetic import LABELS, experiment, files, sentence, write_pairs

# Rows, and the characters of thinking before each answer.
CASES = ((10_000, 0), (100_000, 0), (10_000, 2000))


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


def main() -> None:
    start(argparse.ArgumentParser(description=__doc__))
    figures = {}
    with files(300, 30) as folder:
        in_own_process("benchmarks.predict", "prepare", folder)
        for rows, thinking in CASES:
            started = time.perf_counter()
            measured = in_own_process("benchmarks.predict", "command", folder, rows, thinking)
            name = f"{rows} rows" + (f", {thinking} more characters a response" if thinking else "")
            figures[name] = {"seconds": round(time.perf_counter() - started, 1)} | measured
    save("predict", figures)


def prepare(folder: str) -> dict[str, Any]:
    for rows in {rows for rows, _ in CASES}:
        write_pairs(Path(folder, f"{rows}.csv"), rows)
    conditions = {"none": {"shots": 2}, "dataset": {"shots": 2, "rationale": "dataset"}}
    selfinstruct.run(experiment(folder, "instant:any", conditions=conditions), out=f"{folder}/run", cache_dir=folder)
    return {}


if __name__ == "__main__":
    selfinstruct.register_backend("instant", Instant)
    steps: dict[str, Any] = {"prepare": prepare, "command": command}
    if sys.argv[1:] and sys.argv[1] in steps:
        print(json.dumps(steps[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
