"""From assignments to cells: the helper's rationales, each prompt, and what the cache already has."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from selfinstruct.core.manifest import Manifest
from selfinstruct.core.types import Example
from selfinstruct.experiment.grid import Variant
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.demonstrator import Demonstrator
from selfinstruct.prompting.layout import Layout, Phrasing
from selfinstruct.prompting.prompt import FewShotPrompt
from selfinstruct.prompting.wording import Wording
from selfinstruct.prompting.written import WrittenPrompt
from selfinstruct.runs.cells import Assignment, Cell
from selfinstruct.runs.deciding import check_deciding
from selfinstruct.runs.study import Study


class Compressor(Protocol):
    """What a run needs from `methods.compression`, where a condition asks for it."""

    def applied(self, prompt: FewShotPrompt, assignment: Assignment, ready: bool) -> FewShotPrompt:
        """The prompt with its prefix compressed. Unless it must be `ready` to send, it may lack its artefact."""

    def answer_timed(self, cells: Sequence[Cell]) -> None:
        """Have one target answer, a condition at a time."""

    def described(self, manifest: Manifest, cells: Sequence[Cell]) -> Manifest:
        """The manifest, with what each prefix costs."""


class Prompter:
    compressor: Compressor | None = None

    def __init__(self, study: Study, assignments: Sequence[Assignment], models: Completer) -> None:
        """Building one checks every source for these assignments, so that bad input is refused first."""
        self.study = study
        self.models = models
        self.demonstrator = Demonstrator(study.loaded, study.wordings, study.variants)
        self.writer = self.demonstrator.writer
        self.left_out: list[Assignment] = []  # for want of a helper's rationale
        self._layouts: dict[tuple[str, Wording], Layout] = {}
        self._written: dict[str, WrittenPrompt] = {}
        for variant in study.variants:
            if variant.condition.prompt:
                with study.loaded.errors_at(variant):
                    self._written[variant.name] = WrittenPrompt.read(study.loaded.locate(variant.condition.prompt))
        self.check_sources(assignments)
        check_deciding(study, self.runnable(assignments), models)

    def check_sources(self, assignments: Sequence[Assignment]) -> None:
        study = self.study
        drawn: dict[str, list[Sequence[Example]]] = defaultdict(list)
        for assignment in self.runnable(assignments):
            drawn[assignment.variant.name].append(assignment.examples)
        for variant in study.variants:
            if variant.name in drawn:
                with study.loaded.errors_at(variant):
                    self.demonstrator.check(variant, drawn[variant.name])

    def order_rationales(self, assignments: Sequence[Assignment]) -> None:
        """Queue what these need from a helper. `writer.write` then has it written."""
        for assignment in self.runnable(assignments):
            if assignment.demos is None:
                self.demonstrator.sources[assignment.variant.name].order(assignment.examples)

    def helper_displaces_target(self) -> bool:
        """Whether writing the queued rationales would take a target out of memory."""
        helpers = {job.brief.key: job.brief.helper for job in self.writer.waiting}.values()
        writing = {self.models.backend(model) for model in helpers if model.backend != "openai"}
        answering = {self.models.backend(model) for model in self.study.targets.values() if model.backend != "openai"}
        return bool(writing and answering and writing != answering)

    def write_rationales(self, assignments: Sequence[Assignment]) -> None:
        self.order_rationales(assignments)
        self.writer.write(self.models)

    def cells(self, assignments: Sequence[Assignment], ready: bool = True) -> list[Cell]:
        """A cell for each assignment that has its rationales. Those that need not be `ready` only serve a check."""
        cells = []
        for assignment in self.runnable(assignments):
            with self.study.loaded.errors_at(assignment.variant):
                prompt = self.prompt(assignment)
                if prompt:
                    cells.append(self._cell(assignment, prompt, ready))
                elif ready:
                    self.left_out.append(assignment)
        return cells

    def prompt(self, assignment: Assignment) -> FewShotPrompt | None:
        """An assignment's prompt in full, or None while a rationale is lacking."""
        variant = assignment.variant
        demos = assignment.demos
        if demos is None:
            demos = self.demonstrator.demonstrations(variant, assignment.examples, assignment.draw.demo_seed)
        if demos is None:
            return None
        model = self.study.targets[assignment.target]
        generation = variant.condition.adjusted(self.study.experiment.generation.overridden_by(model.generation))
        layout = self._layout(assignment.target, variant)
        phrasing = Phrasing.of(variant.condition, self.study.task)
        written = self._written.get(variant.name)
        return FewShotPrompt(
            layout, phrasing, demos, generation, assignment.draw.seed, written, variant.condition.decide
        )

    def runnable(self, assignments: Sequence[Assignment]) -> list[Assignment]:
        """Those whose condition is not waiting for a sheet."""
        return [each for each in assignments if each.variant.name not in self.demonstrator.skipped]

    def _cell(self, assignment: Assignment, prompt: FewShotPrompt, ready: bool) -> Cell:
        if self.compressor:
            prompt = self.compressor.applied(prompt, assignment, ready)
        samples = range(assignment.variant.condition.samples)
        requests = [prompt.request(item, sample) for sample in samples for item in assignment.draw.items]
        return Cell(assignment, prompt, self.models.look_up(self.study.targets[assignment.target], requests))

    def _layout(self, target: str, variant: Variant) -> Layout:
        """Conditions share a layout where they can, since it keeps each item's text."""
        wording = self.study.wordings.of(variant.condition)
        if (target, wording) not in self._layouts:
            model = self.study.targets[target]
            self._layouts[target, wording] = Layout(wording, self.models.backend(model).format(), model.demos_as)
        return self._layouts[target, wording]
