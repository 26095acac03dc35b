"""`judge train` and `judge score`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, cast

from selfinstruct.api.failures import requests_failed
from selfinstruct.api.further_models import reach
from selfinstruct.api.run import Run, find_folder, resumed_study
from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import InputError, require_extra
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.models.completer import Completer
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.manifest import JudgeNote, ModelSettings
from selfinstruct.runs.recorder import rendered
from selfinstruct.runs.resuming import own_settings
from selfinstruct.runs.study import ModelOptions, Options, Study, load_with, refuse_unknown
from selfinstruct.tasks import make_task
from selfinstruct.tasks.base import Task

_ENCODER = "distilbert/distilbert-base-uncased"
_READER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def judge_train(
    experiment: ExperimentSource,
    *,
    rationale: str | Path | None = None,
    column: str | None = None,
    ratings: str | Path | None = None,
    examples: int | None = None,
    epochs: int | None = None,
    encoder: str | Path | None = None,
    reader: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> Summary:
    """Train a judge on the pool's rationales: those of the `dataset` (if it has any), the `helper`, or a file."""
    require_extra("local", "`judge train`")
    if any(count is not None and count < 1 for count in (examples, epochs)):
        raise InputError("--examples and --epochs must be 1 or more.")
    file = load_with(experiment, options)
    study = resumed_study(file, options) or Study(file, options)  # the run's rows are the ones to leave out
    _require_classes(study.task, study.file.origin)
    source = str(rationale or ("dataset" if any(example.rationale for example in study.corpus.pool) else "helper"))
    if column and source in ("dataset", "helper"):
        raise InputError(
            "--column names a column of the file given with --rationale. To use a column of the demonstration pool, "
            "set `task.rationale`."
        )
    if reader and not ratings:
        raise InputError("--reader has no effect without --ratings.")

    from selfinstruct.methods.judge.data import pool_cases, rated_cases
    from selfinstruct.methods.judge.judge import RECORD
    from selfinstruct.methods.judge.training import train, training_document

    folder = _judge_folder(out, study.experiment.name)
    if (folder / RECORD).exists() and not overwrite:
        raise InputError(f"{folder} holds a judge already. Choose another --out, or pass --overwrite.")
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if folder.is_file() or (names and (RECORD not in names or names - {RECORD, "classifier"})):
        raise InputError(f"{folder} holds something other than a judge. Choose another --out.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    rated = rated_cases(study, Path(ratings).expanduser()) if ratings else []
    with study:
        cases = pool_cases(design_of(study), source, column, examples)
    judge = train(study.task, cases, rated, str(encoder or _ENCODER), str(reader or _READER), epochs)
    about = judge.record["about"]
    about["source"] = source
    judge.save(folder.resolve())
    return Summary([about | {"path": str(folder)}], training_document(about, folder, len(study.task.labels)))


def judge_score(
    run: str | Path | Run,
    *,
    judge: str | Path | None = None,
    grader: str | Mapping[str, Any] | None = None,
    **options: Unpack[ModelOptions],
) -> Run:
    """Score the rationales in a run's responses and demonstrations, and add the scores to its report.

    A trained `judge` gives `masked` and `quality`. A `grader` model gives `sound`, and needs no training.
    """
    refuse_unknown(options, ModelOptions.__optional_keys__)
    if grader and judge:
        raise InputError(
            "Give --judge or --grader, not both. To get both kinds of score, run the command once with each."
        )
    if grader:
        return _grade(find_folder(run), grader, cast(Options, options))
    if any(options.values()):
        raise InputError("The flags that set up a model, such as --set and --workers, have no effect without --grader.")
    require_extra("local", "`judge score`")
    from selfinstruct.methods.judge.judge import Judge, judgements

    folder = find_folder(run)
    folder.require_run()
    with folder.locked():
        record = folder.read()
        task = make_task(TaskSpec.model_validate(record.manifest.task))
        _require_classes(task, str(folder.path))
        earlier = record.manifest.judge
        path = _judge_folder(judge or (earlier.path if earlier else None), record.manifest.experiment.name)
        trained = Judge.load(path, task)
        note = JudgeNote(path=str(path), id=trained.record["id"], **trained.record["about"])
        judged = record.judged if earlier and earlier.id == note.id else {}
        record = replace(record, manifest=record.manifest.model_copy(update={"judge": note}), judged=judged)
        try:
            for rows in judgements(trained, record):
                record = replace(record, judged={**record.judged, **rows})
        finally:
            record = record.rescored()
            if record.judged:
                folder.write(record, rendered(record.results))
        return Run(folder.path, record)


def _grade(folder: RunFolder, grader: str | Mapping[str, Any], options: Options) -> Run:
    from selfinstruct.api.plan import Work, announce
    from selfinstruct.methods.judge.soundness import graded_rows, to_grade
    from selfinstruct.prompting.grader import Grader

    folder.require_run()
    with folder.locked():
        record = folder.read()
        task = make_task(TaskSpec.model_validate(record.manifest.task))
        if not all(item.label for item in record.items):
            raise InputError(
                f"{folder.path}: a rationale is graded against the right answer, and this run's items have no labels."
            )
        model, engines = reach(record, "grader", grader, options)
        assert model
        with Completer(engines) as models:
            note = ModelSettings.model_validate_json(json.dumps(own_settings(models.backend(model), model)))
            graded = record.graded if note == record.manifest.soundness else {}
            record = replace(record, manifest=record.manifest.model_copy(update={"soundness": note}), graded=graded)
            texts = to_grade(record, task)
            cases = [case for own in texts.values() for case in own.values()]
            grading = Grader(models, model, task)
            announce({("grader", "all"): Work(model, list(grading.pending(cases).values()))}, models)
            try:
                grading.ask(cases)
            finally:
                rows, failures = graded_rows(grading, texts)
                record = replace(record, graded={**graded, **rows}).rescored()
                if any("sound" in row for row in record.graded.values()):  # else another grader's scores stay
                    folder.write(record, rendered(record.results))
    if failures:
        raise requests_failed([failure.message for failure in failures])
    return Run(folder.path, record)


def _judge_folder(given: str | Path | None, name: str) -> Path:
    return Path(given or Path("results") / f"{name}-judge").expanduser()


def _require_classes(task: Task, origin: str) -> None:
    if not task.labels:
        raise InputError(f"{origin}: a judge learns to name a rationale's class, and this task has no fixed classes.")
