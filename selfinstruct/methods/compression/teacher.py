"""The model reading the full prompt: its responses, and its distribution at each of their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from selfinstruct.core.types import Completion, Request
from selfinstruct.methods.compression.masked import States, embedded, read, sliced
from selfinstruct.models.completer import Completer, Exchange
from selfinstruct.models.local.base import common_length
from selfinstruct.models.local.hardware import free_memory
from selfinstruct.models.local.transformers import Transformers


@dataclass(frozen=True)
class Lesson:
    """A few items that follow one prefix, each with the teacher's response."""

    prefix: tuple[int, ...]
    branches: tuple[tuple[int, ...], ...]
    scored: tuple[int, ...]  # the places that predict a token of a response, or its end


class Teacher:
    def __init__(self, backend: Transformers, models: Completer) -> None:
        self.backend = backend
        self.models = models
        self._prefixes: dict[tuple[int, ...], States] = {}
        self._targets: dict[Lesson, torch.Tensor] = {}

    def lessons(self, groups: Sequence[Sequence[Request]]) -> list[Lesson]:
        """One for each group, whose requests share a prefix. Responses go through the cache, like any others."""
        model = self.backend.model
        requests = [request for group in groups for request in group]
        exchanges = self.models.answer(model, requests, ["a training prompt"] * len(requests), "teacher")
        self.model = self.models.hold(self.backend).exact_model()
        remaining = iter(exchanges)
        return [self._lesson([next(remaining) for _ in group]) for group in groups]

    def _lesson(self, exchanges: Sequence[Exchange]) -> Lesson:
        requests = [exchange.request for exchange in exchanges]
        prefix = self.backend.prefix_tokens(requests[0].prompt.prefix)
        branches: list[list[int]] = []
        scored: list[int] = []
        for exchange, tokens in zip(exchanges, self.backend.encode([r.prompt for r in requests]), strict=True):
            completion = exchange.outcome
            assert isinstance(completion, Completion), "the transformers backend answers or raises"
            stops = exchange.request.sampling.stop
            suffix = tokens[common_length(tokens, prefix) :]
            # The student must learn to write the stop string too. With none, the last place predicts the end token.
            stop = stops[0] if stops and completion.finish_reason == "stop" else ""
            response = self.backend.tokenizer.encode(completion.text + stop, add_special_tokens=False)
            start = sum(map(len, branches)) + len(suffix) - 1
            branches.append(suffix + (response[:-1] if stop else response))
            scored += range(start, sum(map(len, branches)))
        return Lesson(tuple(prefix), tuple(map(tuple, branches)), tuple(scored))

    def consult(self, lesson: Lesson) -> tuple[States, torch.Tensor]:
        """The prefix's keys and values, and the log-probabilities to match. Both are kept while memory lasts."""
        states = self._prefixes.get(lesson.prefix)
        target = self._targets.get(lesson)
        if states is None or target is None:
            with torch.no_grad():
                stem = embedded(self.model, [] if states else lesson.prefix)
                logits, new = read(self.model, stem, lesson.branches, lesson.scored, states)
            states = states or sliced(new, slice(len(lesson.prefix)))
            target = logits.log_softmax(-1).half()
            if free_memory(self.backend.device) > 4 * 2**30 + self.backend.checkpoint.rough_parameters:
                self._prefixes[lesson.prefix] = states
                self._targets[lesson] = target
        return states, target


def divergence(target: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """KL(teacher ‖ student), summed over the tokens."""
    return torch.nn.functional.kl_div(
        logits.log_softmax(-1), target.float().log_softmax(-1), reduction="sum", log_target=True
    )
