"""Every attempt is counted, and a model is asked once with the token limit that it needs."""

import json
import logging
import re
import shutil
import sqlite3
from collections import Counter

import pytest

import selfinstruct
from selfinstruct import Completion
from selfinstruct.core.types import Example
from selfinstruct.models.token_limits import may_finish
from selfinstruct.prompting.reader import Reader
from tests.server import LABELS, completion, error, is_helper, usual_answer
from tests.support import pairs, read_rows, task, write_csv

PRICE = {"input": 1, "output": 4}
PROSE = (
    "Nobody asked, but harbours silt up whenever a river slows. Dredging costs money, so towns quarrel over who pays. "
    "Meanwhile gulls nest on the cranes, fog delays every ferry, and visitors buy postcards of a lighthouse that has "
    "been dark since the war. Local histories blame merchants, who preferred the railway"
)


class Billing:
    """A model that reasons unseen for `needs(body)` tokens, and the bill for it."""

    def __init__(self, needs=lambda body: 3000):
        self.needs = needs
        self.charges = []

    def __call__(self, body):
        tokens = min(self.needs(body), body["max_tokens"])
        is_cut = tokens < self.needs(body)
        reply = completion(body, "", "length") if is_cut else completion(body, usual_answer(body))
        reply["usage"]["completion_tokens"] = tokens
        self.charges.append((is_helper(body), (reply["usage"]["prompt_tokens"] + 4 * tokens) / 1e6))
        return reply

    def total(self, helper=False):
        return sum(charge for is_helpers, charge in self.charges if is_helpers == helper)


@pytest.fixture
def priced(experiment, server):
    write_csv("pool.csv", pairs(300, "pool"))
    write_csv("test.csv", pairs(100, "test"))
    server.answer = Billing()
    return experiment | {"target": server.model(price=PRICE, concurrency=2), "helper": server.model(price=PRICE)}


def reported(run):
    return (run.summary.cost_per_1000 * run.summary.n).sum() / 1000


def limits(server):
    return Counter(body["max_tokens"] for body in server.requests)


@pytest.mark.parametrize("batch", [False, True])
def test_the_limit_is_learned_and_the_report_equals_the_bill(priced, server, batch):
    run = selfinstruct.run(priced, set={"target.batch": batch})
    assert run.complete
    assert not run.summary.unanswered.any()
    assert limits(server)[16384] == 200
    assert len(server.requests) <= 200 + 2 * 3
    bill = server.answer.total() / (2 if batch else 1)
    assert reported(run) == reported(selfinstruct.report(run.path)) == pytest.approx(bill)


def test_a_need_that_shows_late_is_learned_too(priced, server):
    server.answer = Billing(lambda body: 1000 if len(server.requests) > 60 else 20)
    assert selfinstruct.run(priced).complete
    assert len(server.requests) < 200 + 30


def test_the_helper_s_cost_counts_every_attempt(priced, server):
    run = selfinstruct.run(priced, set={"conditions.dataset.rationale": "helper"})
    (note,) = selfinstruct.report(run.path).manifest["helpers"]
    assert note["cost"] == pytest.approx(server.answer.total(helper=True))
    assert note["asked"] < note["requests"] == sum(map(is_helper, server.requests)) < 2 * note["asked"]


def test_nothing_is_paid_for_twice_whichever_limit_it_started_at(priced, server):
    selfinstruct.run(priced, limit=40)
    run = selfinstruct.run(priced)
    sent = len(server.requests)
    assert limits(server)[16384] == 200
    assert selfinstruct.plan(priced).summary.to_send.sum() == 0
    assert selfinstruct.run(priced, out="fresh").responses.equals(run.responses)
    shutil.rmtree("cache")
    assert reported(selfinstruct.run(priced)) == pytest.approx(server.answer.total())
    assert len(server.requests) == sent


def test_the_budget_counts_each_attempt_once(priced, server):
    run = selfinstruct.run(priced | {"budget": {"money": 0.5}})
    spent = float(re.search(r"costing ([\d.]+)", run.manifest["problems"][0])[1])
    assert spent == pytest.approx(server.answer.total(), abs=0.001)
    sent = len(server.requests)
    assert selfinstruct.run(priced | {"budget": {"money": 0.5}}).manifest["problems"] == run.manifest["problems"]
    assert len(server.requests) == sent


