"""A run's record from responses that were made elsewhere. It has no draws, no helper and no settings of a model."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import PurePath

from msgspec import structs

from selfinstruct.analysis.looks import LookPlan
from selfinstruct.analysis.plan import NO_ONE_MODEL, ConditionPlan
from selfinstruct.analysis.scoring import CORRECT
from selfinstruct.core.errors import InputError, listed, warn
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Example, Response, Trial
from selfinstruct.corpus.load import fingerprint
from selfinstruct.corpus.pairing import Paired, pair_items
from selfinstruct.corpus.response_task import Responses
from selfinstruct.corpus.responses import NO_RESPONSE, ResponseFile, ResponseRow, as_responses
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.schema import Experiment
from selfinstruct.prompting.reader import Reader
from selfinstruct.runs.manifest import ImportedCondition, ImportNote, Manifest
from selfinstruct.runs.migrations import FORMAT_VERSION
from selfinstruct.runs.record import RunRecord


def imported_record(name: str, responses: Responses, answer_field: str | None, warnings: list[str]) -> RunRecord:
    """The record, not yet scored. `warnings` is the list that collects this command's."""
    rows: dict[str, list[ResponseRow]] = {}
    files: dict[str, list[ResponseFile]] = {}
    for condition, file, own in _conditions(responses):
        rows.setdefault(condition, []).extend(own)
        files.setdefault(condition, []).append(file)
    paired = pair_items(rows)
    models = {condition: sorted({row.completion.model or "" for row in own} - {""}) for condition, own in rows.items()}
    all_models = {", ".join(own) for own in models.values()}
    target = (all_models.pop() if len(all_models) == 1 else "") or NO_ONE_MODEL
    repeats = {condition: statistics.median_low(map(len, own.values())) for condition, own in paired.rows.items()}
    reader = Reader.of(Condition(answer_field=answer_field), responses.task, "stated")
    items = {item.id: item for item in paired.items}
    trials = []
    for condition in rows:
        is_graded = any(file.is_graded for file in files[condition])
        for item, repeat, row, response in _placed(paired, condition, max(repeats.values())):
            items.setdefault(item.id, item)
            score = row.logged_score if is_graded else _score_under_other_options(reader, row, item, response)
            given = structs.replace(response, scores={} if score is None else {CORRECT: score})
            trials.append(Trial(target, condition, item, seed=repeat, responses=[given]))

    sources = {
        condition: ImportedCondition(
            files=[PurePath(file.origin).name for file in own],
            models=models[condition],
            repeats=repeats[condition],
            logged=own[0].about_logged_scores(rows[condition]),
        )
        for condition, own in files.items()
    }
    note = ImportNote(paired_by=paired.by, conditions=sources)
    manifest = _manifest(name, target, responses, list(items.values()), note, answer_field)
    manifest = manifest.model_copy(update={"responses": len(trials), "warnings": list(dict.fromkeys(warnings))})
    return RunRecord(manifest, list(items.values()), trials=trials)


def _conditions(responses: Responses) -> Iterator[tuple[str, ResponseFile, list[ResponseRow]]]:
    """Each file's usable rows, under the name of the file or of the condition that a column gives them."""
    files = responses.files
    for stem, file, rows in zip(_stems([file.origin for file in files]), files, responses.rows, strict=True):
        if not (file.label or file.is_graded):
            raise InputError(
                f"{file.origin}: it has no labels. Name their column with `--label`, add a file that has each item's "
                "id and label, or name an experiment file whose data has them with `--task`."
            )
        if all(row.fault for row in rows):
            raise InputError(f"{file.origin}: no row can be scored. It has {' and '.join(file.faults(rows))}.")
        for fault in file.faults(rows):
            warn(f"{PurePath(file.origin).name}: left out {fault}.")
        by_column = grouped((row for row in rows if not row.fault), lambda row: row.condition)
        if lost := {row.condition for row in rows if row.fault == NO_RESPONSE} - by_column.keys():
            raise InputError(
                f"{file.origin}: every request of {listed(sorted(lost))} failed. Run it again, or remove it."
            )
        for value, own in by_column.items():
            if file.named.condition and not value:
                raise InputError(f"{file.table.place(own[0].line)}: {file.condition!r} is blank. Name its condition.")
            if file.named.condition or (len(by_column) > 1 and len(files) == 1):
                yield value, file, own
            else:
                yield f"{stem}: {value}" if len(by_column) > 1 else stem, file, own


