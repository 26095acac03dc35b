"""What `make test-gpu` runs. Every model is made here at random, so nothing is downloaded.

The tests of CUDA itself skip without it. The others take the best device that there is, so a CPU keeps them working.
"""

import time

import pytest
import torch
import transformers

import selfinstruct
from selfinstruct import Request
from selfinstruct.core.types import Prefix, Prompt, Sampling
from selfinstruct.models.local.hardware import choose_device, usable_gpus
from tests.support import backend, pairs, write_csv
from tests.tiny_models import DEMOS, GROUPED, SHAPE, own_tokenizer, random_model, requests, texts

needs_cuda = pytest.mark.skipif(not usable_gpus(), reason="needs a CUDA GPU")
LARGE = {
    "hidden_size": 2048,
    "intermediate_size": 5504,
    "num_hidden_layers": 4,
    "num_attention_heads": 32,
    "max_position_embeddings": 8192,
}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("large"), "llama", LARGE, own_tokenizer())


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    shape = GROUPED | {"head_dim": 64, "max_position_embeddings": 2048}  # vLLM has no kernel for smaller heads
    return random_model(tmp_path_factory.mktemp("small"), "llama", shape, own_tokenizer())


def cell(shots, items, title="", **sampling):
    prefix = Prefix(False, text=title + DEMOS * shots)
    return [Request(Prompt(prefix, f"Premise: {number} cats."), Sampling(16, **sampling)) for number in range(items)]


def blocks(count, **sampling):
    """Blocks of 12 items, each with a prefix of its own."""
    return [request for block in range(count) for request in cell(12, 12, f"Block {block}.\n", **sampling)]


def seconds_for(engine, asked):
    texts(engine, asked[:8])  # loads, and warms the kernels up
    started = time.perf_counter()
    texts(engine, asked)
    return time.perf_counter() - started


@needs_cuda
def test_the_text_equals_ordinary_batching_s_and_the_cpu_s(small):
    engine = backend(small, device="cuda", dtype="float32")
    actual = texts(engine, requests())
    assert engine.notes == []
    assert actual == texts(backend(small, device="cuda", dtype="float32", share_prefixes=False), requests())
    assert actual == texts(backend(small, device="cpu", dtype="float32"), requests())


@needs_cuda
def test_a_long_prompt_builds_no_whole_matrix_of_scores(large):
    engine = backend(large, device="cuda")
    engine.load()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ((_, done),) = engine.generate(cell(shots=160, items=1))
    assert engine.notes == []
    assert done.prompt_tokens > 3500
    assert torch.cuda.max_memory_allocated() - before < 4 * 32 * done.prompt_tokens**2


@needs_cuda
def test_sharing_a_prefix_is_faster_than_ordinary_batching(large):
    seconds = {}
    for shared in (True, False):
        engine = backend(large, device="cuda", share_prefixes=shared)
        seconds[shared] = seconds_for(engine, cell(shots=60, items=512))
        engine.close()
    print(f"{torch.cuda.get_device_name()}: {seconds[True]:.1f} s shared, {seconds[False]:.1f} s ordinary")
    assert seconds[True] < seconds[False]


def test_blocks_and_sampling_are_timed(request):
    """On a CPU it times a few blocks on the small model, only so that this test keeps working."""
    model, count = ("large", 43) if usable_gpus() else ("small", 2)
    engine = backend(request.getfixturevalue(model))
    sampling = {"temperature": 0.8, "seed": 1}
    workloads = {
        "one prefix": cell(shots=12, items=12 * count),
        "blocks": blocks(count),
        "blocks, sampled": blocks(count, **sampling),
        "blocks, sampled with top_p": blocks(count, top_p=0.9, **sampling),
    }
    for name, asked in workloads.items():
        print(f"{engine.device}, {len(asked)} requests, {name}: {seconds_for(engine, asked):.2f} s")
    assert engine.notes == []  # so it was the packed engine that was timed
    engine.close()


@needs_cuda
def test_seeded_sampling_gives_the_cpu_s_text_at_any_batch_size(small):
    asked = requests(temperature=0.8, top_p=0.9, seed=5)
    expected = texts(backend(small, device="cpu", dtype="float32"), asked)
    for batch_size in (None, 2):
        assert texts(backend(small, device="cuda", dtype="float32", batch_size=batch_size), asked) == expected


@needs_cuda
def test_attention_takes_a_fused_kernel_in_the_model_s_own_type(large):
    engine = backend(large, device="cuda")
    engine.load()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        texts(engine, blocks(2))
    operations = {event.name for event in profile.events()}
    assert (engine.dtype != "float32", engine.notes) == (True, [])
    assert "aten::_scaled_dot_product_efficient_attention" in operations
    assert "aten::_scaled_dot_product_attention_math" not in operations


def test_compression_is_trained_and_served(experiment, small):
    for method in ("compact", "gist", "soft"):
        experiment["conditions"][method] = {"rationale": "dataset", "compress": {"method": method, "tokens": 4}}
    schedule = {"steps": 4, "lessons": 2}
    experiment["training"] = {"gist": schedule, "soft": schedule}
    experiment |= {"target": f"transformers:{small}", "generation": {"max_tokens": 4}}
    assert list(selfinstruct.gist_train(experiment).summary.new) == [True, True]
    run = selfinstruct.run(experiment, limit=4)
    assert run.complete
    responses = run.responses.groupby("condition").response.apply(list)
    assert responses["gist"] != responses["dataset"] != responses["soft"]


def test_a_judge_is_trained_and_scores_a_run(experiment, small):
    tokenizer = own_tokenizer()
    tokenizer.save_pretrained("encoder")
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), **SHAPE)).save_pretrained("encoder")
    ratings = [
        row | {"rationale": text, "accepted": verdict}
        for row in pairs(36, "rated")
        for text, verdict in (("the scene shows the claim", "yes"), ("zebra qx", "no"))
    ]
    options = {"encoder": "encoder", "reader": small, "epochs": 1, "ratings": write_csv("ratings.csv", ratings)}
    assert selfinstruct.judge_train(experiment, **options).summary["auc.quality"][0] > 0.9
    selfinstruct.run(experiment, limit=3)
    assert selfinstruct.judge_score("trial").summary.quality.between(0, 1).all()


@pytest.mark.vllm
def test_vllm_gives_the_text_of_transformers(small, monkeypatch, caplog):
    pytest.importorskip("vllm")
    caplog.set_level("DEBUG", "selfinstruct")
    monkeypatch.setattr("selfinstruct.models.local.vllm._SECONDS_BETWEEN_NOTICES", 1)
    on_cuda = choose_device(None) == "cuda"
    settings = {"gpu_memory_utilization": 0.5} if on_cuda else {"enforce_eager": True}
    engine = backend(small, "vllm", dtype="float32", **settings)
    try:
        engine.load()
        said = caplog.text
        actual = texts(engine, requests())
    finally:
        engine.close()
    assert actual == texts(backend(small, dtype="float32"), requests())
    assert "vLLM is still starting" in said
    assert "enable_prefix_caching" in said  # from its own log
