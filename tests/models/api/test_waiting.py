"""The user is told what a run is waiting for, and a server that answers nothing is given up."""

import time

import pytest

from selfinstruct import Completion, Failure, RunError
from tests.models.asking import ask, numbered
from tests.server import error, text_of
from tests.support import wait_until


@pytest.fixture(autouse=True)
def prompt_notices(monkeypatch):
    monkeypatch.setattr("selfinstruct.models.api.dispatch.NOTICE_SECONDS", 0.1)


def test_a_silence_is_announced_while_it_lasts(server, caplog):
    server.answer = lambda body: wait_until(lambda: "no reply to 2 requests" in caplog.text, 30) and None
    assert all(isinstance(outcome, Completion) for outcome in ask(server.model(retries=0), numbered(2)))


def test_a_slow_server_is_announced_once_and_not_given_up(server, caplog):
    server.latency = 0.5
    assert all(isinstance(outcome, Completion) for outcome in ask(server.model(concurrency=1), numbered(4)))
    assert caplog.text.count("no reply") == 1


def test_a_wait_that_the_server_asks_for_is_announced_once_before_it(server, caplog):
    said = []

    def answer(body):
        said.append(caplog.text)
        return error(429, "slow down", {"Retry-After": "2"}) if len(said) <= 4 else None

    server.answer = answer
    ask(server.model(), numbered(4))
    assert said[4].count("waiting 2 s") == 1


@pytest.mark.parametrize("answers_first", [0, 6])
def test_a_server_that_answers_nothing_is_given_up_after_one_window(server, answers_first):
    server.answer = lambda body: None if int(text_of(body)[-3:]) < answers_first else server.closing.wait() and None
    with pytest.raises(RunError, match="answered none"):
        ask(server.model(timeout=1, concurrency=4), numbered(100))
    assert len(server.requests) <= answers_first + 2 * 4


def test_items_that_time_out_on_a_working_server_fail_by_themselves(server):
    server.answer = lambda body: time.sleep(2) if text_of(body)[-3:] >= "008" else None
    outcomes = ask(server.model(timeout=1, retries=1), numbered(10))
    assert [isinstance(outcome, Failure) for outcome in outcomes] == [False] * 8 + [True] * 2
