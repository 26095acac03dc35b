"""`judge train` and `judge score`."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from selfinstruct.api.run import Run, find_folder, resumed_study
from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import InputError, require_extra
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.manifest import JudgeNote
from selfinstruct.runs.recorder import rendered
from selfinstruct.runs.study import Options, Study, load_with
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
        raise InputError("--column names a column of the file in --rationale. For the pool's, set `task.rationale`.")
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


def judge_score(run: str | Path | Run, *, judge: str | Path | None = None) -> Run:
    """Add `masked` and `quality` to a run's responses, demonstrations and report."""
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


def _judge_folder(given: str | Path | None, name: str) -> Path:
    return Path(given or Path("results") / f"{name}-judge").expanduser()


def _require_classes(task: Task, origin: str) -> None:
    if not task.labels:
        raise InputError(f"{origin}: a judge learns to name a rationale's class, and this task has no fixed classes.")
