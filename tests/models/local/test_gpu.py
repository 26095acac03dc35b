"""The fast path on CUDA, with a randomly initialised model. `make test-gpu` runs these, and they skip without one."""

import time

import pytest
import torch

from selfinstruct import Request
from selfinstruct.core.types import Prefix, Prompt, Sampling
from tests.support import backend
from tests.tiny_models import DEMOS, GROUPED, random_model, requests, texts

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
LARGE = {
    "hidden_size": 2048,
    "intermediate_size": 5504,
    "num_hidden_layers": 4,
    "num_attention_heads": 32,
    "max_position_embeddings": 8192,
}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("large"), "llama", LARGE)


def cell(shots, items):
    prefix = Prefix(False, text=DEMOS * shots)
    return [Request(Prompt(prefix, f"Premise: {number} cats."), Sampling(max_tokens=16)) for number in range(items)]


def test_the_text_equals_ordinary_batching_s_and_the_cpu_s(tmp_path):
    folder = random_model(tmp_path, "llama", GROUPED)
    engine = backend(folder, device="cuda", dtype="float32")
    actual = texts(engine, requests())
    assert engine.notes == []
    assert actual == texts(backend(folder, device="cuda", dtype="float32", share_prefixes=False), requests())
    assert actual == texts(backend(folder, device="cpu", dtype="float32"), requests())


def test_a_long_prompt_builds_no_whole_matrix_of_scores(large):
    engine = backend(large, device="cuda")
    engine.load()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ((_, done),) = engine.generate(cell(shots=140, items=1))
    assert engine.notes == []
    assert done.prompt_tokens > 3500
    assert torch.cuda.max_memory_allocated() - before < 4 * 32 * done.prompt_tokens**2


def test_sharing_a_prefix_is_faster_than_ordinary_batching(large):
    seconds = {}
    for shared in (True, False):
        engine = backend(large, device="cuda", share_prefixes=shared)
        texts(engine, cell(shots=2, items=8))  # loads, and warms the kernels up
        started = time.perf_counter()
        texts(engine, cell(shots=60, items=512))
        seconds[shared] = time.perf_counter() - started
        engine.close()
    print(f"{torch.cuda.get_device_name()}: {seconds[True]:.1f} s shared, {seconds[False]:.1f} s ordinary")
    assert seconds[True] < seconds[False]
