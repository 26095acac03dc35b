"""The `sound` score: a grader's verdict on each rationale of a run, and on its two controls."""

from collections.abc import Mapping

from selfinstruct.core.rows import Json
from selfinstruct.core.types import Failure
from selfinstruct.methods.judge.cases import UnrelatedItems, named_cases, texts_of
from selfinstruct.prompting.grader import Grader, Text
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.runs.record import RunRecord
from selfinstruct.tasks.base import Task

ToGrade = dict[str, dict[str, Text]]  # by a text's key and a score's name. A text with no rationale has no scores


def to_grade(record: RunRecord, task: Task) -> ToGrade:
    """The rationales that the record has no grades for."""
    unrelated = UnrelatedItems(record.items, same_label=bool(task.labels))
    wording = PromptTemplate(task)
    return {
        key: {f"sound{ending}": case for ending, case in named_cases(example, text, unrelated, wording).items()}
        for key, (example, text) in texts_of(record, task).items()
        if key not in record.graded
    }


def graded_rows(grader: Grader, texts: Mapping[str, Mapping[str, Text]]) -> tuple[dict[str, Json], list[Failure]]:
    """A row of graded.jsonl for each text whose grades have all arrived, and the failures among the rest."""
    rows = {}
    failures = []
    for key, cases in texts.items():
        grades = {name: grader.grade(case) for name, case in cases.items()}
        failures += [grade.failure for grade in grades.values() if grade.failure]
        if all(grade.score is not None for grade in grades.values()):
            reply = {"reply": grades["sound"].replies[-1].completion.text} if grades else {}
            rows[key] = {"text": key, **{name: grade.score for name, grade in grades.items()}, **reply}
    return rows, failures