def test_a_run_and_cache_without_earlier_attempts_still_give_the_bill(priced, server, monkeypatch):
    priced["conditions"]["dataset"]["rationale"] = "helper"
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("selfinstruct.models.token_limits.TokenLimit.start", lambda self: 0)
        run = selfinstruct.run(priced, limit=10)
    for file in (run.path / "responses.jsonl", run.path / "helper.jsonl"):
        rows = [{key: value for key, value in row.items() if key != "earlier_attempts"} for row in read_rows(file)]
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    with sqlite3.connect("cache/completions.sqlite") as cache:
        cache.execute("UPDATE completions SET completion = json_remove(completion, '$.earlier_attempts')")
    sent = len(server.requests)
    stored = selfinstruct.report(run.path)
    assert reported(stored) == pytest.approx(server.answer.total())
    assert stored.manifest["helpers"][0]["cost"] is None
    for out in (run.path, "fresh"):
        again = selfinstruct.run(priced, limit=10, out=out)
        assert reported(again) == pytest.approx(server.answer.total())
        assert again.manifest["helpers"][0]["cost"] == pytest.approx(server.answer.total(helper=True))
    assert selfinstruct.report(run.path).manifest["helpers"][0]["cost"]
    assert len(server.requests) == sent


def test_a_pending_batch_is_collected_though_the_limit_has_changed(priced, server, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    priced["target"]["batch"] = True
    server.answer = Billing(lambda body: 20)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("selfinstruct.models.api.batch.fetch_results", interrupt)
        selfinstruct.run(priced)
    monkeypatch.setattr("selfinstruct.models.token_limits.TokenLimit.start", lambda self: 2048)
    assert selfinstruct.run(priced).complete
    assert limits(server) == {256: 200}


def test_predict_and_a_saved_program_start_at_the_learned_limit(priced, server, caplog):
    run = selfinstruct.run(priced, limit=20)
    server.answer, server.requests = Billing(), []
    caplog.set_level(logging.INFO, "selfinstruct")
    selfinstruct.predict(run, "pool.csv", condition="none")
    announced = float(re.search(r"This will take 300 requests.* costing about ([\d.]+\d)", caplog.text)[1])
    assert announced == pytest.approx(server.answer.total(), rel=0.02)
    router = selfinstruct.load(selfinstruct.load(run, condition="none").save("saved"))
    assert router(premise="A scene.", hypothesis="A claim.").predicted in LABELS
    assert router.request(premise="A scene.", hypothesis="A claim.").sampling.max_tokens == 16384
    assert limits(server) == {16384: 301}


@pytest.mark.parametrize("command", ["run", "predict"])
def test_the_estimate_is_corrected_before_the_bulk_is_paid_for(priced, server, caplog, command):
    server.answer = Billing(lambda body: 20)
    short = selfinstruct.run(priced, limit=5, out="short", cache_dir="other")
    billing = Billing()
    said = []
    server.answer = lambda body: said.append(caplog.text) or billing(body)
    selfinstruct.run(priced) if command == "run" else selfinstruct.predict(short, "pool.csv", condition="none")
    corrected = float(re.search(r"will cost about ([\d.]+\d)", said[12])[1])
    assert corrected == pytest.approx(billing.total(), rel=0.05)


def test_a_provider_that_refuses_the_learned_limit_is_asked_with_less(priced, server):
    run = selfinstruct.run(priced, limit=5)
    billing = Billing(lambda body: 1000)
    server.answer = lambda body: error(400, "max_tokens is too large") if body["max_tokens"] > 4096 else billing(body)
    server.requests = []
    assert selfinstruct.predict(run, "pool.csv", condition="none").predicted.notna().all()
    assert len(server.requests) < 300 + 30


def test_a_condition_with_its_own_limit_keeps_it_beside_one_that_learns(priced):
    priced["conditions"] = {"free": {"shots": 1}, "held": {"shots": 1, "generation": {"max_tokens": 256}}}
    run = selfinstruct.run(priced, limit=20)
    assert list(run.summary.n) == [20, 20]
    assert list(run.summary.unanswered) == [0, 20]


def test_loops_bring_a_learned_limit_down_again(priced, server):
    billing = Billing(lambda body: 1000)
    server.answer = lambda body: billing(body) if len(server.requests) < 40 else completion(body, "so " * 200, "length")
    selfinstruct.run(priced)
    assert limits(server)[256] > 120


def test_plan_leads_with_the_expected_cost_and_learns_from_the_cache(priced, server):
    before = selfinstruct.plan(priced)
    assert "200 requests" in before.totals[0]
    assert before.summary.cost_of_1000_more_tokens.sum() == pytest.approx(200 * 1000 * 4 / 1e6)
    selfinstruct.run(priced, limit=10)
    expected = selfinstruct.plan(priced).summary.expected_cost.sum()
    server.answer = Billing()
    selfinstruct.run(priced)
    assert expected == pytest.approx(server.answer.total(), rel=0.02)


@pytest.mark.parametrize(
    ("text", "is_retried"),
    [
        (f"The answer is neutral. {PROSE}", False),
        (f"neutral\n\n{PROSE}", False),
        (f"<think>Hm.</think>**Neutral**. {PROSE}", False),
        ("It is neutral.\n\nPremise: A dog runs.\nHypothesis: It sleeps.\nResponse: Because", False),
        ("".join(f"{number}. neutral\n" for number in range(1, 60)), False),
        (f"<think>The answer is neutral. {PROSE}", True),
        (f"One might call it neutral at first. {PROSE}", True),
        (f"{PROSE}. The answer is neutral, unless", True),
    ],
)
def test_only_a_response_that_may_still_answer_is_retried(experiment, server, text, is_retried):
    server.answer = lambda body: completion(body, text, "length")
    selfinstruct.run(experiment, limit=2)
    assert (set(limits(server)) != {256}) == is_retried


@pytest.mark.parametrize(
    ("text", "has_answered"),
    [
        (f"3 + 4 = 7. The answer is 7. {PROSE}", True),
        (f"The answer is 7.\n\nTo be sure, let x = 3. {PROSE}", False),
        (f"The answer is 7.\n\nTo be sure, let x = 3. {PROSE * 20}", True),
        (f"The answer is 7 for the first week only. {PROSE}", False),
    ],
    ids=["prose", "a check", "an endless check", "a step"],
)
def test_working_that_follows_an_answer_may_still_change_it(text, has_answered):
    assert Reader(task("math")).has_answered(Example("", {}, ""), None, Completion(text, "length")) == has_answered


def test_a_helper_that_runs_on_is_not_retried(experiment, server):
    text = "Dogs are animals.\n\nPremise: A cat sits.\nHypothesis: It sleeps.\nResponse: Because"
    server.answer = lambda body: completion(body, text, "length") if is_helper(body) else None
    assert selfinstruct.run(experiment, set={"conditions.dataset.rationale": "helper"}).complete
    assert set(limits(server)) == {160, 256}


@pytest.mark.parametrize(
    "text",
    [
        ", ".join(map(str, range(1, 130))),
        " ".join(f"{number} left," for number in range(999, 900, -1)),
        "".join(f"Step {number}: check.\n" for number in range(1, 45)),
        "".join(f"{number}.{part} Check.\n" for number in range(1, 20) for part in (1, 2, 3)),
        "".join(f"Try x = {7 * number}: {49 * number**2} is no good.\n" for number in range(200)),
    ],
    ids=["counting", "counting down", "steps", "sections", "long search"],
)
def test_a_loop_with_a_counter_cannot_finish(text):
    assert not may_finish(Completion(text, "length"))
    assert not may_finish(Completion("", "reasoning_length", reasoning=text))


def test_a_table_of_sums_may_finish():
    text = "".join(f"Year {year}: {1000 * 1.07**year:.2f} * 1.07 = {1070 * 1.07**year:.2f}\n" for year in range(25))
    assert may_finish(Completion(text, "length"))
