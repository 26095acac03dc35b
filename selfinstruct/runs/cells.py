"""The units of a run's work: an assignment, and the cell that it becomes once it has its prompt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from selfinstruct.core.rows import ErrorRow, Json, Place, Response, prefix_json
from selfinstruct.core.types import Completion, Demonstration, Example, Failure, Prefix
from selfinstruct.experiment.grid import Variant
from selfinstruct.models.completer import Exchange
from selfinstruct.prompting.prompt import FewShotPrompt


@dataclass(frozen=True)
class Draw:
    """One choice of demonstrations, which all conditions share, and the items that meet it."""

    number: int
    seed: int  # the experiment's
    demo_seed: int  # decides the demonstrations and their ablations
    items: Sequence[Example]


@dataclass(frozen=True)
class Assignment:
    """A target is to answer a draw's items under a condition, which shows these `examples`."""

    target: str
    variant: Variant
    draw: Draw
    examples: Sequence[Example]
    demos: Sequence[Demonstration] | None = None  # where the design has chosen the rationales too
    is_test: bool = True  # other answers only inform the design, and stay out of the run folder

    @property
    def place(self) -> Place:
        return self.target, self.variant.name

    def __str__(self) -> str:
        is_block = self.draw.demo_seed != self.draw.seed
        which = f"draw {self.draw.number}" if is_block else f"seed {self.draw.seed}"
        return f"{self.variant.name} ({which})"


@dataclass(frozen=True)
class Cell:
    """An assignment with its prompt, and an exchange for each sample and item."""

    assignment: Assignment
    prompt: FewShotPrompt
    exchanges: list[Exchange]

    def asked(self) -> Iterator[tuple[Json, Example, Exchange]]:
        """Each exchange, after the fields that place its row, and its item."""
        target, condition = self.assignment.place
        draw = self.assignment.draw
        shared = {"target": target, "condition": condition, "seed": draw.seed, "draw": draw.number}
        is_vote = self.assignment.variant.condition.samples > 1
        for position, exchange in enumerate(self.exchanges):
            sample, row = divmod(position, len(draw.items))
            item = draw.items[row]
            yield shared | {"id": item.id, "sample": sample if is_vote else None}, item, exchange


@dataclass
class Progress:
    """The cells that were asked so far, and their answers as rows."""

    cells: list[Cell] = field(default_factory=list)

    def on_test_items(self) -> "Progress":
        return Progress([cell for cell in self.cells if cell.assignment.is_test])

    def prefixes(self) -> dict[Prefix, str]:
        """The id of each prefix that was sent."""
        sent = dict.fromkeys(exchange.request.prompt.prefix for cell in self.cells for exchange in cell.exchanges)
        return {prefix: prefix_json(prefix)["prefix"] for prefix in sent}

    def responses(self) -> list[Response]:
        prefixes = self.prefixes()
        return [
            Response(
                **fields,
                label=item.label,
                completion=exchange.outcome,
                key=exchange.key,
                prefix=prefixes[exchange.request.prompt.prefix],
                suffix=exchange.request.prompt.suffix,
            )
            for fields, item, exchange in self._asked()
            if isinstance(exchange.outcome, Completion)
        ]

    def errors(self) -> list[ErrorRow]:
        return [
            ErrorRow(**fields, failure=exchange.outcome)
            for fields, _, exchange in self._asked()
            if isinstance(exchange.outcome, Failure)
        ]

    def _asked(self) -> Iterator[tuple[Json, Example, Exchange]]:
        for cell in self.cells:
            yield from cell.asked()
