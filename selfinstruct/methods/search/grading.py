"""Grade entrants on the development split. Nothing here is given a test item."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from selfinstruct.analysis.measures import prediction_fields
from selfinstruct.core.errors import RunError, counted
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Completion, Example, Prefix, Request, Sampling
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Rule
from selfinstruct.models.completer import Completer, Exchange
from selfinstruct.prompting.layout import Layout


def in_fair_order(items: Sequence[Example], has_classes: bool) -> list[Example]:
    """Shuffled so that the first few, which decide the first round, have the classes in proportion."""
    classes = defaultdict(list)
    for item in sorted(items, key=lambda item: stable_hash("dev", item.key)):
        classes[item.label if has_classes else ""].append(item)
    spread = [((rank + 0.5) / len(own), item) for own in classes.values() for rank, item in enumerate(own)]
    return [item for _, item in sorted(spread, key=lambda pair: pair[0])]


@dataclass
class Grader:
    models: Completer
    target: Model
    layout: Layout
    sampling: Sampling
    rule: Rule
    prefixes: Sequence[Prefix]
    items: Sequence[Example]

    def __call__(self, field: list[int], size: int) -> list[int]:
        """How many of the first `size` items each entrant gets right."""
        asked = [(entrant, item) for entrant in field for item in self.items[:size]]
        requests = [Request(self.layout.prompt(self.prefixes[entrant], item), self.sampling) for entrant, item in asked]
        places = [f"the development item {item.id}" for _, item in asked]
        exchanges = self.models.answer(self.target, requests, places, f"{len(field)} prompts on {size} items")
        right = dict.fromkeys(field, 0)
        for (entrant, item), exchange in zip(asked, exchanges, strict=True):
            if not isinstance(exchange.outcome, Completion):
                raise RunError(self._failed(exchanges, str(exchange.outcome and exchange.outcome.message), item))
            verdict = self.layout.wording.task.judge(exchange.outcome.text, item.options)
            right[entrant] += prediction_fields(verdict, self.rule)["predicted"] == item.label
        return list(right.values())

    def _failed(self, exchanges: Sequence[Exchange], message: str, item: Example) -> str:
        count = sum(not isinstance(exchange.outcome, Completion) for exchange in exchanges)
        return (
            f"{counted(count, 'development request')} failed, such as that for {item.id}: "
            f"{message.rstrip('.')}. A failure must not decide the search, so it has "
            "stopped. The same command retries; if an item always fails, take it out of the development split."
        )
