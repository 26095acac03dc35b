"""The transformers backend: load the model, choose its path, and size the batch."""

import gc
import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from selfinstruct.core.errors import InputError, RunError, log
from selfinstruct.core.types import Artefact, Prefix, Prompt, Request, StandIn
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.base import Job, LocalBackend, most_tokens
from selfinstruct.models.local.hardware import free_memory, is_out_of_memory

if TYPE_CHECKING:
    from selfinstruct.models.local.packed import Limits

_CROWDED_BYTES = 700 * 2**20  # of keys and values; whoever asks for 8 bits is likely to be short of memory


class _Pace(NamedTuple):
    """The sizes that suit a kind of hardware. `Limits` explains them."""

    rows: int
    step_tokens: int
    free_tokens: int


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
        rows = self.model.batch_size or (self._pace.rows if packed else self._pace.rows // 8)
        shrink = 1
        pending = set(range(len(requests)))
        while pending:
            jobs = (job for job in self.jobs(requests) if job.index in pending)
            try:
                if packed:
                    outcomes = self._packed(loaded, jobs, self._limits(loaded, requests, rows, shrink), stand_ins)
                else:
                    outcomes = self._ordinary(loaded, jobs, rows)
                for index, outcome in outcomes:
                    pending.remove(index)
                    yield index, outcome
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if rows == 1:
                    problem = f"out of memory for even one prompt: {error}.{self._memory_advice()}"
                    raise RunError(f"{self.model.title}: {problem}") from error
                rows //= 2
                shrink *= 2
                log.warning("%s: out of memory, so the batch is halved to %d.", self.model.title, rows)
            gc.collect()

    def identity(self) -> dict[str, Any]:
        quantization = {"quantization": self.model.quantization} if self.in_8_bits else {}
        return super().identity() | quantization

    @cached_property
    def in_8_bits(self) -> bool:
        """Whether `quantization` is set. Settings that it cannot go with are refused."""
        model = self.model
        if model.quantization is None:
            return False
        if model.quantization != "int8":
            problem = f"transformers has `quantization: int8` only, and not {model.quantization!r}. vLLM has others"
        elif self.device.startswith("cuda"):
            problem = (
                "`quantization: int8` is for a CPU. On a GPU, use the vllm backend and its `quantization`, such as "
                "fp8, or set `device: cpu`"
            )
        elif self.device != "cpu":
            problem = "`quantization: int8` is for a CPU. Set `device: cpu`"
        elif model.dtype not in ("auto", "float32"):
            problem = "`quantization: int8` chooses its own number types. Remove `dtype`"
        elif not model.share_prefixes:
            problem = "`quantization: int8` needs shared prefixes. Remove `share_prefixes`"
        else:
            return True
        raise InputError(f"{model.title}: {problem}.")

    @cached_property
    def device(self) -> str:
        chosen = super().device
        # Apple's GPU has no 8-bit path in any backend, so there `quantization` asks for the CPU.
        return "cpu" if chosen == "mps" and self.model.quantization and not self.model.device else chosen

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
        import transformers

        from selfinstruct.models.local.exactness import NotExact, probe
        from selfinstruct.models.local.prepack import prepack

        self._warn_of_memory()
        kind = transformers.AutoModelForSeq2SeqLM if self.is_encoder_decoder else transformers.AutoModelForCausalLM
        loaded = _Loaded(self.pretrained(kind, dtype=self.dtype, device_map=self.device).eval(), None)
        if self.model.share_prefixes:
            try:
                loaded.bytes_per_token = probe(loaded.model)
                prepack(loaded.model)
            except NotExact as reason:
                self._fall_back(str(reason))
        return loaded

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
        """On a CPU, the system may end a process that runs short with no error at all, so this is said beforehand."""
        needed = 4 * self.checkpoint.rough_parameters
        if self.device != "cpu" or needed < 0.85 * free_memory("cpu"):
            return
        chosen = "" if self.dtype == "float32" else f" It runs in {self.dtype}, which most processors are slow at."
        log.warning(
            "%s: float32 needs about %.1f GB for the weights, and %.1f GB are free.%s%s",
            *(self.model.title, needed / 2**30, free_memory("cpu") / 2**30, chosen, self._memory_advice()),
        )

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

    @property
    def _pace(self) -> _Pace:
        if self.in_8_bits:
            return _Pace(rows=64, step_tokens=192, free_tokens=8)
        if self.device == "cpu":
            return _Pace(rows=128, step_tokens=512, free_tokens=16)
        return _Pace(rows=512, step_tokens=4096, free_tokens=64)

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

    def _note(self, note: str, advice: str = "") -> None:
        if note not in self.notes:
            self.notes.append(note)
            log.warning("%s: %s.%s", self.model.title, note, advice)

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
        doubtful = [r for r in requests if most_tokens(r.prompt) + r.sampling.max_tokens > limit]
        if all(len(next(self.encode([r.prompt]))) + r.sampling.max_tokens <= limit for r in doubtful):
            return True
        self._fall_back(f"its attention changes past {limit:,} tokens, as with a sliding window")
        return False

    def _limits(self, loaded: _Loaded, requests: Sequence[Request], rows: int, shrink: int) -> "Limits":
        from selfinstruct.models.local.packed import Limits

        pace = self._pace
        bytes_per_token = loaded.bytes_per_token or 1
        affordable = int(0.6 * free_memory(self.device)) // bytes_per_token
        context = self.context_length() or 8192
        slots = max(min(affordable // shrink, context + 512 * rows), min(affordable, context), 1)
        return Limits(
            rows=rows,
            step_tokens=max(rows, pace.step_tokens // shrink),
            slots=min(slots, _most_slots(requests, rows)),
            free_tokens=min(rows, pace.free_tokens),
            crowded=_CROWDED_BYTES // bytes_per_token if self.in_8_bits and not self.model.batch_size else None,
        )

    def _packed(
        self, loaded: _Loaded, jobs: Iterator[Job], limits: "Limits", stand_ins: dict[Prefix, StandIn]
    ) -> Iterator[Outcome]:
        from selfinstruct.models.local.exactness import attention_replaced
        from selfinstruct.models.local.packed import PackedGenerator

        with attention_replaced(loaded.model):
            yield from PackedGenerator(loaded.model, self.ending, limits, stand_ins).generate(jobs)

    def _ordinary(self, loaded: _Loaded, jobs: Iterator[Job], rows: int) -> Iterator[Outcome]:
        from selfinstruct.models.local.ordinary import generate_in_batches

        return generate_in_batches(loaded.model, self.ending, jobs, rows)


def _most_slots(requests: Sequence[Request], rows: int) -> int:
    """An upper bound on the cache that a batch of these requests can fill, with the prompt kept for the next."""
    prefixes = {request.prompt.prefix for request in requests}
    shared = (
        most_tokens(Prompt(prefix, "")) + (prefix.compression.tokens if prefix.compression else 0)
        for prefix in prefixes
    )
    own = (
        len(request.prompt.suffix.encode(errors="replace")) + request.sampling.max_tokens + 64 for request in requests
    )
    return sum(heapq.nlargest(rows + 1, shared)) + sum(heapq.nlargest(rows + 1, own))
