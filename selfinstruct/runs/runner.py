"""The stages in order: demonstrations, helper, targets, scorer, report."""

from collections.abc import Callable, Iterable

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.files import json_text
from selfinstruct.methods.compression.costs import Costs
from selfinstruct.runs.cells import build_cells, checked_pending
from selfinstruct.runs.demonstrations import Demonstrations
from selfinstruct.runs.folder import DamagedFolder, Record, RunFolder
from selfinstruct.runs.record import manifest_of, rows_of
from selfinstruct.runs.settings import changed_prompts, changed_settings, decisive_settings
from selfinstruct.runs.study import Study


def run_study(
    study: Study, folder: RunFolder, overwrite: bool, choose: Callable[[Study], Demonstrations] = Demonstrations
) -> Results:
    targets, demos = study.targets(), choose(study)
    with study.completer() as models:
        settings = decisive_settings(study, models) | demos.settings()
        with folder.locked():
            earlier = earlier_run(folder, overwrite)
            models.restore(earlier.completions())
            if overwrite:
                earlier = Record({})
            _refuse(folder, changed_settings(earlier, settings, study.experiment.seeds, study.corpus.items))
            if demos.commissions:  # so that the helper is not paid for a run whose targets cannot start
                checked_pending(study, build_cells(study, demos, models, trained=False), models)

            demos.ask_helpers(models)
            cells = build_cells(study, demos, models)
            _refuse(folder, changed_prompts(earlier, demos.rows(), cells))
            pending = checked_pending(study, cells, models)
            earlier = Record(earlier.manifest, judged=earlier.judged)  # its other rows are no longer needed
            costs = Costs(study, cells, models, earlier.manifest.get("costs", {}))

            def save(status: str, *problems: str) -> Results:
                record = rows_of(study, demos, cells, models)
                record.judged = earlier.judged
                record.manifest = manifest_of(study, demos, models, settings, earlier.manifest)
                record.manifest["problems"] += problems
                record.manifest["costs"] = costs.by_target
                flawed = record.errors or record.manifest["problems"]
                record.manifest["status"] = "incomplete" if status == "complete" and flawed else status
                return write_run(folder, record)

            if not pending:
                log.info("All %s are in the cache.", counted(sum(len(cell.exchanges) for cell in cells), "response"))
                return save("complete")
            save("running")
            try:
                for target, requests in pending.items():
                    costs.complete_each(target)
                    models.complete(targets[target], requests, "target")
            except RunError as error:
                models.unload()
                return save("incomplete", str(error))
            except BaseException as error:
                models.unload()
                save("interrupted" if isinstance(error, KeyboardInterrupt) else "incomplete")
                raise
            models.unload()
            return save("complete")


def earlier_run(folder: RunFolder, overwrite: bool) -> Record:
    try:
        return folder.read() if folder.exists else Record({})
    except DamagedFolder:
        if overwrite:
            return Record({})
        raise


def _refuse(folder: RunFolder, changes: Iterable[str]) -> None:
    if lines := "".join(f"\n  {change}" for change in list(changes)[:12]):
        raise InputError(
            f"{folder.path} holds a run with other settings:{lines}\n"
            "Choose another --out, or pass --overwrite. The cache keeps the old responses either way."
        )


def write_run(folder: RunFolder, record: Record) -> Results:
    from selfinstruct.reports.page import page

    results = Results(record)
    derived = {"summary.json": json_text(results.summary), "contrasts.json": json_text(results.contrasts)}
    folder.write(record, derived | {"report.html": page(results)})
    return results
