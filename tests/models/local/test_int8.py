"""`quantization: int8`: close to float32, the same in any batch and on any processor."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from selfinstruct import InputError, Request
from selfinstruct.core.types import Prefix, Prompt, Sampling
from selfinstruct.models.cache import request_keys
from selfinstruct.models.local import packed, threads
from selfinstruct.models.local.attention import KVCache, Span
from selfinstruct.models.local.cpu_attention import CpuAttention, HalfCacheAttention
from selfinstruct.models.local.int8 import kernels, quantize
from selfinstruct.models.local.int8.activation import BatchInvariantActivation
from selfinstruct.models.local.int8.model import InputQuantizer, Int8Linear
from selfinstruct.models.local.int8.norm import fused
from selfinstruct.models.local.int8.quantize import quantize_inputs, quantize_weights
from tests.support import SMALL_MODEL, backend
from tests.tiny_models import GROUPED, PROMPTS, random_model, requests, texts

ON_X86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
KERNELS = list(dict.fromkeys(kernels.fast_kernels() + [kernels.avx2] * ON_X86))
WIDE = GROUPED | {"hidden_size": 128, "intermediate_size": 328, "head_dim": 32, "initializer_range": 0.1}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("qwen2"), "qwen2", WIDE)


def in_8_bits(model, **settings):
    return backend(model, quantization="int8", device="cpu", **settings)


def logits_by_place(engine, asked, monkeypatch):
    seen = {}

    def recorded(logits, places, sample=packed.sample):
        seen.update({(asked[job.index], position): row for row, (job, position) in zip(logits, places, strict=True)})
        return sample(logits, places)

    with monkeypatch.context() as patch:
        patch.setattr(packed, "sample", recorded)
        lengths = {asked[index]: done.completion_tokens for index, done in engine.generate(asked)}
    return {(request, position): row for (request, position), row in seen.items() if position < lengths[request]}


def test_a_real_model_stays_close_to_float32():
    exact, rounded = backend(SMALL_MODEL, dtype="float32", device="cpu"), in_8_bits(SMALL_MODEL)
    tokens = torch.tensor(list(exact.encode(PROMPTS[3:4])))
    with torch.inference_mode():
        expected, actual = (each.load()(input_ids=tokens).logits[0].log_softmax(-1) for each in (exact, rounded))
    assert 0 < (expected.exp() * (expected - actual)).sum(-1).mean() < 0.02
    assert rounded.bytes_per_token * 2 == exact.bytes_per_token
    assert sum(parameter.numel() for parameter in rounded.load().parameters()) < 100_000  # only the norms


@pytest.mark.parametrize("kind", ["qwen2", "gemma"])  # biases and SiLU; scaled embeddings and GELU
def test_no_bit_of_the_logits_depends_on_the_batch(kind, tmp_path, monkeypatch):
    folder = random_model(tmp_path / kind, kind, WIDE)
    asked = requests(max_tokens=4)
    together = logits_by_place(in_8_bits(folder), asked, monkeypatch)
    for batch_size, some in ((1, asked[3:]), (3, asked[::2])):
        apart = logits_by_place(in_8_bits(folder, batch_size=batch_size), some, monkeypatch)
        assert len(apart) > 20
        assert all(torch.equal(row, together[place]) for place, row in apart.items())


def test_long_responses_keep_to_the_soft_limit_of_memory_and_stay_the_same(tiny, monkeypatch):
    asked = [Request(Prompt(Prefix(False), f"Item {number}"), Sampling(max_tokens=120)) for number in range(10)]
    engine = in_8_bits(tiny)
    expected = texts(engine, asked)
    in_use = []

    def recorded(model, kv_cache, spans, *others, run_step=packed.run_step):
        in_use.append(len(np.unique(np.concatenate([span.slots for span in spans]))))
        return run_step(model, kv_cache, spans, *others)

    monkeypatch.setattr(packed, "run_step", recorded)
    monkeypatch.setattr("selfinstruct.models.local.hardware._INT8_CACHE_BYTES", 500 * engine.bytes_per_token)
    assert texts(engine, asked) == expected
    assert 400 < max(in_use) <= 510


@pytest.mark.parametrize("attention", [CpuAttention, HalfCacheAttention])
@pytest.mark.parametrize(("heads", "key_heads", "width"), [(4, 4, 32), (4, 2, 32), (6, 2, 10)])
def test_its_attention_is_torchs_on_rows_that_share_scattered_slots(attention, heads, key_heads, width):
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, count, 9, width).half().float() for count in (heads, key_heads, key_heads))
    first, second = np.array([7, 2, 9, 0, 4, 5]), np.array([7, 2, 9, 1, 8, 3])
    outputs = attention([Span(first, 6, 0), Span(second, 3, 3)], KVCache(10), "cpu").attend(0, query, key, value, 0.3)
    for tokens in ([0, 1, 2, 3, 4, 5], [0, 1, 2, 6, 7, 8]):
        own = (tensor[:, :, tokens] for tensor in (query, key, value))
        expected = torch.nn.functional.scaled_dot_product_attention(*own, is_causal=True, scale=0.3, enable_gqa=True)
        assert torch.allclose(outputs[:, tokens], expected.transpose(1, 2), atol=1e-5)


@pytest.mark.parametrize("key_heads", [4, 2])
def test_no_bit_of_its_attention_depends_on_how_many_tokens_go_together(key_heads):
    torch.manual_seed(0)
    states = [torch.randn(1, count, 60, 32) for count in (4, key_heads, key_heads)]

    def in_steps_of(size):
        kv_cache = KVCache(60)
        outputs = []
        for start in range(0, 60, size):
            attention = HalfCacheAttention([Span(np.arange(start + size), size, 0)], kv_cache, "cpu")
            outputs.append(attention.attend(0, *(each[:, :, start : start + size] for each in states), 0.3))
        return torch.cat(outputs, dim=1)

    for size in (1, 2, 3, 5):
        assert torch.equal(in_steps_of(size), in_steps_of(60))


def test_only_a_plain_rms_norm_is_fused():
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    class ShiftedRMSNorm(LlamaRMSNorm):
        def forward(self, inputs):
            return super().forward(inputs) + 1

    norm, inputs = LlamaRMSNorm(48, eps=0.1), torch.randn(2, 5, 48)
    torch.nn.init.normal_(norm.weight)
    assert torch.allclose(fused(norm)(inputs), norm(inputs), atol=1e-5)
    assert fused(ShiftedRMSNorm(48)) is None


def test_an_outlying_channel_does_not_drown_the_others():
    torch.manual_seed(0)
    weights, inputs = torch.randn(64, 2048), torch.randn(9, 2048)
    weights[:, 7] = 0
    inputs[:, 7] = 40
    inputs[0] = 0
    layer = Int8Linear(weights, None, kernels.choose_kernel(), InputQuantizer())
    expected = inputs @ weights.T
    assert (layer(inputs) - expected).norm() < 0.025 * expected.norm()
    layer.keep_outliers(torch.tensor([7]), weights)
    assert (layer(inputs * torch.where(torch.arange(2048) == 7, 100, 1)) - expected).norm() < 0.02 * expected.norm()


def test_neighbouring_weights_never_overflow_16_bits():
    integers, _ = quantize_weights(torch.randn(300, 1024, generator=torch.Generator().manual_seed(0)))
    pairs = integers.int().view(300, -1, 2)
    assert pairs.clamp(min=0).sum(-1).max() * 255 < 2**15
    assert pairs.clamp(max=0).sum(-1).min() * 255 >= -(2**15)
    assert integers.abs().max() > 64  # more than 7 bits would hold


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda each: each.__name__)
@pytest.mark.parametrize("width", [7, 33, 328, 2048])
def test_each_kernel_is_exact_on_inputs_that_match_the_weights(kernel, width):
    """Those give the largest sums. A lone channel is spread evenly by the rotation, which is the worst case."""
    torch.manual_seed(0)
    rows = torch.cat((torch.randn(14, width), torch.ones(1, width), torch.eye(width)[:6]))
    weights, scales = quantize_weights(rows)
    inputs = quantize_inputs(torch.cat((rows, -rows, rows[:1])))
    expected = kernels.portable(weights, scales)(*inputs)
    assert torch.equal(kernel(weights, scales)(*inputs), expected)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda each: each.__name__)
def test_each_kernel_is_exact_whatever_rows_are_left_after_its_whole_tiles(kernel):
    torch.manual_seed(0)
    quantized = quantize_weights(torch.randn(40, 96))
    exact = kernels.portable(*(each.clone() for each in quantized))
    product = kernel(*quantized)
    for rows in range(1, 18):
        inputs = quantize_inputs(torch.randn(rows, 96))
        assert torch.equal(product(*inputs), exact(*inputs)), rows


@pytest.mark.skipif(not ON_X86, reason="needs x86")
def test_onednn_without_vnni_is_exact_on_our_weights_and_not_on_full_ones():
    script = (
        "import torch\n"
        "from selfinstruct.models.local.int8.kernels import is_exact, onednn\n"
        "full = torch.full((96, 256), 127.0)\n"
        "product = onednn(full.to(torch.int8), torch.ones(96))((full + 128).to(torch.uint8), torch.ones(96, 1))\n"
        "print(is_exact(onednn), torch.equal(product, full @ full.T))\n"
    )
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    root = Path(quantize.__file__).parents[4]
    ended = subprocess.run([sys.executable, "-c", script], env=capped, cwd=root, capture_output=True, text=True)
    assert ended.stdout.split() == ["True", "False"], ended.stderr


def test_its_silu_is_torchs():
    inputs = torch.linspace(-100, 100, 64 * 500).view(1, -1, 64)
    outputs = BatchInvariantActivation(torch.nn.SiLU())(inputs)
    assert torch.allclose(outputs, torch.nn.functional.silu(inputs), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("cores", "busy", "spare"), [(2, 0.1, 2), (2, 0.7, 1), (8, 3, 5), (2, 2, 1)])
def test_it_leaves_alone_the_cores_that_other_programs_use(cores, busy, spare, monkeypatch):
    clock = [0]
    monkeypatch.setattr(threads.psutil, "cpu_count", lambda: cores)
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(threads, "_used_by_others", lambda: busy * min(clock[0], 10))
    measured = threads.SpareCores()
    clock[0] = 10
    assert measured.count() == spare
    clock[0] = 11  # the other programs have ended
    assert measured.count() == cores


def test_a_step_takes_only_the_spare_cores_and_no_bit_depends_on_their_number(tiny, monkeypatch):
    engine = in_8_bits(tiny)
    asked = requests(max_tokens=3)
    used = set()
    engine.load().lm_head.register_forward_hook(lambda *_: used.add(torch.get_num_threads()))
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        logits = []
        for spare in (1, 2):
            used.clear()
            monkeypatch.setattr(threads._spare_cores, "count", lambda spare=spare: spare)
            logits.append(logits_by_place(engine, asked, monkeypatch))
            assert (used, torch.get_num_threads()) == ({spare}, 2)
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(row, logits[1][place]) for place, row in logits[0].items())


def test_a_limit_on_threads_is_kept():
    script = (
        "import numba, torch\n"
        "from selfinstruct.models.local.int8.model import Int8Linear, InputQuantizer\n"
        "from selfinstruct.models.local.int8.kernels import choose_kernel\n"
        "Int8Linear(torch.ones(4, 64), None, choose_kernel(), InputQuantizer())\n"
        "print(torch.get_num_threads(), numba.get_num_threads())\n"
    )
    limited = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}
    root = Path(quantize.__file__).parents[4]
    ended = subprocess.run([sys.executable, "-c", script], env=limited, cwd=root, capture_output=True, text=True)
    assert ended.stdout.split() == ["1", "1"], ended.stderr


def test_where_no_kernel_is_exact_a_slower_one_gives_the_same_text_and_says_so(tiny, monkeypatch):
    asked = requests(max_tokens=4)[:6]
    expected = texts(in_8_bits(tiny), asked)

    def clipping(weights, scales):
        return lambda inputs, steps: kernels.portable(weights, scales)(inputs.clamp(max=254), steps)

    def missing(weights, scales):
        raise RuntimeError("no such operator")

    monkeypatch.setattr(kernels, "fast_kernels", lambda: [clipping, missing])
    engine = in_8_bits(tiny)
    assert texts(engine, asked) == expected
    assert "no 8-bit kernel is exact" in engine.notes[0]


def test_it_is_in_the_cache_key_only_where_it_is_set(tiny):
    exact = backend(tiny, dtype="float32")
    assert "quantization" not in exact.identity()
    assert in_8_bits(tiny).identity() == exact.identity() | {"quantization": "int8"}
    assert not set(request_keys(exact, requests())) & set(request_keys(in_8_bits(tiny), requests()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quantization": "int4"}, "`quantization: int8` only"),
        ({"dtype": "bfloat16"}, "Remove `dtype`"),
        ({"share_prefixes": False}, "Remove `share_prefixes`"),
        ({"device": "cuda"}, "vllm backend"),
    ],
)
def test_settings_that_it_cannot_go_with(tiny, settings, message, monkeypatch):
    monkeypatch.setattr("selfinstruct.models.local.hardware.usable_gpus", lambda: [0])
    with pytest.raises(InputError, match=message):
        backend(tiny, **{"quantization": "int8", "device": "cpu"} | settings).identity()


@pytest.mark.parametrize(
    ("kind", "shape", "reason"),
    [
        ("gpt2", {"n_embd": 32, "n_layer": 1, "n_head": 4}, "not torch's linear layers"),
        ("gemma2", GROUPED, "soft-capped"),
        ("mistral", GROUPED | {"sliding_window": 8}, "sliding window"),
        ("mixtral", GROUPED, "cannot run in int8"),
    ],
)
def test_models_that_it_cannot_serve_are_refused(kind, shape, reason, tmp_path):
    with pytest.raises(InputError, match=f"{reason}.*Remove `quantization`"):
        texts(in_8_bits(random_model(tmp_path / kind, kind, shape)), requests())


def test_a_shortage_of_memory_names_it(tiny, monkeypatch, caplog):
    monkeypatch.setattr("selfinstruct.models.local.transformers.free_memory", lambda device: 10**6)
    backend(tiny, device="cpu").load()
    assert "`quantization: int8`" in caplog.text
