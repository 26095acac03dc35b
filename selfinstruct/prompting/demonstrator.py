"""Turn drawn examples into a condition's demonstrations: first its source of rationales, then its ablation."""

from collections.abc import Sequence

from selfinstruct.core.errors import InputError, counted, listed, log
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Demonstration, Example
from selfinstruct.experiment.condition import RationaleColumn
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.load import Loaded
from selfinstruct.experiment.registries import SOURCES
from selfinstruct.prompting.ablations import corrupted
from selfinstruct.prompting.sources.base import RationaleSource, SourceContext
from selfinstruct.prompting.sources.file import File
from selfinstruct.prompting.sources.pool import PoolColumn
from selfinstruct.prompting.sources.writing import RationaleWriter
from selfinstruct.prompting.wording import Wordings

_NOT_WRITTEN_YET = "A rationale that is not written yet."


class Demonstrator:
    """Holds each condition's source of rationales."""

    def __init__(self, loaded: Loaded, wordings: Wordings, variants: Sequence[Variant]) -> None:
        self.task = wordings.task
        self.writer = RationaleWriter(loaded.experiment.helper_attempts, loaded.experiment.helper_checks)
        self.sources: dict[str, RationaleSource] = {}
        self.skipped: dict[str, str] = {}  # an optional condition, and the sheet that it waits for
        for variant in variants:
            with loaded.errors_at(variant):
                source = _source(SourceContext(variant.condition, wordings.of(variant.condition), loaded, self.writer))
            if source.waits_for:
                path = loaded.locate(source.waits_for)
                log.warning("%s needs your rationales in %s, so it is skipped.", variant.name, path)
                self.skipped[variant.name] = source.waits_for
            else:
                self.sources[variant.name] = source

    @property
    def asks_a_model(self) -> bool:
        return any(source.asks_a_model for source in self.sources.values())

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
