"""The two workloads that engines are timed on. The peers' environments import it too, and they lack selfinstruct."""

from typing import Any

MAX_TOKENS = 96

# "cell": one long prefix. This seed and instruction give the 2-shot cell a prefix of 481 tokens.
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEED = 363
INSTRUCTION = (
    "You will be given two sentences that describe a scene, a premise and a hypothesis. Decide how the hypothesis "
    "relates to the premise. It is entailment if the premise shows that the hypothesis is true, contradiction if the "
    "premise shows that it is false, and neutral if it could be either. Use only what the premise says, "
    "and nothing else besides."
)

# "blocks": many short prefixes, on the default model.
BLOCKS_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TIMED_ITEMS = 96
TIMED_BLOCKS = 8


def experiment(items: int = 96, shots: int = 2) -> dict[str, Any]:
    """The workload "cell" as an experiment."""
    return {
        "data": {"demos": "esnli:train", "test": "esnli:test", "limit": items},
        "target": {"backend": "transformers", "model": MODEL, "dtype": "float32", "format": "plain", "device": "cpu"},
        "generation": {"max_tokens": MAX_TOKENS, "stop": ["\n"]},
        "seeds": [SEED],
        "conditions": {"cell": {"shots": shots, "rationale": "dataset", "instruction": INSTRUCTION}},
    }


def cell(items: int = 96, shots: int = 2) -> list[Any]:
    """A request for each of the first e-SNLI test items, all after one prefix."""
    from selfinstruct.core.types import Prompt, Request, Sampling

    prefix = _prefix(experiment(1, shots))
    sampling = Sampling(max_tokens=MAX_TOKENS, stop=("\n",))
    return [Request(Prompt(prefix, _question(item) + "\nResponse:"), sampling) for item in first_items(items)]


def blocks(items: int = TIMED_ITEMS) -> list[Any]:
    """Requests for the first e-SNLI test items, dealt by premise into 8 blocks with a draw each."""
    from selfinstruct.core.types import Prompt, Request, Sampling

    prefixes = {}
    dealt: dict[str, int] = {}
    requests = []
    for item in first_items(items):
        block = dealt.setdefault(item["premise"], len(dealt) % TIMED_BLOCKS)
        if block not in prefixes:
            prefixes[block] = _prefix(_one_block(seed=block))
        requests.append(Request(Prompt(prefixes[block], _question(item)), Sampling(max_tokens=MAX_TOKENS)))
    return requests


def first_items(count: int) -> list[dict[str, str]]:
    import selfinstruct

    return selfinstruct.data("esnli:test").records[:count]


def _question(item: dict[str, str]) -> str:
    return f"Premise: {item['premise']}\nHypothesis: {item['hypothesis']}"


def _one_block(seed: int) -> dict[str, Any]:
    return {
        "data": {"demos": "snli-expert:train", "test": "esnli:test", "limit": 1},
        "target": {"backend": "transformers", "model": BLOCKS_MODEL, "format": "chat", "device": "cpu"},
        "seeds": [seed],
        "conditions": {"block": {"shots": 1, "rationale": "dataset"}},
    }


def _prefix(one_condition: dict[str, Any]) -> Any:
    """The instruction and demonstrations that a run of this experiment would show."""
    import selfinstruct

    (prompt,) = selfinstruct.plan(one_condition).prompts.values()
    return prompt.prefix
