"""Keep a run's folder: take over what it holds, refuse to mix two runs, and save."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from msgspec import structs

from selfinstruct.analysis.plan import PrefixCosts
from selfinstruct.analysis.results import Results, summary_json
from selfinstruct.analysis.scoring import scored
from selfinstruct.core.errors import InputError, counted, listed, log
from selfinstruct.core.files import json_text
from selfinstruct.core.rows import Json, as_json, grouped
from selfinstruct.core.types import Example, Place, Trial
from selfinstruct.experiment.load import COPIES
from selfinstruct.prompting.helper import HelperRow
from selfinstruct.runs.describing import describe_run
from selfinstruct.runs.design import Assignment, Design
from selfinstruct.runs.folder import EXPERIMENT, Inputs, RunFolder
from selfinstruct.runs.kept_pool import KeptPool
from selfinstruct.runs.manifest import UNKNOWN, SearchNote, Settings, Status
from selfinstruct.runs.prompter import Cells, Compressor
from selfinstruct.runs.rationales import recall_rationales
from selfinstruct.runs.reading import DamagedFolder
from selfinstruct.runs.record import DrawKey, RunRecord, Shown
from selfinstruct.runs.resuming import SentPrompts, changed_settings, decisive_settings

_MOST_CHANGES_NAMED = 12


class Recorder:
    def __init__(
        self, design: Design, folder: RunFolder, compressor: Compressor | None = None, search: Json | None = None
    ) -> None:
        """`search` has the settings of any search that comes before the design."""
        self.study = design.study
        self.design = design
        self.folder = folder
        self.compressor = compressor
        self.settings = decisive_settings(self.study, design.settings(), search)
        self.cells: Cells = {}
        self.search: SearchNote | None = None
        self.attempts: Sequence[HelperRow] = ()  # what helpers wrote for that search
        self.found: RunRecord | None = None  # what the folder held
        self.is_marked = False
        self.earlier: RunRecord | None = None  # the same, if it is resumed
        self._left_out: list[Assignment] = []  # since a helper's rationale is missing
        self._sent = SentPrompts(None)
        self._corrections: dict[str, str] = {}  # the labels that were corrected in the folder and not in the data
        self._trials: dict[tuple[Place, int, str], Trial] = {}  # by place, seed and item
        self._pool = KeptPool(design) if any(each.condition.retrieves for each in self.study.variants) else None
        self._copies = self.study.file.copies(but=self.study.demonstrator.skipped.values())  # as they were read

    @contextmanager
    def opened(self, overwrite: bool, verify_model: bool) -> Iterator[Self]:
        """Lock the folder, and unless it is overwritten, resume its run."""
        study = self.study
        self.folder.refuse_others_files(study.file.input_files())
        with self.folder.locked():
            self.found = found = self._read(overwrite)
            study.models.served.verifies = overwrite or verify_model
            if found and not overwrite:
                if found.manifest.imported:
                    raise InputError(
                        f"{self.folder.path} holds imported responses, so no run resumes there. Choose another --out."
                    )
                if self.settings.fresh and found.manifest.status == "complete":
                    raise InputError(
                        f"{self.folder.path} holds a complete run, and --fresh would ask for none of it again. "
                        "Choose another --out, or pass --overwrite."
                    )
                self.design.resume(found)
                self._refuse(changed_settings(found, self.settings, self.design))
                study.models.restore(found.completions())
                if found.has_current_readings:
                    study.evaluator.read_before = {(trial.condition, own.key): own for trial, own in found.responses}
                for target, name in found.served_models().items():
                    study.models.served.names[study.models.backend(study.targets[target])] = name
                recall_rationales(study, found.helper)
                if found.responses:
                    self._keep_unknown(found.manifest.settings)
                self.earlier = found
                self._sent = SentPrompts(found)
                self._corrections = found.corrections_for(self.design.items)
            yield self

    def add(self, assignments: Sequence[Assignment], cells: Cells) -> None:
        """Take in a round, unless it would give an item that has a response another prompt."""
        self._refuse(self._sent.changes(assignments, cells))
        self.cells |= cells
        self._left_out += [assignment for assignment in assignments if assignment not in cells]

    def update(self, trials: Iterable[Trial]) -> None:
        """Score and keep these trials, in the place of any earlier ones for their items."""
        for trial in scored(map(self._corrected, trials), self.study.task, self.study.experiment.scoring):
            self._trials[trial.place, trial.seed, trial.item.id] = trial

    def _corrected(self, trial: Trial) -> Trial:
        label = self._corrections.get(trial.item.id)
        return structs.replace(trial, item=replace(trial.item, label=label)) if label else trial

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    def mark_running(self) -> None:
        """Save before the first request is sent, so that a killed run leaves a folder that says so."""
        self.folder.write(self._record("running"), {}, self._inputs())
        self.is_marked = True

    def save(self, status: Status, *problems: str) -> RunRecord:
        record = self._record(status, *problems)
        self.folder.write(record, rendered(record.results), self._inputs())
        return record

    def _record(self, status: Status, *problems: str) -> RunRecord:
        """Rows are in the table's order, so that the files come out the same in whatever rounds they were asked."""
        study = self.study
        places = itertools.product(study.targets, [variant.name for variant in study.variants])
        positions = {place: position for position, place in enumerate(places)}
        cells = dict(sorted(self.cells.items(), key=lambda pair: (positions[pair[1].place], pair[1].draw)))
        trials = sorted(self.trials, key=lambda trial: (positions[trial.place], trial.draw))
        all_problems = [*self._missing_rationales(), *problems]
        if status == "complete" and (all_problems or any(trial.failures for trial in trials)):
            status = "incomplete"
        earlier = self.earlier
        manifest = describe_run(self.design, cells, self.settings, earlier.manifest if earlier else None)
        progress = {
            "status": status,
            "problems": all_problems,
            "responses": sum(len(trial.responses) for trial in trials),
            "search": self.search,
            "costs": self._costs(cells),
            "pool": self._pool.note if self._pool else None,
        }
        attempts = [*study.demonstrator.writer.rows(), *self.attempts, *(earlier.helper if earlier else ())]
        record = RunRecord(
            manifest=manifest.model_copy(update=progress),
            items=[_with_slices(item, study.experiment.data.slices) for item in self.design.items],
            demos=_shown(cells),
            helper=[rows[0] for rows in grouped(attempts, lambda row: row.key).values()],
            trials=trials,
            judged=earlier.judged if earlier else {},
            graded=earlier.graded if earlier else {},
            probes=earlier.probes if earlier else (),
            draws=self.design.draws,
            has_current_readings=True,
        )
        return record.corrected(self._corrections) if self._corrections else record

    def _inputs(self) -> Inputs:
        file = self.study.file
        is_rerun = Path(file.origin).resolve() == (self.folder.path / EXPERIMENT).resolve()
        experiment = None if is_rerun else file.rerun_text(self.folder.path)
        fits = self.compressor.kept_files(self.cells.values(), self.folder.path / COPIES) if self.compressor else {}
        return Inputs(self._pool.rows() if self._pool else (), experiment, self._copies | fits)

    def _missing_rationales(self) -> list[str]:
        names = dict.fromkeys(map(str, self._left_out))
        return (
            [f"Not run: {listed(names)}, because it lacks {self.study.demonstrator.writer.failures()}"] if names else []
        )

    def _costs(self, cells: Cells) -> dict[str, dict[str, PrefixCosts]]:
        """What each prefix costs, in a run that compresses any. The times add up over its commands."""
        if not self.compressor:
            return {}
        earlier = self.earlier.manifest.costs if self.earlier else {}
        costs: dict[str, dict[str, PrefixCosts]] = defaultdict(dict)
        for (target, name), own in grouped(cells.values(), lambda cell: cell.place).items():
            sizes = self.compressor.costs(own)
            before = earlier.get(target, {}).get(name, sizes)
            now = self.study.models.usage_of(self.study.targets[target], name)
            times = {"seconds": before.seconds + now.seconds, "timed": before.timed + now.requests}
            costs[target][name] = sizes.model_copy(update=times)
        return dict(costs)

    def _keep_unknown(self, stored: Settings) -> None:
        """Take over a run whose source an earlier release split."""
        if stored.data.get("source") == UNKNOWN:
            log.warning(
                "An earlier release split %s. The run keeps its items, and its test split stays at %s, even if rows "
                "were added since. To split the file afresh, pass --overwrite.",
                self.study.experiment.data.source,
                counted(len(self.study.corpus.test), "row"),
            )
        if stored.search and stored.search.get("dev") == UNKNOWN:
            self.settings = self.settings.model_copy(update={"search": stored.search})

    def _read(self, overwrite: bool) -> RunRecord | None:
        try:
            return self.folder.read() if self.folder.exists else None
        except DamagedFolder:
            if overwrite:
                return None
            raise

    def _refuse(self, changes: Iterable[str]) -> None:
        lines = "".join(f"\n  {change}" for change in list(changes)[:_MOST_CHANGES_NAMED])
        if lines:
            raise InputError(
                f"{self.folder.path} holds a run with other settings:{lines}\n"
                "Choose another --out, or pass --overwrite. The cache keeps its responses either way."
            )


