import json
import logging

import pandas
import pytest

import selfinstruct
from selfinstruct.tasks.base import Context
from tests.models.listing import listing
from tests.server import LABELS, error, text_of
from tests.support import command_line, pairs, read_rows, saved, task, write_csv
from tests.tasks.helpers import stated

ARRIVAL, LOST = "card_arrival", "lost_or_stolen_card"
INTENTS = task(inputs=["text"], labels=[ARRIVAL, LOST])
AGAINST = f"It has not come, so it is {LOST} adjacent"


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (f'{{"intent": "{ARRIVAL}", "reason": "{AGAINST}"}}', ARRIVAL),
        (f'{{"why": "The answer is {LOST}.", "team": "Card arrival"}}', ARRIVAL),
        (f'Sure:\n```json\n{{\n  "intent": "{ARRIVAL}",\n  "reason": "{AGAINST}"\n}}\n```\nSo it is {LOST}.', ARRIVAL),
        (f'I would reply {{"intent": "{ARRIVAL}", "reason": "{AGAINST}"}} here.', ARRIVAL),
        (f'<think>{{"intent": "{LOST}"}}</think>{{"intent": "{ARRIVAL}"}}', ARRIVAL),
        (f'[{{"result": {{"category": "cards", "intent": ["{ARRIVAL}"]}}, "runner_up": "{LOST}"}}]', ARRIVAL),
        (f'{{"intent": "{ARRIVAL}", "alternatives": [{{"answer": "{LOST}"}}]}}', ARRIVAL),
        (f'{{"reason": "See. Text: a card. The answer is {LOST}. Text: b", "intent": "{ARRIVAL}"}}', ARRIVAL),
        (f'{{"intent": "{ARRIVAL}"}}\n\nText: It was taken.\nResponse: {{"intent": "{LOST}"}}', ARRIVAL),
        (f'{{"intent": "{ARRIVAL}"}}\n{{"intent": "{LOST}"}}', None),
        (f'{{"intent": "unknown", "reason": "{AGAINST}"}}', None),
        (f'{{"intent": "unknown", "fallback": "{LOST}"}}', None),
        (f'{{"answer": null, "guess": "{LOST}"}}', None),
        (f'{{"intent": "{ARRIVAL}_delay"}}', None),
        (f'{{"intent": ["{ARRIVAL}", "{LOST}"]}}', None),
        (f'{{"a": "{ARRIVAL}", "b": "{LOST}"}}', None),
        (f'{{"reason": "{AGAINST}"}}', None),
        (f'{{"days": 9}}\nThe answer is {ARRIVAL}.', ARRIVAL),
    ],
)
def test_only_the_field_that_holds_the_answer_is_read(response, answer):
    score = INTENTS.read_response(response)
    assert (score.predicted_stated, score.invalid_json) == (answer, False)


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (f'{{"intent": "{ARRIVAL}", "reason": "{AGAINST}', ARRIVAL),
        (f'{{"reason": "She said "so it is {LOST}" once", "intent": "{ARRIVAL}",}}', ARRIVAL),
        (f"{{'intent': '{ARRIVAL}', 'reason': '{AGAINST}'}}", ARRIVAL),
        (f'{{"reason": "The answer is {LOST}.", "intent": "card_', None),
    ],
)
def test_broken_json_is_counted_and_answers_only_where_none_was_required(response, answer):
    found = INTENTS.read_response(response)
    required = INTENTS.read_response(response, context=Context("intent"))
    assert (found.predicted_stated, found.invalid_json) == (answer, True)
    assert (required.predicted_stated, required.predicted_last_word, required.invalid_json) == (None, None, True)


@pytest.mark.parametrize(
    ("name", "response", "answer", "is_invalid"),
    [
        ("b", f'{{"answer": "{LOST}", "b": "{ARRIVAL}", "why": "{LOST}"}}', ARRIVAL, False),
        ("b.c", f'{{"c": "{LOST}", "b": {{"c": "{ARRIVAL}"}}}}', ARRIVAL, False),
        ("b", '{"b": "neither"}', None, False),
        ("b", f'{{"answer": "{LOST}"}}', None, True),
        ("b", f"The answer is {LOST}.", None, True),
    ],
)
def test_a_named_field_decides_under_both_rules(name, response, answer, is_invalid):
    score = INTENTS.read_response(response, context=Context(name))
    assert (score.predicted_stated, score.predicted_last_word, score.invalid_json) == (answer, answer, is_invalid)
    assert answer is None or response[slice(*score.answer_span)] == answer


@pytest.mark.parametrize(
    ("kind", "response", "answer"),
    [
        ("math", r'{"steps": ["1 + 1 = 2"], "answer": 1250.50, "confidence": 0.9}', "1250.5"),
        ("math", r'{"answer": "3\\sqrt{2}"}', r"3\sqrt{2}"),
        ("math", r'{"answer": "3\sqrt{2}"}', r"3\sqrt{2}"),
        ("math", r'{"answer": "\frac{1}{4}"}', "0.25"),
        ("math", '{"answer": "$18 a day", "check": "18 * 2 = 36"}', "18"),
        ("math", '{"answer": [-3, 8]}', "-3,8"),
        ("math", '{"total": 18, "confidence": 95}', "18"),
        ("math", '{"reasoning": "It gives 0.", "answer": "infinity"}', None),
        ("text", '{"answer": "Yahoo! Japan", "reason": "The answer is not Sony."}', "yahoo japan"),
        ("text", r'{"city": "S\u00e3o Paulo", "explanation": "It is the largest."}', "são paulo"),
        ("text", 'The answer is {"a": 1}', "1"),
    ],
)
def test_a_fields_value_is_read_whole(kind, response, answer):
    assert stated(task(kind), response) == answer


