"""The transformers backend: load the model, choose its path, and size the batch."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from selfinstruct.core.errors import InputError, RunError, log
from selfinstruct.core.types import Artefact, Prefix, Request, StandIn
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.base import Job, LocalBackend, most_tokens
from selfinstruct.models.local.hardware import free_memory, is_out_of_memory


@dataclass
class _Loaded:
    model: Any
    bytes_per_token: int | None  # None where the fast path is not exact


class Transformers(LocalBackend):
    _loaded: _Loaded | None = None

    def generate(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        loaded = self.load()
        packed = bool(loaded.bytes_per_token) and self._within_reach(loaded.model, requests)
        stand_ins = self._stand_ins(requests, packed)
        rows = self.model.batch_size or self._usual_rows(packed)
        shrink = 1
        pending = set(range(len(requests)))
        while pending:
            jobs = (job for job in self.jobs(requests) if job.index in pending)
            try:
                if packed:
                    outcomes = self._packed(loaded, jobs, rows, shrink, stand_ins)
                else:
                    outcomes = self._ordinary(loaded, jobs, rows)
                for index, outcome in outcomes:
                    pending.remove(index)
                    yield index, outcome
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if rows == 1:
                    raise RunError(f"{self.model.title}: out of memory for even one prompt: {error}") from error
                rows //= 2
                shrink *= 2
                log.warning("%s: out of memory, so the batch is halved to %d.", self.model.title, rows)
            gc.collect()

    def load(self) -> _Loaded:
        if self._loaded:
            return self._loaded
        import transformers

        from selfinstruct.models.local.exactness import NotExact, probe
        from selfinstruct.models.local.prepack import prepack

        log.info("Loading %s (%s, %s).", self.model.model, self.device, self.dtype)
        kind = transformers.AutoModelForSeq2SeqLM if self.is_encoder_decoder else transformers.AutoModelForCausalLM
        try:
            model = self.pretrained(kind, dtype=self.dtype, device_map=self.device).eval()
            self._loaded = _Loaded(model, None)
            if self.model.share_prefixes:
                self._loaded.bytes_per_token = probe(model)
                prepack(model)
        except NotExact as reason:
            self._note_fallback(str(reason))
        except (RuntimeError, MemoryError) as error:
            self._loaded = None
            raise RunError(f"{self.model.title}: cannot be loaded on {self.device}: {error}") from error
        assert self._loaded
        return self._loaded

    def close(self) -> None:
        if self._loaded:
            self._loaded = None
            gc.collect()
            free_memory(self.device)  # hands a GPU's cached blocks back

    def check_compression(self, method: str) -> None:
        super().check_compression(method)
        if method != "cut" and not self.model.share_prefixes:
            raise InputError(f"{self.model.title} cannot serve {method} with `share_prefixes: false`.")

    def exact_model(self, exact: bool = True) -> Any:
        """The model, for work that replaces its attention."""
        if not (exact and self.load().bytes_per_token):
            raise InputError(f"{self.model.title} cannot serve gist or soft: {'; '.join(self.notes)}.")
        return self.load().model

    def _usual_rows(self, packed: bool) -> int:
        rows = 128 if packed else 16
        return rows if self.device == "cpu" else 4 * rows

    def _stand_ins(self, requests: Sequence[Request], packed: bool) -> dict[Prefix, StandIn]:
        """The keys and values that take the place of each learned prefix."""
        sources: dict[Artefact, dict[Prefix, Prefix]] = defaultdict(dict)
        for prefix in {request.prompt.prefix for request in requests}:
            compression = prefix.compression
            if compression and compression.artefact:
                sources[compression.artefact][prefix] = compression.source or prefix
        stand_ins: dict[Prefix, StandIn] = {}
        for artefact, prefixes in sources.items():
            tokens = [self.prefix_tokens(source) for source in prefixes.values()]
            stand_ins |= zip(prefixes, artefact.stand_ins(self.exact_model(packed), tokens), strict=True)
        return stand_ins

    def _note_fallback(self, reason: str) -> None:
        note = f"prefixes are not shared, because {reason}"
        if note not in self.notes:
            self.notes.append(note)
            log.warning("%s: %s. Ordinary batching gives its answers, more slowly.", self.model.title, note)

    def _within_reach(self, model: Any, requests: Sequence[Request]) -> bool:
        from selfinstruct.models.local.exactness import reach

        limit = reach(model.config)
        if not limit:
            return True
        doubtful = [r for r in requests if most_tokens(r.prompt) + r.sampling.max_tokens > limit]
        if all(len(next(self.encode([r.prompt]))) + r.sampling.max_tokens <= limit for r in doubtful):
            return True
        self._note_fallback(f"its attention changes past {limit:,} tokens, as with a sliding window")
        return False

    def _packed(
        self, loaded: _Loaded, jobs: Iterator[Job], rows: int, shrink: int, stand_ins: dict[Prefix, StandIn]
    ) -> Iterator[Outcome]:
        from selfinstruct.models.local.exactness import attention_replaced
        from selfinstruct.models.local.packed import Limits, PackedGenerator

        on_cpu = self.device == "cpu"
        affordable = int(0.6 * free_memory(self.device)) // (loaded.bytes_per_token or 1)
        context = self.context_length() or 8192
        limits = Limits(
            rows=rows,
            step_tokens=max(rows, (512 if on_cpu else 4096) // shrink),
            slots=max(min(affordable // shrink, context + 512 * rows), min(affordable, context), 1),
            free_tokens=min(rows, 16 if on_cpu else 64),
        )
        with attention_replaced(loaded.model):
            yield from PackedGenerator(loaded.model, self.ending, limits, stand_ins).generate(jobs)

    def _ordinary(self, loaded: _Loaded, jobs: Iterator[Job], rows: int) -> Iterator[Outcome]:
        from selfinstruct.models.local.ordinary import generate_in_batches

        return generate_in_batches(loaded.model, self.ending, jobs, rows)
