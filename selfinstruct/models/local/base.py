"""What vLLM and transformers share: the same token ids in, and the same text out."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from selfinstruct.core.errors import InputError, first_line
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Completion, Prefix, Prompt, Request, Sampling
from selfinstruct.experiment.model import Format, Model
from selfinstruct.models.backend import Backend, TokenCount, by_prefix, prefix_characters
from selfinstruct.models.local.checkpoint import Checkpoint
from selfinstruct.models.local.hardware import choose_device, choose_dtype
from selfinstruct.models.stopping import stop_position

_TOKENIZE_AT_ONCE = 64
_CHAT_MARKUP_TOKENS = 1000  # more than any template adds, with 20 for each turn


@dataclass(frozen=True, slots=True)
class Job:
    """A request in token ids. Its first `shared` tokens are those of its whole cell."""

    index: int
    tokens: list[int]
    shared: int
    sampling: Sampling
    seed: int = 0
    learned: Prefix | None = None  # if set, the shared tokens are placeholders for its gist or soft prompt


@dataclass(frozen=True)
class Ending:
    """Decides, token by token, whether a response is over."""

    tokenizer: Any
    end_tokens: frozenset[int]

    def completion(self, job: Job, output: list[int], cached: int | None) -> Completion | None:
        ended = output[-1] in self.end_tokens
        full = len(output) >= job.sampling.max_tokens
        if not (ended or full or job.sampling.stop):
            return None
        text = self.tokenizer.decode(
            output[:-1] if ended else output, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        stop = stop_position(text, job.sampling)
        if stop is None and not (ended or full):
            return None
        reason = "stop" if ended or stop is not None else "length"
        return Completion(text[:stop], reason, len(job.tokens), len(output), cached)  # type: ignore[arg-type]


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


class LocalBackend(Backend):
    """A model that runs on this machine, so that its tokens can be counted and shared."""

    counts_exactly = True

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.model)

    @cached_property
    def device(self) -> str:
        return choose_device(self.model.device)

    @cached_property
    def dtype(self) -> str:
        if self.model.dtype != "auto":
            return self.model.dtype
        return choose_dtype(self.device, self.checkpoint.rough_parameters)

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(self.checkpoint.config.get("is_encoder_decoder"))

    def identity(self) -> dict[str, Any]:
        return super().identity() | {
            "revision": self.checkpoint.revision,
            "dtype": self.dtype,
            "chat_template_kwargs": self.model.chat_template_kwargs,
        }

    def pinned_model(self) -> Model:
        place = str(self.checkpoint.folder.resolve()) if self.checkpoint.folder else self.model.model
        return self.model.model_copy(update={"model": place, "revision": self.checkpoint.commit, "dtype": self.dtype})

    def format(self) -> Format:
        if self.model.format == "chat" and not self.checkpoint.has_chat_template:
            raise InputError(f"{self.model.title}: it has no chat template. Set `format` to plain or alpaca.")
        return self.model.format or ("chat" if self.checkpoint.has_chat_template else "plain")

    def context_length(self) -> int | None:
        return self.checkpoint.context_length

    def pretrained(self, loader: Any, **options: Any) -> Any:
        try:
            return loader.from_pretrained(
                self.checkpoint.name,
                revision=self.checkpoint.commit,
                trust_remote_code=self.permissions.remote_code,
                **options,
            )
        except (OSError, ValueError, ImportError) as error:
            cause = first_line(error)
            if "trust_remote_code" in str(error):
                cause = "it brings code of its own. Pass --trust-remote-code if you have read that code."
            raise InputError(f"{self.model.title}: cannot be loaded: {cause}") from error

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return self.pretrained(AutoTokenizer)

    @cached_property
    def ending(self) -> Ending:
        return Ending(self.tokenizer, frozenset({*self.checkpoint.end_tokens, self.tokenizer.eos_token_id} - {None}))

    def encode(self, prompts: Sequence[Prompt]) -> Iterator[list[int]]:
        """Each prompt's token ids. It is tokenised whole, since a prefix alone may end in another token."""
        bos = self.tokenizer.bos_token_id
        for start in range(0, len(prompts), _TOKENIZE_AT_ONCE):
            texts = [self._text(prompt) for prompt in prompts[start : start + _TOKENIZE_AT_ONCE]]
            # A chat template writes its own special tokens.
            encoded = self.tokenizer(texts, add_special_tokens=not prompts[0].prefix.chat, verbose=False)
            for tokens in encoded["input_ids"]:
                yield tokens[1:] if tokens[:2] == [bos, bos] else tokens

    def _text(self, prompt: Prompt) -> str:
        text = prompt.text
        if prompt.prefix.chat:
            try:
                text = self.tokenizer.apply_chat_template(
                    prompt.messages, tokenize=False, add_generation_prompt=True, **self.model.chat_template_kwargs
                )
            except Exception as error:  # a template may raise anything
                raise InputError(f"{self.model.title}: its chat template refuses the prompt: {error}") from error
        return text.encode(errors="replace").decode()

    def prefix_tokens(self, prefix: Prefix) -> list[int]:
        """The tokens that stay the same whatever follows."""
        first, second = self.encode([Prompt(prefix, "\0"), Prompt(prefix, "A")])
        return first[: common_length(first, second)]

    def count_tokens(self, prompts: Sequence[Prompt]) -> list[TokenCount]:
        jobs = self._group_jobs([Request(prompt, Sampling()) for prompt in prompts], range(len(prompts)))
        return [TokenCount(len(job.tokens), job.shared) for job in jobs]

    def check_compression(self, method: str) -> None:
        if self.is_encoder_decoder and method != "cut":
            raise InputError(f"{self.model.title} cannot serve {method}, since it is an encoder-decoder.")

    def overlong(self, requests: Sequence[Request]) -> dict[int, int]:
        limit = self.context_length()
        found: dict[int, int] = {}
        if not limit:
            return found
        for group in by_prefix(requests):
            room = {index: self._room(requests[index], limit) for index in group}
            doubtful = [index for index in group if most_tokens(requests[index].prompt) > room[index]]
            counts = map(len, self.encode([requests[index].prompt for index in doubtful]))
            found |= {index: count for index, count in zip(doubtful, counts, strict=True) if count > room[index]}
        return found

    def _room(self, request: Request, context_length: int) -> int:
        """How many tokens the prompt may have."""
        return context_length if self.is_encoder_decoder else context_length - request.sampling.max_tokens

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
                tokens = kept + tokens[common_length(tokens, whole) :]
            shared = len(kept) if len(tokens) > len(kept) and tokens[: len(kept)] == kept else 0
            yield Job(index, tokens, shared, sampling, seed, learned)


def most_tokens(prompt: Prompt) -> int:
    """An upper bound on a prompt's tokens that needs no tokenizer: a token holds at least a byte."""
    prefix = prompt.prefix
    texts = itertools.chain((turn.content for turn in prefix.turns), (prefix.text, prompt.suffix))
    width = 1 if all(text.isascii() for text in texts) else 4
    markup = _CHAT_MARKUP_TOKENS + 20 * len(prefix.turns) if prefix.chat else 4
    return width * (prefix_characters(prefix) + len(prompt.suffix)) + markup
