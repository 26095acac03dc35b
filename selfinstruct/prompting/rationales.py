"""The sources of rationales, and how a drawn example becomes a demonstration."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from selfinstruct.core.errors import InputError, counted, listed, log
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Demonstration, Example
from selfinstruct.experiment.condition import SOURCES, Condition, RationaleColumn
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.load import ExperimentFile
from selfinstruct.prompting.ablations import corrupted
from selfinstruct.prompting.helper import HelperSpec, RationaleWriter, helper_spec
from selfinstruct.prompting.sheet import Sheet
from selfinstruct.prompting.template import PromptTemplate, PromptTemplates

_NOT_WRITTEN_YET = "A rationale that is not written yet."


@dataclass(frozen=True)
class SourceContext:
    """What a source is built from."""

    condition: Condition
    template: PromptTemplate
    experiment: ExperimentFile
    writer: RationaleWriter  # one for all conditions, so that a helper gets its requests together


class RationaleSource(ABC):
    """Gives one condition's demonstrations their rationales. Subclass it, and pass the class to `register_source`."""

    asks_a_model = False
    advice = "Fill them in, or choose another source."  # for rationales that it lacks
    waits_for: str | None = None  # the file without which an optional condition is skipped

    def __init__(self, context: SourceContext) -> None:
        self.context = context

    @property
    def name(self) -> str:
        """What the rows of demonstrations give as their `source`."""
        return str(self.context.condition.rationale)

    def order(self, examples: Sequence[Example]) -> None:  # noqa: B027
        """Queue these with the context's writer, if a model must write their rationales."""

    @abstractmethod
    def rationale(self, example: Example) -> str | None:
        """The example's rationale: "" for none on purpose, and None for one that is lacking."""


def register_source(name: str, source: type[RationaleSource]) -> None:
    """Register a `RationaleSource` subclass, so that experiments can use it as `rationale: NAME`."""
    SOURCES[name] = source


class NoRationale(RationaleSource):
    def rationale(self, example: Example) -> str:
        return ""


class Dataset(RationaleSource):
    advice = "Name the column of rationales in `task.rationale`, or choose another source."

    def rationale(self, example: Example) -> str | None:
        return example.rationale


class Dummy(RationaleSource):
    """A template filled with the item's own text."""

    def rationale(self, example: Example) -> str:
        template = self.context.template
        return template.render("dummy", example, label=template.task.shown_label(example.label))


class PoolColumn(RationaleSource):
    def __init__(self, context: SourceContext, column: str) -> None:
        super().__init__(context)
        self.column = column

    @property
    def name(self) -> str:
        return f"column {self.column}"

    def rationale(self, example: Example) -> str | None:
        return (example.columns or {})[self.column] or None


class File(RationaleSource):
    """Rationales from a file, such as a sheet that a person filled in."""

    advice = "Fill them in. If their rows are missing, `selfinstruct rationales --sheet FILE` adds them."

    def __init__(self, context: SourceContext, file: str, column: str | None) -> None:
        super().__init__(context)
        self.file = file
        path = context.experiment.locate(file)
        optional = context.condition.optional
        if optional and not (path.exists() and path.stat().st_size):
            self.waits_for = file
            return
        self.sheet = Sheet(path, context.template.task, column)
        if optional and self.sheet.is_blank:
            self.waits_for = file

    @property
    def name(self) -> str:
        return f"file {self.file}"

    def rationale(self, example: Example) -> str | None:
        return self.sheet.rationale(example)


class Helper(RationaleSource):
    """Rationales that a helper model writes, told each demonstration's label or left to find it."""

    asks_a_model = True

    @cached_property
    def spec(self) -> HelperSpec:
        return helper_spec(self.context.experiment, self.context.template, self.context.condition)

    @property
    def name(self) -> str:
        return f"helper {self.spec.helper.title}"

    @property
    def solves(self) -> bool:
        return self.context.condition.solves

    def order(self, examples: Sequence[Example]) -> None:
        for example in examples:
            self.context.writer.job(self.spec, example)

    def rationale(self, example: Example) -> str | None:
        return self.context.writer.job(self.spec, example).rationale


class Demonstrator:
    """Turns drawn examples into a condition's demonstrations: first its rationales, then its ablation."""

    def __init__(self, experiment: ExperimentFile, templates: PromptTemplates, variants: Sequence[Variant]) -> None:
        self.task = templates.task
        self.writer = RationaleWriter(experiment.experiment.helper_attempts, experiment.experiment.helper_checks)
        self.sources: dict[str, RationaleSource] = {}
        self.skipped: dict[str, str] = {}  # an optional condition, and the sheet that it waits for
        for variant in variants:
            with experiment.errors_at(variant):
                source = _source(
                    SourceContext(variant.condition, templates.of(variant.condition), experiment, self.writer)
                )
            if source.waits_for:
                path = experiment.locate(source.waits_for)
                log.warning("%s needs your rationales in %s, so it is skipped.", variant.name, path)
                self.skipped[variant.name] = source.waits_for
            else:
                self.sources[variant.name] = source

    @property
    def asks_a_model(self) -> bool:
        return any(source.asks_a_model for source in self.sources.values())

    def awaits_solver(self, examples: Sequence[Example]) -> bool:
        """Whether the helper's request to solve one of these examples failed, so that it may yet be replaced."""
        solvers = [source for source in self.sources.values() if isinstance(source, Helper) and source.solves]
        return any(self.writer.job(solver.spec, example).request_failed for solver in solvers for example in examples)

    def check(self, variant: Variant, draws: Sequence[Sequence[Example]]) -> None:
        """Refuse, before any model is called, a source that lacks rationales or an ablation that cannot work."""
        source = self.sources[variant.name]
        examples = {example.id: example for drawn in draws for example in drawn}.values()
        lacking = [example for example in examples if not source.asks_a_model and source.rationale(example) is None]
        if lacking:
            names = [f"{example.id} ({shortened(' / '.join(example.inputs.values()), 60)!r})" for example in lacking]
            raise InputError(
                f"the {source.name} has no rationale for {counted(len(lacking), 'demonstration')}: "
                f"{listed(names, most=4)}. {source.advice}"
            )
        for drawn in draws:
            texts = [_NOT_WRITTEN_YET if source.asks_a_model else source.rationale(example) for example in drawn]
            trial = [self._shown(example, text, source) for example, text in zip(drawn, texts, strict=True)]
            corrupted(trial, variant.condition.corrupt, self.task, seed=0)

    def demonstrations(self, variant: Variant, drawn: Sequence[Example], seed: int) -> list[Demonstration] | None:
        """The drawn examples as the condition shows them, or None while any lacks its rationale."""
        source = self.sources[variant.name]
        demos = []
        for example in drawn:
            rationale = source.rationale(example)
            if rationale is None:
                return None
            demos.append(self._shown(example, rationale, source))
        return corrupted(demos, variant.condition.corrupt, self.task, seed)

    def _shown(self, example: Example, rationale: str | None, source: RationaleSource) -> Demonstration:
        return Demonstration(example, self.task.shown_label(example.label), rationale or None, source.name)


def _source(context: SourceContext) -> RationaleSource:
    chosen = context.condition.rationale
    if not isinstance(chosen, RationaleColumn):
        kind: type[RationaleSource] = SOURCES.resolve(chosen)
        return kind(context)
    if chosen.file:
        return File(context, chosen.file, chosen.column)
    return PoolColumn(context, chosen.column or "")
