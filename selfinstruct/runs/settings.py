"""The settings that decide a run's results, and whether new ones only extend an old run."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from selfinstruct.core.text import differences
from selfinstruct.core.types import Example
from selfinstruct.corpus.load import fingerprint
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.model import Model
from selfinstruct.models.completer import Completer
from selfinstruct.runs.cells import Cell
from selfinstruct.runs.folder import Record, Rows
from selfinstruct.runs.study import Study


def decisive_settings(study: Study, models: Completer) -> dict[str, Any]:
    """Defaults are left out, so that a setting added by a later release is no change."""
    experiment = study.experiment

    def model_settings(model: Model, generation: Any) -> dict[str, Any]:
        backend = models.backend(model)
        own = {"format": backend.format(), "demos_as": model.demos_as, "generation": generation}
        return backend.identity() | own

    def condition_settings(variant: Variant) -> dict[str, Any]:
        condition = variant.condition
        settings = condition.model_dump(exclude_defaults=True, exclude={"helper", "optional", "template"})
        settings["examples" if condition.examples is not None else "shots"] = condition.size
        if condition.rationale == "helper" and condition.size:
            helper = study.helper(variant)
            settings["helper"] = model_settings(helper, helper.generation.model_dump(exclude_unset=True))
        return settings | ({"template": hashes} if (hashes := study.wording(variant).hashes) else {})

    settings = {
        "task": study.task.spec.model_dump(exclude_defaults=True, exclude={"template"}),
        "data": {"demos": fingerprint(study.corpus.pool)},
        "scoring": experiment.scoring,
        "baseline": experiment.baseline,
        "target": {
            name: model_settings(model, experiment.generation.overridden_by(model.generation).model_dump())
            for name, model in study.targets().items()
        },
        "conditions": {variant.name: condition_settings(variant) for variant in study.variants},
    }
    return dict(json.loads(json.dumps(settings)))


def changed_settings(old: Record, settings: dict[str, Any], seeds: list[int], items: list[Example]) -> Iterator[str]:
    """Only what has responses counts, so a mistake that never ran can simply be corrected."""
    if not old.responses:
        return
    used = {
        key: {row[column] for row in old.responses} for key, column in (("target",) * 2, ("conditions", "condition"))
    }

    def in_use(settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {key: {n: s for n, s in settings[key].items() if n in names} for key, names in used.items()}

    yield from differences(in_use(old.manifest["settings"]), in_use(settings))
    if removed := sorted({row["seed"] for row in old.responses} - set(seeds)):
        yield f"seeds: {removed} would be dropped"
    kept = {(item.id, item.key, item.label) for item in items}
    if gone := [item["id"] for item in old.items if (item["id"], item["key"], item["label"]) not in kept]:
        yield f"data.test or data.limit: {len(gone):,} of its items would change or be dropped, such as {gone[0]}"


def changed_prompts(old: Record, demos: Rows, cells: list[Cell]) -> Iterator[str]:
    now = {(cell.target, cell.condition, cell.seed, cell.sample): {e.key for e in cell.exchanges} for cell in cells}
    lost = {
        r["condition"]: r["seed"]
        for r in old.responses
        if r["key"] not in now.get((r["target"], r["condition"], r["seed"], r.get("sample")), ())
    }
    rationales = defaultdict(str, {(row["condition"], row["seed"], row["id"]): row["rationale"] for row in demos})
    for condition, seed in lost.items():
        edited = [
            row["id"]
            for row in old.demos
            if (row["condition"], row["seed"]) == (condition, seed)
            and row["rationale"] != rationales[condition, seed, row["id"]]
        ]
        yield f"conditions.{condition}: " + (
            f"the rationale of {edited[0]} differs" if edited else "its wording or artefact differs"
        )
