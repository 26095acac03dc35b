"""`compact`: a few keys and values, fitted to one prefix on rows of the pool. The model is not trained."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from selfinstruct.core.errors import InputError, RunError
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Prefix, Request, StandIn
from selfinstruct.methods.compression import artefacts
from selfinstruct.methods.compression.curriculum import other_rows
from selfinstruct.models.local.transformers import Transformers
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.program import Program

_VERSION = 2  # of the fitting method, so that a new method reuses no old files or responses
_REHEARSED_TOKENS = 2000
_FEWEST_ROWS, _MOST_ROWS = 16, 96
_FRAME_TOKENS = 12  # around an item and its answer
_LONGEST_RESPONSE = 256  # tokens
_OPERATIONS_A_SECOND = {True: 8.5e10, False: 4.2e10}  # of one core, in 8 bits or not, with the fit itself


@dataclass(frozen=True)
class Compacted:
    """A fit's file, as a backend uses it."""

    path: str

    def embeddings(self) -> Any:
        raise InputError("compact has keys and values, and no embeddings.")

    def stand_ins(self, model: Any, prefixes: Sequence[Sequence[int]]) -> list[StandIn]:
        artefacts.read_record(Path(self.path))  # which refuses a damaged file
        stored = artefacts.read_tensors(self.path)
        states = {int(layer): tuple(pair.to(model.device, model.dtype)[:, None]) for layer, pair in stored.items()}
        size = next(iter(stored.values())).shape[2]
        return [StandIn(states, skipped=len(prefix) - size) for prefix in prefixes]


@dataclass(frozen=True)
class Fit:
    """The inputs for compacting one prefix, whether or not it has been compacted yet."""

    backend: Transformers
    tokens: int
    requests: list[Request]  # under the full prefix

    @classmethod
    def of(cls, program: Program, tokens: int, backend: Transformers, pool: Pool) -> "Fit":
        cap = min(program.generation.max_tokens, _LONGEST_RESPONSE)
        greedy = program.generation.model_copy(update={"temperature": 0.0, "max_tokens": cap})
        program = replace(program, generation=greedy, decide="text")
        rows = other_rows(pool, [demo.example for demo in program.demos], _MOST_ROWS, "compact")
        requests = [program.request(row) for row in rows]
        response = fmean([len(demo.rationale or "") for demo in program.demos] or [0])
        totals = itertools.accumulate((len(each.prompt.suffix) + response) / 4 + _FRAME_TOKENS for each in requests)
        return cls(backend, tokens, requests[: max(_FEWEST_ROWS, sum(total <= _REHEARSED_TOKENS for total in totals))])

    @property
    def prefix(self) -> Prefix:
        return self.requests[0].prompt.prefix

    @property
    def recipe(self) -> artefacts.Recipe:
        sampling = self.requests[0].sampling
        return {
            "method": "compact",
            "version": _VERSION,
            "tokens": self.tokens,
            "model": self.backend.identity(),
            "prefix": digest([self.prefix.chat, self.prefix.turns, self.prefix.text])[:16],
            "rows": digest([request.prompt.suffix for request in self.requests])[:16],
            "generation": {"max_tokens": sampling.max_tokens, "stop": list(sampling.stop)},
        }

    def cpu_seconds(self) -> float:
        """Roughly how many seconds the fit takes on a CPU."""
        tokens = len(self.backend.prefix_tokens(self.prefix)) + 2 * _REHEARSED_TOKENS
        rate = _OPERATIONS_A_SECOND[self.backend.in_8_bits] * (os.cpu_count() or 1)
        return 2 * self.backend.checkpoint.rough_parameters * tokens / rate

    def save(self, path: Path) -> None:
        from selfinstruct.methods.compression.fitting import fit_layers
        from selfinstruct.methods.compression.rehearsal import rehearse

        rehearsal = rehearse(self.backend, self.requests)
        fitted = {str(layer): pair for layer, pair in fit_layers(self.backend.load(), rehearsal, self.tokens).items()}
        if not all(pair.isfinite().all() for pair in fitted.values()):
            raise RunError(f"{self.backend.model.title}: the fit of compact is not finite. Try `dtype: float32`.")
        artefacts.save(path, fitted, self.recipe)
