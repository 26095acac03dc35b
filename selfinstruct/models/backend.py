"""What a backend is: one required method, requests in and outcomes out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from selfinstruct.core.errors import InputError
from selfinstruct.core.types import Completion, Failure, Prefix, Prompt, Request
from selfinstruct.experiment.model import Format, Model

Outcome = tuple[int, Completion | Failure]

CACHEABLE_CHARACTERS = 4000  # providers cache a prefix from 1,024 tokens on
CONTINUING_SERVERS = ("vllm", "llama.cpp")  # these take `continue_final_message`


@dataclass(frozen=True)
class Permissions:
    """What only the user can grant. An experiment file cannot."""

    hosts: frozenset[str] = frozenset()
    remote_code: bool = False


class TokenCount(NamedTuple):
    total: int
    shared: int  # those that come from the prefix


class Backend(ABC):
    """A way of reaching models. To add one, subclass this and pass the class to `register_backend`.

    Constructing one must be cheap: load the model in `load` or `generate`, which a cached run never calls.
    """

    remote = False  # a remote model takes no memory here, runs beside a local one, and may cost money
    counts_exactly = False
    gives_probabilities = False  # whether it answers a request's `decision` with `log_probabilities`
    takes_response_format = False  # whether it holds a response to its request's `response_format`
    continues_responses = False  # whether it continues a prompt whose messages end in the assistant's unfinished turn

    def __init__(self, model: Model, permissions: Permissions, cache_dir: Path) -> None:
        self.model = model
        self.permissions = permissions
        self.cache_dir = cache_dir
        self.notes: list[str] = []  # for the manifest
        self.on_timeout: Callable[[Request], None] | None = None  # a remote backend calls it: the server may charge

    @classmethod
    def shortest_cached_prefix(cls, model: Model) -> int:
        """In characters. Requests that share a shorter prefix gain nothing by it."""
        return CACHEABLE_CHARACTERS if cls.remote else 0

    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> Iterable[Outcome]:
        """Yield each request's index with its outcome, in any order. Each outcome is stored before the next is read."""

    def identity(self) -> dict[str, Any]:
        """Everything other than the request that can change a response. It is part of the cache key."""
        return {"backend": self.model.backend, "model": self.model.model, "revision": self.model.revision}

    def key_extras(self, request: Request) -> dict[str, Any]:
        """JSON that joins this request's cache key, unless it is empty.

        It keeps a request that is now sent in another form from getting the response to its old form.
        """
        return {}

    def pinned_model(self) -> Model:
        """The settings with which another process gets this same identity."""
        return self.model

    def format(self) -> Format:
        return self.model.format or "chat"

    def context_length(self) -> int | None:
        return None

    def count_tokens(self, prompts: Sequence[Prompt]) -> list[TokenCount]:
        """The length of each prompt of one cell. Without a tokenizer, four characters count as a token."""
        shared = prefix_characters(prompts[0].prefix) // 4
        return [TokenCount(shared + len(prompt.suffix + prompt.prefill) // 4 + 1, shared) for prompt in prompts]

    def overlong(self, requests: Sequence[Request]) -> dict[int, int]:
        """The token count of each request, by index, that does not fit the model."""
        return {}

    def has_submitted(self, request: Request | None = None) -> bool:
        """Whether an earlier command paid for this request, or for any, and `generate` has only to collect it."""
        return False

    def check_access(self) -> None:  # noqa: B027
        """Raise InputError if `generate` could not even begin."""

    def check_probabilities(self) -> None:  # noqa: B027
        """Raise InputError if this model gives no label probabilities, although its backend supports them."""

    def warn(self, requests: Sequence[Request]) -> None:  # noqa: B027
        """Log what the user should know before these requests are sent. It may be called several times in a run."""

    def check_compression(self, method: str) -> None:
        raise InputError(f"{self.model.title} cannot serve `compress`, which needs a local model's tokens.")

    def load(self) -> object:
        """Load the model. It is called before `generate`, so that loading is not timed as work."""
        return None

    def wind_down(self) -> bool:
        """Start no more requests. True if `generate` will soon end by itself, with those already paid for."""
        return False

    def close(self) -> None:  # noqa: B027
        """Free the model. A later `generate` loads it again."""


@lru_cache(maxsize=64)
def prefix_characters(prefix: Prefix) -> int:
    return len(prefix.text) + sum(len(turn.content) for turn in prefix.turns)


def by_prefix(requests: Sequence[Request]) -> list[list[int]]:
    """Indices, cell by cell and sorted by text, so that neighbours share the most."""
    groups: dict[Prefix, list[int]] = {}
    for index, request in enumerate(requests):
        groups.setdefault(request.prompt.prefix, []).append(index)
    prefixes = sorted(groups, key=lambda prefix: (prefix.turns, prefix.text))
    texts = [(request.prompt.suffix, request.prompt.prefill) for request in requests]
    return [sorted(groups[prefix], key=texts.__getitem__) for prefix in prefixes]
