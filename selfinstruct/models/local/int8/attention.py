"""Attention whose result for a token does not depend on the batch.

Rounding to 8 bits magnifies the least difference: one last bit in an early layer can change a response. So
attention is computed in float64, where the order of its sums is lost on the way back to float32. Keys and values
are stored in float16, and widened a few heads at a time, so that they stay in the processor's cache.
"""

import itertools

import torch

from selfinstruct.models.local.attention import Step

_VALUES_AT_ONCE = 2**18  # for each thread


class SteadyStep(Step):
    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        return super().attend(layer, query.double(), key.half(), value.half(), scale).float()

    def kernel(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor | None, scale: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, heads, length, width = keys.shape
        queries = (queries * scale).contiguous()
        outputs = queries.new_empty((*queries.shape[:3], values.shape[3]))
        weights = queries.new_empty(queries.shape[:3])
        threads = torch.get_num_threads()
        heads_at_once = max(1, threads * _VALUES_AT_ONCE // (length * max(width, queries.shape[2])))
        rows_at_once = max(1, heads_at_once // heads)
        for row, head in itertools.product(range(0, rows, rows_at_once), range(0, heads, heads_at_once)):
            part = slice(row, row + rows_at_once), slice(head, head + heads_at_once)
            scores = queries[part] @ self._widened(keys[part]).mT
            if mask is not None:
                scores += mask[part[0]]
            best = scores.amax(-1)
            torch.softmax(scores, -1, out=scores)
            weights[part] = best - scores.amax(-1).log_()
            outputs[part] = scores @ self._widened(values[part])
        return outputs, weights

    def _widened(self, halves: torch.Tensor) -> torch.Tensor:
        """In float64, by way of float32, for which alone torch has vector code."""
        singles = self.store.scratch("singles", halves.shape, torch.float32).copy_(halves)
        return self.store.scratch("doubles", halves.shape, torch.float64).copy_(singles)
