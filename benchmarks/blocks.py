"""One engine on the workload "blocks". Loading the model is not timed."""

import json
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import llama_cpp
from benchmarks.engines import timed
from benchmarks.harness import peak_memory_gb
from benchmarks.workload import BLOCKS_MODEL, MAX_TOKENS
from selfinstruct.core.files import cache_folder
from selfinstruct.experiment.model import Model
from selfinstruct.models import make_backend
from selfinstruct.models.backend import Permissions, by_prefix

OURS = {"float32": {"dtype": "float32"}, "int8": {"quantization": "int8"}}
LLAMA_CPP = {"llama.cpp": "Q8_0", "llama.cpp 4-bit": "Q4_0"}


def our_model(engine: str, name: str = BLOCKS_MODEL, **settings: Any) -> Model:
    return Model(backend="transformers", model=name, device="cpu", **OURS[engine] | settings)


def backend_of(model: Model) -> Any:
    return make_backend(model, Permissions(), cache_folder(None))


def gguf_file(engine: str) -> Path:
    (weights,) = backend_of(our_model("float32")).checkpoint.weight_files()
    return llama_cpp.converted(weights.parent, LLAMA_CPP[engine])


def with_llama_cpp(engine: str, requests: list[Any], tokens: list[list[int]]) -> dict[str, Any]:
    """Each block has a slot of its own and goes in sorted order, so that the slot's cache serves the most."""
    texts = [""] * len(requests)
    with llama_cpp.serving(gguf_file(engine)) as server, ThreadPoolExecutor(len(requests)) as clients:

        def answer(slot: int, block: list[int]) -> None:
            for index in block:
                texts[index] = server.complete(tokens[index], slot, n_predict=MAX_TOKENS)["content"]

        started = time.perf_counter()
        list(clients.map(answer, range(len(requests)), by_prefix(requests)))
        seconds = time.perf_counter() - started
        memory = server.process.memory_info().rss / 2**30
    return {"seconds": seconds, "texts": texts, "peak_memory_gb": round(memory, 2)}


def main(engine: str, path: str) -> dict[str, Any]:
    requests, tokens = pickle.loads(Path(path).read_bytes())
    if engine in LLAMA_CPP:
        return with_llama_cpp(engine, requests, tokens)
    return timed(our_model(engine), requests) | {"peak_memory_gb": peak_memory_gb()}


if __name__ == "__main__":
    print("\n" + json.dumps(main(*sys.argv[1:])))
