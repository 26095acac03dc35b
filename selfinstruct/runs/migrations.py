"""Migrate what an earlier release stored to the current format, as it is read. Nothing else knows an old one."""

from collections.abc import Sequence

from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.rows import Json, grouped
from selfinstruct.core.types import Trial
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.model import Generation
from selfinstruct.runs.manifest import UNKNOWN, Manifest
from selfinstruct.runs.record import Draw

FORMAT_VERSION = 5
_LAST_LOOK_SHARE = 0.5
_PAUSED = "The run is paused"


def migrated_manifest(stored: Json) -> Json:
    manifest = _to_version_4(stored) if stored["format_version"] < 4 else stored
    manifest = _to_version_5(manifest) if stored["format_version"] < 5 else manifest
    return manifest | {"format_version": FORMAT_VERSION}


def _to_version_5(stored: Json) -> Json:
    """Store each condition's prompt properties explicitly. Earlier versions derived them from its settings."""
    conditions = {}
    for name, own in stored["conditions"].items():
        settings = stored["settings"]["conditions"][name]
        choose = settings.get("choose")
        is_searched = bool(stored.get("search")) and name == "searched"
        conditions[name] = own | {
            "is_total": "examples" in settings,
            "is_drawn": own["is_drawn"] and not is_searched,
            "retrieves": bool(own["size"]) and (choose == "similar" or "embeddings" in (choose or ())),
            "shows_rationales": bool(own["size"] and settings.get("rationale")),
            "is_corrupted": "corrupt" in settings,
            "asks_for_reasoning": settings.get("answer") in ("last", "first"),
        }
    manifest = stored | {"conditions": conditions}
    manifest.pop("keeps_draws", None)  # every resumed run does
    if search := stored["settings"].get("search"):  # these two had other defaults, which were not stored
        manifest["settings"] = stored["settings"] | {"search": search | {"sets": UNKNOWN, "candidates": UNKNOWN}}
    was_split = "source" in stored["experiment"]["data"] and len(stored["data"]["dropped"]) == 1
    return _with_split(manifest) if was_split else manifest


def _with_split(stored: Json) -> Json:
    """Another algorithm split the source. The hashes of its parts cannot be made again, but their sizes can be kept."""
    data = stored["experiment"]["data"]
    settings = stored["settings"] | {"data": {"source": UNKNOWN, "split": data["split"]}}
    if settings.get("design"):
        settings["design"] = settings["design"] | {"test": None}
    if settings.get("search"):
        settings["search"] = settings["search"] | {"dev": UNKNOWN}
    pool, test = stored["data"]["demos"]["rows"], stored["data"]["test"]["rows"]
    if test == data.get("limit"):  # the items are only a sample, and any final analysis was planned for all
        by_shares = round(pool * data["split"]["test"] / data["split"]["demos"])
        test = max(test, *stored["plan"].get("looks") or [by_shares])
    return stored | {"settings": settings, "data": stored["data"] | {"split": {"demos": pool, "test": test}}}


def _to_version_4(stored: Json) -> Json:
    """Release 465c04b also wrote versions 1 and 2, with its own keys, so each step goes by what is missing."""
    manifest: Json = {"warnings": [], "helpers": [], "costs": {}} | stored
    manifest["experiment"] = {"margin": 5} | stored["experiment"]
    manifest["conditions"] = {
        name: {"samples": 1, "is_drawn": True, "competes": _competes(stored["settings"]["conditions"][name])} | own
        for name, own in stored["conditions"].items()
    }
    if "responses" not in stored:
        manifest["responses"] = _responses_written(manifest)
    if "prompts" not in stored:
        manifest["prompts"] = _prompt_settings(stored["settings"])
    design = stored.get("design")
    manifest["plan"] = {}
    if design:
        manifest["warnings"] = [*manifest["warnings"], *_blocks_left_out(design)]
        manifest["plan"] = {"looks": [look["items"] for look in design["looks"]], "reserve": _LAST_LOOK_SHARE}
        manifest["design"] = _migrated_blocks(design, manifest)
        manifest["warnings"] = [warning for warning in manifest["warnings"] if not warning.startswith(_PAUSED)]
    return manifest


def migrated_row(row: Json, seeds: list[int]) -> Json:
    """A row of demonstrations, responses or errors."""
    if "draw" not in row:  # each seed had one draw
        row["draw"] = seeds.index(row["seed"])
    if "rationale" in row and "shown_length" not in row:
        row["shown_length"] = len(row["rationale"] or "")
    return row


def migrated_draws(trials: Sequence[Trial], manifest: Manifest) -> list[Draw]:
    """Before version 5, only the rows that were asked said which items shared a draw."""
    draws = []
    for (number, seed), own in grouped(trials, lambda trial: (trial.draw, trial.seed)).items():
        # A block's number was its seed's position, followed by the digits of its own.
        position = manifest.experiment.seeds.index(seed)
        index = int(str(number).removeprefix(str(position)) or 0) if position else number
        demo_seed = stable_hash("block", seed, index) if manifest.design else seed
        draws.append(Draw(number, seed, demo_seed, list({trial.item.id: trial.item for trial in own}.values())))
    return draws


def _competes(settings: Json) -> bool:
    return not settings.keys() & {"corrupt", "compress"}


def _responses_written(manifest: Json) -> int:
    """How many responses an old run wrote: all of them if it was complete, and otherwise unknown."""
    if manifest["status"] != "complete":
        return 0
    samples = sum(own["samples"] for name, own in manifest["conditions"].items() if name not in manifest["skipped"])
    passes = len(manifest["targets"]) * samples * len(manifest["experiment"]["seeds"])
    return int(passes * manifest["data"]["test"]["rows"])


def _prompt_settings(settings: Json) -> Json:
    """Each prompt as far as the run's settings describe it, which is without the user's templates."""

    def prompt(target: Json, stored: Json) -> Json:
        condition = Condition.model_validate({key: stored[key] for key in ("samples", "temperature") if key in stored})
        return {
            "format": target["format"],
            "demos_as": target["demos_as"],
            "templates": [],
            "phrasing": {key: stored[key] for key in ("instruction", "answer", "reminder") if key in stored},
            "generation": condition.adjusted(Generation(**target["generation"])).model_dump(),
        }

    conditions = settings["conditions"].items()
    return {name: {key: prompt(target, own) for key, own in conditions} for name, target in settings["target"].items()}


def _migrated_blocks(design: Json, manifest: Json) -> Json:
    """Older versions identified an interim analysis by its last draw, and recorded a pause only as a warning."""

    def coverage(own: Json) -> Json:
        later = (look["items"] for look in design["looks"] if own["draw"] <= look["draw"])
        return {"look": next(later, manifest["data"]["test"]["rows"]), "items": own["items"], "blocks": own["blocks"]}

    reached = design["reached"].items()
    return {
        "block": design["block"],
        "pool": design["pool"],
        "stops_early": bool(design["looks"]),
        "paused": any(warning.startswith(_PAUSED) for warning in manifest["warnings"]),
        "reached": {target: {name: coverage(own) for name, own in places.items()} for target, places in reached},
    }


def _blocks_left_out(design: Json) -> list[str]:
    """A block was left out where the helper failed on one of its demonstrations."""
    warnings = {}
    for reached in design["reached"].values():
        for name, own in reached.items():
            if lost := own["left_out"]:
                warnings[name] = f"{name} lacks {lost} of {lost + own['blocks']} blocks, for want of helper rationales."
    return list(warnings.values())
