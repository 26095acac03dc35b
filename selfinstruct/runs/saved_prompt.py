"""A finished run's prompt and its target, taken from the run folder for `predict` and `export`."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.scoring import task_of
from selfinstruct.core.errors import InputError, log, suggest
from selfinstruct.core.manifest import Manifest
from selfinstruct.core.rows import Json, RunRecord
from selfinstruct.core.text import differences
from selfinstruct.core.types import Demonstration, Prompt, Response
from selfinstruct.experiment.load import ExperimentFile, load
from selfinstruct.experiment.model import Model
from selfinstruct.models.backend import Backend
from selfinstruct.prompting.prompt import FewShotPrompt
from selfinstruct.prompting.user_prompt import as_template

_PROMPT_KEYS = ("format", "demos_as", "generation")  # a model's keys that a stored prompt has already taken in
_UNUSED: Json = {"data": {"source": "-"}, "conditions": {"-": {}}}  # keys that an experiment must have
_KEY_BEHIND = {"endpoint": "base_url"}  # where a part of an identity is set under another name


@dataclass(frozen=True)
class SavedPrompt:
    """The prompt behind one of a run's responses, and the `reason` for taking it."""

    record: RunRecord
    response: Response
    reason: str = ""

    @property
    def samples(self) -> int:
        return self.record.manifest.conditions[self.response.condition].samples

    def prompt(self) -> FewShotPrompt | None:
        """A fresh copy, under the prefix that was sent. None if the folder lacks the task or the item's template."""
        record = self.record
        response = self.response
        task = task_of(record.manifest)
        if not task:
            return None
        rows = [demo for demo in record.demos if (demo.condition, demo.draw) == (response.condition, response.draw)]
        demos = [Demonstration(row.example(), row.shown_label, row.rationale, row.source) for row in rows]
        settings = record.manifest.prompts[response.target][response.condition]
        sent = record.prompt_of(response)
        prompt = replace(FewShotPrompt.load(settings, task, demos, response.seed), sent_prefix=sent.prefix)
        item = record.items_by_id[response.id].example()
        return prompt if prompt.request(item).prompt.messages == sent.messages else None

    def template(self) -> Prompt | None:
        """The prompt with `str.format` placeholders, if any such template equals it for all the run's items."""
        items = {item.id: item.example() for item in self.record.items}
        prompt = self.prompt()
        if prompt:
            return prompt.template(list(items.values()))
        # All that is known of its wording is what was sent.
        cell = self.response.place, self.response.draw
        sent = [(items[row.id], row.suffix) for row in self.record.responses if (row.place, row.draw) == cell]
        return as_template(self.record.prefixes[self.response.prefix], sent, sent)

    def __str__(self) -> str:
        first = self.response
        return f"{first.condition}{self.reason}, with draw {first.draw} (seed {first.seed}), on {first.target}"


def pick_prompt(
    record: RunRecord, condition: str | None = None, target: str | None = None, choose: bool = False, **filters: object
) -> SavedPrompt:
    """The named condition's prompt, or a search's winner, or if it may `choose`, the most accurate.

    `filters` name a seed, an item or a draw. Without any, the first draw is taken: the best one's lead is mostly luck.
    """
    if not record.responses:
        raise InputError("The run has no responses yet, so it has no prompt to use.")
    reason = ""
    if record.manifest.search and not condition:
        condition = "searched"
        reason = ", the search's winner"
    rows = _having(record.responses, "condition", condition)
    rows = _having(rows, "target", target)
    if choose and len({row.place for row in rows}) > 1:
        rows, reason = _most_accurate(record, rows)
    for flag in ("condition", "target"):
        present = dict.fromkeys(getattr(row, flag) for row in rows)
        if len(present) > 1:
            raise InputError(f"The run has more than one {flag}, so name one with --{flag}. {suggest('', present)}")
    for flag, wanted in filters.items():
        rows = _having(rows, flag, wanted)
    return SavedPrompt(record, min(rows, key=lambda row: row.draw), reason)


def _having(rows: list[Response], flag: str, wanted: object) -> list[Response]:
    """The rows with the value that a flag names, or all of them if it names none."""
    if wanted is None:
        return rows
    field = "id" if flag == "item" else flag
    matching = [row for row in rows if str(getattr(row, field)) == str(wanted)]
    if not matching:
        present = dict.fromkeys(str(getattr(row, field)) for row in rows)
        raise InputError(f"--{flag} {wanted}: the run has no response for it. {suggest(str(wanted), present)}")
    return matching


