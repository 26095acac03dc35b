"""The fast path: continuous batching in which no token is computed twice.

Jobs arrive sorted, so a row shares the most with the row admitted just before it. Taking over that row's
slots as far as their tokens agree builds the whole token tree, with no tree to keep.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from selfinstruct.core.types import Completion, Prefix, StandIn
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.attention import Span, Store, run_step
from selfinstruct.models.local.choosing import choose
from selfinstruct.models.local.guessing import guesses
from selfinstruct.models.local.jobs import Ending, Job, common_length
from selfinstruct.models.local.sizing import Limits


@dataclass
class _Row:
    job: Job
    slots: NDArray[np.int64]
    reused: int
    computed: int
    skipped: int = 0
    output: list[int] = field(default_factory=list)
    guess: list[int] = field(default_factory=list)

    def unread(self) -> list[int]:
        return self.output[-1:] + self.guess if self.output else self.job.tokens[self.computed :]


class _Slots:
    """Counts each slot's users. Freed slots are reused first, which keeps memory flat."""

    def __init__(self, capacity: int) -> None:
        self.users = np.zeros(capacity, dtype=np.int32)
        self.free = list(range(capacity - 1, -1, -1))

    def take(self, count: int) -> list[int]:
        taken = [self.free.pop() for _ in range(count)]
        self.users[taken] = 1
        return taken

    def hold(self, slots: NDArray[np.int64]) -> None:
        self.users[slots] += 1

    def release(self, slots: NDArray[np.int64]) -> None:
        self.users[slots] -= 1
        self.free += slots[self.users[slots] == 0].tolist()


class PackedGenerator:
    """Answers jobs step by step, each step being one forward pass over the new tokens of all rows."""

    def __init__(self, model: Any, ending: Ending, limits: Limits, stand_ins: Mapping[Prefix, StandIn]) -> None:
        self.model = model
        self.ending = ending
        self.limits = limits
        self.stand_ins = stand_ins
        self.store = Store(limits.slots)
        self.slots = _Slots(limits.slots)
        self.rows: list[_Row] = []
        self.last_tokens: list[int] = []  # the prompt admitted last, whose slots are held for the next
        self.last_slots = np.empty(0, dtype=np.int64)

    def generate(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        waiting = iter(jobs)
        job = next(waiting, None)
        while job or self.rows:
            while job and self._admit(job):
                job = next(waiting, None)
            yield from self._step()

    def _admit(self, job: Job) -> bool:
        if len(self.rows) >= self.limits.rows or self._unread_tokens() >= self.limits.step_tokens:
            return False
        # A prompt's last token is always computed, for its logits.
        reused = min(common_length(job.tokens, self.last_tokens), len(job.tokens) - 1)
        self.slots.release(self.last_slots[reused:])
        self.last_tokens = self.last_tokens[:reused]
        self.last_slots = self.last_slots[:reused]
        in_use = self.limits.slots - len(self.slots.free)
        if self.rows and self.limits.crowded and in_use >= self.limits.crowded:
            return False
        size = len(job.tokens) + job.sampling.max_tokens
        promised = sum(len(row.slots) - max(row.computed, len(row.job.tokens)) for row in self.rows)
        if size - reused + promised > len(self.slots.free):
            if not self.rows:
                raise MemoryError(f"a prompt and its response need {size:,} tokens of cache")
            return False
        slots = np.empty(size, dtype=np.int64)
        slots[:reused] = self.last_slots
        slots[reused : len(job.tokens)] = self.slots.take(len(job.tokens) - reused)
        self.last_tokens = job.tokens
        self.last_slots = slots[: len(job.tokens)]
        self.slots.hold(self.last_slots)
        row = _Row(job, slots, reused, computed=reused)
        self.rows.append(row)
        if job.learned:
            self._place(self.stand_ins[job.learned], row)
        return True

    def _place(self, stand_in: StandIn, row: _Row) -> None:
        row.skipped = stand_in.skipped
        if row.computed < row.job.shared:
            slots = torch.from_numpy(row.slots[: row.job.shared]).to(self.model.device)
            for layer, (keys, values) in stand_in.states.items():
                self.store.write(layer, slots, keys, values)
            row.computed = row.reused = row.job.shared

    def _unread_tokens(self) -> int:
        return sum(max(1, len(row.job.tokens) - row.computed) for row in self.rows)

    def _step(self) -> Iterator[Outcome]:
        self._guess()
        spans: list[Span] = []
        tokens: list[int] = []
        scored: list[int] = []
        places: list[tuple[Job, int]] = []
        for row in self.rows:
            new = row.unread()
            if row.output:
                row.slots[row.computed : row.computed + len(new)] = self.slots.take(len(new))
            else:
                # Only the newest row can be cut short, so no row reads a slot that is not yet written.
                new = new[: max(1, self.limits.step_tokens - len(tokens))]
            end = row.computed + len(new)
            shared = row.job.shared if row.computed >= row.job.shared else 0
            spans.append(Span(row.slots[:end], len(new), shared, row.skipped))
            tokens += new
            row.computed = end
            if end >= len(row.job.tokens):
                scored += range(len(tokens) - len(row.guess) - 1, len(tokens))
                places += ((row.job, len(row.output) + ahead) for ahead in range(len(row.guess) + 1))
        logits = run_step(self.model, self.store, spans, tokens, scored)
        chosen = iter(choose(logits, places))

        rows = self.rows
        self.rows = []
        for row in rows:
            done = None
            if row.computed >= len(row.job.tokens):
                done = self._advance(row, [next(chosen) for _ in range(len(row.guess) + 1)])
            if done:
                self.slots.release(row.slots[: row.computed])
                yield row.job.index, done
            else:
                self.rows.append(row)

    def _guess(self) -> None:
        decoding = [row for row in self.rows if row.output]
        spare = self.limits.free_tokens - self._unread_tokens()
        for row, guess in zip(decoding, guesses([(r.job, r.output) for r in decoding], spare), strict=True):
            row.guess = guess

    def _advance(self, row: _Row, chosen: list[int]) -> Completion | None:
        """Keep the model's own tokens for as long as the guesses before them were right."""
        done = None
        for token, guessed in zip(chosen, [*row.guess, None], strict=True):
            row.output.append(token)
            done = self.ending.completion(row.job, row.output, row.reused)
            if done or token != guessed:
                break
        kept = len(row.job.tokens) + len(row.output) - 1
        self.slots.release(row.slots[kept : row.computed])
        row.computed = kept
        return done
