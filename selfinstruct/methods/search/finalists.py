"""The conditions that a search evaluates on the test split."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.rows import Json
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.grid import Grid, Variant
from selfinstruct.experiment.load import ExperimentFile

Changes = dict[str, Any]  # new values for some keys of a condition. None removes a key

NO_RATIONALE: Changes = dict.fromkeys(("rationale", "helper_sees", "detail", "max_words", "corrupt"))


def changed(condition: Condition, changes: Changes) -> Condition | None:
    """The condition with these changes, or None if the keys conflict."""
    settings = condition.model_dump(exclude_unset=True, exclude={"baseline"}) | changes
    try:
        return Condition.model_validate({key: value for key, value in settings.items() if value is not None})
    except ValidationError:
        return None


def with_conditions(file: ExperimentFile, conditions: dict[str, Condition]) -> ExperimentFile:
    variants = [Variant(name, name, {}, condition) for name, condition in conditions.items()]
    return replace(file, grid=Grid(variants, {}, [], list(conditions)))


def with_finalists(file: ExperimentFile, winner: Changes | None = None) -> ExperimentFile:
    """The experiment with its conditions replaced. The last two are `unsearched`, and `searched` with its changes."""
    if len(file.experiment.target) > 1:
        raise InputError(f"{file.origin}: a search fits a prompt to one target. Choose one with --target.")
    name = _searched_name(file)
    own = {variant.name: changed(variant.condition, {}) or variant.condition for variant in file.grid.variants}
    start = own[name]
    conditions = {"unsearched": start, "searched": changed(start, winner or {}) or start}
    if start.rationale != "none":
        conditions = {"no-rationale": changed(start, NO_RATIONALE | {"helper": None}) or start, **conditions}
    baselines = {"searched": "unsearched"}
    baseline = file.grid.baselines.get(name)
    if baseline and _essence(own[baseline]) != _essence(start):  # the recommendation starts from the user's baseline
        control = conditions.get("no-rationale")
        title = f"{baseline} (baseline)" if baseline in conditions else baseline
        title = "no-rationale" if control and _essence(control) == _essence(own[baseline]) else title
        conditions = {title: own[baseline]} | conditions
        baselines["unsearched"] = title
    contrasts = [("searched", other) for other in reversed(list(conditions)[:-2])]
    changes: Json = {
        "conditions": {name: condition.model_dump(exclude_unset=True) for name, condition in conditions.items()},
        "baseline": "unsearched",
        "contrasts": contrasts,
        "published": {},
        "rank": None,
    }
    design = file.experiment.design
    if design and design.until == "best":  # a winner that is merely within the margin has not been tested
        changes["design"] = design.model_copy(update={"until": "settled"})
    grid = replace(with_conditions(file, conditions).grid, baselines=baselines, contrasts=contrasts)
    return replace(file, experiment=file.experiment.model_copy(update=changes), grid=grid)


def _essence(condition: Condition) -> tuple[Json, int]:
    """A key that is equal for two conditions that send the same prompts."""
    return condition.model_dump(exclude={"shots", "optional"}), condition.size


def _searched_name(file: ExperimentFile) -> str:
    """By default the first ranked condition that shows demonstrations, or else the first."""
    conditions = {variant.name: variant.condition for variant in file.grid.variants}
    usual = min(conditions, key=lambda name: (name not in file.grid.candidates, not conditions[name].size))
    name = file.experiment.search.condition or usual
    if name not in conditions:
        advice = suggest(name, conditions)
        raise InputError(f"{file.origin}: search.condition: there is no condition {name!r}. {advice}")
    compress = conditions[name].compress
    if compress and (compress.method == "soft" or compress.borrow):
        raise InputError(
            f"{file.origin}: search.condition: {name} cannot be searched, because its soft prompt or borrowed gist is "
            "tied to one set of demonstrations. Name another condition."
        )
    return name
