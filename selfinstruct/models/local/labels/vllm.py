"""Score labels on vLLM, with a one-token request for each node. Its prefix cache has most of their tokens."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from selfinstruct.core.types import Failure
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.jobs import Job
from selfinstruct.models.local.labels.tree import LabelTree, Node

_MOST_TOKEN_IDS = 128  # vLLM's limit for one request


class Probes:
    """The requests that are scoring trees. `prompt_of` gives a job's tokens as the engine takes them."""

    def __init__(self, engine: Any, names: Iterator[str], prompt_of: Callable[[Job], Any]) -> None:
        self.engine = engine
        self.names = names
        self.prompt_of = prompt_of
        self.running: dict[str, tuple[LabelTree, Node]] = {}
        self._awaited: Counter[LabelTree] = Counter()
        self._failed: set[LabelTree] = set()

    def submit(self, tree: LabelTree) -> None:
        import vllm

        for node, branches in tree.branches.items():
            prompt = self.prompt_of(replace(tree.job, tokens=[*tree.stem, *node]))
            tokens = sorted(branches)
            for start in range(0, len(tokens), _MOST_TOKEN_IDS):
                wanted = tokens[start : start + _MOST_TOKEN_IDS]
                name = next(self.names)
                parameters = vllm.SamplingParams(
                    max_tokens=1, temperature=0, logprob_token_ids=wanted, detokenize=False
                )
                self.engine.add_request(name, dict(prompt), parameters)
                self.running[name] = tree, node
                self._awaited[tree] += 1

    def take(self, output: Any) -> Outcome | None:
        """Take in a finished request. The last one of a tree gives its job's outcome."""
        tree, node = self.running.pop(output.request_id)
        (response,) = output.outputs
        if response.logprobs:
            tree.record(node, {token: entry.logprob for token, entry in response.logprobs[0].items()})
        else:
            self._failed.add(tree)
        self._awaited[tree] -= 1
        if self._awaited[tree]:
            return None
        del self._awaited[tree]
        if tree in self._failed:
            return tree.job.index, Failure("engine", "vLLM gave no log-probabilities for the labels")
        return tree.job.index, tree.completion()
