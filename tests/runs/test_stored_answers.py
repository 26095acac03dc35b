"""A folder's stored answers are reused only while reading the responses again could not change them."""

import json
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct.tasks.base import Task
from tests.planted import Planted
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


@pytest.mark.parametrize("odd", ["half an emoji \ud83d", "a line separator \u2028", "café \x00"], ids=ascii)
def test_any_text_survives_the_folder_and_the_cache(planted, monkeypatch, odd):
    text = f"{odd}. The answer is neutral."
    monkeypatch.setattr(Planted, "respond", lambda *_: text)
    path = selfinstruct.run(planted, limit=6).path
    assert len(Path(path, "responses.jsonl").read_text().splitlines()) == 12
    monkeypatch.setattr(Planted, "respond", None)
    for run in (selfinstruct.report(path), selfinstruct.run(planted, limit=6, out="from-the-cache")):
        assert {response.completion.text for _, response in run._record.responses} == {text}
