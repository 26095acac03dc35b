"""What each condition's prefix costs in tokens, memory and time, in a run that compresses any."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from selfinstruct.models.completer import Completer
from selfinstruct.models.local.base import LocalBackend
from selfinstruct.runs.cells import Cell
from selfinstruct.runs.study import Study


class Costs:
    def __init__(self, study: Study, cells: list[Cell], models: Completer, earlier: dict[str, Any]) -> None:
        self.targets, self.models = study.targets(), models
        self.cells: dict[str, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
        for cell in cells if any(variant.condition.compress for variant in study.variants) else ():
            self.cells[cell.target][cell.condition].append(cell)
        self.by_target = {
            target: {
                name: {"seconds": 0.0, "timed": 0} | earlier.get(target, {}).get(name, {}) | self._sizes(own)
                for name, own in conditions.items()
            }
            for target, conditions in self.cells.items()
        }

    def complete_each(self, target: str) -> None:
        """Conditions that ran together could not be timed apart."""
        usage = self.models.usage
        for name, cells in self.cells[target].items():
            pending = [exchange for cell in cells for exchange in cell.exchanges]
            seconds, requests = usage.seconds, usage.requests
            self.models.complete(self.targets[target], pending, name)
            self.by_target[target][name]["seconds"] += usage.seconds - seconds
            self.by_target[target][name]["timed"] += usage.requests - requests

    def _sizes(self, cells: list[Cell]) -> dict[str, float]:
        backend = self.models.backend(self.targets[cells[0].target])
        assert isinstance(backend, LocalBackend), "no other passes check_compression"
        prompts = [cell.requests[0].prompt for cell in cells]
        kept = fmean(backend.count_tokens([prompt])[0].shared for prompt in prompts)
        return {
            "prefix_tokens": fmean(len(backend.prefix_tokens(prompt.prefix)) for prompt in prompts),
            "kept_tokens": kept,
            "cache_bytes": kept * backend.checkpoint.cache_values_per_token * (4 if backend.dtype == "float32" else 2),
        }
