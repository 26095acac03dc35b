"""A request in token ids, and the response that its output tokens make."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from selfinstruct.core.types import Completion, Decision, FinishReason, Prefix, Sampling
from selfinstruct.models.local.checkpoint import Checkpoint
from selfinstruct.models.stopping import stop_position


@dataclass(frozen=True, slots=True)
class Job:
    """A request in token ids. Its first `shared` tokens are those of its whole cell."""

    index: int
    tokens: list[int]
    shared: int
    sampling: Sampling
    seed: int = 0
    learned: Prefix | None = None  # if set, the shared tokens are placeholders for its stand-in
    open_tag: str = ""  # the thinking tag that ends the prompt, and so begins the response
    decision: Decision | None = None


class Detokenizer:
    """Turns output tokens into text, and decides token by token whether a response is over."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.tokenizer = checkpoint.tokenizer
        self.end_tokens = checkpoint.end_tokens
        self.hidden: frozenset[int] | None = None  # the special tokens to leave out, where others mark thinking
        if checkpoint.thinking_markers:
            others = sorted(checkpoint.special_tokens - checkpoint.thinking_markers)
            self.hidden = frozenset(self.tokenizer.convert_tokens_to_ids(others))

    def completion(self, job: Job, output: list[int], cached: int | None) -> Completion | None:
        """The finished response, or None while it goes on."""
        ended = output[-1] in self.end_tokens
        full = len(output) >= job.sampling.max_tokens
        if not (ended or full or job.sampling.stop):
            return None
        text = job.open_tag + self.text(output[:-1] if ended else output)
        stop = stop_position(text, job.sampling)
        if stop is None and not (ended or full):
            return None
        reason: FinishReason = "stop" if ended or stop is not None else "length"
        return Completion(text[:stop], reason, len(job.tokens), len(output), cached)

    def text(self, tokens: list[int]) -> str:
        if self.hidden is None:
            return str(self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))
        written = [token for token in tokens if token not in self.hidden]
        return str(self.tokenizer.decode(written, clean_up_tokenization_spaces=False))


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def after_prefix(tokens: list[int], prefix: Sequence[int]) -> list[int]:
    """A prompt's tokens that follow a compressed prefix. One that merged with the prefix's last is among them."""
    return tokens[common_length(tokens, prefix) :]
