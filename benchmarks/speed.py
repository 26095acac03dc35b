"""`make bench`: selfinstruct, lm-evaluation-harness and vLLM on one cell. Writes results/speed.json."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import in_own_process, save, start

# Each round runs every engine once, so that a machine's slow spell does not fall on one alone.
LM_EVAL_BATCH_SIZES = (8, 16, 32)


def main() -> None:
    start(argparse.ArgumentParser(description=__doc__))
    runs = {"selfinstruct": [], "lm-eval": [], "vllm": []}
    with tempfile.TemporaryDirectory() as folder:
        prompts = Path(folder) / "prompts.json"
        for batch_size in LM_EVAL_BATCH_SIZES:
            runs["selfinstruct"].append(in_own_process("benchmarks.engines", "selfinstruct"))
            prompts.write_text(json.dumps(runs["selfinstruct"][0]["prompts"]))
            runs["lm-eval"].append(
                in_own_process("benchmarks.engines", "lm-eval", prompts, batch_size, environment=".venv-lm-eval")
            )
            runs["vllm"].append(in_own_process("benchmarks.engines", "vllm", prompts, environment=".venv-vllm"))
            print({name: round(done[-1]["seconds"], 1) for name, done in runs.items()}, file=sys.stderr)

    ours = runs["selfinstruct"][0]
    tokens, items = ours["tokens"], len(ours["texts"])
    floor = in_own_process(
        "benchmarks.engines", "floor", tokens["computed"], tokens["generated"], tokens["prefix"], items
    )
    times = {name: [round(run["seconds"], 2) for run in done] for name, done in runs.items()}
    seconds = {name: statistics.median(each) for name, each in times.items()} | {"lm-eval": min(times["lm-eval"])}
    texts = zip(*(run["texts"] for done in runs.values() for run in done), strict=True)
    figures = {
        "seconds": seconds | {"floor": round(floor["seconds"], 2)},
        "speedup": {name: round(seconds[name] / seconds["selfinstruct"], 1) for name in ("lm-eval", "vllm")},
        "identical": sum(len(set(versions)) == 1 for versions in texts) / items,
        "peak_memory_gb": {
            name: done[times[name].index(seconds[name])]["peak_memory_gb"] for name, done in runs.items()
        },
        "rounds": times | {"lm-eval batch size": LM_EVAL_BATCH_SIZES},
        "tokens": tokens,
        "floor": {key: round(floor[key], 2) for key in ("tflop", "gflop_per_second")},
        "versions": {name: done[0]["version"] for name, done in runs.items()},
    }
    save("speed", figures)


if __name__ == "__main__":
    main()
