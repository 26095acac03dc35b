"""Conditions with lists become one variant for each combination, each with its baseline."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from selfinstruct.core.errors import suggest
from selfinstruct.core.hashing import digest
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Level, Place
from selfinstruct.experiment.condition import Chosen, Compress, Condition, RationaleColumn
from selfinstruct.experiment.model import Generation, Model
from selfinstruct.experiment.schema import ContrastSide, Experiment
from selfinstruct.experiment.validation import SettingError
from selfinstruct.experiment.yaml_file import KeyPath

MAX_CELLS = 10_000


@dataclass(frozen=True)
class Variant:
    """One row of the table. `group` is the name that the file gives it."""

    name: str
    group: str
    factors: dict[str, Level]
    condition: Condition


@dataclass(frozen=True)
class Grid:
    variants: list[Variant]
    baselines: dict[str, str]
    contrasts: list[tuple[str, str]]
    candidates: list[str]
    target_contrasts: Sequence[tuple[Place, Place]] = ()


def expand(experiment: Experiment) -> Grid:
    groups = {name: settings or {} for name, settings in experiment.conditions.items()}
    combinations = sum(math.prod(map(len, _axes(settings).values())) for settings in groups.values())
    cells = combinations * len(experiment.seeds) * max(1, len(experiment.target))
    if cells > MAX_CELLS:
        cause = f"targets × conditions × seeds come to {cells:,} cells, and the limit is {MAX_CELLS:,}."
        raise SettingError(("conditions",), cause)
    variants = [variant for name, settings in groups.items() for variant in _variants(name, settings)]
    names = _Names(variants)
    for name in experiment.published:
        names.members(name, ("published", name))
    has_solver = any(variant.condition.solves for variant in variants)
    for variant in variants:
        _check_lender(variant, names)
        if experiment.task.rubric and variant.condition.samples > 1:
            cause = (
                "a majority vote counts equal answers, and whole replies are never equal. Use several `seeds` instead."
            )
            raise SettingError(("conditions", variant.group, "samples"), cause)
        if experiment.task.rubric and variant.condition.solves:
            cause = "the helper's answers would be matched exactly, and not against the rubric. Remove this key."
            raise SettingError(("conditions", variant.group, "helper_sees"), cause)
        if has_solver:
            _check_fits_solving(variant)
        if experiment.design and ("design" in experiment.model_fields_set or not has_soft_prompt(variants)):
            _check_fits_blocks(variant, names)
    baselines = dict(_baselines(experiment, variants, names))
    contrasts, target_contrasts = _contrasts(experiment, names)
    return Grid(variants, baselines, contrasts, _candidates(experiment, variants, names), target_contrasts)


def has_soft_prompt(variants: list[Variant]) -> bool:
    return any(variant.condition.compress and variant.condition.compress.method == "soft" for variant in variants)


def _axes(settings: dict[str, Any]) -> dict[str, list[Any]]:
    return {key: values for key, values in settings.items() if isinstance(values, list)}


def _variants(group: str, settings: dict[str, Any]) -> list[Variant]:
    path = ("conditions", group)
    axes = _axes(settings)
    for key, values in axes.items():
        if not values:
            raise SettingError((*path, key), "the list is empty.")
    variants = []
    for combination in itertools.product(*axes.values()):
        try:
            condition = Condition.model_validate(settings | dict(zip(axes, combination, strict=True)))
        except ValidationError as error:
            raise SettingError.first_of(error, path) from error
        factors = {key: _level(condition, key) for key in axes}
        levels = ",".join(f"{key}={level}" for key, level in factors.items())
        variants.append(Variant(f"{group}[{levels}]" if axes else group, group, factors, condition))
    helper_keys = sorted(settings.keys() & {"helper", "helper_sees", "detail", "max_words"})
    if helper_keys and not any(variant.condition.rationale == "helper" for variant in variants):
        raise SettingError((*path, helper_keys[0]), "this has no effect without `rationale: helper`.")
    return variants


def _level(condition: Condition, key: str) -> Level:
    value = getattr(condition, key)
    if key == "shots" and condition.examples is None:
        return condition.size
    if isinstance(value, Model):
        return value.name or value.model
    if isinstance(value, Compress):
        return ":".join(map(str, value.model_dump(exclude_none=True).values()))
    if isinstance(value, Generation):
        return ":".join(f"{name} {own}" for name, own in value.model_dump(exclude_unset=True).items())
    if key == "response_format" and value:
        return str(value.get("json_schema", {}).get("name", value["type"]))
    if isinstance(value, dict):
        value = ":".join(f"{name} {own if isinstance(own, str) else json.dumps(own)}" for name, own in value.items())
    if isinstance(value, Chosen):
        value = value.embeddings or "+".join(value.ids or ())
    if isinstance(value, RationaleColumn):
        return ":".join(filter(None, (value.file, value.column)))
    if isinstance(value, str) and shortened(value, 40) != value:
        return f"{shortened(value, 32)}{digest(value)[:4]}"
    return value  # type: ignore[no-any-return]


class _Names:
    """Resolves a name from the file to one variant, or to all the variants of a group."""

    def __init__(self, variants: list[Variant]) -> None:
        self.table: dict[str, list[Variant]] = {}
        for variant in variants:
            if variant.name in self.table:
                cause = f"{variant.name} appears twice. Remove a repeated value, or give each helper a `name`."
                raise SettingError(("conditions", variant.group), cause)
            for name in {variant.name, variant.group}:
                self.table.setdefault(name, []).append(variant)

    def members(self, name: str, path: KeyPath) -> list[Variant]:
        if name not in self.table:
            raise SettingError(path, f"there is no condition {name!r}. {suggest(name, self.table)}")
        return self.table[name]

    def partner(self, variant: Variant, name: str, path: KeyPath) -> Variant | None:
        """The member of `name` that agrees with `variant` on its factors."""
        members = self.members(name, path)
        if len(members) == 1:
            return members[0]
        for member in members:
            if all(level == _level(variant.condition, key) for key, level in member.factors.items()):
                return member
        return None


def _check_lender(variant: Variant, names: _Names) -> None:
    compress = variant.condition.compress
    if not (compress and compress.borrow):
        return
    path = ("conditions", variant.group, "compress", "borrow")
    lender = names.members(compress.borrow, path)[0]
    if lender.name != compress.borrow:
        raise SettingError(
            path, f"{compress.borrow!r} expands into several conditions. Name one in full, such as {lender.name!r}."
        )


def _check_fits_blocks(variant: Variant, names: _Names) -> None:
    compress = variant.condition.compress
    path = ("conditions", variant.group, "compress")
    if compress and compress.method == "soft":
        cause = (
            "a soft prompt is trained for one prefix, but in a block design every block has a different prefix. Use "
            "gist, or `design: crossed`."
        )
        raise SettingError((*path, "method"), cause)
    if compress and compress.borrow and names.table[compress.borrow][0].condition.rationale == "helper":
        cause = (
            "in a block design, a condition with helper rationales may lack some prefixes, so its gist cannot be "
            "borrowed. Name another condition."
        )
        raise SettingError((*path, "borrow"), cause)


def _check_fits_solving(variant: Variant) -> None:
    compress = variant.condition.compress
    if compress and (compress.method == "soft" or compress.borrow):
        cause = (
            "this compression needs its demonstrations fixed beforehand, but a condition with `helper_sees: "
            "question` may replace them. Run the two in separate experiments."
        )
        raise SettingError(("conditions", variant.group, "compress"), cause)


def _unmatched(variant: Variant, name: str, names: _Names, path: KeyPath) -> SettingError:
    example = names.table[name][0].name
    return SettingError(
        path,
        f"none of the conditions that {name!r} expands into matches {variant.name}. Name one in full, such as "
        f"{example!r}.",
    )


def _baselines(experiment: Experiment, variants: list[Variant], names: _Names) -> Iterator[tuple[str, str]]:
    default = experiment.baseline or variants[0].group
    names.members(default, ("baseline",))
    for variant in variants:
        own = variant.condition.baseline
        path = ("conditions", variant.group, "baseline")
        partner = names.partner(variant, own or default, path)
        if own and not partner:
            raise _unmatched(variant, own, names, path)
        if partner and partner is not variant:
            yield variant.name, partner.name


def _candidates(experiment: Experiment, variants: list[Variant], names: _Names) -> list[str]:
    if not experiment.rank:
        return [each.name for each in variants if each.condition.corrupt == "none" and not each.condition.compress]
    ranked = {each.name for index, name in enumerate(experiment.rank) for each in names.members(name, ("rank", index))}
    return [each.name for each in variants if each.name in ranked]


def _contrasts(experiment: Experiment, names: _Names) -> tuple[list[tuple[str, str]], list[tuple[Place, Place]]]:
    """The contrasts that are tested on every target, and the contrasts that name their targets."""
    on_every_target = []
    on_named_targets = []
    for index, (first, second) in enumerate(experiment.contrasts):
        path = ("contrasts", index)
        if isinstance(first, str) and isinstance(second, str):
            on_every_target += [(a, b) for a, b in _partners(first, second, names, path) if a != b]
        elif isinstance(first, ContrastSide) and isinstance(second, ContrastSide):
            _check_targets(experiment, (first, second), path)
            partners = _partners(first.condition, second.condition, names, path)
            places = [((first.target, a), (second.target, b)) for a, b in partners]
            on_named_targets += [(a, b) for a, b in places if a != b]
        else:
            raise SettingError(path, "give a target for both sides of a contrast, or for neither.")
        if first == second:
            raise SettingError(path, "a contrast needs two different conditions.")
    return on_every_target, on_named_targets


def _check_targets(experiment: Experiment, sides: Sequence[ContrastSide], path: KeyPath) -> None:
    targets = [model.title for model in experiment.target]
    for position, side in enumerate(sides):
        if side.target not in targets:
            cause = f"there is no target {side.target!r}. {suggest(side.target, targets)}"
            raise SettingError((*path, position, "target"), cause)


def _partners(first: str, second: str, names: _Names, path: KeyPath) -> Iterator[tuple[str, str]]:
    """Pair each variant of the side with more factors with the matching variant of the other side."""
    firsts = names.members(first, path)
    seconds = names.members(second, path)
    swapped = len(seconds) > len(firsts)
    for variant in seconds if swapped else firsts:
        other = first if swapped else second
        partner = names.partner(variant, other, path)
        if not partner:
            raise _unmatched(variant, other, names, path)
        yield (partner.name, variant.name) if swapped else (variant.name, partner.name)
