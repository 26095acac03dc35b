"""CommonsenseQA 1.0 with CoS-E's explanations, which are published in a file of their own."""

from dataclasses import replace
from pathlib import Path

from selfinstruct.corpus.known.published import KnownSet, PublishedFile, on_github
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.corpus.tables.table import Table
from selfinstruct.experiment.task import TaskSpec


def _file(name: str, sha256: str) -> PublishedFile:
    return on_github("salesforce/cos-e", "fd0cafc", f"data/v1.0/{name}.jsonl", sha256)


def _joined(paths: list[Path]) -> Table:
    questions, explanations = map(read_table, paths)
    text = explanations.require(["explanation.open-ended"])
    by_id = {row.get("id"): explanations.value(row, text) for _, row in explanations.rows}
    rows = ((line, row | {"explanation": by_id.get(row.get("id"))}) for line, row in questions.rows)
    return replace(questions, columns=[*questions.columns, "explanation"], rows=rows)


COSE = KnownSet(
    TaskSpec(inputs=["question.stem"], options=["question.choices"], label="answerKey", rationale="explanation"),
    "Talmor et al. 2019; Rajani et al. 2019",
    files={
        "train": (
            _file("train_rand_split", "1989ce97e24d8572113d6a18f44e0f11ee9d206fb9bf9a1133937645583e697e"),
            _file("cose_train_v1.0", "bd4399c3942d786947365a67ca995d00e0b2ac2f226d12bc9342f046e82060e5"),
        ),
        "validation": (
            _file("dev_rand_split", "790dd2a8492e7f3b51ded04116de603115b7acaded32ea84f6a7101f9d571ac1"),
            _file("cose_dev_v1.0", "b3377cf9125093c8d6d1cb3296a3ad8174f730a97236f3e177a93fe9e5a3ae37"),
        ),
    },
    test="validation",
    readers={"train": _joined, "validation": _joined},
)
