"""A folder's stored answers are reused only while reading the responses again could not change them."""

import json
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct.tasks.base import Task
from tests.support import read_rows


@pytest.fixture
def reads(monkeypatch):
    texts = []
    read = Task.read_response
    monkeypatch.setattr(Task, "read_response", lambda task, text, *rest: texts.append(text) or read(task, text, *rest))
    return texts


def test_a_report_and_a_resumed_run_read_no_response_again(experiment, reads):
    first = selfinstruct.run(experiment)
    assert reads
    reads.clear()
    for again in (selfinstruct.report(first.path), selfinstruct.run(experiment)):
        assert again.summary.equals(first.summary)
    assert reads == []


def test_other_code_reads_them_again(experiment, reads, monkeypatch):
    run = selfinstruct.run(experiment)
    monkeypatch.setattr("selfinstruct.runs.readings_checksum._CODE_HASH", "another release")
    for command in (lambda: selfinstruct.report(run.path), lambda: selfinstruct.run(experiment)):
        reads.clear()
        command()
        assert set(reads) == set(run.responses.response)


def test_an_edited_response_is_read_again(experiment):
    path = Path(selfinstruct.run(experiment).path, "responses.jsonl")
    rows = [row | {"response": "The answer is neutral."} for row in read_rows(path)]
    assert {row["predicted"] for row in rows} != {"neutral"}
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    assert set(selfinstruct.report(path.parent).responses.predicted) == {"neutral"}
