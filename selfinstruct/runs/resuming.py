"""Whether a command only extends the run that a folder holds, or would change it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from selfinstruct.core.hashing import digest
from selfinstruct.core.rows import DemoRow, Json, Place, Response, RunRecord
from selfinstruct.core.text import differences
from selfinstruct.core.types import Example
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.lineup import helper_of
from selfinstruct.experiment.model import Model
from selfinstruct.models.completer import Completer
from selfinstruct.runs.cells import Assignment, Cell
from selfinstruct.runs.study import Study


def decisive_settings(study: Study, models: Completer) -> Json:
    """The settings that decide a run's results. Defaults are left out, so that a later release's are no change."""
    experiment = study.experiment
    targets = {}
    for name, model in study.targets.items():
        generation = experiment.generation.overridden_by(model.generation)
        targets[name] = _model_settings(model, generation.model_dump(), models)
    settings = {
        "task": study.task.spec.model_dump(exclude_defaults=True, exclude={"template"}),
        "data": {"demos": study.pool_fingerprint},
        "scoring": experiment.scoring,
        "baseline": experiment.baseline,
        "target": targets,
        "conditions": {variant.name: _condition_settings(study, variant, models) for variant in study.variants},
    }
    return dict(json.loads(json.dumps(settings)))


def _model_settings(model: Model, generation: Json, models: Completer) -> Json:
    backend = models.backend(model)
    return backend.identity() | {"format": backend.format(), "demos_as": model.demos_as, "generation": generation}


def _condition_settings(study: Study, variant: Variant, models: Completer) -> Json:
    condition = variant.condition
    settings = condition.model_dump(exclude_defaults=True, exclude={"helper", "optional", "template"})
    settings["examples" if condition.examples is not None else "shots"] = condition.size
    if condition.rationale == "helper" and condition.size:
        helper = helper_of(study.loaded, condition)
        settings["helper"] = _model_settings(helper, helper.generation.model_dump(exclude_unset=True), models)
    templates = study.wordings.of(condition).templates
    if templates:
        settings["template"] = [digest(template) for template in templates]
    return settings


def changed_settings(old: RunRecord, settings: Json, seeds: Sequence[int], items: Sequence[Example]) -> Iterator[str]:
    """What differs from the old run. Only what has responses counts, so a mistake that never ran can be corrected."""
    if not old.responses:
        return
    targets = {response.target for response in old.responses}
    conditions = {response.condition for response in old.responses}

    def in_use(settings: Json) -> Json:
        return settings | {
            "target": {name: own for name, own in settings["target"].items() if name in targets},
            "conditions": {name: own for name, own in settings["conditions"].items() if name in conditions},
        }

    yield from differences(in_use(old.manifest.settings), in_use(settings))
    dropped_seeds = sorted({response.seed for response in old.responses} - set(seeds))
    if dropped_seeds:
        yield f"seeds: {dropped_seeds} would be dropped"
    kept = {(item.id, item.key, item.label) for item in items}
    gone = [item.id for item in old.items if (item.id, item.key, item.label) not in kept]
    if gone:
        yield f"data.test or data.limit: {len(gone):,} of its items would change or be dropped, such as {gone[0]}"


class SentPrompts:
    """What an earlier run sent, to be held against what this one would."""

    def __init__(self, responses: Sequence[Response], demos: Sequence[DemoRow]) -> None:
        self._keys: dict[tuple[Place, int, str], list[str]] = defaultdict(list)  # by place, seed and item
        for response in responses:
            self._keys[response.place, response.seed, response.id].append(response.key)
        self._rationales = {(demo.condition, demo.seed, demo.id): demo.rationale for demo in demos}

    def changes(self, assignments: Sequence[Assignment], cells: Sequence[Cell]) -> list[str]:
        """A line for each condition in which an item that has a response would get another prompt, or none."""
        built = {id(cell.assignment): cell for cell in cells}
        changed = {}
        for assignment in assignments:
            cell = built.get(id(assignment))
            keys = {exchange.key for exchange in cell.exchanges} if cell else set()
            if not keys.issuperset(self._keys_of(assignment)):
                changed[assignment.variant.name] = self._cause(cell)
        return [f"conditions.{name}: {cause}" for name, cause in changed.items()]

    def _keys_of(self, assignment: Assignment) -> Iterator[str]:
        for item in assignment.draw.items:
            yield from self._keys.get((assignment.place, assignment.draw.seed, item.id), ())

    def _cause(self, cell: Cell | None) -> str:
        if not cell:
            return "a rationale that it had is lacking"
        for demo in cell.prompt.demos:
            key = cell.assignment.variant.name, cell.assignment.draw.seed, demo.example.id
            if self._rationales.get(key, demo.rationale) != demo.rationale:
                return f"the rationale of {demo.example.id} differs"
        return "its wording or artefact differs"