def _stems(origins: Sequence[str]) -> list[str]:
    """The files' stems. Equal ones are told apart by their folders, or else by their endings."""
    paths = [PurePath(origin.removesuffix(".gz")) for origin in origins]
    stems = []
    for path in paths:
        others = [other for other in paths if other.stem == path.stem and other is not path]
        folders = [part for part in path.parent.parts if any(part not in other.parent.parts for other in others)]
        has_twin = any(other.parent == path.parent for other in others)
        stems.append("/".join([*(part for part in folders if part != "/"), path.name if has_twin else path.stem]))
    return stems if len(set(stems)) == len(stems) else list(origins)


def _placed(paired: Paired, condition: str, repeats: int) -> Iterator[tuple[Example, int, ResponseRow, Response]]:
    """Each row with its item, the number of its repeat, and its response.

    An item that recurs more often than most do goes on as a copy in its cluster, as a row that a data set has twice.
    """
    own = paired.rows[condition]
    responses = iter(as_responses([row for item in paired.items for row in own.get(item.id, ())]))
    for item in paired.items:
        for number, row in enumerate(own.get(item.id, ())):
            copy, repeat = divmod(number, repeats)
            yield replace(item, id=f"{item.id}#{copy + 1}") if copy else item, repeat, row, next(responses)


def _score_under_other_options(reader: Reader, row: ResponseRow, item: Example, response: Response) -> float | None:
    """The score of a response that saw the item's options in another order, which the run does not keep."""
    if not reader.task or (row.item.label, row.item.options) == (item.label, item.options):
        return None
    answer = reader.read(response.completion, row.item, None).predicted
    return float(answer is not None and reader.task.is_right(answer, row.item.label))


def _manifest(
    name: str, target: str, responses: Responses, items: list[Example], note: ImportNote, answer_field: str | None
) -> Manifest:
    baseline = next(iter(note.conditions))
    task = responses.task.spec.model_dump(exclude_defaults=True)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    experiment = {
        "name": name,
        "scoring": "stated",
        "seeds": list(range(max(each.repeats for each in note.conditions.values()))),
        "margin": Experiment.model_fields["margin"].default,
        "target": [{}],
        "data": {},
    }
    read_by = {"answer_field": answer_field} if answer_field else {}
    settings = {"task": task, "data": {}, "scoring": "stated", "baseline": baseline, "target": {}}
    return Manifest.model_validate(
        {
            "format_version": FORMAT_VERSION,
            "status": "complete",
            "created": now,
            "updated": now,
            "experiment": experiment,
            "task": task,
            "labels": responses.task.labels,
            "targets": [target],
            "conditions": {
                each: ConditionPlan(group=each, factors={}, baseline=None if each == baseline else baseline)
                for each in note.conditions
            },
            "settings": settings | {"conditions": dict.fromkeys(note.conditions, read_by)},
            "data": {
                "demos": {"rows": 0, "sha256": fingerprint(())},
                "test": {"rows": len(items), "sha256": fingerprint(items)},
                "dropped": {},
            },
            "imported": note,
            "responses": 0,
            "plan": LookPlan(),
            "usage": {},
            "hardware": None,
            **{key: [] for key in ("problems", "contrasts", "warnings", "helpers")},
            **{key: {} for key in ("skipped", "templates", "notes", "packages", "costs", "prompts")},
        }
    )
