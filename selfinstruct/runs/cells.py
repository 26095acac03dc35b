"""The units of a run's work: an assignment, and the cell that it becomes once it has its prompt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from selfinstruct.core.rows import ErrorRow, Place, Response, prefix_json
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
        return (
            f"{self.variant.name} (draw {self.draw.number})"
            if is_block
            else f"{self.variant.name} (seed {self.draw.seed})"
        )


@dataclass(frozen=True)
class Cell:
    """An assignment with its prompt, and an exchange for each sample and item."""

    assignment: Assignment
    prompt: FewShotPrompt
    exchanges: list[Exchange]

    def asked(self) -> Iterator[tuple[int | None, Example, Exchange]]:
        """Each exchange, after its sample's number in a vote and its item."""
        items = self.assignment.draw.items
        is_vote = self.assignment.variant.condition.samples > 1
        for position, exchange in enumerate(self.exchanges):
            sample, row = divmod(position, len(items))
            yield sample if is_vote else None, items[row], exchange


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
        rows = []
        for cell in self.cells:
            target, condition = cell.assignment.place
            for sample, item, exchange in cell.asked():
                if isinstance(exchange.outcome, Completion):
                    sent = exchange.request.prompt
                    response = Response(
                        target=target,
                        condition=condition,
                        seed=cell.assignment.draw.seed,
                        draw=cell.assignment.draw.number,
                        id=item.id,
                        sample=sample,
                        label=item.label,
                        completion=exchange.outcome,
                        key=exchange.key,
                        prefix=prefixes[sent.prefix],
                        suffix=sent.suffix,
                    )
                    rows.append(response)
        return rows

    def errors(self) -> list[ErrorRow]:
        rows = []
        for cell in self.cells:
            target, condition = cell.assignment.place
            for sample, item, exchange in cell.asked():
                if isinstance(exchange.outcome, Failure):
                    error = ErrorRow(
                        target=target,
                        condition=condition,
                        seed=cell.assignment.draw.seed,
                        draw=cell.assignment.draw.number,
                        id=item.id,
                        sample=sample,
                        failure=exchange.outcome,
                    )
                    rows.append(error)
        return rows
