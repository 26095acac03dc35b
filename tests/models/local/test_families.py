"""Each cell of the table in docs/families.md, on a tiny random model of that family."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

from selfinstruct import InputError
from selfinstruct.core.types import Compression
from selfinstruct.methods.compression import artefacts, fitting, matching
from selfinstruct.methods.compression.compact import Compacted, Fit
from selfinstruct.methods.compression.compressors import compressor, masked_forward
from selfinstruct.models.local.tiled import TiledAttention
from tests.support import ROOT, backend
from tests.tiny_models import GROUPED, SHAPE, own_tokenizer, plain_generate, requests, texts

MIXED = GROUPED | {"layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
GEMMA_4 = MIXED | {"global_head_dim": 16, "vocab_size_per_layer_input": 512}
SIGLIP = SHAPE | {"model_type": "siglip_vision_model", "image_size": 32, "patch_size": 16}
GEMMA_4_VISION = SHAPE | {"num_key_value_heads": 4, "head_dim": 8, "position_embedding_size": 16}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}

# By the table's name: the model type, its text model's shape, and its vision tower's if it is published with one.
FAMILIES = {
    "Llama 2 and 3, SmolLM2": ("llama", GROUPED, None),
    "SmolLM3": ("smollm3", GROUPED | {"no_rope_layer_interval": 2}, None),
    "Qwen2 and 2.5": ("qwen2", GROUPED, None),
    "Qwen3": ("qwen3", GROUPED, None),
    "Qwen3 MoE": ("qwen3_moe", GROUPED | EXPERTS | {"num_experts": 4}, None),
    "Qwen3.5": ("qwen3_5_text", GROUPED | LINEAR | {"layer_types": ["linear_attention", "full_attention"]}, None),
    "Mistral": ("mistral", GROUPED, None),
    "Mixtral": ("mixtral", GROUPED, None),
    "Phi-3 and 4": ("phi3", GROUPED, None),
    "Granite 3": ("granite", GROUPED | {"embedding_multiplier": 3.0, "attention_multiplier": 0.2}, None),
    "OLMo 3": ("olmo3", MIXED, None),
    "Gemma 2": ("gemma2", GROUPED, None),
    "Gemma 3, text only": ("gemma3_text", MIXED, None),
    "Gemma 3, with vision": ("gemma3", MIXED, SIGLIP),
    "Gemma 4 31B": (
        "gemma4",
        GEMMA_4 | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
        GEMMA_4_VISION,
    ),
    "Gemma 4 E2B and E4B": (
        "gemma4",
        GEMMA_4
        | {"layer_types": MIXED["layer_types"] * 2, "num_hidden_layers": 4}
        | {"hidden_size_per_layer_input": 8, "num_kv_shared_layers": 2},
        GEMMA_4_VISION,
    ),
    "gpt-oss": ("gpt_oss", MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2}, None),
    "DeepSeek V3": ("deepseek_v3", SHAPE | LATENT | {"num_key_value_heads": 4, "initializer_range": 0.3}, None),
    "Llama 4": ("llama4_text", GROUPED | {"intermediate_size_mlp": 64, "num_local_experts": 2}, None),
    "GPT-2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3}, None),
}
ROWS = re.findall(r"^\| (.+?) \| (yes|no) \| (yes|no) \| (yes|no) \|", (ROOT / "docs/families.md").read_text(), re.M)
TABLE = {name: dict(zip(("shares", "int8", "compresses"), cells, strict=True)) for name, *cells in ROWS}
ASKED = requests(max_tokens=4)[2:9]  # after two prefixes


def saved_model(folder, kind, shape, vision=None):
    torch.manual_seed(0)
    tokenizer = own_tokenizer()
    text = shape | {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    text["tie_word_embeddings"] = False  # or a random model repeats its last token, whatever its attention does
    settings = {"text_config": text, "vision_config": vision, "tie_word_embeddings": False} if vision else text
    config = transformers.AutoConfig.for_model(kind, **settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    folder = saved_model(tmp_path_factory.mktemp("family"), *FAMILIES[request.param])
    return folder, {column: cell == "yes" for column, cell in TABLE[request.param].items()}


def compressed(request, compression):
    prefix = replace(request.prompt.prefix, compression=compression)
    return replace(request, prompt=replace(request.prompt, prefix=prefix))


def test_the_table_lists_the_families_that_are_tested():
    assert list(TABLE) == list(FAMILIES)


def test_answers_are_those_of_plain_generate(family):
    folder, can = family
    engine, expected = backend(folder), plain_generate(folder, ASKED)
    assert len(set(expected)) > 2
    assert texts(engine, ASKED) == expected
    assert (engine.notes == []) == can["shares"], engine.notes
    if can["shares"]:
        engine = backend(folder)
        engine.load().step_attention = TiledAttention
        assert texts(engine, ASKED) == expected


def test_eight_bits(family):
    folder, can = family
    engine = backend(folder, quantization="int8", device="cpu")
    if not can["int8"]:
        with pytest.raises(InputError, match="cannot run in int8, because"):
            engine.load()
        return
    tokens = torch.tensor([next(engine.jobs(ASKED)).tokens])
    with torch.inference_mode():
        actual, expected = (each.load()(input_ids=tokens, use_cache=False).logits for each in (engine, backend(folder)))
    assert (actual - expected).norm() < 0.15 * expected.norm()
    assert len(set(texts(engine, ASKED))) > 2


def test_gist_and_soft_learn_and_are_served_as_they_were_trained(family):
    folder, can = family
    engine, request = backend(folder), ASKED[0]
    if not can["compresses"]:
        with pytest.raises(InputError, match="cannot serve compact, gist or soft: prefixes are not shared, because"):
            engine.exact_model()
        return
    model = engine.exact_model()
    prefix = engine.prefix_tokens(request.prompt.prefix)
    item = next(engine.encode([request.prompt]))[len(prefix) :]
    with torch.no_grad():
        teacher, _ = masked_forward(model, prefix, [item], [len(item) - 1])
        assert torch.allclose(teacher, model(input_ids=torch.tensor([prefix + item])).logits[:, -1], atol=1e-3)
        _, states = masked_forward(model, prefix)
    for method in ("gist", "soft"):
        with compressor(method, model, prefix[-3:]) as student:
            student.restore({name: 0.3 * torch.randn_like(weight) for name, weight in student.weights().items()})
            (student.logits(states, [item], [len(item) - 1]) - teacher).square().sum().backward()
            assert student.embeddings.grad.abs().sum() > 0
            output = []
            while len(output) < 4 and 2 not in output:
                output.append(int(student.logits(states, [item + output], [len(item + output) - 1]).argmax()))
            artefacts.save(Path(method), student.weights(), {})
        asked = compressed(request, Compression(method, 3, artefacts.StoredArtefact(method, method)))
        assert texts(engine, [asked]) == [engine.detokenizer.text(output)]


def test_compact_with_room_for_the_whole_prefix_keeps_the_answers(family, monkeypatch):
    folder, can = family
    engine, asked = backend(folder), ASKED[:3]
    size = len(engine.prefix_tokens(asked[0].prompt.prefix))
    if not can["compresses"]:
        with pytest.raises(InputError, match="cannot serve compact"):
            Fit(engine, size, asked).save(Path("fit"))
        return
    monkeypatch.setattr(matching, "_ROUNDS", [])  # for speed
    monkeypatch.setattr(fitting, "_QUERIES_AT_ONCE", 5)
    Fit(engine, size, asked).save(Path("fit"))
    compression = Compression("compact", size, Compacted("fit"))
    assert texts(engine, [compressed(request, compression) for request in asked]) == texts(engine, asked)


def test_training_keeps_to_a_sliding_window_and_serving_refuses_to_pass_it(tmp_path):
    engine = backend(saved_model(tmp_path / "model", "gemma3_text", MIXED | {"sliding_window": 8}))
    model, prefix, item = engine.exact_model(), list(range(10, 30)), [40, 41, 42]
    with torch.no_grad():
        expected = model(input_ids=torch.tensor([prefix + item])).logits[0, -3:]
        _, states = masked_forward(model, prefix)
        assert torch.allclose(masked_forward(model, (), [[50, 51], item], [2, 3, 4], states)[0], expected, atol=1e-4)
    with pytest.raises(InputError, match=r"cannot serve compact, gist or soft: .*past 8 tokens"):
        texts(engine, [compressed(ASKED[0], Compression("soft", 3, artefacts.StoredArtefact("soft", "unread")))])
