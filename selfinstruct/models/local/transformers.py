"""The transformers backend: load the model, choose its path, and size the batch."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from selfinstruct.core.errors import InputError, RunError, log
from selfinstruct.core.types import Artefact, Prefix, Request, StandIn
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.base import LocalBackend, most_tokens
from selfinstruct.models.local.hardware import free_memory, is_out_of_memory
from selfinstruct.models.local.int8.settings import conflict
from selfinstruct.models.local.jobs import Job
from selfinstruct.models.local.labels.tree import room_for
from selfinstruct.models.local.sizing import Limits, cache_slots, usual_limits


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
        limits = usual_limits(self.device, self.in_8_bits, loaded.bytes_per_token if packed else None)
        if self.model.batch_size:
            limits = replace(limits.with_rows(self.model.batch_size), crowded=None)
        room = max(map(room_for, {request.decision for request in requests}), default=0)
        shrink = 1
        pending = set(range(len(requests)))
        while pending:
            jobs = (job for job in self.jobs(requests) if job.index in pending)
            try:
                if packed:
                    slots = self._slots(loaded, requests, limits.rows, shrink)
                    outcomes = self._packed(loaded, jobs, replace(limits, slots=slots), stand_ins, room)
                else:
                    outcomes = self._ordinary(loaded, jobs, limits.rows)
                for index, outcome in outcomes:
                    pending.remove(index)
                    yield index, outcome
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if limits.rows == 1:
                    problem = f"out of memory for even one prompt: {error}.{self._memory_advice()}"
                    raise RunError(f"{self.model.title}: {problem}") from error
                limits = limits.halved()
                shrink *= 2
                log.warning("%s: out of memory, so the batch is halved to %d.", self.model.title, limits.rows)
            if pending:
                gc.collect()  # frees the cache that did not fit

    def identity(self) -> dict[str, Any]:
        quantization = {"quantization": self.model.quantization} if self.in_8_bits else {}
        return super().identity() | quantization

    @cached_property
    def in_8_bits(self) -> bool:
        """Whether `quantization` is set. Settings that it cannot go with are refused."""
        if self.model.quantization is None:
            return False
        problem = conflict(self.model, self.device)
        if problem:
            raise InputError(f"{self.model.title}: {problem}")
        return True

    @cached_property
    def dtype(self) -> str:
        return "float32" if self.in_8_bits else super().dtype

    def load(self) -> _Loaded:
        if not self._loaded:
            log.info("Loading %s (%s, %s).", self.model.model, self.device, self.model.quantization or self.dtype)
            try:
                self._loaded = self._load_in_8_bits() if self.in_8_bits else self._load_in_full()
            except (RuntimeError, MemoryError) as error:
                advice = self._memory_advice() if is_out_of_memory(error) else ""
                raise RunError(f"{self.model.title}: cannot be loaded on {self.device}: {error}{advice}") from error
        return self._loaded

    def _load_in_full(self) -> _Loaded:
        from selfinstruct.models.local.exactness import NotExact, probe
        from selfinstruct.models.local.prepack import prepack

        self._warn_of_memory()
        loaded = _Loaded(self.pretrained(self._model_class(), dtype=self.dtype, device_map=self.device).eval(), None)
        if self.model.share_prefixes:
            try:
                loaded.bytes_per_token = probe(loaded.model)
                prepack(loaded.model)
            except NotExact as reason:
                self._fall_back(str(reason))
        return loaded

    def _model_class(self) -> Any:
        import transformers

        if self.is_encoder_decoder:
            return transformers.AutoModelForSeq2SeqLM
        if self.checkpoint.is_multimodal:
            kind = type(self.pretrained(transformers.AutoConfig))
            causal = kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
            if kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not causal:  # as Mistral 3 is
                return transformers.AutoModelForImageTextToText
        return transformers.AutoModelForCausalLM

    def _load_in_8_bits(self) -> _Loaded:
        from transformers import AutoConfig

        from selfinstruct.models.local.exactness import NotExact, probe
        from selfinstruct.models.local.int8.kernels import choose_kernel, portable
        from selfinstruct.models.local.int8.loading import load_in_8_bits

        kernel = choose_kernel()
        if kernel is portable:
            self._note("no 8-bit kernel is exact on this processor, so a slower one computes the same numbers")
        try:
            model = load_in_8_bits(
                self.pretrained(AutoConfig), self.checkpoint.weight_files(), kernel, self.permissions.remote_code
            )
            return _Loaded(model, probe(model, rounded=True))
        except NotExact as reason:
            raise self._refusal_of_8_bits(str(reason)) from reason

    def _refusal_of_8_bits(self, reason: str) -> InputError:
        return InputError(f"{self.model.title} cannot run in int8, because {reason}. Remove `quantization`.")

    def _warn_of_memory(self) -> None:
        """Say beforehand that float32 will not fit, since the system may end the process with no error at all."""
        needed = 4 * self.checkpoint.rough_parameters
        free = free_memory(self.device)
        if self.device == "cpu" and needed > 0.85 * free:
            shortage = f"its weights need about {needed / 2**30:.1f} GB in float32, and {free / 2**30:.1f} GB are free."
            slow = "" if self.dtype == "float32" else f" It runs in {self.dtype}, at which most processors are slow."
            log.warning("%s: %s%s%s", self.model.title, shortage, slow, self._memory_advice())

    def _memory_advice(self) -> str:
        if self.device != "cpu" or self.in_8_bits:
            return ""
        return " Set `quantization: int8`, which needs about a third of float32's memory."

    def close(self) -> None:
        if self._loaded:
            self._loaded = None
            gc.collect()
            free_memory(self.device)  # hands a GPU's cached blocks back

    def check_compression(self, method: str) -> None:
        super().check_compression(method)
        if method != "cut" and not self.model.share_prefixes:
            raise InputError(f"{self.model.title} cannot serve {method} with `share_prefixes: false`.")
        if method != "cut" and self.in_8_bits:
            raise InputError(f"{self.model.title} cannot serve {method} in int8. Remove `quantization`.")

    def exact_model(self, exact: bool = True) -> Any:
        """The model, for work that replaces its attention."""
        if not (exact and self.load().bytes_per_token):
            raise InputError(f"{self.model.title} cannot serve gist or soft: {'; '.join(self.notes)}.")
        return self.load().model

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

    def _fall_back(self, reason: str) -> None:
        """Give up the shared-prefix path."""
        if self.in_8_bits:
            raise self._refusal_of_8_bits(reason)
        self._note(f"prefixes are not shared, because {reason}", " Ordinary batching gives its answers, more slowly.")

    def _within_reach(self, model: Any, requests: Sequence[Request]) -> bool:
        from selfinstruct.models.local.exactness import reach

        limit = reach(model.config)
        if not limit:
            return True
        doubtful = [r for r in requests if most_tokens(r.prompt) > self._room(r, limit)]
        if all(len(next(self.encode([r.prompt]))) <= self._room(r, limit) for r in doubtful):
            return True
        self._fall_back(f"its attention changes past {limit:,} tokens, as with a sliding window")
        return False

    def _slots(self, loaded: _Loaded, requests: Sequence[Request], rows: int, shrink: int) -> int:
        affordable = int(0.6 * free_memory(self.device)) // (loaded.bytes_per_token or 1)
        return cache_slots(requests, rows, self.context_length() or 8192, affordable, shrink)

    def _packed(
        self, loaded: _Loaded, jobs: Iterator[Job], limits: Limits, stand_ins: dict[Prefix, StandIn], room: int
    ) -> Iterator[Outcome]:
        from selfinstruct.models.local.exactness import attention_replaced
        from selfinstruct.models.local.labels.packed import DecidingGenerator
        from selfinstruct.models.local.packed import PackedGenerator

        settings = loaded.model, self.ending, limits, stand_ins
        generator = DecidingGenerator(*settings, room) if room else PackedGenerator(*settings)
        with attention_replaced(loaded.model):
            yield from generator.generate(jobs)

    def _ordinary(self, loaded: _Loaded, jobs: Iterator[Job], rows: int) -> Iterator[Outcome]:
        from selfinstruct.models.local.ordinary import generate_in_batches

        return generate_in_batches(loaded.model, self.ending, jobs, rows)
