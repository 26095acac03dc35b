"""The packed engine: continuous batching in which no token is computed twice.

Jobs arrive sorted, so a row shares the most with the row admitted just before it. Taking over that row's
slots as far as their tokens agree builds the whole token tree, with no tree to keep.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from selfinstruct.core.types import Completion, Prefix, StandIn
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.allocation import reuse_freed_memory
from selfinstruct.models.local.attention import KVCache, Span, attention_of, attention_replaced, run_step
from selfinstruct.models.local.hardware import Limits
from selfinstruct.models.local.jobs import Detokenizer, Job, common_length
from selfinstruct.models.local.label_probs import LabelTree, Node
from selfinstruct.models.local.sampling import sample, speculative_drafts

_LABELS_TOGETHER = 16  # responses whose labels are scored at once, since even a small step reads all the weights
_LABEL_STEP_TOKENS = 256
_SLOTS_TOGETHER = 16  # a response takes its slots in runs, which memory serves faster than scattered ones
_LIKELY_GROWTH = 48  # tokens by which a row is expected to grow, under a soft limit


@dataclass
class _Row:
    """A job in progress. It has the first `held` of its `slots`: `computed` are filled, and `reused` were another's."""

    job: Job
    slots: NDArray[np.int64]
    reused: int
    computed: int
    held: int
    skipped: int = 0
    output: list[int] = field(default_factory=list)
    draft: list[int] = field(default_factory=list)

    def unread(self) -> list[int]:
        return self.output[-1:] + self.draft if self.output else self.job.tokens[self.computed :]


@dataclass(frozen=True)
class _Unscored:
    """A finished response whose labels wait to be scored. Its `slots` hold the start of its tree's stem."""

    tree: LabelTree
    slots: NDArray[np.int64]
    skipped: int

    def unread(self, path: Node) -> list[int]:
        return [*self.tree.stem[len(self.slots) :], *path]


