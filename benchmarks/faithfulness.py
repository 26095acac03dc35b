"""How far 8 bits stray from float32: in each token's distribution, and in accuracy. Nothing here is timed."""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats

from benchmarks.blocks import backend_of, our_model
from benchmarks.harness import in_own_process, peak_memory_gb
from benchmarks.workload import blocks, first_items
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.models.local.attention import KVCache, Span, attention_replaced, run_step
from selfinstruct.tasks import make_task

LARGER_MODEL = "HuggingFaceTB/SmolLM3-3B"
KL_PROMPTS = 2  # the first of each of the first blocks, at every position


def answers(texts: list[str]) -> list[str | None]:
    task = make_task(TaskSpec(kind="nli"))
    return [task.read_response(text).predicted_stated for text in texts]


def against_float32(texts: list[str], float32_texts: list[str], requests: list[Any]) -> dict[str, Any]:
    """Accuracies in percent, and their difference with a 95% interval over blocks, which are independent."""
    labels = [item["label"] for item in first_items(len(texts))]
    ours, theirs = np.array(answers(texts)), np.array(answers(float32_texts))
    gains = 100 * ((ours == labels).astype(int) - (theirs == labels))
    residuals: dict[Any, float] = defaultdict(float)
    for request, gain in zip(requests, gains, strict=True):
        residuals[request.prompt.prefix] += gain - gains.mean()
    count = len(residuals)
    error = np.sqrt(count / (count - 1) * sum(value**2 for value in residuals.values())) / len(gains)
    margin = stats.t.ppf(0.975, count - 1) * error
    return {
        "items": len(texts),
        "float32": round(100 * np.mean(theirs == labels), 1),
        "accuracy": round(100 * np.mean(ours == labels), 1),
        "difference": round(gains.mean(), 1),
        "interval": [round(gains.mean() - margin, 1), round(gains.mean() + margin, 1)],
        "same_answer": round(np.mean(ours == theirs), 3),
    }


def divergence(name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "reference.pt"
        in_own_process("benchmarks.faithfulness", "reference", name, path)
        return in_own_process("benchmarks.faithfulness", "int8", name, path)


class _Widened(torch.nn.Module):
    """A layer that computes in float32 and keeps the checkpoint's bfloat16 weights, which halves the memory."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        assert linear.bias is None
        self.weights = linear.weight.data

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs @ self.weights.float().T


def _save_reference(name: str, path: str) -> dict[str, Any]:
    """Tokens and log-probabilities, from transformers' own forward pass."""
    switches = {"enable_thinking": False} if name == LARGER_MODEL else {}
    backend = backend_of(
        our_model("float32", name, dtype="bfloat16", share_prefixes=False, chat_template_kwargs=switches)
    )
    first_of_block = {}
    for request in blocks(3 * KL_PROMPTS):
        first_of_block.setdefault(request.prompt.prefix, request.prompt)
    prompts = list(backend.encode(list(first_of_block.values())[:KL_PROMPTS]))
    model = backend.load()
    for place, module in list(model.named_modules()):
        if type(module) is torch.nn.Linear:
            model.set_submodule(place, _Widened(module))
    model.float()
    logits = (model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0] for tokens in prompts)
    torch.save([(tokens, each.log_softmax(-1)) for tokens, each in zip(prompts, logits, strict=True)], path)
    return {}


def _int8_divergences(name: str, reference: list[Any]) -> list[float]:
    model = backend_of(our_model("int8", name)).load()
    found = []
    with attention_replaced(model):
        for tokens, expected in reference:
            span = Span(np.arange(len(tokens)), len(tokens), 0)
            actual = run_step(model, KVCache(len(tokens)), [span], tokens, list(range(len(tokens)))).log_softmax(-1)
            found += (expected.exp() * (expected - actual)).sum(-1).tolist()
    return found


@torch.no_grad()
def main(engine: str, name: str, path: str) -> dict[str, Any]:
    if engine == "reference":
        return _save_reference(name, path)
    found = _int8_divergences(name, torch.load(path, mmap=True))
    return {"kl": round(float(np.mean(found)), 4), "tokens": len(found), "peak_memory_gb": peak_memory_gb()}


if __name__ == "__main__":
    print("\n" + json.dumps(main(*sys.argv[1:])))
