"""The pool that a run's conditions retrieve from: kept in its folder, and searched again for new rows."""

from collections.abc import Iterator, Sequence

from selfinstruct.core.errors import RunError
from selfinstruct.core.manifest import Manifest, PoolNote, Retrieval
from selfinstruct.core.rows import PoolRow
from selfinstruct.core.types import Demonstration, Example
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.model import Model
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.ablations import corrupted
from selfinstruct.prompting.helper import HelperSpec, RationaleWriter
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.prompt import FewShotPrompt
from selfinstruct.prompting.rationales import Helper, NoRationale
from selfinstruct.prompting.retrieval import Retriever
from selfinstruct.runs.design import Design

_KEYS = {"shots", "examples", "corrupt", "detail", "max_words", "helper_sees"}  # of a condition, that are read back


class KeptPool:
    """What a run stores of its pool. Making one reads the rationales, so that a fault comes before any request."""

    def __init__(self, design: Design) -> None:
        self.writer = design.study.demonstrator.writer
        self._retrievals: dict[str, Retrieval] = {}
        self._helpers: dict[str, HelperSpec] = {}
        self._rationales: dict[str, dict[str, str | None]] = {}
        for name, source in design.study.demonstrator.sources.items():
            condition = source.context.condition
            if not condition.retrieves or (source.asks_a_model and not isinstance(source, Helper)):
                continue
            helper = None
            if isinstance(source, Helper):
                self._helpers[name] = source.spec
                helper = source.spec.helper.model_dump(mode="json", exclude_unset=True)
            elif not isinstance(source, NoRationale):
                self._rationales[name] = {row.id: source.rationale(row) for row in design.pool.examples}
            self._retrievals[name] = Retrieval(embeddings=design.embedding_model(condition), helper=helper)
        self._examples = design.pool.examples if self._retrievals else []
        self.note = PoolNote(rows=len(self._examples), conditions=self._retrievals) if self._retrievals else None

    def rows(self) -> Iterator[PoolRow]:
        rationales = dict(self._rationales)
        settled = [job for job in self.writer.jobs if job.rationale is not None or job.is_unusable]
        for name, spec in self._helpers.items():
            rationales[name] = {job.example.id: job.rationale for job in settled if job.spec.key == spec.key}
        for row in self._examples:
            own = {name: texts[row.id] for name, texts in rationales.items() if row.id in texts}
            yield PoolRow(row.id, dict(row.inputs), row.options, row.label, row.cluster, row.key, own or None)


class SavedRetrieval:
    """Gives new items their demonstrations, as one condition of a run gave its own."""

    def __init__(
        self, manifest: Manifest, name: str, rows: Sequence[PoolRow], prompt: FewShotPrompt, helper: Model | None
    ) -> None:
        assert manifest.pool, "`obstacle` refuses a folder without one"
        template = prompt.layout.template
        self.task = template.task
        self.seed = prompt.seed
        self.condition = own = Condition(**manifest.settings.conditions[name].model_dump(include=_KEYS))
        pool = Pool([row.example() for row in rows], self.task.labels)
        self.retriever = Retriever(pool, manifest.pool.conditions[name].embeddings)
        self.rationales = {row.key: row.rationales[name] for row in rows if row.rationales and name in row.rationales}
        self.spec = helper and HelperSpec(helper, template, own.detail, own.max_words, own.helper_sees == "question")
        experiment = manifest.experiment.model_dump()
        self.writer = RationaleWriter(experiment["helper_attempts"], experiment["helper_checks"])

    def demonstrations(self, items: Sequence[Example], models: Completer) -> list[list[Demonstration]]:
        """A row that has no rationale, and gets none from the helper, gives way to the next nearest."""
        found: dict[str, list[Example]] = {}
        waiting = items
        while waiting:
            lacking = {key for key, rationale in self.rationales.items() if rationale is None}
            nearest = self.retriever.nearest(waiting, self.condition, lacking)
            found |= {item.id: examples for item, examples in zip(waiting, nearest, strict=True)}
            self._write([example for item in waiting for example in found[item.id]], models)
            waiting = [item for item in waiting if None in map(self._rationale, found[item.id])]
        return [self._shown(found[item.id]) for item in items]

    def _rationale(self, example: Example) -> str | None:
        return self.rationales.get(example.key, "")

    def _write(self, examples: Sequence[Example], models: Completer) -> None:
        """The helper writes for the rows that no item of the run retrieved."""
        if not self.spec:
            return
        jobs = [self.writer.job(self.spec, example) for example in examples if example.key not in self.rationales]
        self.writer.write(models)
        if self.writer.hopeless or any(job.request_failed for job in jobs):
            raise RunError(f"The rows cannot be labelled without {self.writer.failures()}")
        self.rationales |= {job.example.key: job.rationale for job in jobs}

    def _shown(self, examples: Sequence[Example]) -> list[Demonstration]:
        demos = [
            Demonstration(example, self.task.shown_label(example.label), self._rationale(example) or None, "pool")
            for example in examples
        ]
        return corrupted(demos, self.condition.corrupt, self.task, self.seed)
