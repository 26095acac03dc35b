"""The benchmark's cell, and what all the benchmarks share."""

import json
import os
import platform
import re
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REFERENCE_MODEL = "transformers:HuggingFaceTB/SmolLM2-1.7B-Instruct"
MAX_TOKENS = 96
# This seed and instruction give the 2-shot cell a prefix of 481 tokens.
SEED = 3
INSTRUCTION = (
    "You will be given two sentences that describe a scene, a premise and a hypothesis. Decide how the hypothesis "
    "relates to the premise. It is entailment if the premise shows that the hypothesis is true, contradiction if the "
    "premise shows that it is false, and neutral if it could be either. Use only what the premise says, "
    "and nothing else besides."
)


def experiment(items: int = 96, shots: int = 2) -> dict[str, Any]:
    return {
        "data": {"demos": "esnli:train", "test": "esnli:test", "limit": items},
        "target": {"backend": "transformers", "model": MODEL, "dtype": "float32", "format": "plain", "device": "cpu"},
        "generation": {"max_tokens": MAX_TOKENS, "stop": ["\n"]},
        "seeds": [SEED],
        "conditions": {"cell": {"shots": shots, "rationale": "dataset", "instruction": INSTRUCTION}},
    }


def peak_memory_gb() -> float:
    """This process's peak, plus that of its largest child that has ended."""
    unit = 2**30 if sys.platform == "darwin" else 2**20
    peaks = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return round(sum(peaks) / unit, 2)


def in_own_process(module: str, *arguments: object, environment: str = ".venv") -> Any:
    """Run a measurement alone, so that its peak memory is its own. Its last line of output is its result."""
    command = [ROOT / environment / "bin" / "python", "-m", module, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr[-4000:])
    return json.loads([line for line in done.stdout.splitlines() if line.startswith("{")][-1])


def save(name: str, figures: dict[str, Any]) -> None:
    from selfinstruct.running.record import hardware

    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    machine = hardware() | {"processor": named[1] if named else platform.processor()}
    text = json.dumps(figures | {"hardware": machine}, indent=2)
    (ROOT / "results" / f"{name}.json").write_text(text + "\n")
    print(text)


def use_data_dir(arguments: list[str]) -> None:
    if "--data-dir" in arguments:
        os.environ["SELFINSTRUCT_DATA_DIR"] = str(Path(arguments[arguments.index("--data-dir") + 1]).resolve())
