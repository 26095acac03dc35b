"""What responses cost, and the budget that bounds it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

from selfinstruct.core.types import Attempt, Completion, Request
from selfinstruct.experiment.model import Model, Price
from selfinstruct.experiment.schema import Budget
from selfinstruct.models.backend import prefix_characters

_MOST_TOKENS = 20_000_000  # in one request, and more than any model's context
_COUNTS = ("prompt_tokens", "completion_tokens", "cached_tokens", "cache_write_tokens")
_CACHE_WRITE_PREMIUM = 1.25  # times the input price, at OpenAI and Anthropic


def is_token_count(value: object) -> TypeGuard[int]:
    """Whether a request could really have had this many tokens."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= _MOST_TOKENS


def without_absurd_counts(completion: Completion) -> Completion:
    """The completion, with any impossible token count made unknown."""
    absurd: dict[str, Any] = {}
    for name in _COUNTS:
        count = getattr(completion, name)
        if count is not None and not is_token_count(count):
            absurd[name] = None
    return replace(completion, **absurd) if absurd else completion


def cost(price: Price, batch: bool, sent: float, generated: float, cached: float = 0, written: float = 0) -> float:
    """The price of a request. Of the tokens `sent`, `cached` came from the provider's cache and `written` went in."""
    cached_price = price.input if price.cached_input is None else price.cached_input
    written_price = _CACHE_WRITE_PREMIUM * price.input if price.cache_write is None else price.cache_write
    plain = max(0, sent - cached - written)
    full = (plain * price.input + cached * cached_price + written * written_price + generated * price.output) / 1e6
    return full / 2 if batch else full


def price_of(completions: Sequence[Completion], price: Price | None, batch: bool) -> float | None:
    """What every attempt at these completions cost together, or None without a price or their token counts."""
    if not price:
        return None
    return price_of_attempts([attempt for each in completions for attempt in each.attempts], price, batch)


def price_of_attempts(attempts: Sequence[Attempt], price: Price | None, batch: bool) -> float | None:
    total = 0.0
    for sent, generated, cached, written in attempts:
        if not price or sent is None or generated is None:
            return None
        total += cost(price, batch, sent, generated, cached or 0, written or 0)
    return total if attempts else None


@dataclass
class Spending:
    """What a run has spent. Cached responses count too, so that resuming does not spend a budget twice."""

    budget: Budget
    tokens: int = 0
    money: float = 0.0

    def add(self, model: Model, request: Request, completion: Completion, counted: int = 0) -> None:
        """Count a response's attempts, after the first `counted`. Token counts that one lacks are estimated."""
        is_hidden = completion.finish_reason == "reasoning_length"
        estimate = request.sampling.max_tokens if is_hidden else len(completion.text) // 4
        for attempt in completion.attempts[counted:]:
            sent = attempt.prompt_tokens or _estimated_tokens(request)
            generated = attempt.completion_tokens or estimate
            self.tokens += sent + generated
            if model.price:
                cached = attempt.cached_tokens or 0
                self.money += cost(model.price, model.batch, sent, generated, cached, attempt.cache_write_tokens or 0)

    @property
    def exhausted(self) -> bool:
        if self.budget.tokens and self.tokens >= self.budget.tokens:
            return True
        return bool(self.budget.money and self.money >= self.budget.money)

    def affordable(self, model: Model, requests: Iterable[Request]) -> int:
        """How many of `requests` fit in the remaining budget, if each costs the most that it can."""
        trial = replace(self)
        count = 0
        for request in requests:
            trial.add(model, request, Completion("", completion_tokens=request.sampling.max_tokens))
            if trial.exhausted:
                break
            count += 1
        return count

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens" + (f", costing {self.money:.4g}" if self.money else "")


def _estimated_tokens(request: Request) -> int:
    return (prefix_characters(request.prompt.prefix) + len(request.prompt.suffix + request.prompt.prefill)) // 4 + 1
