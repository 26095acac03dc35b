"""One engine on the workload "blocks", with loading timed apart, and the other measurements of 8 bits."""

import importlib
import json
import pickle
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import selfinstruct
from benchmarks import llama_cpp
from benchmarks.engines import timed
from benchmarks.harness import peak_memory_gb
from benchmarks.workload import BLOCKS_MODEL, MAX_TOKENS
from selfinstruct.core.files import cache_folder
from selfinstruct.experiment.model import Model
from selfinstruct.models import make_backend
from selfinstruct.models.backend import Permissions, by_prefix

OURS = {"float32": {"dtype": "float32"}, "int8": {"quantization": "int8"}}
GSM8K_ITEMS = 24


def our_model(engine: str, name: str = BLOCKS_MODEL, **settings: Any) -> Model:
    return Model(backend="transformers", model=name, device="cpu", **OURS[engine] | settings)


def backend_of(model: Model) -> Any:
    return make_backend(model, Permissions(), cache_folder(None))


def gguf_file() -> Path:
    (weights,) = backend_of(our_model("float32")).checkpoint.weight_files()
    return llama_cpp.converted(weights.parent)


def with_llama_cpp(requests: list[Any], tokens: list[list[int]]) -> dict[str, Any]:
    """Each block has a slot of its own and goes in sorted order, so that the slot's cache serves the most."""
    texts = [""] * len(requests)
    with llama_cpp.serving(gguf_file()) as server, ThreadPoolExecutor(len(requests)) as clients:

        def answer(slot: int, block: list[int]) -> None:
            for index in block:
                texts[index] = server.complete(tokens[index], slot, n_predict=MAX_TOKENS)["content"]

        started = time.perf_counter()
        list(clients.map(answer, range(len(requests)), by_prefix(requests)))
        seconds = time.perf_counter() - started
        memory = server.process.memory_info().rss / 2**30
    return {"seconds": seconds, "texts": texts, "peak_memory_gb": round(memory, 2)}


def floor(read: str, scored: str) -> dict[str, Any]:
    """The matrix products alone, at the 8-bit kernel's best rate: the best of 100, for one layer and 256 tokens."""
    import torch

    from selfinstruct.models.local.int8.kernels import choose_kernel
    from selfinstruct.models.local.int8.quantize import quantize_inputs, quantize_weights

    checkpoint = backend_of(our_model("int8")).checkpoint
    width, inner, vocabulary = (checkpoint.config[key] for key in ("hidden_size", "intermediate_size", "vocab_size"))
    layers = checkpoint.config["num_hidden_layers"] * width * (4 * width + 3 * inner)
    needed = 2 * (int(read) * layers + int(scored) * width * vocabulary)
    product = choose_kernel()(*quantize_weights(torch.randn(inner, width)))
    inputs = quantize_inputs(torch.randn(256, width))
    rate = 2 * 256 * width * inner / min(timeit.repeat(lambda: product(*inputs), number=1, repeat=100))
    return {"seconds": needed / rate, "billions_a_second": round(rate / 1e9)}


def load() -> dict[str, Any]:
    """Seconds to import torch and transformers, and then to read, quantise and check the model."""
    started = time.perf_counter()
    importlib.import_module("selfinstruct.models.local.int8.model")
    imported = time.perf_counter()
    backend_of(our_model("int8")).load()
    return {"imports": round(imported - started, 1), "model": round(time.perf_counter() - imported, 1)}


def gsm8k() -> dict[str, Any]:
    """A whole run with default settings. Short prompts and long responses are the worst case for memory."""
    experiment = {
        "data": {"source": "gsm8k", "limit": GSM8K_ITEMS},
        "target": our_model("int8").model_dump(exclude_unset=True),
        "conditions": {"asked": {"examples": 0, "answer": "last"}},
    }
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as empty:
        responses = selfinstruct.run(experiment, out=Path(empty, "run"), cache_dir=empty).responses
    return {
        "items": len(responses),
        "generated": int(responses.completion_tokens.sum()),
        "seconds": round(time.perf_counter() - started),
        "peak_memory_gb": peak_memory_gb(),
    }


def main(engine: str, *arguments: str) -> dict[str, Any]:
    others = {"floor": floor, "load": load, "gsm8k": gsm8k}
    if engine in others:
        return others[engine](*arguments)
    requests, tokens = pickle.loads(Path(*arguments).read_bytes())
    if engine == "llama.cpp":
        return with_llama_cpp(requests, tokens)
    if engine == "int8 beside a busy process":
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                return timed(our_model("int8"), requests)
            finally:
                busy.kill()
    return timed(our_model(engine), requests) | {"peak_memory_gb": peak_memory_gb()}


if __name__ == "__main__":
    print("\n" + json.dumps(main(*sys.argv[1:])))
