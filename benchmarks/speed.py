"""`make bench`: selfinstruct against its peers. Each part rewrites its own share of results/speed.json."""

import json
import operator
import pickle
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Figures, in_own_process, measure_parts
from benchmarks.workload import BLOCKS_MODEL, blocks

# A round for each runs both engines once, so that a machine's slow spell does not fall on one alone.
VLLM_BLOCK_SIZES = (128, 32, 32)  # its default on a CPU, and its least; only whole blocks of a prefix are cached
OPENVINO_WAVES = (30, 88)  # requests that it is given at once
LEAST_AGREEMENT = 0.7  # of its answers with ours. Two sound 8-bit engines agree on about 0.8 of them
LM_EVAL_BATCH_SIZES = (16,)  # 8 and 32 are a little slower


def _against(peer: str, rounds: list[tuple[object, ...]]) -> Figures:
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
    }


def against_vllm() -> Figures:
    record = _against("vllm", [(size,) for size in VLLM_BLOCK_SIZES])
    record["rounds"]["vllm block size"] = VLLM_BLOCK_SIZES
    tokens = record["tokens"]
    floor = in_own_process("benchmarks.engines", "floor", tokens["computed"], tokens["generated"], tokens["prefix"], 96)
    record["seconds"]["floor"] = round(floor["seconds"], 2)
    record["floor"] = {key: round(floor[key], 2) for key in ("tflop", "gflop_per_second")}
    return record


def against_lm_eval() -> Figures:
    record = _against("lm-eval", [(size,) for size in LM_EVAL_BATCH_SIZES])
    record["rounds"]["lm-eval batch size"] = LM_EVAL_BATCH_SIZES
    return {"lm-eval": record}


def against_openvino() -> Figures:
    """The workload "blocks", against OpenVINO's best round among those whose answers are sound."""
    from benchmarks.blocks import backend_of, our_model
    from benchmarks.faithfulness import answers
    from selfinstruct.models.backend import by_prefix

    requests = blocks()
    backend = backend_of(our_model("int8"))
    tokens = list(backend.encode([request.prompt for request in requests]))
    ours, theirs = [], []
    in_own_process("benchmarks.openvino_peer", "export", environment=".venv-openvino")
    with tempfile.TemporaryDirectory() as folder:
        path, ids = Path(folder, "requests.pickle"), Path(folder, "tokens.json")
        path.write_bytes(pickle.dumps((requests, tokens)))
        ids.write_text(json.dumps([tokens, by_prefix(requests)]))
        for wave in OPENVINO_WAVES:
            ours.append(in_own_process("benchmarks.blocks", "int8", path))
            theirs.append(in_own_process("benchmarks.openvino_peer", ids, wave, environment=".venv-openvino"))
            print(round(ours[-1]["seconds"], 1), round(theirs[-1]["seconds"], 1), file=sys.stderr)
        busy = in_own_process("benchmarks.blocks", "int8 beside a busy process", path)
    for run in theirs:
        texts = [backend.detokenizer.text(output) for output in run["outputs"]]
        run["same_answer"] = statistics.fmean(map(operator.eq, answers(texts), answers(ours[0]["texts"])))
    peer = min((run for run in theirs if run["same_answer"] >= LEAST_AGREEMENT), key=lambda run: run["seconds"])
    seconds = statistics.median(run["seconds"] for run in ours)
    floor = _floor_of(ours[0]["tokens"], len(requests))
    times = {"int8": seconds, "openvino": peer["seconds"], "busy": busy["seconds"], "floor": floor["seconds"]}
    rounds = {"int8": ours, "openvino": theirs}
    figures = {
        "seconds": {name: round(each, 1) for name, each in times.items()},
        "speedup": round(peer["seconds"] / seconds, 1),
        "rounds": {name: [round(run["seconds"], 1) for run in runs] for name, runs in rounds.items()},
        "openvino_waves": OPENVINO_WAVES,
        "same_answer": [round(run["same_answer"], 2) for run in theirs],
        "generated": {"int8": ours[0]["tokens"]["generated"], "openvino": sum(map(len, peer["outputs"]))},
        "peak_memory_gb": {"int8": ours[0]["peak_memory_gb"], "openvino": peer["peak_memory_gb"]},
        "billions_a_second": floor["billions_a_second"],
        "version": peer["version"],
    }
    return {"openvino": figures}


def _floor_of(counts: Figures, requests: int) -> Figures:
    read = counts["computed"] + counts["generated"] - requests
    return in_own_process("benchmarks.blocks", "floor", read, counts["generated"])


def in_blocks() -> Figures:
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
    floor = _floor_of(counts, len(requests))
    others = [engine for engine in runs if engine != "float32"]
    compared = {engine: against_float32(runs[engine]["texts"], runs["float32"]["texts"], requests) for engine in others}
    figures = {
        "seconds": {engine: round(run["seconds"], 1) for engine, run in (runs | {"floor": floor}).items()},
        "billions_a_second": floor["billions_a_second"],
        "seconds_to_load": in_own_process("benchmarks.blocks", "load"),
        "peak_memory_gb": {engine: run["peak_memory_gb"] for engine, run in runs.items()},
        "same_answer": {engine: own.pop("same_answer") for engine, own in compared.items()},
        "accuracy": compared,
        "tokens": {key: counts[key] for key in ("sent", "computed", "generated")},
        "llama_cpp": {"llama-cpp-python": llama_cpp.VERSION, "settings": " ".join(map(str, llama_cpp.SETTINGS))},
    }
    return {"int8": figures}


def divergences() -> Figures:
    from benchmarks.faithfulness import LARGER_MODEL, divergence

    return {"kl": {name: divergence(name) for name in (BLOCKS_MODEL, LARGER_MODEL)}}


def long_responses() -> Figures:
    return {"gsm8k": in_own_process("benchmarks.blocks", "gsm8k")}


PARTS = {
    "openvino": against_openvino,
    "vllm": against_vllm,
    "lm-eval": against_lm_eval,
    "blocks": in_blocks,
    "kl": divergences,
    "gsm8k": long_responses,
}

if __name__ == "__main__":
    measure_parts("speed", PARTS, __doc__)
