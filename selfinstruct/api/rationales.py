"""`rationales`: the helper stage alone, or a sheet for a person."""

from pathlib import Path
from typing import Unpack

from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import InputError, counted
from selfinstruct.experiment.condition import RationaleColumn
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.prompting.sources.sheet import write_sheet
from selfinstruct.reports.tables import Column, Document, table
from selfinstruct.runs.demonstrations import Demonstrations
from selfinstruct.runs.study import Options, Study


class Rationales(Summary):
    complete: bool = True
    """False if the helper left any unwritten."""


def rationales(
    experiment: ExperimentSource, *, sheet: str | Path | None = None, **options: Unpack[Options]
) -> Rationales:
    """Have the helper write its rationales into the cache; or, with `sheet`, write that file and call no model."""
    study = Study(experiment, options)
    if sheet:
        return _sheet(study, Path(sheet).expanduser())
    study.variants = [variant for variant in study.variants if variant.condition.rationale == "helper"]
    demos = Demonstrations(study)
    if not demos.commissions:
        raise InputError(
            f"{study.loaded.origin}: no condition has `rationale: helper`. For a sheet, pass --sheet FILE."
        )
    with study.completer() as models:
        demos.ask_helpers(models)
    rows = [
        {
            "helper": c.helper.title,
            "detail": c.detail,
            "id": c.example.id,
            **c.example.inputs,
            "label": c.example.label,
            "rationale": c.rationale,
            "attempts": len(c.attempts),
            "problem": c.problem,
        }
        for c in demos.commissions.values()
    ]
    columns: list[Column] = [
        ("demonstration", lambda row: " / ".join(row[name] for name in study.task.inputs)),
        ("label", lambda row: row["label"]),
        ("rationale", lambda row: row["rationale"] or f"(none: it {row['problem'] or 'was empty'})"),
    ]
    tables = [
        table(", ".join(kind), [row for row in rows if (row["helper"], row["detail"]) == kind], columns, 3)
        for kind in dict.fromkeys((c.helper.title, c.detail) for c in demos.commissions.values())
    ]
    result = Rationales(rows, Document(study.experiment.name, tables, problems := demos.problems()))
    result.complete = not problems
    return result


def _sheet(study: Study, path: Path) -> Rationales:
    """The demonstrations of the conditions that read this file; if none does yet, of all conditions."""
    readers = {
        variant.name
        for variant in study.variants
        if isinstance(source := variant.condition.rationale, RationaleColumn)
        and source.file
        and study.loaded.locate(source.file).resolve() == path.resolve()
    }
    draws = (drawn for (name, _), drawn in study.draws.items() if name in readers or not readers)
    examples = list({example.id: example for drawn in draws for example in drawn}.values())
    write_sheet(path, study.task, examples)
    how = "" if readers else f" A condition reads it with `rationale: {{file: {path}}}`."
    note = f"{path} has {counted(len(examples), 'demonstration')}. Fill in its `rationale` column.{how}"
    rows = [{"id": example.id, **example.inputs, "label": example.label} for example in examples]
    return Rationales(rows, Document(study.experiment.name, [], [note]))
