"""The packed engine, held equal to plain `generate`."""

from dataclasses import replace

import pytest
import torch
import transformers

import selfinstruct
from selfinstruct import InputError, RunError
from selfinstruct.core.types import Message, Prefix, Prompt
from selfinstruct.experiment.model import Model
from selfinstruct.models.local import attention, packed
from selfinstruct.models.local.cpu_attention import CpuAttention
from tests.models.asking import ask, completer, numbered
from tests.support import SMALL_MODEL, backend
from tests.tiny_models import GROUPED, plain_generate, random_model, random_multimodal_model, requests, texts

SERVED = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "mistral": GROUPED,  # its window is longer than these prompts
}
UNSERVED = {
    "mistral": (GROUPED | {"sliding_window": 8}, "sliding window"),
    "gemma2": (GROUPED, "soft-capped"),
    "mamba": ({"hidden_size": 32, "num_hidden_layers": 2}, "state of their own"),
    "bloom": ({"hidden_size": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3}, "attention interface"),
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("llama"), "llama", GROUPED)


@pytest.mark.parametrize("name", [SMALL_MODEL, "openai-community/gpt2"])
def test_real_models(name):
    engine, expected = backend(name, dtype="float32"), plain_generate(name, requests())
    assert texts(engine, requests()) == expected
    stop = max(expected, key=len)[4:13]
    assert len(engine.tokenizer.encode(stop)) > 1
    assert texts(engine, requests(stop=(stop,))) == [text.partition(stop)[0] for text in expected]
    assert engine.notes == []


@pytest.mark.parametrize("kind", SERVED)
def test_random_models_at_any_batch_size(kind, tmp_path):
    folder = random_model(tmp_path / kind, kind, SERVED[kind])
    expected = plain_generate(folder, requests())
    for batch_size in (None, 1, 3):
        engine = backend(folder, batch_size=batch_size)
        assert (texts(engine, requests()), engine.notes) == (expected, [])


@pytest.mark.parametrize("kind", UNSERVED)
def test_other_architectures_fall_back_and_say_so_once(kind, tmp_path, caplog):
    shape, reason = UNSERVED[kind]
    engine = backend(folder := random_model(tmp_path / kind, kind, shape))
    asked = requests(max_tokens=4)[:6]
    assert texts(engine, asked) == texts(engine, asked) == plain_generate(folder, asked)
    assert caplog.text.count(reason) == 1


def test_an_encoder_decoder():
    name, asked = "google/flan-t5-small", requests(max_tokens=6)[2:6]
    assert texts(backend(name), asked) == plain_generate(name, asked, transformers.AutoModelForSeq2SeqLM)


def test_mistral_3_which_is_no_causal_model_to_transformers(tmp_path):
    folder = random_multimodal_model(tmp_path, "mistral3", "mistral", {"model_type": "pixtral", "head_dim": 8})
    asked = requests(max_tokens=4)[:6]
    engine = backend(folder)
    expected = plain_generate(folder, asked, transformers.AutoModelForImageTextToText)
    assert (texts(engine, asked), engine.notes) == (expected, [])


