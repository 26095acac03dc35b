"""The cell that engines are timed on."""

from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 96
# This seed and instruction give the 2-shot cell a prefix of 481 tokens.
SEED = 3
INSTRUCTION = (
    "You will be given two sentences that describe a scene, a premise and a hypothesis. Decide how the hypothesis "
    "relates to the premise. It is entailment if the premise shows that the hypothesis is true, contradiction if the "
    "premise shows that it is false, and neutral if it could be either. Use only what the premise says, "
    "and nothing else besides."
)


def experiment(items: int = 96, shots: int = 2) -> dict[str, Any]:
    return {
        "data": {"demos": "esnli:train", "test": "esnli:test", "limit": items},
        "target": {"backend": "transformers", "model": MODEL, "dtype": "float32", "format": "plain", "device": "cpu"},
        "generation": {"max_tokens": MAX_TOKENS, "stop": ["\n"]},
        "seeds": [SEED],
        "conditions": {"cell": {"shots": shots, "rationale": "dataset", "instruction": INSTRUCTION}},
    }