def rendered(results: Results) -> dict[str, str]:
    """The tables and the page that a run folder holds beside its rows, by their files' names."""
    from selfinstruct.reports.page import page

    files = {
        "summary.json": json_text([summary_json(row) for row in results.summary]),
        "contrasts.json": json_text([as_json(row) for row in results.contrasts]),
        "effects.json": json_text([as_json(row) for row in results.effects]),
        "best.json": json_text([best.json() for best in results.best]),
        "measures.json": json_text([as_json(row) for row in results.measures]),
        "report.html": page(results),
    }
    if results.slices:
        files["slices.json"] = json_text([summary_json(row) for row in results.slices])
    if results.probes:
        files["faithfulness.json"] = json_text([as_json(row) for row in results.faithfulness])
    return files


def _with_slices(item: Example, slices: Sequence[str]) -> Example:
    return replace(item, columns={name: (item.columns or {})[name] for name in slices} or None)


def _shown(cells: Cells) -> Shown:
    """Each condition's demonstrations in each draw, or for each item that retrieved them. All targets share them."""
    shown = {}
    for assignment, cell in cells.items():
        item = cell.items[0].id if assignment.variant.condition.retrieves else None
        shown[DrawKey(assignment.variant.name, assignment.draw.seed, cell.draw, item)] = cell.program.demos
    return {key: demos for key, demos in shown.items() if demos}
