"""From assignments to cells: each condition and draw is compiled into a program, with its requests."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from selfinstruct.analysis.plan import PrefixCosts
from selfinstruct.core.errors import InputError
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Place
from selfinstruct.experiment.grid import Variant
from selfinstruct.models import is_local
from selfinstruct.prompting.fitting import Fit
from selfinstruct.prompting.layout import Layout, Phrasing
from selfinstruct.prompting.program import Program, decision_for
from selfinstruct.prompting.reader import FEWEST_TO_CALIBRATE, Reader
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.prompting.user_prompt import UserPrompt
from selfinstruct.runs.design import Assignment
from selfinstruct.runs.evaluate import Cell
from selfinstruct.runs.study import Study

Cells = dict[Assignment, Cell]


class Compressor(Protocol):
    """What a run needs from `methods.compression`, where a condition asks for it."""

    def applied(self, program: Program, assignment: Assignment, lent: Program | None, ready: bool) -> Program:
        """The program with its own prefix compressed, or a `lent` one. Unless `ready`, it may lack its artefact."""

    def prepare(self, cells: Collection[Cell]) -> None:
        """Fit what these cells' unanswered requests need."""

    def work_ahead(self, cells: Collection[Cell]) -> list[str]:
        """What `prepare` would take, in sentences."""

    def kept_files(self, cells: Collection[Cell], earlier: Path) -> dict[str, bytes]:
        """The files that the run folder keeps for `predict`: the fit of each condition's first draw.

        `earlier` locates those of the last save.
        """

    def costs(self, cells: Collection[Cell]) -> PrefixCosts:
        """What the prefixes of one target and condition cost in tokens and memory."""


def check_sources(study: Study, assignments: Sequence[Assignment]) -> None:
    drawn = [each for each in assignments if each.demos is None]
    for own in grouped(drawn, lambda each: each.variant.name).values():
        with study.file.errors_at(own[0].variant):
            study.demonstrator.check(own[0].variant, [each.examples for each in own])


def _user_prompt(study: Study, file: str, variant: Variant) -> UserPrompt:
    prompt = UserPrompt.read(study.file.locate(file))
    has_slot = prompt.has_slot(study.task.inputs)
    if has_slot and not variant.condition.fills_a_slot:
        raise InputError(
            f"{file} has a {{demos}} slot. Say how many demonstrations go there, with `examples` or `shots`."
        )
    if variant.condition.size and not has_slot:
        raise InputError(f"{file} has no {{demos}} slot for its demonstrations. Write one where they should go.")
    instruction = variant.condition.instruction
    return prompt.with_instruction(instruction) if instruction else prompt


