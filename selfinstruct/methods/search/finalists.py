"""The conditions that meet the test split."""

from dataclasses import replace

from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.rows import Json
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.grid import Grid, Variant
from selfinstruct.experiment.load import ExperimentFile

_UNSEARCHABLE = ("corrupt", "compress", "samples", "choose", "helper_sees", "decide")
_HELPER_KEYS = ("rationale", "helper", "helper_sees", "detail", "max_words")


def with_finalists(file: ExperimentFile) -> ExperimentFile:
    """The experiment with its conditions replaced. `searched` is the last."""
    if len(file.experiment.target) > 1:
        raise InputError(f"{file.origin}: a search fits a prompt to one target. Choose one with --target.")
    name = _searched_name(file)
    own = {variant.name: _settings(variant.condition) for variant in file.grid.variants}
    bare = {key: value for key, value in own[name].items() if key not in _HELPER_KEYS}
    conditions = {"no-rationale": bare, "unsearched": own[name], "searched": own[name]}
    contrasts = [("searched", "no-rationale")]
    baseline = file.grid.baselines.get(name)
    if baseline and _essence(own[baseline]) not in map(_essence, conditions.values()):
        title = f"{baseline} (baseline)" if baseline in conditions else baseline
        conditions = {title: own[baseline], **conditions}
        contrasts.append(("searched", title))
    variants = [Variant(name, name, {}, Condition.model_validate(settings)) for name, settings in conditions.items()]
    grid = Grid(variants, {"searched": "unsearched"}, contrasts)
    changes = {"conditions": conditions, "baseline": "unsearched", "contrasts": contrasts, "published": {}}
    return replace(file, experiment=file.experiment.model_copy(update=changes), grid=grid)


def _settings(condition: Condition) -> Json:
    return condition.model_dump(exclude_unset=True, exclude={"baseline"})


def _essence(settings: Json) -> tuple[Json, int]:
    """What is equal for two conditions that send the same prompts."""
    condition = Condition.model_validate(settings)
    return condition.model_dump(exclude={"shots", "optional"}), condition.size


def _searched_name(file: ExperimentFile) -> str:
    conditions = {variant.name: variant.condition for variant in file.grid.variants}
    searchable = [name for name, condition in conditions.items() if not _obstacle(condition)]
    name = file.experiment.search.condition or next(iter(searchable), None)
    if not name:
        raise InputError(
            f"{file.origin}: a search needs a condition with `rationale: helper` and at least one demonstration, "
            f"and without {', '.join(_UNSEARCHABLE)}."
        )
    if name not in conditions:
        raise InputError(
            f"{file.origin}: search.condition: there is no condition {name!r}. {suggest(name, conditions)}"
        )
    obstacle = _obstacle(conditions[name])
    if obstacle:
        raise InputError(f"{file.origin}: search.condition: {name} cannot be searched, as it {obstacle}.")
    return name


def _obstacle(condition: Condition) -> str | None:
    if condition.rationale != "helper" or not condition.size:
        return "shows no helper rationales"
    changed = condition.model_dump(exclude_defaults=True)
    return next((f"sets `{key}`" for key in _UNSEARCHABLE if key in changed), None)
