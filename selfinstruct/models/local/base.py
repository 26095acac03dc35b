"""What vLLM and transformers share: the same token ids in, and the same text out."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from selfinstruct.core.errors import InputError, log
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Prefix, Prompt, Request, Sampling
from selfinstruct.experiment.model import Format, Model
from selfinstruct.models.backend import Backend, TokenCount, by_prefix, prefix_characters
from selfinstruct.models.local.checkpoint import Checkpoint
from selfinstruct.models.local.encoding import TEMPLATE_DATE, Encoder
from selfinstruct.models.local.hardware import choose_device, choose_dtype
from selfinstruct.models.local.jobs import Detokenizer, Job, after_prefix, common_length
from selfinstruct.models.local.label_probs import label_room

_TOKENS_TO_THINK = 1024
_CHAT_MARKUP_TOKENS = 1000  # more than any template adds, with 20 for each turn
_OVERFLOW_IN_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")


class LocalBackend(Backend):
    """A model that runs on this machine, so that its tokens can be counted and shared."""

    counts_exactly = True
    gives_probabilities = True

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.model, self.permissions.remote_code)

    @cached_property
    def continues_responses(self) -> bool:  # type: ignore[override]
        return not self.checkpoint.is_encoder_decoder

    @cached_property
    def device(self) -> str:
        return choose_device(self.model.device)

    @cached_property
    def dtype(self) -> str:
        if self.model.dtype != "auto":
            return self.model.dtype
        chosen = choose_dtype(self.device, self.checkpoint.rough_parameters)
        if chosen == "float16" and self.checkpoint.config.get("model_type") in _OVERFLOW_IN_FLOAT16:
            return "float32"
        return chosen

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.checkpoint)

    @cached_property
    def detokenizer(self) -> Detokenizer:
        return Detokenizer(self.checkpoint)

    @property
    def tokenizer(self) -> Any:
        return self.checkpoint.tokenizer

    def identity(self) -> dict[str, Any]:
        identity = super().identity() | {
            "revision": self.checkpoint.revision,
            "dtype": self.dtype,
            "chat_template_kwargs": self.model.chat_template_kwargs,
        }
        if self.model.format in (None, "chat") and self.encoder.writes_date:
            identity["template_date"] = TEMPLATE_DATE.date().isoformat()
        return identity

    def key_extras(self, request: Request) -> dict[str, Any]:
        prefix = request.prompt.prefix
        changes = {
            "controls_as_text": self.encoder.control_in(request.prompt),
            "thinking_marked": self.checkpoint.thinking_markers or self.encoder.open_tag(prefix),
            "mistral_controls": prefix.chat and self.checkpoint.has_tekken_file,
        }
        return {name: True for name, applies in changes.items() if applies}

    def warn(self, requests: Sequence[Request]) -> None:
        spelt = (self.encoder.control_in(request.prompt) for request in requests)
        control = next(filter(None, spelt), None)
        if control:
            self._note(f"prompts hold text that spells a control token, such as {control}, and it is sent as text")
        short = [request for request in requests if request.sampling.max_tokens < _TOKENS_TO_THINK]
        budgets = [request.sampling.max_tokens for request in short if self.encoder.thinks(request.prompt.prefix)]
        if budgets:
            switch = ", or set `chat_template_kwargs: {enable_thinking: false}`"
            self._note(
                f"it thinks before it answers, and {min(budgets):,} tokens may not be enough for that",
                f" Raise `generation.max_tokens` to {_TOKENS_TO_THINK:,} or more"
                f"{switch if self.encoder.has_thinking_switch else ''}.",
            )

    def _note(self, note: str, advice: str = "") -> None:
        """Log a note once, and keep it for the manifest."""
        if note not in self.notes:
            self.notes.append(note)
            log.warning("%s: %s.%s", self.model.title, note, advice)

    def pinned_model(self) -> Model:
        place = str(self.checkpoint.folder.resolve()) if self.checkpoint.folder else self.model.model
        return self.model.model_copy(update={"model": place, "revision": self.checkpoint.commit, "dtype": self.dtype})

    def format(self) -> Format:
        if self.model.format == "chat" and not self.checkpoint.chat_template:
            raise InputError(f"{self.model.title}: it has no chat template. Set `format` to plain or alpaca.")
        return self.model.format or ("chat" if self.checkpoint.chat_template else "plain")

    def context_length(self) -> int | None:
        return self.checkpoint.context_length

    def encode(self, prompts: Sequence[Prompt]) -> Iterator[list[int]]:
        return self.encoder.encode(prompts)

    def prefix_tokens(self, prefix: Prefix) -> list[int]:
        """The prefix's tokens, as far as they stay the same whatever follows it."""
        first, second = self.encode([Prompt(prefix, "\0"), Prompt(prefix, "A")])
        return first[: common_length(first, second)]

    def count_tokens(self, prompts: Sequence[Prompt]) -> list[TokenCount]:
        jobs = self._group_jobs([Request(prompt, Sampling()) for prompt in prompts], range(len(prompts)))
        return [TokenCount(len(job.tokens), job.shared) for job in jobs]

    def check_compression(self, method: str) -> None:
        if self.checkpoint.is_encoder_decoder and method != "cut":
            raise InputError(f"{self.model.title} cannot serve {method}, since it is an encoder-decoder.")

    def overlong(self, requests: Sequence[Request]) -> dict[int, int]:
        return dict(self._longer_than(self.context_length(), requests))

    def _longer_than(self, limit: int | None, requests: Sequence[Request]) -> Iterator[tuple[int, int]]:
        """The index and prompt length of each request that does not fit in `limit` tokens with its response."""
        if not limit:
            return
        for group in by_prefix(requests):
            room = {index: limit - self._tokens_after_prompt(requests[index]) for index in group}
            doubtful = [index for index in group if most_tokens(requests[index].prompt) > room[index]]
            counts = map(len, self.encode([requests[index].prompt for index in doubtful]))
            yield from ((index, count) for index, count in zip(doubtful, counts, strict=True) if count > room[index])

    def _tokens_after_prompt(self, request: Request) -> int:
        return 0 if self.checkpoint.is_encoder_decoder else request.sampling.max_tokens + label_room(request.decision)

    def jobs(self, requests: Sequence[Request]) -> Iterator[Job]:
        """A job for each request, in the order that shares most. They are tokenised only as they are needed."""
        return (job for group in by_prefix(requests) for job in self._group_jobs(requests, group))

    def _group_jobs(self, requests: Sequence[Request], group: Sequence[int]) -> Iterator[Job]:
        """The jobs of the requests in `group`, which share a prefix."""
        prefix = requests[group[0]].prompt.prefix
        whole = kept = self.prefix_tokens(prefix)
        learned = None
        compression = prefix.compression
        if compression and compression.method == "cut":
            kept = whole[max(0, len(whole) - compression.tokens) :]
        elif compression:
            # No real token is negative, and no other cell has this number, so only this cell's rows share them.
            kept = [-1 - group[0]] * compression.tokens
            learned = prefix
        for index, tokens in zip(group, self.encode([requests[index].prompt for index in group]), strict=True):
            sampling = requests[index].sampling
            # The prompt is in the seed, so that items do not all draw the same numbers.
            seed = 0 if sampling.seed is None else stable_hash(sampling.seed, sampling.sample, tokens) >> 1
            if compression:
                tokens = kept + after_prefix(tokens, whole)
            shared = len(kept) if len(tokens) > len(kept) and tokens[: len(kept)] == kept else 0
            open_tag = "" if requests[index].prompt.prefill else self.encoder.open_tag(prefix)
            yield Job(index, tokens, shared, sampling, seed, learned, open_tag, requests[index].decision)


def most_tokens(prompt: Prompt) -> int:
    """An upper bound on a prompt's tokens that needs no tokenizer: a token holds at least a byte."""
    prefix = prompt.prefix
    texts = itertools.chain((turn.content for turn in prefix.turns), (prefix.text, prompt.suffix, prompt.prefill))
    width = 1 if all(text.isascii() for text in texts) else 4
    markup = _CHAT_MARKUP_TOKENS + 20 * len(prefix.turns) if prefix.chat else 4
    return width * (prefix_characters(prefix) + len(prompt.suffix + prompt.prefill)) + markup
