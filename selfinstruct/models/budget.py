"""What responses cost, and the budget that bounds it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from selfinstruct.core.types import Completion, Request
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Budget
from selfinstruct.models.backend import prefix_characters


def cost(model: Model, sent: int, cached: int, generated: int) -> float:
    """The price of `sent` prompt tokens, `cached` of them from the provider's cache, and `generated` new ones."""
    price = model.price
    if not price:
        return 0.0
    cached_price = price.input if price.cached_input is None else price.cached_input
    full = ((sent - cached) * price.input + cached * cached_price + generated * price.output) / 1e6
    return full / 2 if model.batch else full


@dataclass
class Spending:
    """What a run has spent. Cached responses count too, so that resuming does not spend a budget twice."""

    budget: Budget
    tokens: int = 0
    money: float = 0.0

    def add(self, model: Model, request: Request, completion: Completion) -> None:
        """Count a response. Token counts that it lacks are estimated from the text."""
        sent = completion.prompt_tokens or _estimated_tokens(request)
        generated = completion.completion_tokens or len(completion.text) // 4
        self.tokens += sent + generated
        self.money += cost(model, sent, completion.cached_tokens or 0, generated)

    @property
    def exhausted(self) -> bool:
        if self.budget.tokens and self.tokens >= self.budget.tokens:
            return True
        return bool(self.budget.money and self.money >= self.budget.money)

    def affordable(self, model: Model, requests: Iterable[Request]) -> int:
        """How many of `requests` fit in what is left, at their dearest."""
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
    return (prefix_characters(request.prompt.prefix) + len(request.prompt.suffix)) // 4 + 1
