"""Keep a run's folder: take over what it holds, refuse to mix two runs, and save."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from selfinstruct.analysis.results import Results, summary_json
from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.files import json_text
from selfinstruct.core.manifest import PrefixCosts, SearchNote, Status
from selfinstruct.core.rows import DemoRow, ItemRow, Json, RunRecord, as_json, grouped, prefix_json
from selfinstruct.core.types import Response
from selfinstruct.experiment.load import COPIES
from selfinstruct.runs.describing import describe_run
from selfinstruct.runs.design import Assignment, Design
from selfinstruct.runs.folder import EXPERIMENT, Inputs, RunFolder
from selfinstruct.runs.prompter import Cell, Compressor
from selfinstruct.runs.reading import DamagedFolder
from selfinstruct.runs.resuming import SentPrompts, changed_settings, decisive_settings
from selfinstruct.runs.saved_pool import KeptPool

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
        self.cells: list[Cell] = []
        self.search: SearchNote | None = None
        self.found: RunRecord | None = None  # what the folder held
        self.is_marked = False
        self._earlier: RunRecord | None = None  # the same, if it is carried on
        self._left_out: list[Assignment] = []  # for want of a helper's rationale
        self._sent = SentPrompts(None)
        self._pool = KeptPool(design)
        self._copies = self.study.file.copies(but=self.study.demonstrator.skipped.values())  # as they were read

    @contextmanager
    def opened(self, overwrite: bool, verify_model: bool) -> Iterator[Self]:
        """Lock the folder, and unless it is overwritten, carry its run on."""
        study = self.study
        self.folder.refuse_others_files(study.file.input_files())
        with self.folder.locked():
            self.found = found = self._read(overwrite)
            study.models.served.verifies = overwrite or verify_model
            if found and not overwrite:
                self.design.carry_on(found)
                self._refuse(changed_settings(found, self.settings, study.experiment.seeds, self.design.items))
                study.models.restore(found.completions())
                for target, name in found.served_models().items():
                    study.models.served.names[study.models.backend(study.targets[target])] = name
                self._earlier = found
                self._sent = SentPrompts(found)
            yield self

    def add(self, assignments: Sequence[Assignment], cells: Sequence[Cell]) -> None:
        """Take in a round, unless it would give an item that has a response another prompt."""
        self._refuse(self._sent.changes(assignments, cells))
        self.cells += cells
        built = {id(cell.assignment) for cell in cells}
        self._left_out += [assignment for assignment in assignments if id(assignment) not in built]

    def responses(self) -> list[Response]:
        return [response for cell in self.cells for response in cell.responses]

    def mark_running(self) -> None:
        """Save before the first request is sent, so that a killed run leaves a folder that says so."""
        self.save("running")
        self.is_marked = True

    def save(self, status: Status, *problems: str) -> Results:
        study = self.study
        cells = self._in_table_order()
        responses = [response for cell in cells for response in cell.responses]
        errors = [error for cell in cells for error in cell.errors]
        all_problems = [*self._missing_rationales(), *problems]
        if status == "complete" and (errors or all_problems):
            status = "incomplete"
        earlier = self._earlier
        manifest = describe_run(self.design, cells, self.settings, earlier.manifest if earlier else None)
        known = {"status": status, "problems": all_problems, "search": self.search, "costs": self._costs(cells)}
        prefixes = dict.fromkeys(request.prompt.prefix for cell in cells for request in cell.requests)
        attempts = [*study.demonstrator.writer.rows(), *(earlier.helper if earlier else ())]
        record = RunRecord(
            manifest=manifest.model_copy(update=known | {"pool": self._pool.note}),
            items=[ItemRow.of(item, study.experiment.data.slices) for item in self.design.items],
            demos=_demo_rows(cells),
            prefixes={prefix_json(prefix)["prefix"]: prefix for prefix in prefixes},
            helper=[rows[0] for rows in grouped(attempts, lambda row: row.key).values()],
            responses=responses,
            errors=errors,
            judged=earlier.judged if earlier else [],
        )
        is_rerun = Path(study.file.origin).resolve() == (self.folder.path / EXPERIMENT).resolve()
        results = Results(record, study.scorer)
        experiment = None if is_rerun else study.file.rerun_text(self.folder.path)
        fits = self.compressor.kept_files(cells, self.folder.path / COPIES) if self.compressor else {}
        save_results(self.folder, results, Inputs(self._pool.rows(), experiment, self._copies | fits))
        return results

    def _in_table_order(self) -> list[Cell]:
        """The files then come out the same, in whatever rounds the cells were asked."""
        places = itertools.product(self.study.targets, [variant.name for variant in self.study.variants])
        positions = {place: position for position, place in enumerate(places)}
        return sorted(self.cells, key=lambda cell: (positions[cell.assignment.place], cell.assignment.draw.number))

    def _missing_rationales(self) -> list[str]:
        names = dict.fromkeys(map(str, self._left_out))
        return [f"Not run: {listed(names)}, for want of {self.study.demonstrator.writer.failures()}"] if names else []

    def _costs(self, cells: Sequence[Cell]) -> dict[str, dict[str, PrefixCosts]]:
        """What each prefix costs, in a run that compresses any. The times add up over its commands."""
        if not self.compressor:
            return {}
        earlier = self._earlier.manifest.costs if self._earlier else {}
        costs: dict[str, dict[str, PrefixCosts]] = defaultdict(dict)
        for (target, name), own in grouped(cells, lambda cell: cell.assignment.place).items():
            sizes = self.compressor.costs(own)
            before = earlier.get(target, {}).get(name, sizes)
            now = self.study.models.usage_of(self.study.targets[target], name)
            times = {"seconds": before.seconds + now.seconds, "timed": before.timed + now.requests}
            costs[target][name] = sizes.model_copy(update=times)
        return dict(costs)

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


def save_results(folder: RunFolder, results: Results, inputs: Inputs | None = None) -> None:
    """Store a scored run, together with the tables and the page that are made from it."""
    from selfinstruct.reports.page import page

    rendered = {
        "summary.json": json_text([summary_json(row) for row in results.summary]),
        "contrasts.json": json_text([as_json(row) for row in results.contrasts]),
        "effects.json": json_text([as_json(row) for row in results.effects]),
        "best.json": json_text([best.json() for best in results.best]),
        "measures.json": json_text([as_json(row) for row in results.measures]),
        "report.html": page(results),
    }
    if results.slices or (folder.path / "slices.json").exists():
        rendered["slices.json"] = json_text([summary_json(row) for row in results.slices])
    folder.write(results.record, rendered, inputs)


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
