"""A provider's prompt cache, against a server whose entry can be read only once its writer has been answered."""

import threading
import time
from collections import Counter

import pytest

from selfinstruct import Completion
from selfinstruct.core.types import Message, Prefix
from selfinstruct.experiment.model import Model
from tests.models.api.claude_server import claude, message
from tests.models.asking import ask, completer, request
from tests.server import completion, error, text_of

DEMONSTRATIONS = "demonstration " * 300


def blocks(count, size):
    prefixes = [
        Prefix(True, (Message("user", f"{n:03} {DEMONSTRATIONS}"), Message("assistant", "A"))) for n in range(count)
    ]
    return [request(f"item {number:03}", prefix) for prefix in prefixes for number in range(size)]


def is_marked(body):
    return "prompt_cache_breakpoint" in str(body) or "cache_control" in str(body)


def block_of(body):
    return text_of(body)[:3]


class Caching:
    """Counts the hits and the writes."""

    def __init__(self):
        self.cached, self.events = set(), []

    def __call__(self, body):
        if is_marked(body):
            self.events.append("hit" if block_of(body) in self.cached else "write")
            time.sleep(0.02)  # the model is reading the prompt
            self.cached.add(block_of(body))
        return message(body) if body["model"].startswith("claude") else completion(body, "neutral")


@pytest.mark.parametrize(
    "provider", [claude, lambda server, **settings: server.model(**settings)], ids=["claude", "openai"]
)
def test_each_block_is_written_once_at_a_high_concurrency(server, provider):
    server.answer = provider_cache = Caching()
    ask(provider(server, concurrency=64), blocks(64, 8))
    assert Counter(provider_cache.events) == {"write": 64, "hit": 448}


def test_a_block_does_not_wait_for_a_slow_one(server):
    others_are_done = threading.Event()
    waited = []

    def answer(body):
        if sum(block_of(each) != "000" for each in server.requests) == 5 * 4:
            others_are_done.set()
        if block_of(body) == "000":
            waited.append(others_are_done.wait(20))

    server.answer = answer
    ask(server.model(concurrency=4), blocks(6, 4))
    assert waited == [True] * 4


def test_a_large_block_is_not_written_long_before_it_is_read(server):
    ask(server.model(concurrency=4), blocks(3, 30))
    order = [block_of(body) for body in server.requests]
    assert order.index("002") > 40


@pytest.mark.parametrize("status", [400, 500])
def test_where_a_block_s_first_request_fails_the_next_one_fills_the_cache(server, status):
    provider_cache = Caching()
    server.answer = lambda body: error(status) if text_of(body).endswith("item 000") else provider_cache(body)
    outcomes = ask(server.model(retries=1), blocks(1, 8))
    assert [isinstance(outcome, Completion) for outcome in outcomes] == [False] + [True] * 7
    assert Counter(provider_cache.events) == {"write": 1, "hit": 6}


def test_a_prefix_that_does_not_recur_is_not_written(server):
    ask(server.model(), blocks(3, 1))
    assert [(is_marked(body), body["prompt_cache_options"]) for body in server.requests] == [
        (False, {"mode": "explicit"})
    ] * 3


def test_a_prefix_that_recurs_from_call_to_call_is_marked_but_a_retry_s_is_not(server):
    first, second = blocks(1, 2)
    with completer() as models:
        engine = models.backend(Model(**server.model()))
        for each in (first, first, second, first):
            list(engine.generate([each]))
    assert [is_marked(body) for body in server.requests] == [False, False, True, True]


def test_demonstrations_in_one_message_are_marked_where_they_end(server):
    server.answer = message
    prefix = Prefix(True, (Message("system", "Be brief."),), DEMONSTRATIONS)
    ask(claude(server), [request("one", prefix), request("two", prefix)])
    assert server.requests[0]["messages"][0]["content"] == [
        {"type": "text", "text": DEMONSTRATIONS, "cache_control": {"type": "ephemeral"}},
        {"type": "text", "text": "one"},
    ]


def test_openrouter_gets_a_mark_within_one_message(server):
    prefix = Prefix(True, (), DEMONSTRATIONS)
    ask(server.model(backend="openrouter"), [request("one", prefix), request("two", prefix)])
    assert server.requests[0]["messages"][0]["content"] == [
        {"type": "text", "text": DEMONSTRATIONS, "prompt_cache_breakpoint": {"mode": "explicit"}},
        {"type": "text", "text": "one"},
    ]


@pytest.mark.parametrize(("provider", "marked"), [("openrouter", True), ("gemini", False), ("lmstudio", False)])
def test_only_providers_that_take_marks_get_them(server, provider, marked):
    ask(server.model(backend=provider), blocks(1, 2))
    assert ["prompt_cache" in str(body) for body in server.requests] == [marked] * 2
