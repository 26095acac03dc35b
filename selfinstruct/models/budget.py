"""What responses cost, and the budget that bounds it."""

from collections.abc import Iterable
from dataclasses import dataclass

from selfinstruct.core.types import Completion, Request
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Budget
from selfinstruct.models.backend import prefix_characters


def cost(model: Model, sent: int, cached: int, generated: int) -> float:
    if not (price := model.price):
        return 0.0
    cached_price = price.input if price.cached_input is None else price.cached_input
    full = ((sent - cached) * price.input + cached * cached_price + generated * price.output) / 1e6
    return full / 2 if model.batch else full


@dataclass
class Spending:
    """Counts every response of the run, cached ones too, so that resuming does not spend a budget twice."""

    budget: Budget
    tokens: int = 0
    money: float = 0.0

    def add(self, model: Model, request: Request, completion: Completion | None) -> None:
        """Without a completion, the most that it could cost. Missing counts are estimated from the text."""
        sent = completion and completion.prompt_tokens
        sent = sent or (prefix_characters(request.prompt.prefix) + len(request.prompt.suffix)) // 4 + 1
        generated = (
            (completion.completion_tokens or len(completion.text) // 4) if completion else request.sampling.max_tokens
        )
        self.tokens += sent + generated
        self.money += cost(model, sent, (completion and completion.cached_tokens) or 0, generated)

    @property
    def exhausted(self) -> bool:
        return self.tokens >= (self.budget.tokens or float("inf")) or self.money >= (self.budget.money or float("inf"))

    def affordable(self, model: Model, requests: Iterable[Request]) -> int:
        """How many of `requests` fit in what is left, at their dearest."""
        trial, count = Spending(self.budget, self.tokens, self.money), 0
        for request in requests:
            trial.add(model, request, None)
            if trial.exhausted:
                break
            count += 1
        return count

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens" + (f", costing {self.money:.4g}" if self.money else "")
