"""Requests for labels' probabilities, and what a plain forward pass says that they are."""

import math
from dataclasses import replace

import pytest
import torch
import transformers

from selfinstruct.core.types import Decision, Prefix, Prompt, Request, Sampling
from tests.support import pinned
from tests.tiny_models import DEMOS, requests

# Of one token and of several; three share a first token, and "card" begins the other two.
LABELS = ("entailment", "neutral", "contradiction", "card", "card payment fee", "card arrival")
DECISION = Decision(LABELS, "The answer is ", ("premise", "hypothesis"))
# Its item is the demonstration, whose rationale even a small model repeats. It fills a block of vLLM's prefix cache.
RECITED = Request(
    Prompt(Prefix(False, text=DEMOS * 5), DEMOS.partition(" Because")[0]), Sampling(24, stop=("\n",)), DECISION
)


def deciding(**sampling):
    return [replace(request, decision=DECISION) for request in requests(**sampling)]


class PlainModel:
    def __init__(self, name):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=pinned(name))
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, revision=pinned(name), dtype="float32")

    @torch.inference_mode()
    def log_probability(self, context, text):
        tokens = self.tokenizer.encode(text)
        logits = self.model(torch.tensor([context + tokens]), logits_to_keep=len(tokens) + 1).logits[0]
        return logits.log_softmax(-1)[range(len(tokens)), tokens].sum().item()

    def after(self, context, labels=LABELS):
        """Each label's log-probability after some tokens."""
        scores = {label: self.log_probability(context, f" {label}") for label in labels}
        if "card" in labels:
            going_on = sum(math.exp(self.log_probability(context, text)) for text in (" card payment", " card arrival"))
            scores["card"] = math.log(math.exp(scores["card"]) - going_on)
        return scores

    def after_reciting(self):
        return self.after(self.tokenizer.encode(RECITED.prompt.text + " Because it runs, the answer is"))

    def after_rambling(self, request):
        """For a model that names no label: after its own tokens, and an added "The answer is"."""
        prompt = self.tokenizer(request.prompt.text, return_tensors="pt")
        (tokens,) = self.model.generate(**prompt, max_new_tokens=request.sampling.max_tokens, do_sample=False)
        return self.after(tokens.tolist() + self.tokenizer.encode("\nThe answer is"))


def assert_scores(engine, asked, expected):
    outcomes = dict(engine.generate(asked))
    for index, scores in enumerate(expected):
        assert outcomes[index].log_probabilities == pytest.approx(scores, abs=1e-4)
    return outcomes
