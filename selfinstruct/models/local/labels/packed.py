"""Score labels on the fast path, from the keys and values that a response has just left in the store."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selfinstruct.core.types import Completion, Prefix, StandIn
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.attention import Span, Store, run_step
from selfinstruct.models.local.jobs import Ending, common_length
from selfinstruct.models.local.labels.tree import LabelTree, Node
from selfinstruct.models.local.packed import PackedGenerator, _Row
from selfinstruct.models.local.sizing import Limits

_SCORED_TOGETHER = 16  # a step reads all the weights, however few its tokens
_STEP_TOKENS = 256


@dataclass(frozen=True)
class _Finished:
    """A response that waits to be scored. Its `slots` hold the start of its tree's stem."""

    tree: LabelTree
    slots: NDArray[np.int64]
    skipped: int

    def unread(self, path: Node) -> list[int]:
        return [*self.tree.stem[len(self.slots) :], *path]


class DecidingGenerator(PackedGenerator):
    """A generator that also answers decisions. `room` is the most tokens that one adds to its response."""

    def __init__(
        self, model: Any, ending: Ending, limits: Limits, stand_ins: Mapping[Prefix, StandIn], room: int
    ) -> None:
        super().__init__(model, ending, limits, stand_ins)
        # Labels are computed in slots of their own, so they never compete with rows for room.
        self.store = Store(limits.slots + _STEP_TOKENS + room)
        self.finished: dict[int, _Finished] = {}

    def _advance(self, row: _Row, chosen: list[int]) -> Completion | None:
        done = super()._advance(row, chosen)
        if done and row.job.decision:
            tree = LabelTree(row.job, row.output, done, self.ending)
            stored = (row.job.tokens + row.output)[: row.computed]
            # The stem's last token is computed again, for its logits.
            slots = row.slots[: common_length(tree.stem[:-1], stored)]
            self.slots.hold(slots)
            self.finished[row.job.index] = _Finished(tree, slots, row.skipped)
        return done

    def _step(self) -> Iterator[Outcome]:
        for index, outcome in super()._step():
            if index not in self.finished:
                yield index, outcome
        if len(self.finished) < _SCORED_TOGETHER and self.rows:
            return
        for paths in self._steps():
            self._score(paths)
        for index, finished in self.finished.items():
            self.slots.release(finished.slots)
            yield index, finished.tree.completion()
        self.finished = {}

    def _steps(self) -> Iterator[list[tuple[_Finished, Node]]]:
        """All the paths that wait, a step's worth at a time."""
        step = []
        size = 0
        for finished in self.finished.values():
            for path in finished.tree.paths():
                step.append((finished, path))
                size += len(finished.unread(path))
                if size >= _STEP_TOKENS:
                    yield step
                    step = []
                    size = 0
        if step:
            yield step

    def _score(self, paths: list[tuple[_Finished, Node]]) -> None:
        spans = []
        tokens: list[int] = []
        scored: list[int] = []
        for finished, path in paths:
            new = finished.unread(path)
            own_slots = self.limits.slots + len(tokens) + np.arange(len(new))
            slots = np.concatenate([finished.slots, own_slots])
            spans.append(Span(slots, len(new), finished.tree.job.shared, finished.skipped))
            tokens += new
            scored += range(len(tokens) - len(path) - 1, len(tokens))
        logits = run_step(self.model, self.store, spans, tokens, scored)
        parts = logits.split([len(path) + 1 for _, path in paths])  # type: ignore[no-untyped-call]
        for (finished, path), rows in zip(paths, parts, strict=True):
            finished.tree.record_path(path, rows)
