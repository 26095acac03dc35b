"""The probabilities of labels at a response's answer. The labels' tokens form a tree, which each engine scores."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from selfinstruct.core.types import Completion, Decision
from selfinstruct.models.answer_place import answer_place
from selfinstruct.models.local.jobs import Detokenizer, Job, common_length

Node = tuple[int, ...]  # the tokens that follow the stem

_ANCHOR = "\0"  # a character that no tokenizer joins to the next
_SEAM_TOKENS = 16  # for the end of a response, where it is cut inside a token
_LEAST_LIKELY = 1e-30  # keeps a logarithm finite, so that it can be stored as JSON


def label_room(decision: Decision | None) -> int:
    """The most tokens that scoring adds after a response. A token holds at least a byte."""
    if decision is None:
        return 0
    longest = max(len(label.encode()) for label in decision.labels)
    return _SEAM_TOKENS + len(decision.lead.encode()) + longest


class LabelTree:
    """`stem` is the prompt and the response up to the answer. `branches` has the tokens wanted at each node."""

    def __init__(self, job: Job, output: list[int], completion: Completion, detokenizer: Detokenizer) -> None:
        assert job.decision
        self.job = job
        self._completion = completion
        place = answer_place(completion.text, job.decision)
        kept, gap = _own_tokens(place.before, job, output, detokenizer)
        tails = {label: continuation(detokenizer.tokenizer, gap + spelt) for label, spelt in place.spellings.items()}
        # What all labels begin with is given. So is an added "The answer is", however unlikely it was.
        given = continuation(detokenizer.tokenizer, gap.rstrip(" "))
        given = given[: min(common_length(given, tail[:-1]) for tail in tails.values())]
        self.stem = job.tokens + kept + given
        self.labels = {label: tuple(tail[len(given) :]) for label, tail in tails.items()}
        self.branches: dict[Node, set[int]] = defaultdict(set)
        for tokens in self.labels.values():
            for depth, token in enumerate(tokens):
                self.branches[tokens[:depth]].add(token)
        self._scores: dict[Node, dict[int, float]] = defaultdict(dict)

    def paths(self) -> list[Node]:
        """The deepest nodes that have branches. A forward pass to each of them covers the whole tree."""
        passed = {node[:-1] for node in self.branches if node}
        return [node for node in self.branches if node not in passed]

    def record(self, node: Node, scores: Mapping[int, float]) -> None:
        """Take the log-probabilities of some tokens at a node."""
        self._scores[node] |= {token: scores[token] for token in self.branches[node] if token in scores}

    def record_path(self, path: Node, logits: Any) -> None:
        """Take a tensor with a row of logits for the stem's last token, and one for each token of the path."""
        for depth, row in enumerate(logits.float().log_softmax(-1)):
            tokens = list(self.branches[path[:depth]])
            self.record(path[:depth], dict(zip(tokens, row[tokens].tolist(), strict=True)))

    @property
    def is_scored(self) -> bool:
        return all(tokens <= self._scores[node].keys() for node, tokens in self.branches.items())

    def completion(self) -> Completion:
        """The response with its labels' log-probabilities, once the tree is scored."""
        scores = {label: self._score(tokens) for label, tokens in self.labels.items()}
        return replace(self._completion, log_probabilities=scores)

    def _score(self, tokens: Node) -> float:
        steps = [self._scores[tokens[:depth]][token] for depth, token in enumerate(tokens)]
        if tokens in self.branches:  # "card" gets nothing of what goes on to "card payment"
            going_on = sum(map(math.exp, self._scores[tokens].values()))
            steps.append(math.log(max(1 - going_on, _LEAST_LIKELY)))
        return sum(step if math.isfinite(step) else math.log(_LEAST_LIKELY) for step in steps)


def _own_tokens(before: str, job: Job, output: list[int], detokenizer: Detokenizer) -> tuple[list[int], str]:
    """The model's own tokens that lie within `before`, and the rest of that text. A last space goes with the label."""
    kept = output[:-1] if output[-1] in detokenizer.end_tokens else output[:]
    while kept and not before.rstrip(" ").startswith(job.open_tag + detokenizer.text(kept)):
        kept.pop()
    gap = before[len(job.open_tag + detokenizer.text(kept)) :]
    if not before:  # some tokenizers drop the space that a response begins with
        anchor = detokenizer.tokenizer.encode("a", add_special_tokens=False)
        gap = " " if detokenizer.text(anchor + output[:1]).startswith("a ") else ""
    return kept, gap


def continuation(tokenizer: Any, text: str) -> list[int]:
    """The tokens of a text that carries on from another. At the start of a text, some tokenizers add a space."""
    alone = tokenizer.encode(_ANCHOR, add_special_tokens=False)
    joined: list[int] = tokenizer.encode(_ANCHOR + text, add_special_tokens=False)
    return joined[common_length(alone, joined) :]
