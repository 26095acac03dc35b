"""Ask a model as a run does, without the rest of a run."""

from pathlib import Path

from selfinstruct.core.types import Message, Prefix, Prompt, Request, Sampling
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Budget
from selfinstruct.models.backend import Permissions
from selfinstruct.models.completer import Completer
from selfinstruct.models.engines import Engines

DEMONSTRATED = Prefix(chat=True, turns=(Message("user", "Question"), Message("assistant", "Answer")))


def request(text, prefix=DEMONSTRATED, **sampling):
    return Request(Prompt(prefix, text), Sampling(**sampling))


def numbered(count, **sampling):
    return [request(f"item {number:03}", **sampling) for number in range(count)]


def completer(**budget):
    return Completer(Engines(Path("cache"), Permissions(), Budget(**budget), None))


def ask(settings, requests, models=None):
    """Each request's outcome."""
    with models or completer() as models:
        return models.answer(Model(**settings), requests, ["an item"] * len(requests), "test")
