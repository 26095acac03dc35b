"""Tiny random models, and prompts that share their beginnings in awkward ways."""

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


def random_model(folder, kind, shape):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL, revision=pinned(SMALL_MODEL))
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), bos_token_id=1, eos_token_id=2, **shape)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
