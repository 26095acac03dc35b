"""Whether a command only extends the run that a folder holds, or would change it."""

import json
from collections.abc import Iterator, Sequence

from selfinstruct.analysis.measures import shown_demos
from selfinstruct.core.hashing import digest
from selfinstruct.core.rows import Json
from selfinstruct.core.text import differences
from selfinstruct.core.types import Trial
from selfinstruct.corpus.load import fingerprint
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.model import Model
from selfinstruct.models.backend import Backend
from selfinstruct.models.token_limits import first_key
from selfinstruct.prompting.template import shipped_hashes
from selfinstruct.runs.design import Assignment, Design
from selfinstruct.runs.evaluate import Cell
from selfinstruct.runs.manifest import UNKNOWN, Settings
from selfinstruct.runs.prompter import Cells
from selfinstruct.runs.record import RunRecord
from selfinstruct.runs.study import Study


def decisive_settings(study: Study, design: Json | None, search: Json | None) -> Settings:
    """The settings that decide a run's results. Defaults are left out, so that a later release's are no change."""
    experiment = study.experiment
    targets = {}
    for name, model in study.targets.items():
        generation = experiment.generation.overridden_by(model.generation)
        targets[name] = _model_settings(study.models.backend(model), model, generation.model_dump())
    grader = study.file.grader()
    settings = {
        "task": study.task.spec.model_dump(exclude_defaults=True, exclude={"template"}),
        "data": _data_settings(study),
        "scoring": experiment.scoring,
        "baseline": experiment.baseline,
        "target": targets,
        "conditions": {variant.name: _condition_settings(study, variant) for variant in study.variants},
        "grader": grader and own_settings(study.models.backend(grader), grader),
        "design": design,
        "search": search,
        "fresh": study.options.get("fresh") or None,
    }
    return Settings.model_validate_json(json.dumps(settings))


def _data_settings(study: Study) -> Json:
    """A source that is split counts as a whole, so that the settings do not depend on how a release splits it."""
    if not study.corpus.split:
        return {"demos": study.pool_fingerprint}
    return {"source": fingerprint(study.corpus.source), "split": study.experiment.data.split.model_dump()}


def own_settings(backend: Backend, model: Model) -> Json:
    """The settings of a helper or a grader, to which the experiment's `generation` does not apply."""
    return _model_settings(backend, model, model.generation.model_dump(exclude_unset=True))


def _model_settings(backend: Backend, model: Model, generation: Json) -> Json:
    return backend.identity() | {"format": backend.format(), "demos_as": model.demos_as, "generation": generation}


def _condition_settings(study: Study, variant: Variant) -> Json:
    condition = variant.condition
    settings = condition.model_dump(exclude_defaults=True, exclude={"helper", "optional", "template"})
    settings["examples" if condition.examples is not None else "shots"] = condition.size
    if condition.rationale == "helper" and condition.size:
        helper = study.file.helper(condition)
        settings["helper"] = own_settings(study.models.backend(helper), helper)
    templates = study.templates.of(condition).templates
    if templates:
        settings["template"] = [digest(template) for template in templates]
    return settings


def changed_settings(old: RunRecord, settings: Settings, design: Design) -> Iterator[str]:
    """What differs from the old run. Only what has responses counts, so a mistake that never ran can be corrected."""
    if not old.responses:
        return
    targets = {trial.target for trial, _ in old.responses}
    conditions = {trial.condition for trial, _ in old.responses}
    parts = {"data": old.manifest.settings.data, "search": old.manifest.settings.search or {}}
    unknown = {name: {key for key, value in part.items() if value == UNKNOWN} for name, part in parts.items()}

    def in_use(settings: Settings) -> Json:
        unused: Json = {
            "target": settings.target.keys() - targets,
            "conditions": settings.conditions.keys() - conditions,
        }
        return settings.model_dump(exclude={**unused, **unknown})

    if settings.design and not old.manifest.design:
        yield "design: the existing run is crossed. Set `design: crossed` to resume it"
        return
    yield from differences(in_use(old.manifest.settings), in_use(settings))
    dropped_seeds = sorted({trial.seed for trial, _ in old.responses} - set(design.study.experiment.seeds))
    if dropped_seeds:
        yield f"seeds: {dropped_seeds} would be dropped"
    corrections = old.corrections_for(design.items)
    kept = {(item.id, item.key, corrections.get(item.id, item.label)) for item in design.items}
    gone = [item.id for item in old.items if (item.id, item.key, item.label) not in kept]
    if gone:
        yield f"data.test or data.limit: {len(gone):,} of its items would change or be dropped, such as {gone[0]}"
    if len(design.items) > len(old.items) and (
        "dev" in unknown["search"] or _was_trained_on_another_pool(design.study)
    ):
        yield (
            "data.limit: an earlier release split this file, so further items might be rows on which a prompt was "
            f"chosen or trained. To resume the run, keep the limit at {len(old.items):,}"
        )
    shown = {demo.example.id: demo.example for demo in shown_demos(trial for trial, _ in old.responses)}
    for name, was in shown.items():
        if [(row.inputs, row.label) for row in design.stored_rows([name])] != [(was.inputs, was.label)]:
            yield f"data: the demonstration {name} has changed or is gone"
            return


def _was_trained_on_another_pool(study: Study) -> bool:
    methods = {variant.condition.compress.method for variant in study.variants if variant.condition.compress}
    return bool(methods - {"cut"}) and study.pool_fingerprint != fingerprint(study.corpus.pool)


class SentPrompts:
    """The prompts that an earlier run sent, for comparison with those that this run would send."""

    def __init__(self, earlier: RunRecord | None) -> None:
        self._is_reworded = bool(earlier and earlier.manifest.templates != shipped_hashes())
        answered = [trial for trial in earlier.trials if trial.responses] if earlier else []
        self._trials = {(trial.place, trial.seed, trial.item.id): trial for trial in answered}

    def changes(self, assignments: Sequence[Assignment], cells: Cells) -> list[str]:
        """A line for each condition in which an item that has a response would get another prompt, or none."""
        changed = {}
        for assignment in assignments:
            cell = cells.get(assignment)
            keys = set(cell.keys) if cell else set()
            stored = (
                self._trials.get((assignment.place, assignment.draw.seed, item.id)) for item in assignment.draw.items
            )
            for trial in filter(None, stored):
                is_same = all(first_key(response.key) in keys for response in trial.responses)
                if not is_same and not (cell and _is_replaced(assignment, trial)):
                    changed[assignment.variant.name] = self._cause(cell, trial)
        return [f"conditions.{name}: {cause}" for name, cause in changed.items()]

    def _cause(self, cell: Cell | None, stored: Trial) -> str:
        if not cell:
            return "a rationale that the existing run used is now missing"
        rationales = {demo.example.id: demo.rationale for demo in stored.demos}
        for demo in cell.program.demos:
            if rationales.get(demo.example.id, demo.rationale) != demo.rationale:
                return f"the rationale of {demo.example.id} differs"
        if self._is_reworded:
            return "its prompt differs, and the run was started by a release with different prompt wording"
        return "its demonstrations, wording or artefact differ"


def _is_replaced(assignment: Assignment, stored: Trial) -> bool:
    """Under equal settings, a draw shows other examples only where a helper that was added has failed on one."""
    is_other = [demo.example.id for demo in stored.demos] != [example.id for example in assignment.examples]
    return assignment.demos is None and bool(stored.demos) and is_other
