"""`rationales`: the helper stage alone, or a sheet for a person."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from selfinstruct.api.run import resumed_study
from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import InputError, counted
from selfinstruct.core.outputs import refuse_input
from selfinstruct.core.rows import Json
from selfinstruct.experiment.condition import RationaleColumn
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.load import ExperimentFile, ExperimentSource
from selfinstruct.experiment.schema import BlockSpec
from selfinstruct.prompting.helper import RationaleJob
from selfinstruct.prompting.rationales import Demonstrator
from selfinstruct.prompting.sheet import write_sheet
from selfinstruct.reports.tables import Column, Document, table
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.design import Design
from selfinstruct.runs.kept import Kept
from selfinstruct.runs.study import Options, Study, load_with

_SHORT_SHEET = 20  # rows
_COLUMNS: list[Column[RationaleJob]] = [
    ("demonstration", lambda job: " / ".join(job.example.inputs.values())),
    ("label", lambda job: job.example.label),
    ("rationale", lambda job: job.rationale or f"(none: it {job.problem or 'was empty'})"),
]


class Rationales(Summary):
    complete: bool = True
    """False if the helper failed to write any of the rationales."""


def rationales(
    experiment: ExperimentSource, *, sheet: str | Path | None = None, **options: Unpack[Options]
) -> Rationales:
    """Have the helper write its rationales into the cache.

    With `sheet`, call no model, and write that file for a person to fill in.
    """
    file = load_with(experiment, options)
    # A run with a sheet or a helper has blocks of the usual size, even if the condition is yet to be added.
    with resumed_study(file, options) or Study(file, options, Kept(block=BlockSpec().block)) as study:
        design = design_of(study)
        if sheet:
            return _sheet(design, Path(sheet).expanduser())
        helped = [variant for variant in study.variants if variant.condition.rationale == "helper"]
        demonstrator = Demonstrator(study.file, study.templates, helped)
        writer = demonstrator.writer
        for variant in helped:
            with study.file.errors_at(variant):
                for drawn in design.drawn(variant):
                    demonstrator.sources[variant.name].order(drawn)
        if not writer.jobs:
            raise InputError(
                f"{study.file.origin}: no condition has `rationale: helper`. For a sheet, pass --sheet FILE."
            )
        writer.write(study.models)

    by_kind = defaultdict(list)
    for job in writer.jobs:
        by_kind[f"{job.spec.helper.title}, {job.spec.detail}"].append(job)
    tables = [table(title, jobs, _COLUMNS, text_columns=3) for title, jobs in by_kind.items()]
    # An example that the helper did not solve is not an error: a run uses the next one.
    unwritten = [job for job in writer.failed if job.request_failed or not job.spec.solves]
    notes = [f"Not written: {writer.failures()}"] if unwritten else []
    if writer.unsolved:
        notes.append(
            f"The helper did not solve {counted(len(writer.unsolved), 'example')}, which a run will replace with "
            "others from the pool."
        )
    result = Rationales([_row(job) for job in writer.jobs], Document(study.experiment.name, tables, notes))
    result.complete = not unwritten
    return result


def _row(job: RationaleJob) -> Json:
    about = {"helper": job.spec.helper.title, "detail": job.spec.detail, "id": job.example.id}
    outcome = {
        "label": job.example.label,
        "rationale": job.rationale,
        "attempts": len(job.attempts),
        "problem": job.problem,
    }
    taken = about.keys() | outcome.keys()
    inputs = {f"input.{name}" if name in taken else name: text for name, text in job.example.inputs.items()}
    return about | inputs | outcome


def _sheet(design: Design, path: Path) -> Rationales:
    """Write the demonstrations of the conditions that read this file; if none does yet, of all conditions."""
    study = design.study
    readers = [variant for variant in study.variants if _reads(variant, path, study.file)]
    draws = [drawn for variant in readers or study.variants for drawn in design.drawn(variant)]
    examples = list({example.id: example for drawn in draws for example in drawn}.values())
    sheets = {study.file.locate(name).resolve() for name in _sheet_names(study.variants)}
    refuse_input(path, [path for path in study.file.input_files() if path.resolve() not in sheets])
    write_sheet(path, study.task, examples)
    note = f"{path} has {counted(len(examples), 'demonstration')}. Fill in its `rationale` column."
    if study.experiment.design and not study.experiment.design.pool and len(examples) > _SHORT_SHEET:
        note += (
            " Each block of test items has its own demonstrations. For a shorter sheet, draw them from "
            f"fewer rows: for example, put `pool: {_SHORT_SHEET}` under `design` in the experiment file."
        )
    if not readers:
        note += f" A condition reads it with `rationale: {{file: {path}}}`."
    rows = [{"id": example.id, **example.inputs, "label": example.label} for example in examples]
    return Rationales(rows, Document(study.experiment.name, [], [note]))


def _sheet_names(variants: Sequence[Variant]) -> list[str]:
    sources = [variant.condition.rationale for variant in variants]
    return [source.file for source in sources if isinstance(source, RationaleColumn) and source.file]


def _reads(variant: Variant, path: Path, file: ExperimentFile) -> bool:
    return any(file.locate(name).resolve() == path.resolve() for name in _sheet_names([variant]))
