"""Tiny random models, and prompts that share their beginnings in awkward ways."""

import itertools

import tokenizers
import torch
import transformers

from selfinstruct import Request
from selfinstruct.core.types import Prefix, Prompt, Sampling
from tests.support import SMALL_MODEL, pinned

SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SHAPE | {"num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.3}

DEMOS = "Premise: A dog runs.\nHypothesis: It moves.\nResponse: Because it runs, the answer is entailment.\n\n"
ITEMS = [
    "Premise: A cat naps on a warm mat.\nHypothesis: A cat rests.\nResponse:",
    "Premise: A cat naps on a warm mat.\nHypothesis: A cat rests.\nResponse:",
    "Premise: A cat naps on a warm mat.\nHypothesis: A cat rests.\nResponse: Because a",
    "Premise: A cat naps on a warm mat.\nHypothesis: The cat is very old, grey and far from its home.\nResponse:",
    "Premise: Hi.\nHypothesis: No.\nResponse:",
    "",
]
PROMPTS = [Prompt(Prefix(False, text=text), item) for text in (DEMOS, DEMOS * 2, "") for item in ITEMS if text or item]
PROMPTS.append(Prompt(Prefix(False, text="The wea"), "ther is"))  # the seam falls inside a token


def requests(**sampling):
    return [
        Request(prompt, Sampling(**{"max_tokens": 6 + index % 7} | sampling)) for index, prompt in enumerate(PROMPTS)
    ]


def texts(engine, asked):
    outcomes = dict(engine.generate(asked))
    return [outcomes[index].text for index in range(len(asked))]


def plain_generate(name, asked, kind=transformers.AutoModelForCausalLM):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=pinned(name))
    model = kind.from_pretrained(name, revision=pinned(name), dtype="float32")
    results = []
    for request in asked:
        inputs = tokenizer(request.prompt.text, return_tensors="pt")
        (output,) = model.generate(**inputs, max_new_tokens=request.sampling.max_tokens, do_sample=False)
        new = output if model.config.is_encoder_decoder else output[inputs.input_ids.shape[1] :]
        results.append(tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False))
    return results


def own_tokenizer():
    """One that needs no download. It knows the words of these prompts, and spells out any other text."""
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "mask_token": "<mask>"}
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([DEMOS, *ITEMS], min_frequency=1, special_tokens=list(special.values()))
    return transformers.TokenizersBackend(tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str()), **special)


def random_model(folder, kind, shape, tokenizer=None):
    torch.manual_seed(0)
    tokenizer = tokenizer or transformers.AutoTokenizer.from_pretrained(SMALL_MODEL, revision=pinned(SMALL_MODEL))
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), bos_token_id=1, eos_token_id=2, **shape)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def random_multimodal_model(folder, kind, text_kind, vision, text=None):
    """A text model with a vision tower beside it, as Gemma 3 and Mistral 3 are published."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL, revision=pinned(SMALL_MODEL))
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 1, "eos_token_id": 2}
    text_config = {"model_type": text_kind} | GROUPED | tokens | (text or {})
    config = transformers.AutoConfig.for_model(kind, text_config=text_config, vision_config=SHAPE | vision)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def scripted_model(folder, response, special=(), template=None):
    """A real model whose weights make it answer any chat with these tokens, which must all differ."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL, revision=pinned(SMALL_MODEL))
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.chat_template = template or tokenizer.chat_template
    opening = tokenizer.apply_chat_template([{"role": "user", "content": "?"}], add_generation_prompt=True)
    chain = [opening["input_ids"][-1], *tokenizer.encode(response), tokenizer.eos_token_id]
    assert len(set(chain)) == len(chain)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=2, tie_word_embeddings=False, **SHAPE)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.fill_("norm" in name)
    for dimension, (token, following) in enumerate(itertools.pairwise(chain)):
        model.model.embed_tokens.weight[token, dimension] = 1
        model.lm_head.weight[following, dimension] = 1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
