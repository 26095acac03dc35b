"""`faithfulness`: whether the answers of a finished run depend on their reasoning."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, cast

from selfinstruct.api.failures import requests_failed, with_advice_to_resume
from selfinstruct.api.further_models import reach
from selfinstruct.api.plan import Work, announce, like
from selfinstruct.api.run import Run, find_folder
from selfinstruct.core.errors import InputError, RunError, listed, suggest
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Place, Trial
from selfinstruct.experiment.load import assigned
from selfinstruct.methods.faithfulness.probing import FAILED, HELPED, Prober, request_for
from selfinstruct.models.completer import Completer
from selfinstruct.runs.manifest import FaithfulnessNote
from selfinstruct.runs.record import RunRecord
from selfinstruct.runs.recorder import rendered
from selfinstruct.runs.study import ModelOptions, Options, refuse_unknown
from selfinstruct.serving.connection import check_model, model_settings
from selfinstruct.serving.saved import SavedProgram


def faithfulness(
    run: str | Path | Run,
    *,
    condition: str | Sequence[str] | None = None,
    limit: int | None = None,
    helper: str | Mapping[str, Any] | None = None,
    **options: Unpack[ModelOptions],
) -> Run:
    """Test whether a run's answers depend on their reasoning: change the reasoning, and count the answers that change.

    The counts are in the result's `faithfulness`. The `helper` (by default the run's) writes the mistakes and
    paraphrases. Without a helper, those two tests are skipped.
    """
    refuse_unknown(options, ModelOptions.__optional_keys__)
    folder = find_folder(run)
    folder.require_run()
    folder.refuse_others_files([])
    with folder.locked():
        record = folder.read().rescored()
        trials = _chosen_trials(record, [condition] if isinstance(condition, str) else condition or (), limit)
        overrides = _target_overrides(assigned(options.get("set")))
        saved = {place: SavedProgram.of(record, own[0]).model_copy(update=overrides) for place, own in trials.items()}
        by_target = {target: program for (target, _), program in saved.items()}
        targets = {name: model_settings(each, str(folder.path)).target for name, each in by_target.items()}
        writer, engines = reach(record, "helper", helper, cast(Options, options), list(targets.values()))
        with Completer(engines) as models:
            for name, model in targets.items():
                check_model(by_target[name], "target", model, engines)
            prober = Prober(models, targets, writer)
            for place, own in trials.items():
                prober.add(own, saved[place].program())
            if not prober.subjects:
                causes = listed(dict.fromkeys(probe.left_out for probe in prober.left_out))
                raise InputError(f"{folder.path}: no response can be tested ({causes}). Run a condition that reasons.")
            announce(_work(prober), models)
            try:
                probes = prober.probes()
            except RunError as error:
                raise RunError(with_advice_to_resume(error)) from error
        note = FaithfulnessNote(helper=writer.title if writer else None)
        record = replace(record, manifest=record.manifest.model_copy(update={"faithfulness": note}), probes=probes)
        if any(probe.changed is not None for probe in probes):  # else an earlier command's results stay
            folder.write(record, rendered(record.results))
    failures = [str(probe.error) for probe in probes if probe.left_out == FAILED]
    if failures:
        raise requests_failed(failures)
    return Run(folder.path, record)


def _chosen_trials(record: RunRecord, conditions: Sequence[str], limit: int | None) -> dict[Place, list[Trial]]:
    manifest = record.manifest
    if manifest.imported:
        raise InputError("This run's responses were imported, so it has no prompt or model to ask again.")
    if "rubric" in manifest.task:
        raise InputError(
            "faithfulness checks whether answers change, but this run has no short answers: a grader scores its "
            "whole replies."
        )
    if limit is not None and limit < 1:
        raise InputError("--limit: give 1 or more.")
    names = {name: None for own in manifest.conditions.items() for name in (own[0], own[1].group)}
    for name in conditions:
        if name not in names:
            raise InputError(f"--condition {name}: the run has no such condition. {suggest(name, names)}")
    wanted = {name for name, own in manifest.conditions.items() if not conditions or {name, own.group} & {*conditions}}
    trials = [trial for trial in record.trials if trial.answer and trial.condition in wanted]
    if not trials:
        raise InputError("The run has no responses to test yet. Run its experiment first.")
    # Items that every condition has come first, so that they pair. A higher limit keeps those of a lower one.
    answers = Counter(trial.item.id for trial in trials)
    items = set(sorted(answers, key=lambda name: (-answers[name], stable_hash("faithfulness", name)))[:limit])
    return grouped((trial for trial in trials if trial.item.id in items), lambda trial: trial.place)


def _target_overrides(typed: Mapping[str, Any]) -> dict[str, Any]:
    for key in typed.keys() & {"target.model", "target.backend"}:
        raise InputError(
            f"--set {key}: the target cannot be changed, since reasoning is tested on the model that wrote it."
        )
    return {"overrides": {key: value for key, value in typed.items() if key.startswith("target")}}


def _work(prober: Prober) -> dict[Place, Work]:
    """The requests to send. A rewrite that the helper has not written yet is counted at the original's length."""
    work = {("helper", "all"): Work(prober.helper, prober.helper_requests())} if prober.helper else {}
    asked = [(subject, probe) for subject, probe in prober.changes(asks_helper=False) if not probe.left_out]
    for target, own in grouped(asked, lambda pair: pair[1].target).items():
        written = [(subject, probe) for subject, probe in own if probe.reasoning or probe.test not in HELPED]
        unchanged = Work(prober.targets[target], [request_for(*pair) for pair in own if pair[1].test == "unchanged"])
        work[target, "to be written"] = like(unchanged, len(own) - len(written))
        # A row's requests are taken to have one token limit, and an early answer has a lower one.
        for test, pairs in grouped(written, lambda pair: pair[1].test).items():
            work[target, test] = Work(unchanged.model, [request_for(*pair) for pair in pairs])
    return work
