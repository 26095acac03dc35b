"""OpenVINO GenAI on the workload "blocks". It runs in an environment of its own, and takes and gives token ids."""

import itertools
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino_genai

from benchmarks.harness import peak_memory_gb
from benchmarks.workload import BLOCKS_MODEL, MAX_TOKENS

EXPORTED = Path(sys.prefix) / "model"
BATCHED_TOKENS = 8192  # with 256 or 512, it is no faster and writes wrong text
CACHE_GB = 2


def export() -> dict[str, Any]:
    """A step of its own, since it takes more memory than the engine does."""
    if not EXPORTED.exists():
        unfinished = EXPORTED.with_suffix(".part")
        command = ["export", "openvino", "--model", BLOCKS_MODEL, "--weight-format", "int8", unfinished]
        command += ["--task", "text-generation-with-past", "--library", "transformers"]  # or it asks the hub
        subprocess.run([Path(sys.executable).with_name("optimum-cli"), *command], check=True, stdout=sys.stderr)
        unfinished.rename(EXPORTED)
    return {}


def main(path: str, wave: str) -> dict[str, Any]:
    """One request of each block goes first and fills the prefix cache. The others follow in waves of this size."""
    tokens, blocks = json.loads(Path(path).read_text())
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.enable_prefix_caching = True
    scheduler.max_num_batched_tokens = BATCHED_TOKENS
    scheduler.cache_size = CACHE_GB
    pipeline = openvino_genai.ContinuousBatchingPipeline(EXPORTED, scheduler, "CPU")
    greedy = pipeline.get_config()
    greedy.do_sample = False
    greedy.max_new_tokens = MAX_TOKENS
    others = list(itertools.chain.from_iterable(block[1:] for block in blocks))
    waves = [[block[0] for block in blocks]]
    waves += [others[start : start + int(wave)] for start in range(0, len(others), int(wave))]

    outputs = {}
    started = time.perf_counter()
    for indices in waves:
        prompts = [openvino.Tensor(np.array([tokens[index]], np.int64)) for index in indices]
        for index, result in zip(indices, pipeline.generate(prompts, [greedy] * len(prompts)), strict=True):
            outputs[index] = list(result.m_generation_ids[0])
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "outputs": [outputs[index] for index in sorted(outputs)]}


if __name__ == "__main__":
    result = export() if sys.argv[1] == "export" else main(*sys.argv[1:])
    measured = result | {"peak_memory_gb": peak_memory_gb(), "version": openvino_genai.__version__}
    print("\n" + json.dumps(measured))
