"""A cell is one target × condition × seed × sample: a request for each test item, all with one prefix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from selfinstruct.completing import Completer
from selfinstruct.prompting.layout import Layout
from selfinstruct.prompting.wording import Wording
from selfinstruct.running.compression import Compressions
from selfinstruct.running.demonstrations import Demonstrations
from selfinstruct.running.study import Study
from selfinstruct.types import Prefix, Request


@dataclass(frozen=True)
class Cell:
    target: str
    condition: str
    seed: int
    sample: int | None  # None where the condition takes no vote
    requests: list[Request]
    keys: list[str]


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
                keys = models.look_up(model, requests)
                yield Cell(target, variant.name, seed, sample if samples > 1 else None, requests, keys)


def checked_pending(study: Study, cells: list[Cell], models: Completer) -> dict[str, dict[str, Request]]:
    """What each target has yet to answer, once all of them are known to be able to."""
    pending: dict[str, dict[str, Request]] = {}
    for target, model in study.targets().items():
        requests: dict[str, Request] = {}
        places: dict[str, str] = {}
        for cell in (cell for cell in cells if cell.target == target):
            missing = models.pending(cell.keys, cell.requests)
            requests |= missing
            places |= dict.fromkeys(missing, f"condition {cell.condition} with seed {cell.seed}")
        if requests:
            models.check(model, list(requests.values()), list(places.values()))
            pending[target] = requests
    return pending
