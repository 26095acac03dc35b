import pytest

from selfinstruct import Backend, Completion
from selfinstruct.experiment.model import Model
from selfinstruct.models import BACKENDS
from tests.models.asking import completer, request


def answer(*texts):
    with completer() as models:
        return models.answer(Model(backend="echo", model="m"), [request(text) for text in texts], texts, "test")


@pytest.fixture
def echo(monkeypatch):
    class Echo(Backend):
        def generate(self, requests):
            for index, asked in enumerate(requests):
                Echo.sent.append(asked.prompt.text)
                yield index, Completion(asked.prompt.text)

    Echo.sent = []
    monkeypatch.setitem(BACKENDS, "echo", Echo)
    return Echo


def test_key_extras_change_only_the_keys_that_have_some(echo):
    answer("a", "b")
    echo.key_extras = lambda self, asked: {"form": 2} if asked.prompt.text == "b" else {}
    answer("a", "b")
    assert echo.sent == ["a", "b", "b"]


def test_a_backend_may_warn_of_the_requests_that_are_not_cached(echo):
    warned = []
    echo.warn = lambda self, requests: warned.append([asked.prompt.text for asked in requests])
    answer("a")
    answer("a")
    answer("a", "b")
    assert warned == [["a"], ["b"]]


def test_every_field_of_a_completion_comes_back_from_the_cache(echo):
    whole = Completion("text", "length", 9, 8, 7, "thought", 2, ("a note",))
    echo.generate = lambda self, requests: [(0, whole)]
    answer("a")
    echo.generate = lambda self, requests: []
    assert answer("a") == [whole]
