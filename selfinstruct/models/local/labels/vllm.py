"""Score labels on vLLM.

A response brings the labels' probabilities at each of its own tokens. Every other node of the tree takes a probe:
a one-token request, most of which is in the prefix cache.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from selfinstruct.core.types import Decision, Failure
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.jobs import Job
from selfinstruct.models.local.labels.tree import LabelTree, Node, continuation

_MOST_TOKEN_IDS = 128  # vLLM's limit for one request


@lru_cache(maxsize=64)
def watched_tokens(decision: Decision, tokenizer: Any) -> list[int]:
    """The tokens whose probabilities a response should bring: those of the labels as they are usually spelt."""
    spellings = [space + label for space in (" ", "") for label in decision.labels]
    tokens = dict.fromkeys(token for spelt in spellings for token in continuation(tokenizer, spelt))
    return list(tokens)[:_MOST_TOKEN_IDS]


class Probes:
    """The requests that are scoring trees. `prompt_of` gives a job's tokens as the engine takes them."""

    def __init__(self, engine: Any, names: Iterator[str], prompt_of: Callable[[Job], Any]) -> None:
        self.engine = engine
        self.names = names
        self.prompt_of = prompt_of
        self.running: dict[str, tuple[LabelTree, Node]] = {}
        self._awaited: Counter[LabelTree] = Counter()
        self._failed: set[LabelTree] = set()

    def submit(self, tree: LabelTree, response: Any) -> Outcome | None:
        """Probe the nodes that the response did not pass. If there are none, the job has its outcome."""
        written = [*tree.job.tokens, *response.token_ids]
        for node, branches in tree.branches.items():
            context = [*tree.stem, *node]
            is_passed = len(context) < len(written) and written[: len(context)] == context
            known = _scores(response, len(context) - len(tree.job.tokens)) if is_passed else {}
            tree.record(node, known)
            self._probe(tree, node, sorted(branches - known.keys()))
        return self._outcome(tree)

    def take(self, output: Any) -> Outcome | None:
        """Take in a finished probe. The last one of a tree gives its job's outcome."""
        tree, node = self.running.pop(output.request_id)
        (response,) = output.outputs
        scores = _scores(response, 0)
        if not scores:
            self._failed.add(tree)
        tree.record(node, scores)
        self._awaited[tree] -= 1
        return self._outcome(tree)

    def _probe(self, tree: LabelTree, node: Node, tokens: list[int]) -> None:
        import vllm

        for start in range(0, len(tokens), _MOST_TOKEN_IDS):
            prompt = self.prompt_of(replace(tree.job, tokens=[*tree.stem, *node]))
            wanted = tokens[start : start + _MOST_TOKEN_IDS]
            parameters = vllm.SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=wanted, detokenize=False)
            name = next(self.names)
            self.engine.add_request(name, prompt, parameters)
            self.running[name] = tree, node
            self._awaited[tree] += 1

    def _outcome(self, tree: LabelTree) -> Outcome | None:
        if self._awaited[tree]:
            return None
        del self._awaited[tree]
        if tree in self._failed:
            return tree.job.index, Failure("engine", "vLLM gave no log-probabilities for the labels")
        return tree.job.index, tree.completion()


def _scores(response: Any, position: int) -> dict[int, float]:
    """The log-probabilities that a response lists for one of its places."""
    if not response.logprobs:
        return {}
    return {token: entry.logprob for token, entry in response.logprobs[position].items()}
