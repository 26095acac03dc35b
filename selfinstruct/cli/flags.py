"""The flags that several commands share."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

Command = TypeVar("Command", bound=Callable[..., None])

Experiment = Annotated[str, Argument(help="An experiment file, or the name of a shipped one.")]
RunFolder = Annotated[Path, Argument(help="A run folder.")]
Format = Annotated[str, Option(help="table, md, csv, json or latex.")]
Task = Annotated[str | None, Option(help="nli, math, or an experiment file that describes the task.")]

# Each is a keyword of the functions that take an experiment: its type, the name of its value, and its help.
_SHARED: dict[str, tuple[Any, str | None, str]] = {
    "out": (Path, "DIR", "The run folder. By default results/NAME, or results/NAME-search."),
    "target": (str, "MODEL", "BACKEND:MODEL, in place of the file's target."),
    "helper": (str, "MODEL", "BACKEND:MODEL, in place of the file's helper."),
    "limit": (int, "N", "Use the first N test items."),
    "data_dir": (Path, "DIR", "Look for DIR/SET/SPLIT.* before downloading."),
    "cache_dir": (Path, "DIR", "Where responses and downloads are kept."),
    "set": (list[str], "KEY.PATH=VALUE", "Override a key of the file. Repeatable."),
    "overwrite": (bool, None, "Replace what the folder holds."),
    "allow_host": (list[str], "HOST", "Let the file send data and a key to this host."),
    "trust_remote_code": (bool, None, "Run code that comes with a model."),
    "workers": (int, "N", "Run local models on N Ray workers."),
    "ray_address": (str, "ADDRESS", "Use this Ray cluster."),
}
ALL = frozenset(_SHARED)


def taking(names: Collection[str], hidden: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command these flags, which reach it in `**options`.

    The `hidden` ones are taken only so that a `run` command becomes this one by changing a word.
    """

    def extended(command: Command) -> Command:
        *own, _options = inspect.signature(command).parameters.values()
        shared = [_parameter(name, name in hidden) for name in _SHARED if name in names]
        command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
        return command

    return extended


def _parameter(name: str, hidden: bool) -> inspect.Parameter:
    kind, metavar, help = _SHARED[name]
    least = 1 if kind is int else None
    option = Option(f"--{name.replace('_', '-')}", metavar=metavar, help=help, hidden=hidden, min=least)
    annotation = Annotated[kind if kind is bool else kind | None, option]  # type: ignore[valid-type]
    default = False if kind is bool else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def without(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in names}
