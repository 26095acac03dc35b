"""Do rationales in few-shot examples help, whose are best, and is the difference real?

The names below are the whole public surface. They are imported on first use, so that `--help` is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from selfinstruct.backends import register_backend as register_backend
    from selfinstruct.backends.base import Backend as Backend
    from selfinstruct.commands.compare import compare as compare
    from selfinstruct.commands.data import data as data
    from selfinstruct.commands.data import list_experiments as list_experiments
    from selfinstruct.commands.export import export as export
    from selfinstruct.commands.gist import gist_train as gist_train
    from selfinstruct.commands.init import init as init
    from selfinstruct.commands.judge import judge_score as judge_score
    from selfinstruct.commands.judge import judge_train as judge_train
    from selfinstruct.commands.outcome import Summary as Summary
    from selfinstruct.commands.plan import plan as plan
    from selfinstruct.commands.rationales import rationales as rationales
    from selfinstruct.commands.run import Run as Run
    from selfinstruct.commands.run import report as report
    from selfinstruct.commands.run import run as run
    from selfinstruct.commands.score import score as score
    from selfinstruct.commands.search import search as search
    from selfinstruct.errors import InputError as InputError
    from selfinstruct.errors import RunError as RunError
    from selfinstruct.experiment.schema import json_schema as json_schema
    from selfinstruct.tasks import register_task as register_task
    from selfinstruct.tasks.base import Task as Task
    from selfinstruct.types import Answer as Answer
    from selfinstruct.types import Completion as Completion
    from selfinstruct.types import Example as Example
    from selfinstruct.types import Failure as Failure
    from selfinstruct.types import Request as Request

_MODULES = {
    "commands.run": ("run", "report", "Run"),
    "commands.search": ("search",),
    "commands.export": ("export",),
    "commands.plan": ("plan",),
    "commands.rationales": ("rationales",),
    "commands.score": ("score",),
    "commands.compare": ("compare",),
    "commands.data": ("data", "list_experiments"),
    "commands.gist": ("gist_train",),
    "commands.judge": ("judge_train", "judge_score"),
    "commands.init": ("init",),
    "commands.outcome": ("Summary",),
    "experiment.schema": ("json_schema",),
    "errors": ("InputError", "RunError"),
    "backends": ("register_backend",),
    "backends.base": ("Backend",),
    "tasks": ("register_task",),
    "tasks.base": ("Task",),
    "types": ("Answer", "Completion", "Example", "Failure", "Request"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'selfinstruct' has no attribute {name!r}")
    return getattr(importlib.import_module(f"selfinstruct.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
