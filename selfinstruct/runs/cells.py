"""A cell is one target × condition × seed × sample: a request for each test item, all with one prefix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from selfinstruct.core.types import Prefix, Request
from selfinstruct.methods.compression.conditions import Compressions
from selfinstruct.models.completer import Completer, Exchange
from selfinstruct.prompting.layout import Layout
from selfinstruct.prompting.wording import Wording
from selfinstruct.runs.demonstrations import Demonstrations
from selfinstruct.runs.study import Study


@dataclass(frozen=True)
class Cell:
    target: str
    condition: str
    seed: int
    sample: int | None  # None where the condition takes no vote
    requests: list[Request]
    exchanges: list[Exchange]


def build_cells(study: Study, demos: Demonstrations, models: Completer, trained: bool = True) -> list[Cell]:
    """Unless they must be `trained`, compressed conditions are built without their artefacts."""
    compress = partial(Compressions(study, demos, models).applied, trained=trained)
    return [cell for target in study.targets() for cell in _cells(study, demos, models, target, compress)]


def _cells(
    study: Study, demos: Demonstrations, models: Completer, target: str, compress: Callable[..., Prefix]
) -> Iterator[Cell]:
    model = study.targets()[target]
    format, items = models.backend(model).format(), study.corpus.items
    generation = study.experiment.generation.overridden_by(model.generation)
    layouts: dict[Wording, Layout] = {}
    for variant in study.variants:
        layout = layouts.setdefault(wording := study.wording(variant), Layout(wording, format, model.demos_as))
        own, samples = variant.condition.adjusted(generation), variant.condition.samples
        for seed in (seed for seed in study.experiment.seeds if (variant.name, seed) in demos.by_cell):
            with study.blaming(variant):
                prefix = layout.prefix(variant.condition, demos.by_cell[variant.name, seed])
                prefix = compress(prefix, model, variant, seed)
                prompts, stop = [layout.prompt(prefix, item) for item in items], layout.default_stop(items[0])
            for sample in range(samples):
                sampling = own.sampling(seed, stop, sample)
                requests = [Request(prompt, sampling) for prompt in prompts]
                exchanges = models.look_up(model, requests)
                yield Cell(target, variant.name, seed, sample if samples > 1 else None, requests, exchanges)


def checked_pending(study: Study, cells: list[Cell], models: Completer) -> dict[str, list[Exchange]]:
    """What each target has yet to answer, once all of them are known to be able to."""
    pending: dict[str, list[Exchange]] = {}
    for target, model in study.targets().items():
        own = [cell for cell in cells if cell.target == target]
        exchanges = [exchange for cell in own for exchange in cell.exchanges]
        places = [f"condition {cell.condition} with seed {cell.seed}" for cell in own for _ in cell.exchanges]
        models.check(model, exchanges, places)
        if any(exchange.outcome is None for exchange in exchanges):
            pending[target] = exchanges
    return pending
