"""Guess a response's next tokens by looking back, since rationales quote their item and their template.

A guess is only ever checked against the model's own choice, so it changes the time and never the text.
"""

import heapq
from collections.abc import Sequence

from selfinstruct.models.local.jobs import Job

_LOOK_BACK = 400
_LONGEST_MATCH = 8
_LONGEST_GUESS = 12


def guesses(rows: Sequence[tuple[Job, list[int]]], spare: int) -> list[list[int]]:
    """A guess for each job and its output so far. The `spare` tokens go where they are likeliest right."""
    if spare <= 0:
        return [[] for _ in rows]
    found = [_continuation(job.tokens[-_LOOK_BACK:] + output) for job, output in rows]
    candidates = []
    for row, ((job, output), (matched, tokens)) in enumerate(zip(rows, found, strict=True)):
        likelihood = 1.0
        for depth in range(min(len(tokens), job.sampling.max_tokens - len(output) - 1)):
            likelihood *= (matched + depth) / (matched + depth + 2)
            candidates.append((likelihood, row))
    lengths = [0] * len(rows)
    for _, row in heapq.nlargest(spare, candidates):
        lengths[row] += 1
    return [tokens[:length] for (_, tokens), length in zip(found, lengths, strict=True)]


def _continuation(tokens: list[int]) -> tuple[int, list[int]]:
    """How many of the last tokens stood together earlier, and what followed them there."""
    best = 0
    after = len(tokens)
    for end in range(len(tokens) - 2, -1, -1):
        if tokens[end] == tokens[-1]:
            length = 1
            while length < _LONGEST_MATCH and length <= end and tokens[end - length] == tokens[-1 - length]:
                length += 1
            if length > best:
                best = length
                after = end + 1
    return best, tokens[after : after + _LONGEST_GUESS]
