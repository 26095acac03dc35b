"""A judge's scores, always beside their controls."""

from collections.abc import Iterator, Sequence

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.core.errors import counted
from selfinstruct.reports.tables import TextTable, percent, table

UNRATED = "This judge had no ratings, so its quality is fit × masked, and has not been checked against people."
_LEGEND = (
    "The judge's mean score, from 0 to 1, of the rationales in the responses. It means something only where it is "
    "above its controls: the same rationales moved to another item of their label, and a dummy that restates the "
    "item. Demos is the score of the demonstrations' rationales."
)


def score_text(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def judge_tables(rows: Sequence[SummaryRow]) -> list[TextTable]:
    judged = {row.condition: row.judged for row in rows if row.judged}
    if not judged:
        return []
    quality = table(
        "Rationales: quality, which reads the item too",
        list(judged),
        [
            ("condition", str),
            ("quality", lambda name: score_text(judged[name].quality)),
            ("moved", lambda name: score_text(judged[name].quality_moved)),
            ("dummy", lambda name: score_text(judged[name].quality_dummy)),
            ("demos", lambda name: score_text(judged[name].demo_quality)),
            ("scored, %", lambda name: percent(judged[name].with_rationale)),
        ],
        is_main=True,
    )
    masked = table(
        "Rationales: masked, which reads only the rationale",
        list(judged),
        [
            ("condition", str),
            ("masked", lambda name: score_text(judged[name].masked)),
            ("moved", lambda name: score_text(judged[name].masked_moved)),
            ("dummy", lambda name: score_text(judged[name].masked_dummy)),
            ("demos", lambda name: score_text(judged[name].demo_masked)),
        ],
        is_main=True,
    )
    return [
        quality.explained("quality", f"{_LEGEND} Scored is the share of responses that have a rationale."),
        masked.explained("masked", _LEGEND),
    ]


def judge_warnings(results: Results) -> Iterator[str]:
    judge = results.manifest.judge
    if not judge:
        return
    record = results.record
    if not judge.ratings:
        yield UNRATED
    scores = [*map(results.judged.of_response, record.responses), *map(results.judged.of_demo, record.demos)]
    if None in scores:
        yield f"Not judged yet: {counted(scores.count(None), 'text')}. `selfinstruct judge score RUN` adds them."
    if any(row.trained_on and row.masked is not None for row in record.judged):
        yield "Warning: the judge was trained on some of these demonstrations, which flatters their scores."