def _most_accurate(record: RunRecord, rows: list[Response]) -> tuple[list[Response], str]:
    """The rows of the best target and condition. One that cannot serve, or is spoiled on purpose, comes last."""
    manifest = record.manifest
    places = {row.place for row in rows}
    entrants = [row for row in Results.rescored(record).summary if (row.target, row.condition) in places]
    usable = [row for row in entrants if not obstacle(record, row.condition)]
    unspoiled = [row for row in usable if not manifest.settings.conditions[row.condition].corrupt]
    field = unspoiled or usable or entrants
    best = max(field, key=lambda row: row.accuracy or 0)
    among = "" if len(field) == len(entrants) else " of those that are fit for use"
    reason = f", the most accurate{among} ({best.accuracy or 0:.1%})"
    return [row for row in rows if row.place == (best.target, best.condition)], reason


def obstacle(record: RunRecord, condition: str) -> str | None:
    if record.retrieves(condition):
        return "it picks demonstrations for each item from the pool, which a run folder does not hold"
    if record.manifest.settings.conditions[condition].compress:
        return "it is compressed, and a run folder holds only the full prompt"
    return None


def stored_target(manifest: Manifest, target: str, overrides: Mapping[str, Any], origin: Path) -> ExperimentFile:
    """An experiment that has only this target and the run's budget, with the user's overrides."""
    for key in overrides:
        section, _, rest = key.partition(".")
        if section not in ("target", "budget") or not rest or rest.startswith(_PROMPT_KEYS):
            raise InputError(
                f"--set {key}: the prompt is the run's own. Only how the model is reached and the budget can be "
                "set, as in target.concurrency=32 or budget.money=20."
            )
    experiment = manifest.experiment.model_dump()
    model = _without_defaults(experiment["target"][manifest.targets.index(target)])
    if not _names_another_model(overrides):
        model |= _pins(manifest.settings.target[target].identity) | {"name": target}
    settings = _UNUSED | {"target": model, "budget": experiment.get("budget")}
    try:
        file = load(settings, overrides)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
    # A folder may come from anybody, so a host that it names needs consent.
    typed = frozenset(value for value in overrides.values() if isinstance(value, str))
    return replace(file, origin=str(origin), typed_by_user=typed)


def check_same_model(manifest: Manifest, target: str, backend: Backend, overrides: Collection[str]) -> None:
    """Refuse a model that is not the run's. Where the user asked for the difference, only say what it is."""
    stored = manifest.settings.target[target].identity
    now = json.loads(json.dumps(backend.identity()))  # as it would be stored
    asked_for = {key.split(".")[1] for key in overrides}
    if _names_another_model(overrides):
        asked_for |= (stored | now).keys()  # but not `base_url`: data goes to no other server unasked
    for key in stored | now:
        change = "; ".join(differences(stored.get(key), now.get(key), key))
        setting = _KEY_BEHIND.get(key, key)
        if change and setting in asked_for:
            log.warning("This is not the run's model (%s), so its accuracy may differ too.", change)
        elif change:
            raise InputError(
                f"{target}: this is not the model that the run measured ({change}). "
                f"Say which to use with --set target.{setting}=VALUE, or take another with --set target.model=NAME."
            )


def _names_another_model(overrides: Collection[str]) -> bool:
    return "target.model" in overrides or "target.backend" in overrides


def _without_defaults(stored: Json) -> Json:
    """A manifest has every backend's defaults, and an experiment may set only those of its own."""
    defaults = Model(model="-").model_dump(mode="json")
    return {key: value for key, value in stored.items() if key == "model" or value != defaults.get(key)}


def _pins(identity: Json) -> Json:
    """What the run's machine chose for a local model: the engine, the folder or the commit, and the precision."""
    if identity.get("backend") not in ("transformers", "vllm"):
        return {}
    pins = {"backend": identity["backend"], "model": identity["model"]}
    if not Path(identity["model"]).is_absolute():  # a folder's revision is a hash of its files
        pins["revision"] = identity["revision"]
    if not identity.get("quantization"):
        pins["dtype"] = identity["dtype"]
    return pins
