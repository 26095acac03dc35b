"""Evaluate prompts on development items: for a search's candidates, and for `decide: fitted`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from selfinstruct.core.errors import RunError, counted
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Demonstration, Example, Trial
from selfinstruct.experiment.grid import Variant
from selfinstruct.prompting.fitting import Fit
from selfinstruct.runs.design import Assignment, Design
from selfinstruct.runs.evaluate import Cell
from selfinstruct.runs.prompter import Prompter, check_sources
from selfinstruct.runs.rationales import write_rationales
from selfinstruct.runs.record import Draw, RunRecord
from selfinstruct.runs.study import Study

MOST_FITTED_ROWS = 150


class UnusableRationales(RunError):
    """A helper has answered, and too few of its rationales passed the checks."""


class Development(Design):
    """A design that tests one draw of demonstrations on development items. Number 0 is the first seed's draw."""

    def __init__(self, study: Study, test: Design, items: Sequence[Example], number: int = 0) -> None:
        seed = study.experiment.seeds[0]
        super().__init__(study, test.pool, items, [Draw(-1, seed, seed + number, items)])

    def settings(self) -> None:
        return None

    def upcoming(self) -> list[Assignment]:
        return []

    def written(self, variant: Variant, items: Collection[Example]) -> list[Assignment]:
        """A condition's assignments for some of the items, each with its demonstrations and their rationales."""
        study = self.study
        wanted = {item.id for item in items}
        assignments = []
        for each in self.assignments():
            own = [item for item in each.draw.items if item.id in wanted]
            if own and each.variant.name == variant.name:
                assignments.append(replace(each, draw=replace(each.draw, items=own)))
        check_sources(study, assignments)
        assignments = write_rationales(study, self, assignments)
        if any(job.request_failed for job in study.demonstrator.writer.jobs):  # the next try might draw otherwise
            raise RunError(f"The development items cannot be run without {study.demonstrator.writer.failures()}")
        return [replace(each, demos=self._demos(each)) for each in assignments]

    def _demos(self, assignment: Assignment) -> Sequence[Demonstration]:
        demonstrator = self.study.demonstrator
        demos = assignment.demos
        if demos is None:
            demos = demonstrator.demonstrations(assignment.variant, assignment.examples, assignment.draw.demo_seed)
        if demos is None:
            raise UnusableRationales(f"The prompt cannot be made without {demonstrator.writer.failures()}")
        return demos


def development_items(study: Study) -> list[Example]:
    """The development split, shuffled so that any head of it has the classes in proportion."""
    shuffled = sorted(study.corpus.dev, key=lambda item: stable_hash("dev", item.key))
    classes = grouped(shuffled, lambda item: item.label if study.task.labels else "").values()
    spread = [((rank + 0.5) / len(own), item) for own in classes for rank, item in enumerate(own)]
    return [item for _, item in sorted(spread, key=lambda pair: pair[0])]


def answered(study: Study, cells: Collection[Cell], title: str) -> list[Trial]:
    """The cells' trials. A failed request stops the command, since leaving it out could change what is chosen."""
    trials = study.evaluator.evaluate(cells, title)
    failures = [(trial.item.id, failure) for trial in trials for failure in trial.failures.values()]
    if failures:
        item, failure = failures[0]
        raise RunError(
            f"{counted(len(failures), 'development request')} failed, such as the one for {item}: "
            f"{failure.message.rstrip('.')}. Run the same command again to retry. If an item always fails, take it "
            "out of the development split."
        )
    return trials


def fit_decisions(test: Design, prompter: Prompter, earlier: RunRecord | None) -> None:
    """Give each condition with `decide: fitted` one draw of demonstrations, and its fit for each target."""
    study = test.study
    stored = {trial.place: trial.demos for trial, _ in earlier.responses} if earlier else {}
    for variant in study.variants:
        if variant.condition.decide != "fitted" or variant.name in study.demonstrator.skipped:
            continue
        places = [(target, variant.name) for target in study.targets if (target, variant.name) not in prompter.fits]
        for target, name in places:
            if earlier and (target, name) in stored:  # a resumed run keeps the fit that its responses were read by
                demos, fit = stored[target, name], earlier.manifest.prompts[target][name].fit
            else:
                items = development_items(study)[:MOST_FITTED_ROWS]
                development = Development(study, test, items)
                development.fixed_demos = test.fixed_demos
                assignments = [each for each in development.written(variant, items) if each.target == target]
                cells = prompter.cells(assignments).values()
                prompter.prepare(cells)
                demos, fit = assignments[0].demos or (), Fit.of(answered(study, cells, "development"))
            prompter.fits[target, name] = fit
            if not variant.condition.retrieves:
                test.fix(name, demos)
