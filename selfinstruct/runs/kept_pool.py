"""The pool that a run's conditions retrieve from, as its folder keeps it for new items."""

from collections.abc import Iterator

from selfinstruct.core.rows import Json
from selfinstruct.prompting.helper import HelperSpec
from selfinstruct.prompting.rationales import Helper, NoRationale
from selfinstruct.runs.design import Design
from selfinstruct.runs.manifest import PoolNote, RetrievalNote
from selfinstruct.runs.record import example_row


class KeptPool:
    """What a run stores of its pool. Making one reads the rationales, so that a fault comes before any request."""

    def __init__(self, design: Design) -> None:
        self.writer = design.study.demonstrator.writer
        self._retrievals: dict[str, RetrievalNote] = {}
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
            self._retrievals[name] = RetrievalNote(embeddings=design.embedding_model(condition), helper=helper)
        self._examples = design.pool.examples
        self.note = PoolNote(rows=len(self._examples), conditions=self._retrievals)

    def rows(self) -> Iterator[Json]:
        """The pool's rows. Each has its rationale under each condition's name, or None if it can get none."""
        rationales = dict(self._rationales)
        settled = [job for job in self.writer.jobs if job.rationale is not None or job.is_unusable]
        for name, spec in self._helpers.items():
            rationales[name] = {job.example.id: job.rationale for job in settled if job.spec.key == spec.key}
        for row in self._examples:
            own = {name: texts[row.id] for name, texts in rationales.items() if row.id in texts}
            yield example_row(row) | ({"rationales": own} if own else {})
