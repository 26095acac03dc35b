"""Attention whose result for a token does not depend on the batch.

Rounding to 8 bits magnifies the least difference: one last bit in an early layer can change a response. So sums
are taken in float64, where their order is lost when they return to float32. Neighbouring rows, which share
most of their slots, are attended to in one masked product over all the slots of any of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from selfinstruct.models.local.attention import Span, Store

_MOST_QUERIES = 64
# What a product costs, where one query against one key costs 1.
_KEY_COST = 8
_CALL_COST = 300


@dataclass
class _Group:
    """Neighbouring spans, and every slot that they read."""

    spans: list[Span]
    slots: NDArray[np.int64]

    @property
    def queries(self) -> int:
        return sum(span.new for span in self.spans)

    @property
    def cost(self) -> int:
        return _CALL_COST + len(self.slots) * (_KEY_COST + self.queries)

    def mask(self) -> torch.Tensor:
        """Queries × slots, to add to the scores."""
        hidden = []
        for span in self.spans:
            length = len(span.slots)
            positions = np.full(len(self.slots), length)
            positions[np.searchsorted(self.slots, span.slots)] = np.arange(length)
            hidden.append(positions > np.arange(length - span.new, length)[:, None])
        return torch.from_numpy(np.where(np.concatenate(hidden), -np.inf, 0.0))


def _pieces(span: Span) -> Iterator[Span]:
    """A long span in parts, which keeps the scores small."""
    for start in range(len(span.slots) - span.new, len(span.slots), _MOST_QUERIES):
        slots = span.slots[: start + _MOST_QUERIES]
        yield Span(slots, len(slots) - start, 0)


def _groups(spans: Sequence[Span]) -> list[_Group]:
    """Each piece joins the group before it where that is cheaper."""
    groups: list[_Group] = []
    for piece in (piece for span in spans for piece in _pieces(span)):
        group = _Group([piece], np.sort(piece.slots))
        if groups:
            last = groups[-1]
            joined = _Group([*last.spans, piece], np.union1d(last.slots, piece.slots))
            if joined.queries <= _MOST_QUERIES and joined.cost <= last.cost + group.cost:
                groups.pop()
                group = joined
        groups.append(group)
    return groups


class SteadyStep:
    """The attention of one forward pass, planned once for all its layers."""

    def __init__(self, spans: Sequence[Span], store: Store, device: torch.device) -> None:
        self.store = store
        self.written = torch.from_numpy(np.concatenate([span.slots[-span.new :] for span in spans]))
        self.groups = [(torch.from_numpy(group.slots), group.mask()) for group in _groups(spans)]

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        stored = self.store.write(layer, self.written, key.half(), value.half())
        _, heads, tokens, width = query.shape
        output = query.new_empty((tokens, heads, width))
        start = 0
        for slots, mask in self.groups:
            places = slice(start, start + len(mask))
            start = places.stop
            keys, values = self.store.gather(stored, slots).permute(1, 2, 0, 3)  # key head, slot, width
            # Heads that share a key go in as further queries, so nothing is repeated.
            queries = query[0, :, places].double().reshape(len(keys), -1, width) * scale
            scores = self.store.scratch("scores", (len(keys), queries.shape[1], len(slots)), torch.float64)
            torch.bmm(queries, self._widened(keys).mT, out=scores)
            scores.view(heads, *mask.shape).add_(mask)
            torch.softmax(scores, -1, out=scores)
            mixed = torch.bmm(scores, self._widened(values))
            output[places] = mixed.view(heads, -1, width).transpose(0, 1)
        return output[None]

    def _widened(self, halves: torch.Tensor) -> torch.Tensor:
        """In float64, by way of float32, for which alone torch has vector code."""
        singles = self.store.scratch("singles", halves.shape, torch.float32).copy_(halves)
        return self.store.scratch("doubles", halves.shape, torch.float64).copy_(singles)
