"""Keep a run's folder: take over what it holds, refuse to mix two runs, and save."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.manifest import Manifest, Status
from selfinstruct.core.rows import DemoRow, ItemRow, JudgedRow, RunRecord
from selfinstruct.experiment.rerun import rerun_text
from selfinstruct.runs.cells import Assignment, Cell, Progress
from selfinstruct.runs.designs.base import Design
from selfinstruct.runs.folder import EXPERIMENT, RunFolder
from selfinstruct.runs.manifest import describe_run
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.reading import DamagedFolder
from selfinstruct.runs.resuming import SentPrompts, changed_settings, decisive_settings

_MOST_CHANGES_NAMED = 12


class Recorder:
    def __init__(self, design: Design, prompter: Prompter, folder: RunFolder) -> None:
        self.design = design
        self.prompter = prompter
        self.folder = folder
        self.settings = decisive_settings(prompter.study, prompter.models) | design.settings()
        self._earlier: Manifest | None = None
        self._judged: list[JudgedRow] = []
        self._sent = SentPrompts([], [])
        self._marked = False
        loaded = prompter.study.loaded
        is_rerun = Path(loaded.origin).resolve() == (folder.path / EXPERIMENT).resolve()
        self._experiment = None if is_rerun else rerun_text(loaded, folder.path)

    def take_over(self, overwrite: bool) -> None:
        """Use the responses that the folder holds, and unless it is overwritten, carry its run on."""
        earlier = self._read(overwrite)
        if earlier:
            self.prompter.models.restore(earlier.completions())
        if earlier and not overwrite:
            seeds = self.prompter.study.experiment.seeds
            self._refuse(changed_settings(earlier, self.settings, seeds, self.design.items))
            self._earlier = earlier.manifest
            self._judged = earlier.judged
            self._sent = SentPrompts(earlier.responses, earlier.demos)
        self.design.begin(self.prompter, earlier, overwrite)

    def refuse_changed_prompts(self, assignments: Sequence[Assignment], cells: Sequence[Cell]) -> None:
        self._refuse(self._sent.changes(assignments, cells))

    def mark_running(self, progress: Progress) -> None:
        """Save once, before the first test request is sent, so that a killed run leaves a folder that says so."""
        if self._marked:
            return
        tested = progress.on_test_items().cells
        if any(exchange.outcome is None for cell in tested for exchange in cell.exchanges):
            self.save(progress, "running")
            self._marked = True

    def save(self, progress: Progress, status: Status, *problems: str) -> Results:
        tested = Progress(self._in_table_order(progress.on_test_items().cells))
        errors = tested.errors()
        all_problems = [*self._missing_rationales(tested.cells), *problems]
        if status == "complete" and (errors or all_problems):
            status = "incomplete"
        manifest = describe_run(self.prompter, self.design.items, tested.cells, self.settings, self._earlier)
        manifest = manifest.model_copy(update={"status": status, "problems": all_problems})
        if self.prompter.compressor:
            manifest = self.prompter.compressor.described(manifest, tested.cells)
        record = RunRecord(
            manifest=self.design.described(manifest, tested.cells),
            items=[ItemRow.of(item, self.prompter.study.experiment.data.slices) for item in self.design.items],
            demos=_demo_rows(tested.cells),
            prefixes={name: prefix for prefix, name in tested.prefixes().items()},
            helper=self.prompter.writer.rows(),
            responses=tested.responses(),
            errors=errors,
            judged=self._judged,
        )
        return self.folder.write(record, self._experiment)

    def _in_table_order(self, cells: Sequence[Cell]) -> list[Cell]:
        """The files then come out the same, in whatever rounds the cells were asked."""
        study = self.prompter.study
        places = itertools.product(study.targets, [variant.name for variant in study.variants])
        positions = {place: position for position, place in enumerate(places)}
        return sorted(cells, key=lambda cell: (positions[cell.assignment.place], cell.assignment.draw.number))

    def _missing_rationales(self, cells: Sequence[Cell]) -> list[str]:
        """A sentence on what the helper's failures kept from running, unless the design can do without it."""
        lost = self.prompter.left_out
        if self.design.spares_a_draw and not any(job.request_failed for job in self.prompter.writer.failed):
            running = {cell.assignment.place for cell in cells}
            lost = [assignment for assignment in lost if assignment.place not in running]
        names = dict.fromkeys(str(assignment) for assignment in lost)
        return [f"Not run: {listed(names)}, for want of {self.prompter.writer.failures()}"] if lost else []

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
                "Choose another --out, or pass --overwrite. The cache keeps the old responses either way."
            )


def _demo_rows(cells: Sequence[Cell]) -> list[DemoRow]:
    """Each condition's demonstrations in each draw, or for each item that retrieved them. All targets share them."""
    shown = {}
    for cell in cells:
        assignment = cell.assignment
        item = assignment.draw.items[0].id if assignment.variant.condition.retrieves else None
        shown[assignment.variant.name, assignment.draw.number, item] = cell
    return [
        DemoRow(
            condition=condition,
            seed=cell.assignment.draw.seed,
            draw=draw,
            position=position,
            id=demo.example.id,
            label=demo.example.label,
            shown_label=demo.shown_label,
            rationale=demo.rationale,
            source=demo.source,
            inputs=dict(demo.example.inputs),
            options=demo.example.options,
            shown_length=cell.prompt.layout.rationale_length(demo, cell.prompt.phrasing),
            item=item,
        )
        for (condition, draw, item), cell in shown.items()
        for position, demo in enumerate(cell.prompt.demos)
    ]