class Prompter:
    def __init__(self, study: Study, assignments: Sequence[Assignment], compressor: Compressor | None = None) -> None:
        """Check all these assignments, so that bad input is refused before any model is called."""
        self.study = study
        self.compressor = compressor
        self.fits: dict[Place, Fit | None] = {}  # of the conditions with `decide: fitted`
        self._assignments = {(each.place, each.draw.number): each for each in assignments}
        self._layouts: dict[tuple[str, PromptTemplate], Layout] = {}
        self._user_prompts: dict[str, UserPrompt] = {}
        for variant in study.variants:
            if variant.condition.prompt:
                with study.file.errors_at(variant):
                    self._user_prompts[variant.name] = _user_prompt(study, variant.condition.prompt, variant)
        check_sources(study, assignments)
        for own in grouped(assignments, lambda each: each.place).values():
            with study.file.errors_at(own[0].variant):
                self._check_own_settings(own[0])
                if own[0].variant.condition.decide != "text":
                    self._check_label_probs(own)

    def cells(self, assignments: Sequence[Assignment], ready: bool = True) -> Cells:
        """A cell for each assignment that has its rationales. Those that need not be `ready` only serve a check."""
        cells = {}
        for assignment in assignments:
            with self.study.file.errors_at(assignment.variant):
                if program := self.program(assignment):
                    cells[assignment] = self._cell(assignment, program, ready)
        return cells

    def prepare(self, cells: Collection[Cell]) -> None:
        if self.compressor:
            self.compressor.prepare(cells)

    def program(self, assignment: Assignment) -> Program | None:
        """An assignment's program, before any compression. None while a rationale is lacking."""
        study = self.study
        variant = assignment.variant
        condition = variant.condition
        demos = assignment.demos
        if demos is None:
            demos = study.demonstrator.demonstrations(variant, assignment.examples, assignment.draw.demo_seed)
        if demos is None:
            return None
        model = study.targets[assignment.target]
        reader = Reader.of(condition, study.task, study.experiment.scoring)
        return Program(
            layout=self._layout(assignment.target, variant),
            phrasing=Phrasing.of(condition, study.task),
            generation=condition.adjusted(study.experiment.generation.overridden_by(model.generation)),
            reader=replace(reader, fit=self.fits.get(assignment.place)),
            demos=demos,
            seed=assignment.draw.seed,
            written=self._user_prompts.get(variant.name),
            decide=condition.decide,
            response_format=condition.response_format,
            extra_body=condition.extra_body,
            chat_template_kwargs=condition.chat_template_kwargs,
        )

    def _cell(self, assignment: Assignment, program: Program, ready: bool) -> Cell:
        study = self.study
        if ready:
            lengths = [program.layout.rationale_length(demo, program.phrasing) for demo in program.demos]
            demos = [replace(demo, shown_length=n) for demo, n in zip(program.demos, lengths, strict=True)]
            program = replace(program, demos=demos)
        compress = assignment.variant.condition.compress
        if self.compressor and compress:
            program = self.compressor.applied(
                program, assignment, self._lent(compress.borrow, assignment, ready), ready
            )
        draw = assignment.draw
        model = study.targets[assignment.target]
        cell = study.evaluator.cell(
            f"condition {assignment}", assignment.place, draw.number, model, program, draw.items
        )
        is_drawn = assignment.demos is None
        cell.is_provisional = ready and is_drawn and study.demonstrator.awaits_solver(assignment.examples)
        return cell

    def _lent(self, lender: str | None, borrower: Assignment, ready: bool) -> Program | None:
        if not lender:
            return None
        lending = self._assignments.get(((borrower.target, lender), borrower.draw.number))
        program = self.program(lending) if lending else None
        if ready and not program:
            raise InputError(f"it borrows the gist of {lender}, which has no demonstrations yet.")
        return program

    def _layout(self, target: str, variant: Variant) -> Layout:
        """Conditions share a layout where they can, since it keeps each item's text."""
        template = self.study.templates.of(variant.condition)
        if (target, template) not in self._layouts:
            model = self.study.targets[target]
            format = self.study.models.backend(model).format()
            self._layouts[target, template] = Layout(template, format, model.demos_as, suffixes={})
        return self._layouts[target, template]

    def _check_own_settings(self, assignment: Assignment) -> None:
        """Refuse a condition's setting that its target would ignore, since two rows would then measure the same."""
        condition = assignment.variant.condition
        model = self.study.targets[assignment.target]
        if condition.extra_body and is_local(model):
            raise InputError(
                f"`extra_body` is for an API, and {model.title} is a local model. Use `chat_template_kwargs`."
            )
        if condition.chat_template_kwargs and self.study.models.backend(model).format() != "chat":
            raise InputError(f"`chat_template_kwargs` has no effect on {model.title}, whose `format` is not chat.")

    def _check_label_probs(self, assignments: Sequence[Assignment]) -> None:
        """Refuse a target and condition whose answers cannot be decided by probability."""
        study = self.study
        condition = assignments[0].variant.condition
        items = [item for assignment in assignments for item in assignment.draw.items]
        for option_count in {len(item.options) for item in items}:
            decision_for(study.templates.of(condition), Phrasing.of(condition, study.task), option_count)

        model = study.targets[assignments[0].target]
        if not study.models.backend(model).gives_probabilities:
            raise InputError(f"{model.title}: its backend gives no probabilities of labels. Use `decide: text`.")
        study.models.expect_decisions(model)
        if condition.decide == "fitted" and not study.corpus.dev:
            raise InputError(
                "`decide: fitted` needs development rows, from `data.dev` or a `dev` share of `data.split`."
            )

        sizes = [len(assignment.draw.items) for assignment in assignments]
        left_as_they_are = sum(size for size in sizes if size < FEWEST_TO_CALIBRATE)
        if condition.decide == "calibrated" and left_as_they_are > len(items) / 2:
            raise InputError(
                f"calibration needs {FEWEST_TO_CALIBRATE} or more items to share a prompt, and most here do not. "
                "Raise `design.block` or `data.limit`, or use `decide: probability`."
            )