class _Slots:
    """Allocates the KV cache's slots, by reference counts. Freed slots are reused first, which keeps memory flat."""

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

    def __init__(
        self, model: Any, detokenizer: Detokenizer, limits: Limits, stand_ins: Mapping[Prefix, StandIn]
    ) -> None:
        reuse_freed_memory()
        self.model = model
        self.detokenizer = detokenizer
        self.limits = limits
        self.stand_ins = stand_ins
        # Labels are computed in slots of their own, so they never compete with rows for room.
        label_slots = _LABEL_STEP_TOKENS + limits.label_room if limits.label_room else 0
        self.kv_cache = KVCache(limits.slots + label_slots)
        self.slots = _Slots(limits.slots)
        self.rows: list[_Row] = []
        self.preempted: list[_Row] = []
        self.unscored: list[_Unscored] = []
        self.last_tokens: list[int] = []  # the prompt admitted last, whose slots are held for the next
        self.last_slots = np.empty(0, dtype=np.int64)

    def generate(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        waiting = iter(jobs)
        job = next(waiting, None)
        with attention_replaced(self.model):
            while job or self.rows or self.preempted:
                while self.preempted and self._has_room():
                    self.rows.append(self.preempted.pop())
                while job and not self.preempted and self._admit(job):
                    job = next(waiting, None)
                yield from self._step()
                self._preempt()
                if len(self.unscored) >= min(_LABELS_TOGETHER, len(self.rows)):  # they hold slots that rows need
                    yield from self._score_labels()

    def can_take_over(self, limits: Limits, stand_ins: Mapping[Prefix, StandIn]) -> bool:
        """Whether it can serve further jobs that need these limits, and reuse its last prompt for them."""
        fits = limits.slots <= self.limits.slots and replace(limits, slots=self.limits.slots) == self.limits
        return fits and not (stand_ins or self.stand_ins)

    def _has_room(self) -> bool:
        """Whether a further row fits the step, and is likely to stay within the soft limit."""
        if len(self.rows) >= self.limits.rows or self._unread_tokens() >= self.limits.step_tokens:
            return False
        return not self.rows or not self._over_soft_limit(growth=_LIKELY_GROWTH * (len(self.rows) + 1))

    def _over_soft_limit(self, growth: int = 0) -> bool:
        limit = self.limits.soft_slots
        if limit is None:
            return False
        # However long a prefix is, its rows get half of the limit, or they would go one at a time.
        prefix = max((row.job.shared for row in self.rows), default=0)
        in_use = self.limits.slots - len(self.slots.free)
        return in_use + growth > max(limit, prefix + limit // 2)

    def _preempt(self) -> None:
        """Over the soft limit, the newest rows drop their responses, to write the same again when there is room."""
        while self._over_soft_limit() and len(self.rows) > 1 and self.rows[-1].output:
            row = self.rows.pop()
            prompt = len(row.job.tokens)
            self.slots.release(row.slots[prompt : row.held])
            self.preempted.append(replace(row, computed=prompt - 1, held=prompt, output=[], draft=[]))

    def _admit(self, job: Job) -> bool:
        """Start a row for the job, if the step and the cache have room for it."""
        if not self._has_room():
            return False
        # A prompt's last token is always computed, for its logits.
        reused = min(common_length(job.tokens, self.last_tokens), len(job.tokens) - 1)
        self.slots.release(self.last_slots[reused:])
        self.last_tokens = self.last_tokens[:reused]
        self.last_slots = self.last_slots[:reused]
        size = len(job.tokens) + job.sampling.max_tokens
        promised = sum(len(row.slots) - row.held for row in self.rows)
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
        row = _Row(job, slots, reused, computed=reused, held=len(job.tokens))
        self.rows.append(row)
        if job.learned:
            self._place(self.stand_ins[job.learned], row)
        return True

    def _place(self, stand_in: StandIn, row: _Row) -> None:
        """Fill the row's shared slots with a compressed prefix's keys and values."""
        row.skipped = stand_in.skipped
        if row.computed < row.job.shared:
            slots = torch.from_numpy(row.slots[: row.job.shared]).to(self.model.device)
            with torch.inference_mode():
                for layer, (keys, values) in stand_in.states.items():
                    attention_of(self.model).store(self.kv_cache, layer, slots, keys, values)
            row.computed = row.reused = row.job.shared

    def _unread_tokens(self) -> int:
        return sum(max(1, len(row.job.tokens) - row.computed) for row in self.rows)

    def _step(self) -> Iterator[Outcome]:
        self._speculate()
        spans: list[Span] = []
        tokens: list[int] = []
        scored: list[int] = []
        places: list[tuple[Job, int]] = []
        for row in self.rows:
            new = row.unread()
            if row.output:
                self._grow(row, row.computed + len(new))
            else:
                # Only the newest row can be cut short, so no row reads a slot that is not yet written.
                new = new[: max(1, self.limits.step_tokens - len(tokens))]
            end = row.computed + len(new)
            shared = row.job.shared if row.computed >= row.job.shared else 0
            spans.append(Span(row.slots[:end], len(new), shared, row.skipped))
            tokens += new
            row.computed = end
            if end >= len(row.job.tokens):
                scored += range(len(tokens) - len(row.draft) - 1, len(tokens))
                places += ((row.job, len(row.output) + ahead) for ahead in range(len(row.draft) + 1))
        logits = self._logits(spans, tokens, scored)
        chosen = iter(sample(logits, places))

        rows = self.rows
        self.rows = []
        for row in rows:
            done = None
            if row.computed >= len(row.job.tokens):
                done = self._advance(row, [next(chosen) for _ in range(len(row.draft) + 1)])
            if not done:
                self.rows.append(row)
                continue
            if row.job.decision:
                self._keep_for_labels(row, done)
            else:
                yield row.job.index, done
            self.slots.release(row.slots[: row.held])

    def _grow(self, row: _Row, length: int) -> None:
        if length > row.held:
            run = row.slots[row.held : max(length, row.held + _SLOTS_TOGETHER)]
            run[:] = sorted(self.slots.take(len(run)))
            row.held += len(run)

    def _logits(self, spans: Sequence[Span], tokens: list[int], scored: list[int]) -> torch.Tensor:
        return run_step(self.model, self.kv_cache, spans, tokens, scored)

    def _speculate(self) -> None:
        decoding = [row for row in self.rows if row.output]
        spare = self.limits.free_tokens - self._unread_tokens()
        drafts = speculative_drafts([(row.job, row.output) for row in decoding], spare)
        for row, draft in zip(decoding, drafts, strict=True):
            row.draft = draft

    def _advance(self, row: _Row, chosen: list[int]) -> Completion | None:
        """Keep the model's own tokens for as long as the drafts before them were right."""
        done = None
        for token, drafted in zip(chosen, [*row.draft, None], strict=True):
            row.output.append(token)
            done = self.detokenizer.completion(row.job, row.output, row.reused)
            if done or token != drafted:
                break
        row.computed = len(row.job.tokens) + len(row.output) - 1
        return done

    def _keep_for_labels(self, row: _Row, done: Completion) -> None:
        """Hold a finished row's keys and values, so that scoring its labels reads no prompt or response again."""
        tree = LabelTree(row.job, row.output, done, self.detokenizer)
        stored = (row.job.tokens + row.output)[: row.computed]
        # The stem's last token is computed again, for its logits.
        slots = row.slots[: common_length(tree.stem[:-1], stored)]
        self.slots.hold(slots)
        self.unscored.append(_Unscored(tree, slots, row.skipped))

    def _score_labels(self) -> Iterator[Outcome]:
        paths = ((response, path) for response in self.unscored for path in response.tree.paths())
        while self._label_step(paths):
            pass
        for response in self.unscored:
            self.slots.release(response.slots)
            yield response.tree.job.index, response.tree.completion()
        self.unscored = []

    def _label_step(self, paths: Iterator[tuple[_Unscored, Node]]) -> bool:
        """Score as many of the paths as fill one forward pass. False if none was left."""
        taken = []
        spans = []
        tokens: list[int] = []
        scored: list[int] = []
        for response, path in paths:
            new = response.unread(path)
            own_slots = self.limits.slots + len(tokens) + np.arange(len(new))
            slots = np.concatenate([response.slots, own_slots])
            taken.append((response.tree, path))
            spans.append(Span(slots, len(new), response.tree.job.shared, response.skipped))
            tokens += new
            scored += range(len(tokens) - len(path) - 1, len(tokens))
            if len(tokens) >= _LABEL_STEP_TOKENS:
                break
        if taken:
            logits = self._logits(spans, tokens, scored)
            parts = logits.split([len(path) + 1 for _, path in taken])  # type: ignore[no-untyped-call]
            for (tree, path), rows in zip(taken, parts, strict=True):
                tree.record_path(path, rows)
        return bool(taken)
