"""The attention and sampling that a GPU takes, run on the CPU: their results, and how often they call the device."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from selfinstruct.core.types import Sampling
from selfinstruct.models.local import attention, tiled
from selfinstruct.models.local.attention import KVCache, Span, attention_replaced, run_step
from selfinstruct.models.local.checkpoint import Checkpoint
from selfinstruct.models.local.jobs import Job
from selfinstruct.models.local.sampling import sample
from selfinstruct.models.local.tiled import TiledAttention
from tests.models.forward_pass import PlainModel, assert_scores, deciding
from tests.support import backend
from tests.tiny_models import GROUPED, own_tokenizer, plain_generate, random_model, requests, texts

# Each of these makes the host wait for the device.
READS = {"tolist", "item", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}
SHAPED_BY_DATA = {"nonzero", "masked_select", "_unique2"}


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = Counter()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.names[operation.overloadpacket.__name__] += 1
        return operation(*arguments, **options or {})


class Waits(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = function.__name__
        by_mask = name in ("__getitem__", "__setitem__") and getattr(arguments[1], "dtype", None) is torch.bool
        self.count += name in READS | SHAPED_BY_DATA or by_mask
        return function(*arguments, **options or {})


def counted(work):
    with Operations() as operations, Waits() as waits:
        work()
    return operations, waits.count


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("llama"), "llama", GROUPED, own_tokenizer())


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr("selfinstruct.models.local.cpu_attention.CpuAttention", TiledAttention)


def step_of(prefixes, rows, prompts=0):
    """Spans of uneven lengths: decoding rows, and then prompts. Returns them with the slots that they take."""
    spans, taken = [], 0
    for number in range(rows + prompts):
        if number * prefixes // (rows + prompts) != (number - 1) * prefixes // (rows + prompts):
            prefix = taken + np.arange(100 + number % 37)
            taken += len(prefix)
        own = taken + np.arange(30 + number % 90)
        taken += len(own)
        spans.append(Span(np.concatenate([prefix, own]), 1 if number < rows else len(own), len(prefix)))
    return spans, taken


def count_step(model, spans, slots):
    tokens = [5] * sum(span.new for span in spans)
    with attention_replaced(model):
        return counted(lambda: run_step(model, KVCache(slots), spans, tokens, [0]))


def places_of(settings):
    return [(Job(row, [], 0, sampling, seed=row), 3) for row, sampling in enumerate(settings)]


@pytest.mark.parametrize("device", ["cuda", "mps", "cpu"])
def test_any_device_but_the_cpu_takes_tiled_attention(tiny, monkeypatch, device):
    pretrained = Checkpoint.pretrained
    monkeypatch.setattr(Checkpoint, "pretrained", lambda self, loader, **_: pretrained(self, loader))
    monkeypatch.setattr("selfinstruct.models.local.transformers.free_memory", lambda device: 2**30)
    engine = backend(tiny, dtype="float32")
    engine.device = device
    assert (attention.attention_of(engine.load()) is TiledAttention) == (device != "cpu")
    assert engine.notes == []


@pytest.mark.parametrize("small_tiles", [False, True])
def test_tiled_attention_gives_the_text_of_plain_generate(tiny, as_on_a_gpu, monkeypatch, small_tiles):
    if small_tiles:
        monkeypatch.setattr(tiled, "_TILE_QUERIES", 7)
        monkeypatch.setattr(tiled, "_TILE_SLOTS", 1)
        monkeypatch.setattr(tiled, "_MOST_DECODED", 2)
    expected = plain_generate(tiny, requests())
    for batch_size in (None, 3):
        engine = backend(tiny, batch_size=batch_size)
        assert (texts(engine, requests()), engine.notes) == (expected, [])


def test_tiled_attention_gives_the_labels_probabilities_of_a_plain_forward_pass(tmp_path, as_on_a_gpu):
    folder = random_model(tmp_path, "llama", GROUPED)
    asked, plain = deciding()[2:8], PlainModel(folder)
    assert_scores(backend(folder), asked, map(plain.after_rambling, asked))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_tiled_attention_equals_each_row_s_own_in_the_model_s_type(dtype):
    torch.manual_seed(0)
    spans, slots = step_of(prefixes=5, rows=50, prompts=12)
    keys, values = torch.randn(2, 1, 2, slots, 8, dtype=dtype)
    query = torch.randn(1, 4, sum(span.new for span in spans), 8, dtype=dtype)
    kv_cache = KVCache(slots)
    TiledAttention.store(kv_cache, 0, torch.arange(slots), keys, values)
    step = TiledAttention(spans, kv_cache, "cpu")
    with torch.inference_mode():
        actual = step.attend(0, query, keys[:, :, step.written], values[:, :, step.written], 0.3)
    expected = []
    for span, queries in zip(spans, query.split([span.new for span in spans], dim=2), strict=True):
        visible = torch.ones(span.new, len(span.slots), dtype=torch.bool).tril(len(span.slots) - span.new)
        own = (queries.float(), keys[:, :, span.slots].float(), values[:, :, span.slots].float())
        expected.append(torch.nn.functional.scaled_dot_product_attention(*own, visible, scale=0.3, enable_gqa=True))
    assert [len(bucket.slots) > 1 for bucket in step.buckets] == [True, True]
    assert actual.dtype == dtype
    assert torch.allclose(actual.float(), torch.cat(expected, dim=2).transpose(1, 2), atol=8 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(("prompts", "calls"), [(0, 1), (4, 2)])
def test_a_step_makes_the_same_calls_for_any_number_of_prefixes_and_rows(tiny, as_on_a_gpu, prompts, calls):
    model = backend(tiny, dtype="bfloat16").load()
    counts = [count_step(model, *step_of(prefixes, rows, prompts)) for prefixes, rows in ((1, 64), (1, 512), (43, 512))]
    counts.append(count_step(model, *step_of(200, 200, prompts)))
    names = [operations.names for operations, _ in counts]
    assert all(each == names[0] for each in names)
    assert sum(count for name, count in names[0].items() if "scaled_dot_product" in name) == 2 * calls  # two layers
    assert [waits for _, waits in counts] == [0] * 4


def test_one_long_prefix_is_copied_for_few_tiles_and_pads_no_short_row():
    spans, slots = step_of(prefixes=43, rows=512)
    long_prefix = slots + np.arange(8000)
    spans += [Span(np.append(long_prefix, slots + 8000 + row), 1, 8000) for row in range(100)]
    (bucket,) = TiledAttention(spans, KVCache(0), "cpu").buckets
    assert bucket.slots.numel() < 2 * (slots + 8000)


def test_sampling_makes_the_same_calls_and_waits_once_for_any_number_of_rows():
    settings = [Sampling(temperature=0.7, top_p=0.9), Sampling(temperature=1.0), Sampling()]
    counts = []
    for repeats in (1, 170):
        logits = torch.randn(3 * repeats, 1000, dtype=torch.bfloat16)
        counts.append(counted(lambda: sample(logits, places_of(settings * repeats))))  # noqa: B023
    (few, few_waits), (many, many_waits) = counts
    assert few.names == many.names
    assert few_waits == many_waits == 1


def test_a_row_s_token_does_not_depend_on_the_rows_beside_it():
    torch.manual_seed(0)
    logits = torch.randn(60, 1000)
    places = places_of([Sampling(temperature=0.7, top_p=0.5), Sampling(temperature=1.5), Sampling()] * 20)
    alone = [sample(row[None], [place])[0] for row, place in zip(logits, places, strict=True)]
    assert sample(logits, places) == alone
    assert alone[2::3] == logits[2::3].argmax(-1).tolist()
    assert sample(logits, [(job, 4) for job, _ in places]) != alone


@pytest.mark.parametrize(("top_p", "kept"), [(1.0, 5), (0.8, 3), (0.01, 1)])
def test_tokens_are_drawn_with_their_probabilities(top_p, kept):
    tokens, probabilities = [3, 599, 255, 256, 4], np.array([0.4, 0.3, 0.15, 0.1, 0.05])
    logits = torch.full((4000, 600), -1e4)
    logits[:, tokens] = 2 * torch.tensor(probabilities).log().float()
    drawn = Counter(sample(logits, places_of([Sampling(temperature=2.0, top_p=top_p)] * 4000)))
    assert set(drawn) == set(tokens[:kept])
    expected = 4000 * probabilities[:kept] / probabilities[:kept].sum()
    assert kept == 1 or chisquare([drawn[token] for token in tokens[:kept]], expected).pvalue > 0.001
