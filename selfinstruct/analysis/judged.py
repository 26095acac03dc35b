"""Join a judge's stored scores to a run's rows. They are keyed by text, so they stay true as the run grows."""

from collections.abc import Sequence
from dataclasses import dataclass

from selfinstruct.analysis.measures import mean
from selfinstruct.core.hashing import digest
from selfinstruct.core.rows import DemoRow, ItemRow, JudgedRow, Response, RunRecord


@dataclass(frozen=True, slots=True)
class JudgedMeasures:
    with_rationale: float | None
    masked: float | None
    masked_moved: float | None
    masked_dummy: float | None
    quality: float | None
    quality_moved: float | None
    quality_dummy: float | None
    demo_masked: float | None
    demo_quality: float | None


def text_key(item: ItemRow | DemoRow, text: str) -> str:
    return digest([item.inputs, item.label, text])[:20]


class JudgedTexts:
    """Finds a response's or a demonstration's scores, or None where it is not judged yet."""

    def __init__(self, record: RunRecord) -> None:
        self._rows = {row.text: row for row in record.judged}
        self._items = {item.id: item for item in record.items}

    def of_response(self, response: Response) -> JudgedRow | None:
        if not self._rows:
            return None
        return self._rows.get(text_key(self._items[response.id], response.completion.text))

    def of_demo(self, demo: DemoRow) -> JudgedRow | None:
        return self._rows.get(text_key(demo, demo.rationale or ""))

    def measures(self, responses: Sequence[Response], demos: Sequence[DemoRow]) -> JudgedMeasures:
        answered = list(filter(None, map(self.of_response, responses)))
        shown = list(filter(None, map(self.of_demo, demos)))
        return JudgedMeasures(
            with_rationale=mean(row.masked is not None for row in answered),
            masked=mean(row.masked for row in answered),
            masked_moved=mean(row.masked_moved for row in answered),
            masked_dummy=mean(row.masked_dummy for row in answered),
            quality=mean(row.quality for row in answered),
            quality_moved=mean(row.quality_moved for row in answered),
            quality_dummy=mean(row.quality_dummy for row in answered),
            demo_masked=mean(row.masked for row in shown),
            demo_quality=mean(row.quality for row in shown),
        )