def test_an_options_letter_or_text_in_a_field():
    choice = task(inputs=["question"], options="options")
    responses = ['{"answer": "b", "why": "The answer is (A) only if"}', '{"choice": "oak", "note": "so A"}']
    assert [stated(choice, response, ("elm", "oak")) for response in responses] == ["B", "B"]


def replying_in_json(body):
    """Right in its field, and misleading in the other. Claim 0 gets broken JSON."""
    number = int(text_of(body).rpartition("Claim ")[2].split()[0])
    reply = json.dumps({"relation": LABELS[number % 3], "answer": LABELS[(number + 1) % 3]})
    return reply if number else reply[:-1]


JSON_OBJECT = {"type": "json_object"}


def test_a_json_condition_from_its_requests_to_new_rows(experiment, server, caplog):
    server.answer = replying_in_json
    own = {"rationale": "dataset", "answer_field": "relation", "response_format": JSON_OBJECT}
    run = selfinstruct.run(experiment | {"conditions": {"json": own}})
    request = server.requests[0]
    shown = [json.loads(turn["content"]) for turn in request["messages"] if turn["role"] == "assistant"]
    assert request["response_format"] == JSON_OBJECT
    assert 'JSON object that has your answer in its field "relation"' in request["messages"][0]["content"]
    assert sorted(demo["relation"] for demo in shown) == sorted(LABELS)
    assert all(demo["reasoning"].endswith("supports it.") for demo in shown)
    for result in (run, selfinstruct.report(run.path)):
        assert (result.summary.accuracy[0], result.summary.invalid_json[0]) == (11 / 12, 1)
        assert "invalid JSON" in result.render()

    with caplog.at_level(logging.INFO, "selfinstruct"):
        assert '{{\\"reasoning\\": ' in selfinstruct.export(run)
    assert 'response_format: {"type": "json_object"}' in caplog.text
    assert "the field 'relation'" in caplog.text

    server.requests.clear()
    printed = command_line("predict", run.path, write_csv("new.csv", pairs(3, "new")), "--out", "out.jsonl")
    assert [row["predicted"] for row in read_rows("out.jsonl")] == [None, *LABELS[1:]]
    assert [body["response_format"] for body in server.requests] == [JSON_OBJECT] * 3
    assert "invalid JSON" in printed


def test_the_tasks_field_serves_every_condition_and_the_score_command(experiment, server):
    server.answer = replying_in_json
    experiment |= {"task": {"answer_field": "relation"}}
    run = selfinstruct.run(experiment)
    assert list(run.summary.accuracy) == [11 / 12] * 2
    assert all("response_format" not in body for body in server.requests)
    responses = run.path / "responses.jsonl"
    for flags in (["--task", saved(experiment)], ["--answer-field", "relation"]):
        [row] = json.loads(command_line("score", responses, *flags, "--format", "json"))
        assert (row["accuracy"], row["invalid_json"]) == (11 / 12, 2)


def test_a_response_format_is_part_of_the_request(experiment, server):
    schema = "{type: json_schema, json_schema: {name: n, strict: true, schema: {required: [b, a]}}}"
    own = [f"conditions.{name}.answer_field=answer" for name in ("none", "dataset")]
    server.answer = lambda body: '{"answer": "neutral"}'
    selfinstruct.run(experiment, set=own, out="without")
    server.requests.clear()
    selfinstruct.run(experiment, set=[*own, f"conditions.none.response_format={schema}"], out="with")
    sent = {"type": "json_schema", "json_schema": {"name": "n", "strict": True, "schema": {"required": ["b", "a"]}}}
    assert [body["response_format"] for body in server.requests] == [sent] * 12


def test_a_response_format_is_never_dropped(experiment, server):
    server.answer = lambda body: error(400, "response_format is not supported") if "response_format" in body else None
    run = selfinstruct.run(experiment | {"conditions": {"json": {"response_format": JSON_OBJECT}}})
    assert not run.complete
    assert all("response_format" in body for body in server.requests)


def test_a_backend_that_cannot_enforce_a_format_refuses_it(experiment, monkeypatch):
    class Mute(selfinstruct.Backend):
        def generate(self, requests):
            raise AssertionError

    monkeypatch.setitem(selfinstruct.models.BACKENDS, "mute", Mute)
    with pytest.raises(selfinstruct.InputError, match="cannot enforce `response_format`"):
        selfinstruct.run(experiment | {"target": "mute:m", "conditions": {"json": {"response_format": JSON_OBJECT}}})


@pytest.mark.parametrize("kind", ["math", "text"])
def test_demonstrations_are_json_in_every_kind_of_task(experiment, server, kind):
    rows = pandas.DataFrame([{"question": f"What is {n}?", "answer": n, "rationale": 'A "b".'} for n in range(20)])
    own = {"answer_field": "out.value", "rationale": "dataset", "answer": "first"}
    server.answer = lambda body: '{"out": {"value": "1"}}'
    run = selfinstruct.run(experiment | {"task": kind, "data": {"source": rows}, "conditions": {"a": own}})
    shown = json.loads(run.prompt(0).messages[1]["content"])
    assert list(shown.items()) == [("out", {"value": shown["out"]["value"]}), ("reasoning", 'A "b".')]
    assert set(run.responses.predicted) == {"1"}


def test_probabilities_are_taken_inside_the_field(experiment, server):
    server.answer = lambda body: listing(body, '{"relation": "', {"neutral": 0.75, "entailment": 0.25}, '"}')
    run = selfinstruct.run(experiment | {"conditions": {"a": {"answer_field": "relation", "decide": "probability"}}})
    assert list(run.responses.confidence) == pytest.approx([0.75] * 12, abs=1e-3)
