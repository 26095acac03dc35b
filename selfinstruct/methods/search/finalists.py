"""The three conditions that meet the test split."""

from dataclasses import replace

from selfinstruct.core.errors import InputError, suggest
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.grid import Grid, Variant
from selfinstruct.experiment.load import Loaded

_UNSEARCHABLE = ("corrupt", "compress", "samples")


def with_finalists(loaded: Loaded) -> Loaded:
    """The experiment with its conditions replaced. `searched` is the last."""
    if len(loaded.experiment.target) > 1:
        raise InputError(f"{loaded.origin}: a search fits a prompt to one target. Choose one with --target.")
    base = _base(loaded).model_dump(exclude_unset=True, exclude={"baseline", "optional"})
    bare = {key: value for key, value in base.items() if key not in ("rationale", "helper", "detail", "max_words")}
    conditions = {"no-rationale": bare, "unsearched": base, "searched": base}
    variants = [Variant(name, name, {}, Condition.model_validate(settings)) for name, settings in conditions.items()]
    grid = Grid(variants, {"searched": "unsearched"}, [("searched", "no-rationale")])
    changes = {"conditions": conditions, "baseline": "unsearched", "contrasts": grid.contrasts, "published": {}}
    return replace(loaded, experiment=loaded.experiment.model_copy(update=changes), grid=grid)


def _base(loaded: Loaded) -> Condition:
    conditions = {variant.name: variant.condition for variant in loaded.grid.variants}
    searchable = [name for name, condition in conditions.items() if not _obstacle(condition)]
    name = loaded.experiment.search.condition or next(iter(searchable), None)
    if not name:
        raise InputError(
            f"{loaded.origin}: a search needs a condition with `rationale: helper` and at least one demonstration, "
            f"and without {', '.join(_UNSEARCHABLE)}."
        )
    if name not in conditions:
        raise InputError(
            f"{loaded.origin}: search.condition: there is no condition {name!r}. {suggest(name, conditions)}"
        )
    obstacle = _obstacle(conditions[name])
    if obstacle:
        raise InputError(f"{loaded.origin}: search.condition: {name} cannot be searched, as it {obstacle}.")
    return conditions[name]


def _obstacle(condition: Condition) -> str | None:
    if condition.rationale != "helper" or not condition.size:
        return "shows no helper rationales"
    changed = condition.model_dump(exclude_defaults=True)
    return next((f"sets `{key}`" for key in _UNSEARCHABLE if key in changed), None)
