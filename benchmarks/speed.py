"""`make bench`: selfinstruct against its peers. Each part rewrites its own share of results/speed.json."""

import argparse
import json
import pickle
import platform
import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, in_own_process, start
from benchmarks.workload import BLOCKS_MODEL, blocks

RECORD = ROOT / "results" / "speed.json"
# A round for each runs both engines once, so that a machine's slow spell does not fall on one alone.
VLLM_BLOCK_SIZES = (128, 32, 32)  # its default on a CPU, and its least; only whole blocks of a prefix are cached
LM_EVAL_BATCH_SIZES = (16,)  # 8 and 32 are a little slower

Record = dict[str, Any]


def machine() -> Record:
    """The hardware, with the instructions that decide the speed of 8 bits."""
    from selfinstruct.runs.describing import hardware

    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    named = re.search(r"model name\s*: (.*)", text)
    instructions = [name for name in ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8") if name in text.split()]
    return hardware().model_dump() | {
        "processor": named[1] if named else platform.processor(),
        "instructions": instructions,
    }


def _against(peer: str, rounds: list[tuple[object, ...]]) -> Record:
    """The workload "cell", against a peer's best round. It takes these further arguments in each."""
    runs = {"selfinstruct": [], peer: []}
    with tempfile.TemporaryDirectory() as folder:
        prompts = Path(folder) / "prompts.json"
        for arguments in rounds:
            runs["selfinstruct"].append(in_own_process("benchmarks.engines", "selfinstruct"))
            prompts.write_text(json.dumps(runs["selfinstruct"][0]["prompts"]))
            runs[peer].append(
                in_own_process("benchmarks.engines", peer, prompts, *arguments, environment=f".venv-{peer}")
            )
            print({name: round(done[-1]["seconds"], 1) for name, done in runs.items()}, file=sys.stderr)
    ours = runs["selfinstruct"][0]
    times = {name: [round(run["seconds"], 2) for run in done] for name, done in runs.items()}
    seconds = {"selfinstruct": statistics.median(times["selfinstruct"]), peer: min(times[peer])}
    texts = zip(*(run["texts"] for done in runs.values() for run in done), strict=True)
    return {
        "seconds": seconds,
        "speedup": {peer: round(seconds[peer] / seconds["selfinstruct"], 1)},
        "identical": sum(len(set(versions)) == 1 for versions in texts) / len(ours["texts"]),
        "peak_memory_gb": {name: runs[name][times[name].index(seconds[name])]["peak_memory_gb"] for name in runs},
        "rounds": times,
        "tokens": ours["tokens"],
        "versions": {name: done[0]["version"] for name, done in runs.items()},
        "hardware": machine(),
    }


def against_vllm(record: Record) -> None:
    record |= _against("vllm", [(size,) for size in VLLM_BLOCK_SIZES])
    record["rounds"]["vllm block size"] = VLLM_BLOCK_SIZES
    tokens = record["tokens"]
    floor = in_own_process("benchmarks.engines", "floor", tokens["computed"], tokens["generated"], tokens["prefix"], 96)
    record["seconds"]["floor"] = round(floor["seconds"], 2)
    record["floor"] = {key: round(floor[key], 2) for key in ("tflop", "gflop_per_second")}


def against_lm_eval(record: Record) -> None:
    record["lm-eval"] = _against("lm-eval", [(size,) for size in LM_EVAL_BATCH_SIZES])
    record["lm-eval"]["rounds"]["lm-eval batch size"] = LM_EVAL_BATCH_SIZES


def in_blocks(record: Record) -> None:
    from benchmarks import llama_cpp
    from benchmarks.blocks import backend_of, gguf_file, our_model
    from benchmarks.faithfulness import against_float32

    requests = blocks()
    tokens = list(backend_of(our_model("float32")).encode([request.prompt for request in requests]))
    gguf_file()
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "requests.pickle"
        path.write_bytes(pickle.dumps((requests, tokens)))
        for engine in ("float32", "int8", "llama.cpp"):
            runs[engine] = in_own_process("benchmarks.blocks", engine, path)
            print(engine, round(runs[engine]["seconds"], 1), file=sys.stderr)
    counts = runs["int8"]["tokens"]
    read = counts["computed"] + counts["generated"] - len(requests)
    floor = in_own_process("benchmarks.blocks", "floor", read, counts["generated"])
    others = [engine for engine in runs if engine != "float32"]
    compared = {engine: against_float32(runs[engine]["texts"], runs["float32"]["texts"], requests) for engine in others}
    record.setdefault("int8", {}).update(
        seconds={engine: round(run["seconds"], 1) for engine, run in (runs | {"floor": floor}).items()},
        billions_a_second=floor["billions_a_second"],
        seconds_to_load=in_own_process("benchmarks.blocks", "load"),
        peak_memory_gb={engine: run["peak_memory_gb"] for engine, run in runs.items()},
        same_answer={engine: figures.pop("same_answer") for engine, figures in compared.items()},
        accuracy=compared,
        tokens={key: counts[key] for key in ("sent", "computed", "generated")},
        llama_cpp={"llama-cpp-python": llama_cpp.VERSION, "settings": " ".join(map(str, llama_cpp.SETTINGS))},
        hardware=machine(),
    )


def divergences(record: Record) -> None:
    from benchmarks.faithfulness import LARGER_MODEL, divergence

    record.setdefault("int8", {})["kl"] = {name: divergence(name) for name in (BLOCKS_MODEL, LARGER_MODEL)}


def long_responses(record: Record) -> None:
    record.setdefault("int8", {})["gsm8k"] = in_own_process("benchmarks.blocks", "gsm8k")


PARTS = {
    "vllm": against_vllm,
    "lm-eval": against_lm_eval,
    "blocks": in_blocks,
    "kl": divergences,
    "gsm8k": long_responses,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="measure just these again")
    for part in start(parser).only:
        measured: Record = {}
        PARTS[part](measured)
        record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
        int8 = record.get("int8", {}) | measured.get("int8", {})
        RECORD.write_text(json.dumps(record | measured | {"int8": int8}, indent=2) + "\n")
    print(RECORD.read_text())


if __name__ == "__main__":
    main()
