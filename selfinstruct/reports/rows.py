"""Responses and demonstrations with their scores, as the run folder and the DataFrames have them."""

from collections.abc import Iterator

from selfinstruct.analysis.grading import Vote
from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import summary_json
from selfinstruct.core.rows import Json, JudgedRow, Place, as_json
from selfinstruct.reports.notes import response_notes

_JUDGE_SCORES = ("masked", "masked_moved", "masked_dummy", "quality", "quality_moved", "quality_dummy")


def summary_rows(results: Results) -> Iterator[Json]:
    """The table's rows. One whose requests were not sent as they were asked for says so in `notes`."""
    touched = response_notes(results)
    for row in results.summary:
        notes = [note for note, places in touched.items() if (row.target, row.condition) in places]
        yield summary_json(row) | ({"notes": "; ".join(notes)} if notes else {})


def response_rows(results: Results) -> Iterator[Json]:
    votes: dict[tuple[Place, int, str], Vote] = {}
    for place, answers in results.board.answers.items():
        votes |= {(place, each.response.seed, each.response.id): each.vote for each in answers if each.vote}
    for graded in results.board.graded:
        response = graded.response
        row = as_json(response) | as_json(graded.grade.extraction) | _judge_scores(results.judged.of_response(response))
        vote = votes.get((response.place, response.seed, response.id))
        if vote:
            row |= {"vote": vote.answer, "confidence": vote.confidence}
        yield row


def demo_rows(results: Results) -> Iterator[Json]:
    for demo in results.record.demos:
        yield as_json(demo) | _judge_scores(results.judged.of_demo(demo))


def _judge_scores(judged: JudgedRow | None) -> Json:
    """A text without a rationale gets nulls, and one that is not judged yet gets nothing."""
    return {name: getattr(judged, name) for name in _JUDGE_SCORES} if judged else {}
