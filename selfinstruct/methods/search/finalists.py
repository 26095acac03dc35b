"""The conditions that meet the test split."""

from dataclasses import replace

from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.rows import Json
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.grid import Grid, Variant
from selfinstruct.experiment.load import ExperimentFile

_RATIONALE_KEYS = ("rationale", "helper", "helper_sees", "detail", "max_words", "corrupt")
_SETS_WITHOUT_CANDIDATES = 12  # which gives as many prompts as the defaults do with a helper


def with_finalists(file: ExperimentFile) -> ExperimentFile:
    """The experiment with its conditions replaced. `searched` is the last."""
    if len(file.experiment.target) > 1:
        raise InputError(f"{file.origin}: a search fits a prompt to one target. Choose one with --target.")
    name = _searched_name(file)
    own = {variant.name: _settings(variant.condition) for variant in file.grid.variants}
    bare = {key: value for key, value in own[name].items() if key not in _RATIONALE_KEYS}
    searched = Condition.model_validate(own[name])
    conditions = {"unsearched": own[name], "searched": own[name]}
    contrasts = []
    if searched.rationale != "none":
        conditions = {"no-rationale": bare, **conditions}
        contrasts.append(("searched", "no-rationale"))
    baseline = file.grid.baselines.get(name)
    if baseline and _essence(own[baseline]) not in map(_essence, conditions.values()):
        title = f"{baseline} (baseline)" if baseline in conditions else baseline
        conditions = {title: own[baseline], **conditions}
        contrasts.append(("searched", title))
    variants = [Variant(name, name, {}, Condition.model_validate(settings)) for name, settings in conditions.items()]
    grid = Grid(variants, {"searched": "unsearched"}, contrasts, list(conditions))
    changes: Json = {
        "conditions": conditions,
        "baseline": "unsearched",
        "contrasts": contrasts,
        "published": {},
        "rank": None,
    }
    design = file.experiment.design
    if design and design.until == "best":  # a winner that is merely within the margin has not been tested
        changes["design"] = design.model_copy(update={"until": "settled"})
    if searched.rationale != "helper" or searched.corrupt != "none":
        search = file.experiment.search
        sets = search.sets if "sets" in search.model_fields_set else _SETS_WITHOUT_CANDIDATES
        changes["search"] = search.model_copy(update={"candidates": 1, "sets": sets})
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
    contenders = [name for name in searchable if name in file.grid.contenders]
    with_helper = [name for name in contenders if conditions[name].rationale == "helper"]
    name = file.experiment.search.condition or next(iter(with_helper or contenders or searchable), None)
    if not name:
        raise InputError(f"{file.origin}: a search needs a condition with drawn demonstrations, such as {{shots: 1}}.")
    if name not in conditions:
        raise InputError(
            f"{file.origin}: search.condition: there is no condition {name!r}. {suggest(name, conditions)}"
        )
    obstacle = _obstacle(conditions[name])
    if obstacle:
        raise InputError(f"{file.origin}: search.condition: {name} cannot be searched, as it {obstacle}.")
    return name


def _obstacle(condition: Condition) -> str | None:
    if not condition.size:
        return "shows no demonstrations"
    if condition.choose != "random":
        return "does not draw its demonstrations"
    if condition.compress and (condition.compress.method == "soft" or condition.compress.borrow):
        return "sends a stand-in that was made for another prefix"
    return None
