"""Other tools' logs. `logs/README.md` says how each was made."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import selfinstruct
from tests.support import read_rows, saved, shared, write_csv

LOGS = Path(__file__).parent / "logs"
CASES = "cases/classes-and-logs"


def measured(source, **keywords):
    (row,) = selfinstruct.score(source, **keywords).summary.to_dict("records")
    return row["n"], row["accuracy"]


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def batch_reply(name, text, ending="stop"):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": ending}
    return {
        "id": "b",
        "custom_id": name,
        "error": None,
        "response": {"status_code": 200, "body": {"choices": [choice]}},
    }


@pytest.mark.parametrize(
    ("log", "responses", "accuracy"),
    [
        ("inspect_quiz.eval", 6, 0.5),  # the failed sample's two epochs are not counted
        ("inspect_graded.eval", 3, 0.5),  # C, P and I; the fourth has no grade
        ("inspect_sums.json", 2, 0.5),
        ("lm_eval_sums.jsonl", 8, 0.5),  # each repeat, under one filter. Its first filter scores 0
        ("lm_eval_quiz.jsonl", 4, 0.5),
        ("promptfoo_sums.json", 12, 0.5),
    ],
)
def test_a_log_needs_no_flags(log, responses, accuracy):
    assert measured(LOGS / log) == (responses, accuracy)


@pytest.mark.parametrize(
    ("log", "responses", "accuracy"),
    [("inspect_arc_qwen.json", 3, 1 / 3), ("inspect_arc_sonnet.json", 5, 1), ("lm_eval_samples_math.jsonl", 10, 0)],
)
def test_published_logs_score_as_their_tools_say(log, responses, accuracy):
    assert measured(shared(f"data/logs/{log}")) == (responses, pytest.approx(accuracy))


@pytest.mark.parametrize(
    ("log", "scorer"),
    [("inspect_graded.eval", "model_graded_qa"), ("lm_eval_quiz.jsonl", "acc"), ("promptfoo_sums.json", "assertions")],
)
def test_a_logged_score_is_named_and_no_answer_is_invented(log, scorer):
    scores = selfinstruct.score(LOGS / log)
    assert scorer in scores.render()
    assert scores.responses.predicted.isna().all()


def test_log_likelihoods_keep_their_score_whatever_the_task():
    rows = read_rows(LOGS / "lm_eval_quiz.jsonl")
    assert measured(write_lines("s.jsonl", [row | {"acc": 1.0} for row in rows]), task="text") == (4, 1)


def test_naming_the_task_has_a_graded_log_read_again():
    assert measured(LOGS / "inspect_graded.eval", task="text") == (4, 0)


def test_labels_that_we_cannot_read_leave_the_logged_score():
    log = json.loads((LOGS / "inspect_sums.json").read_text())
    for sample in log["samples"]:
        sample |= {"choices": ["one", "two", "three"], "target": ["A", "B"]}
    assert measured(saved(log, "log.json")) == (2, 0.5)


def test_a_metric_that_is_no_score_is_refused_with_advice_that_works():
    rows = [row | {"metrics": ["bleu"], "bleu": ["5", "5"]} for row in read_rows(LOGS / "lm_eval_sums.jsonl")]
    with pytest.raises(selfinstruct.InputError, match=r"bleu.*--task"):
        selfinstruct.score(write_lines("s.jsonl", rows))
    assert measured("s.jsonl", task="text") == (8, 0.5)


def test_an_older_samples_file_is_read():
    row = {"doc_id": 0, "doc": {"q": "Up?"}, "target": 1, "arguments": [["Up?", " no"], ["Up?", " yes"]], "acc": 1.0}
    assert measured(write_lines("s.jsonl", [row | {"resps": [[[-2.0, False]], [[-1.0, True]]]}])) == (1, 1)


def test_a_log_is_known_by_its_content():
    shutil.copy(LOGS / "inspect_quiz.eval", "log.zip")
    Path("log.txt").write_text((LOGS / "promptfoo_sums.json").read_text(), "utf-16")
    results = json.loads((LOGS / "promptfoo_sums.json").read_text())["results"]["results"]
    assert measured("log.zip") == (6, 0.5)
    assert measured("log.txt") == measured(write_lines("log.jsonl", results)) == (12, 0.5)


def test_an_unfinished_inspect_log_is_read_with_a_warning(caplog):
    log = json.loads((LOGS / "inspect_sums.json").read_text())
    with zipfile.ZipFile("log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": log["eval"], "plan": log["plan"]}))
        archive.writestr("samples/1_epoch_1.json", json.dumps(log["samples"][0]))
    assert measured("log.eval") == (1, 1)
    assert "did not finish" in caplog.text


@pytest.mark.parametrize("log", ["inspect_quiz.eval", "inspect_sums.json", "lm_eval_sums.jsonl", "promptfoo_sums.json"])
def test_a_log_that_was_cut_short_is_refused(log):
    Path(log).write_bytes((LOGS / log).read_bytes()[:-200])
    with pytest.raises(selfinstruct.InputError, match=log):
        selfinstruct.score(log)


def test_a_log_that_lacks_a_field_is_refused():
    log = json.loads((LOGS / "inspect_sums.json").read_text())
    del log["samples"][1]["input"]
    with pytest.raises(selfinstruct.InputError, match=r"log\.json.*input"):
        selfinstruct.score(saved(log, "log.json"))


def test_a_batch_gets_its_labels_from_the_experiments_data():
    data = [
        {"id": f"r{row}", "text": f"Review {row} of it", "mood": mood} for row, mood in enumerate(["good", "bad"] * 2)
    ]
    task = {"inputs": ["text"], "label": "mood"}
    experiment = saved({"task": task, "data": {"source": write_csv("d.csv", data)}, "conditions": {"a": {"shots": 0}}})
    failed = {"id": "b", "custom_id": "r2", "response": None, "error": {"code": "batch_expired"}}
    message = {"type": "message", "content": [{"type": "output_text", "text": "bad"}]}
    other_endpoint = {"custom_id": "r3", "response": {"body": {"output": [{"type": "reasoning"}, message]}}}
    write_lines("batch.jsonl", [batch_reply("r1", "good"), batch_reply("r0", "good"), failed, other_endpoint])
    assert measured("batch.jsonl", task=experiment) == (3, pytest.approx(2 / 3))


def test_new_rows_do_not_take_the_labels_of_other_items_with_their_ids():
    data = [{"id": row, "text": f"Review {row} of it", "label": mood} for row, mood in enumerate(["good", "bad"])]
    source = {"source": write_csv("d.csv", data)}
    experiment = saved({"task": {"inputs": ["text"]}, "data": source, "conditions": {"a": {"shots": 0}}})
    new = write_csv("new.csv", [{"id": 0, "text": "Another review", "response": "good"}])
    assert measured(new, task=experiment) == (1, None)


@pytest.mark.parametrize(
    ("file", "task", "columns", "answers"),
    [
        ("known_set_sample.jsonl", "banking77", {}, ["virtual_card_not_working", "card_arrival", "age_limit"]),
        ("known_set_unlabelled.jsonl", "banking77", {}, ["card_arrival", "age_limit"]),
        ("openai_batch_output.jsonl", "sentiment.yaml", {}, ["positive", "negative", "neutral"]),
        ("samples_two_filters.jsonl", "math", {"response": "resps", "label": "target"}, ["42", "16"]),
        ("inspect_log.json", "files/inspect.yaml", {}, ["A", "B", "B"]),
        ("inspect_log.json", "grade.yaml", {"response": "samples.output.completion"}, ["A", "B", "B"]),
        ("inspect_log.eval", "files/inspect.yaml", {}, ["A", "B", "B"]),
        ("promptfoo_output.json", "text", {"response": "results.results.response.output"}, ["lima", "quito"]),
    ],
)
def test_the_recorded_cases(file, task, columns, answers):
    task = shared(f"{CASES}/{task}") if task.endswith(".yaml") else task
    scores = selfinstruct.score(shared(f"{CASES}/files/{file}"), task=task, **columns)
    assert list(scores.responses.predicted) == answers