def test_the_cache_s_size_where_layers_differ_as_in_gemma_4(tmp_path):
    layers = {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_hidden_layers": 4}
    text = GROUPED | layers | {"global_head_dim": 16, "num_kv_shared_layers": 2}
    transformers.AutoConfig.for_model("gemma4", text_config=text).save_pretrained(tmp_path)
    assert backend(tmp_path).checkpoint.cache_values_per_token == 2 * 2 * (8 + 16)


def test_a_call_for_one_item_reuses_the_prefix_of_the_call_before(tiny):
    engine, asked = backend(tiny), requests()
    completions = [completion for request in asked for _, completion in engine.generate([request])]
    assert [completion.text for completion in completions] == plain_generate(tiny, asked)
    shared = engine.count_tokens([asked[0].prompt])[0].shared
    assert asked[1].prompt.prefix == asked[0].prompt.prefix
    assert completions[0].cached_tokens == 0 < shared <= completions[1].cached_tokens


def test_a_model_whose_logits_differ_is_caught_by_the_trial(tiny, monkeypatch):
    attend = CpuAttention.attend
    monkeypatch.setattr(CpuAttention, "attend", lambda *arguments: attend(*arguments[:-1], scale=-arguments[-1]))
    engine = backend(tiny)
    assert texts(engine, requests()) == plain_generate(tiny, requests())
    assert "other logits" in engine.notes[0]


def test_only_the_requests_beyond_a_sliding_window_go_to_ordinary_batches(tmp_path):
    folder = random_model(tmp_path, "mistral", GROUPED | {"sliding_window": 70})
    engine, asked = backend(folder), requests(max_tokens=6)
    outcomes = [outcome for _, outcome in sorted(engine.generate(asked))]
    assert [outcome.text for outcome in outcomes] == plain_generate(folder, asked)
    assert {outcome.cached_tokens for outcome in outcomes if outcome.prompt_tokens + 6 > 70} == {0}
    assert sum(outcome.cached_tokens > 0 for outcome in outcomes) > 5
    assert engine.notes == [
        "prefixes are not shared in long requests, because its attention changes past 70 tokens, "
        "as with a sliding window"
    ]


def test_the_cache_is_no_larger_than_the_requests_can_fill(tiny, monkeypatch):
    sizes = []
    monkeypatch.setattr(packed, "KVCache", lambda slots: sizes.append(slots) or attention.KVCache(slots))
    texts(backend(tiny), requests()[:2])
    assert sizes[0] < 500


def test_a_small_cache_and_short_steps_change_nothing_and_leak_nothing(tiny, monkeypatch):
    made = []

    def cramped(model, detokenizer, limits, heads, build=packed.PackedGenerator):
        made.append(build(model, detokenizer, replace(limits, slots=150, step_tokens=7), heads))
        return made[-1]

    monkeypatch.setattr(packed, "PackedGenerator", cramped)
    assert texts(backend(tiny), requests()) == plain_generate(tiny, requests())
    (generator,) = made
    assert len(generator.slots.free) == 150 - len(generator.last_slots)


def test_each_distinct_token_is_computed_once(tiny):
    engine = backend(tiny)
    asked = requests()[2:5]
    paths = {tuple(job.tokens[:end]) for job in engine.jobs(asked) for end in range(1, len(job.tokens) + 1)}
    assert sum(done.prompt_tokens - done.cached_tokens for _, done in engine.generate(asked)) == len(paths)


def test_seeded_sampling_does_not_depend_on_the_batch_or_the_path(tiny):
    asked = requests(temperature=0.8, top_p=0.9, seed=5)
    expected = texts(backend(tiny), asked)
    assert texts(backend(tiny, batch_size=2), asked[::-1]) == expected[::-1]
    assert texts(backend(tiny, share_prefixes=False), asked) == expected
    for other in (requests(), requests(temperature=0.8, top_p=0.9, seed=6)):
        assert not set(texts(backend(tiny), other)) & set(expected)


def test_out_of_memory_halves_the_batch(tiny, monkeypatch, caplog):
    room = [4]

    def limited(model, store, spans, *rest):
        if len(spans) > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return attention.run_step(model, store, spans, *rest)

    monkeypatch.setattr(packed, "run_step", limited)
    assert texts(backend(tiny, batch_size=16), requests()) == plain_generate(tiny, requests())
    assert "halved to 4" in caplog.text
    room[0] = 0
    with pytest.raises(RunError, match="even one prompt"):
        texts(backend(tiny), requests())


@pytest.mark.parametrize(
    "prefix",
    [
        Prefix(False),
        Prefix(False, text="<|im_start|>"),
        Prefix(True, (Message("user", "a"), Message("assistant", "b"))),
    ],
)
def test_exactly_one_bos(tiny, tmp_path, prefix):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny, add_bos_token=True)
    tokenizer.chat_template = "{{ bos_token }}{% for m in messages %}{{ m.content }} {% endfor %}"
    tokenizer.save_pretrained(tmp_path)
    transformers.AutoConfig.from_pretrained(tiny).save_pretrained(tmp_path)
    (tokens,) = backend(tmp_path).encode([Prompt(prefix, "Hello")])
    assert tokens[0] == tokenizer.bos_token_id
    assert tokens.count(tokenizer.bos_token_id) == 1


def test_a_prompt_that_does_not_fit_is_refused_before_the_model_loads(experiment, monkeypatch):
    monkeypatch.delattr("selfinstruct.models.local.transformers.Transformers.load")
    experiment |= {
        "target": "transformers:openai-community/gpt2",
        "conditions": {"short": {}, "long": {"shots": 10, "reminder": "both"}},
    }
    with pytest.raises(
        InputError, match=r"12 prompts will not fit its context of 1,024 .* condition long .* has 2,\d{3} tokens"
    ):
        selfinstruct.run(experiment)
    assert list(selfinstruct.plan(experiment).summary.too_long) == [0, 12]


def test_a_second_run_loads_no_model_and_changed_weights_are_noticed(experiment, tmp_path, monkeypatch):
    folder = random_model(tmp_path / "model", "llama", GROUPED)
    experiment |= {"target": f"transformers:{folder}", "generation": {"max_tokens": 3}}
    planned, first = selfinstruct.plan(experiment).summary, selfinstruct.run(experiment).responses
    assert (planned.shared_tokens + planned.new_tokens).sum() == first.prompt_tokens.sum()
    monkeypatch.delattr("selfinstruct.models.local.transformers.Transformers.load")
    assert selfinstruct.run(experiment).responses.equals(first)
    assert selfinstruct.run(experiment, out="elsewhere").responses.equals(first)
    random_model(folder, "llama", GROUPED | {"initializer_range": 0.2})
    with pytest.raises(InputError, match="revision"):
        selfinstruct.run(experiment)


def test_a_model_s_own_code_runs_only_when_asked_for(experiment, tmp_path):
    folder = random_model(tmp_path / "model", "llama", GROUPED)
    (folder / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (folder / "own.py").write_text("raise SystemExit('the code ran')")
    with pytest.raises(InputError, match="--trust-remote-code"):
        selfinstruct.run(experiment, target=f"transformers:{folder}")


@pytest.mark.parametrize("share_prefixes", [True, False])
def test_logits_that_are_not_finite_are_an_error_and_are_never_cached(share_prefixes):
    settings = {"backend": "transformers", "model": SMALL_MODEL, "share_prefixes": share_prefixes}
    asked = numbered(1, max_tokens=2)
    with completer() as models:
        models.backend(Model(**settings)).load().model.norm.weight.data[0] = float("nan")
        with pytest.raises(RunError, match="logits are not finite"):
            models.answer(Model(**settings), asked, ["an item"], "test")
    (sound,) = ask(settings, asked)
    assert sound.text.strip()
