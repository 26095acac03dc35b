"""The transformers backend: load the model, choose between the packed and padded engines, and size the batch.

Modules that import torch are imported where they are used, so that planning and cached runs stay quick.
"""

import gc
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from selfinstruct.core.errors import InputError, RunError, log
from selfinstruct.core.types import Artefact, Prefix, Prompt, Request, StandIn
from selfinstruct.experiment.model import Model
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.base import LocalBackend, most_tokens
from selfinstruct.models.local.hardware import Limits, free_memory, is_out_of_memory, usual_limits
from selfinstruct.models.local.hub_kernels import no_hub_kernels
from selfinstruct.models.local.jobs import Job
from selfinstruct.models.local.label_probs import label_room

if TYPE_CHECKING:
    from selfinstruct.models.local.packed import PackedGenerator

_TURN_TOKENS = 64  # more than a chat template writes around an item
_FEW_REQUESTS = 16
_SPARE_SLOTS = 100  # so that a kept cache also fits a longer item


class Transformers(LocalBackend):
    _network: Any = None
    _kept: "PackedGenerator | None" = None
    bytes_per_token = 0  # in the KV cache, once loaded; 0 where the packed engine cannot serve the model

    def generate(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        padded = self._unpackable(requests)
        compressions = (requests[index].prompt.prefix.compression for index in padded)
        if any(each and each.artefact for each in compressions):
            raise self._cannot_compress()
        for packed in (True, False):
            indices = [index for index in range(len(requests)) if (index not in padded) == packed]
            if indices:
                for position, outcome in self._generate([requests[index] for index in indices], packed):
                    yield indices[position], outcome

    def _generate(self, requests: Sequence[Request], packed: bool) -> Iterator[Outcome]:
        from selfinstruct.models.local.padded import generate_in_batches

        network = self.load()
        stand_ins = self._stand_ins(requests)
        limits = usual_limits(self.device, self.in_8_bits, self.bytes_per_token if packed else 0)
        if self.model.batch_size:
            limits = replace(limits.with_rows(self.model.batch_size), soft_slots=None)
        room = max(map(label_room, {request.decision for request in requests}), default=0)
        shrink = 1
        pending = set(range(len(requests)))
        while pending:
            jobs = (job for job in self.jobs(requests) if job.index in pending)
            try:
                if packed:
                    limits = replace(limits, slots=self._cache_slots(requests, limits.rows, shrink), label_room=room)
                    outcomes = self._generate_packed(jobs, limits, stand_ins, len(requests) <= _FEW_REQUESTS)
                else:
                    outcomes = generate_in_batches(network, self.detokenizer, jobs, limits.rows)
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

    def _generate_packed(
        self, jobs: Iterable[Job], limits: Limits, stand_ins: dict[Prefix, StandIn], is_small: bool
    ) -> Iterator[Outcome]:
        """A service asks about one item at a time. So a small call's cache is kept, with its prompt, for the next."""
        from selfinstruct.models.local.packed import PackedGenerator

        generator, self._kept = self._kept, None
        if not (generator and is_small and generator.can_take_over(limits, stand_ins)):
            del generator  # before the new cache takes memory
            slots = limits.slots + _SPARE_SLOTS * is_small
            generator = PackedGenerator(self.load(), self.detokenizer, replace(limits, slots=slots), stand_ins)
        yield from generator.generate(jobs)
        self._kept = generator if is_small else None

    def identity(self) -> dict[str, Any]:
        quantization = {"quantization": self.model.quantization} if self.in_8_bits else {}
        return super().identity() | quantization

    @cached_property
    def in_8_bits(self) -> bool:
        """Whether `quantization` is set. Settings that it cannot go with are refused."""
        if self.model.quantization is None:
            return False
        problem = _int8_conflict(self.model, self.device)
        if problem:
            raise InputError(f"{self.model.title}: {problem}")
        return True

    @cached_property
    def dtype(self) -> str:
        return "float32" if self.in_8_bits else super().dtype

    def load(self) -> Any:
        """The torch model."""
        if self._network is None:
            log.info("Loading %s (%s, %s).", self.model.model, self.device, self.model.quantization or self.dtype)
            guard = no_hub_kernels(self.model.title, "Pass --trust-remote-code if you trust that code.")
            try:
                with nullcontext() if self.permissions.remote_code else guard:
                    network = self._load_with_check()
            except (RuntimeError, MemoryError) as error:
                advice = self._memory_advice() if is_out_of_memory(error) else ""
                raise RunError(f"{self.model.title}: cannot be loaded on {self.device}: {error}{advice}") from error
            self._network = network
        return self._network

    def _load_with_check(self) -> Any:
        from selfinstruct.models.local.prepare import NotExact, check_exact, prepack

        try:
            network = self._load_in_8_bits() if self.in_8_bits else self._load_in_full()
            if self.model.share_prefixes:
                self.bytes_per_token = check_exact(network, quantized=self.in_8_bits)
                prepack(network)
        except NotExact as reason:
            self._fall_back(str(reason))
        return network

    def _load_in_full(self) -> Any:
        from selfinstruct.models.local.tiled import TiledAttention

        self._warn_of_memory()
        # Hub kernels are code that would be fetched and run without consent, and that can change the responses.
        options = {"dtype": self.dtype, "device_map": self.device, "use_kernels": False}
        network = self.checkpoint.pretrained(self._model_class(), **options).eval()
        if "quantization_config" in self.checkpoint.config:  # FP8 layers ask for their kernel only at their first use
            network.generate(network.dummy_inputs["input_ids"].to(network.device), max_new_tokens=1)
        if not self.device.startswith("cpu"):
            network.step_attention = TiledAttention
        return network

    def _model_class(self) -> Any:
        import transformers

        if self.checkpoint.is_encoder_decoder:
            return transformers.AutoModelForSeq2SeqLM
        if self.checkpoint.is_multimodal:
            kind = type(self.checkpoint.pretrained(transformers.AutoConfig))
            causal = kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
            if kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not causal:  # as Mistral 3 is
                return transformers.AutoModelForImageTextToText
        return transformers.AutoModelForCausalLM

    def _load_in_8_bits(self) -> Any:
        from transformers import AutoConfig

        from selfinstruct.models.local.int8.kernels import choose_kernel, portable
        from selfinstruct.models.local.int8.model import load_in_8_bits

        kernel = choose_kernel()
        if kernel is portable:
            self._note("no 8-bit kernel is exact on this processor, so a slower one computes the same numbers")
        config = self.checkpoint.pretrained(AutoConfig)
        return load_in_8_bits(config, self.checkpoint.weight_files(), kernel, self.permissions.remote_code)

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
        if self._network is not None:
            self._network = self._kept = None
            gc.collect()
            free_memory(self.device)  # hands a GPU's cached blocks back

    def check_compression(self, method: str) -> None:
        super().check_compression(method)
        if method != "cut" and not self.model.share_prefixes:
            raise InputError(f"{self.model.title} cannot serve {method} with `share_prefixes: false`.")
        if method in ("gist", "soft") and self.in_8_bits:
            raise InputError(
                f"{self.model.title} cannot serve {method} in int8. Use compact, or remove `quantization`."
            )

    def exact_model(self, requests: Sequence[Request] = ()) -> Any:
        """The torch model, for work that replaces its attention, on these requests if any are known."""
        if self._unpackable(requests) or not self.bytes_per_token:
            raise self._cannot_compress()
        return self.load()

    def _cannot_compress(self) -> InputError:
        return InputError(f"{self.model.title} cannot serve compact, gist or soft: {'; '.join(self.notes)}.")

    def _stand_ins(self, requests: Sequence[Request]) -> dict[Prefix, StandIn]:
        """The keys and values that take the place of each learned prefix."""
        sources: dict[Artefact, dict[Prefix, Prefix]] = defaultdict(dict)
        for prefix in {request.prompt.prefix for request in requests}:
            compression = prefix.compression
            if compression and compression.artefact:
                sources[compression.artefact][prefix] = compression.source or prefix
        stand_ins: dict[Prefix, StandIn] = {}
        for artefact, prefixes in sources.items():
            tokens = [self.prefix_tokens(source) for source in prefixes.values()]
            stand_ins |= zip(prefixes, artefact.stand_ins(self.exact_model(), tokens), strict=True)
        return stand_ins

    def _fall_back(self, reason: str, where: str = "") -> None:
        """Give up the packed engine. A model in 8 bits has no other, and is refused."""
        if self.in_8_bits:
            raise InputError(f"{self.model.title} cannot run in int8, because {reason}. Remove `quantization`.")
        advice = " Ordinary batching gives its answers, more slowly."
        self._note(f"prefixes are not shared{where}, because {reason}", advice)

    def _unpackable(self, requests: Sequence[Request]) -> set[int]:
        """The indices of the requests that the packed engine cannot answer exactly."""
        from selfinstruct.models.local.prepare import exact_length

        network = self.load()
        if not self.bytes_per_token:
            return set(range(len(requests)))
        limit = exact_length(network.config)
        too_long = {index for index, _ in self._longer_than(limit, requests)}
        if too_long:
            self._fall_back(
                f"its attention changes past {limit:,} tokens, as with a sliding window", " in long requests"
            )
        return too_long

    def _cache_slots(self, requests: Sequence[Request], rows: int, shrink: int) -> int:
        """How many tokens the KV cache holds: what the memory can afford, and no more than the requests can fill."""
        affordable = int(0.6 * free_memory(self.device)) // self.bytes_per_token
        context = self.context_length() or 8192
        usual = min(affordable // shrink, context + 512 * rows)
        slots = max(usual, min(affordable, context), 1)
        # One row more, for the prompt that is kept for the next to share.
        shared = heapq.nlargest(rows + 1, map(_most_shared, {request.prompt.prefix for request in requests}))
        own = heapq.nlargest(rows + 1, map(_most_own, requests))
        return min(slots, sum(shared) + sum(own))


def _most_shared(prefix: Prefix) -> int:
    return most_tokens(Prompt(prefix, "")) + (prefix.compression.tokens if prefix.compression else 0)


def _most_own(request: Request) -> int:
    own_text = request.prompt.suffix + request.prompt.prefill
    return len(own_text.encode(errors="replace")) + _TURN_TOKENS + request.sampling.max_tokens


def _int8_conflict(model: Model, device: str) -> str | None:
    """What is wrong with the settings around `quantization`, if anything."""
    if model.quantization != "int8":
        return f"transformers has `quantization: int8` only, and not {model.quantization!r}. vLLM has others."
    if device.startswith("cuda"):
        return (
            "`quantization: int8` is for a CPU. On a GPU, use the vllm backend with its own `quantization`, "
            "such as fp8, or set `device: cpu`."
        )
    if device != "cpu":
        return "`quantization: int8` is for a CPU. Set `device: cpu`, or `quantization: auto` to use the GPU."
    if model.dtype not in ("auto", "float32"):
        return "`quantization: int8` chooses its own number types. Remove `dtype`."
    if not model.share_prefixes:
        return "`quantization: int8` needs shared prefixes. Remove `share_prefixes`."
    return None
