"""The arguments and flags that several commands share, each declared once."""

import copy
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

Experiment = Annotated[str, Argument(help="An experiment file, or the name of a built-in experiment (see `list`).")]
RunFolder = Annotated[Path, Argument(help="A run folder.")]
Format = Annotated[str, Option(help="table, md, csv, json or latex.")]
Task = Annotated[
    str | None, Option(help="nli, math, text, a known data set or an experiment file. By default it is guessed.")
]
Response = Annotated[str | None, Option(metavar="COLUMN", help="The column of responses.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="The column of right answers.")]
AnswerField = Annotated[str | None, Option(metavar="NAME", help="The JSON field with the answer.")]
DataDir = Annotated[Path | None, Option(metavar="DIR", help="Look for DIR/SET/SPLIT.* before downloading.")]
CacheDir = Annotated[Path | None, Option(metavar="DIR", help="Where responses and downloads are kept.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The file's text encoding, such as cp1250. By default it is detected.")
]
RunTarget = Annotated[str | None, Option(metavar="NAME", help="The target model to use, if the run has several.")]

# The flags that `shared` can add to a command, by the name of the parameter.
_FLAGS: dict[str, Any] = {
    "out": Annotated[
        Path | None, Option(metavar="DIR", help="The run folder. By default results/NAME, or results/NAME-search.")
    ],
    "target": Annotated[
        str | None,
        Option(metavar="MODEL", help="The model that answers the test items, as BACKEND:MODEL. Overrides the file."),
    ],
    "helper": Annotated[
        str | None,
        Option(metavar="MODEL", help="The model that writes the rationales, as BACKEND:MODEL. Overrides the file."),
    ],
    "limit": Annotated[int | None, Option(metavar="N", min=1, help="Use a random sample of N test items.")],
    "data_dir": DataDir,
    "cache_dir": CacheDir,
    "set": Annotated[
        list[str] | None, Option(metavar="KEY.PATH=VALUE", help="Override a key of the experiment file. Repeatable.")
    ],
    "overwrite": Annotated[bool, Option("--overwrite", help="Replace what the output folder already holds.")],
    "fresh": Annotated[
        bool, Option("--fresh", help="Send every request to the targets again, ignoring their cached responses.")
    ],
    "allow_host": Annotated[
        list[str] | None, Option(metavar="HOST", help="Allow your data and API key to be sent to this host.")
    ],
    "trust_remote_code": Annotated[
        bool, Option("--trust-remote-code", help="Allow code that comes with a model to run.")
    ],
    "workers": Annotated[int | None, Option(metavar="N", min=1, help="Run local models on N Ray workers.")],
    "ray_address": Annotated[str | None, Option(metavar="ADDRESS", help="Use this Ray cluster.")],
    "all_tables": Annotated[bool, Option("--all-tables", help="Print every table, as `report` does.")],
    "measure": Annotated[
        str | None,
        Option(
            metavar="NAME", help="Compare by this measure instead of the run's: accuracy, macro-f1 or recall:CLASS."
        ),
    ],
    "fail_if": Annotated[
        list[str] | None,
        Option(
            metavar="VERDICT",
            help="Exit 3 if any comparison has this verdict: better, worse, equivalent, undecided, or may-be-worse (a "
            "loss as large as the margin is not ruled out). Repeatable.",
        ),
    ],
    "fail_under": Annotated[
        float | None,
        Option(
            metavar="PERCENT",
            help="Exit 3 if a condition scores below this percentage. Corrupted controls are exempt, as is a baseline "
            "that the report recommends replacing.",
        ),
    ],
}
EXPERIMENT = ("target", "helper", "limit", "data_dir", "cache_dir", "set")
TRUST = ("allow_host", "trust_remote_code")
RAY = ("workers", "ray_address")
GATE = ("fail_if", "fail_under")

Command = Callable[..., None]


def shared(*names: str, hidden: tuple[str, ...] = (), ignored: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Add these flags to a command, which gets them as keywords.

    `--help` leaves out those that are `hidden`. Those that are `ignored` are accepted and dropped, so that a `run`
    command line becomes another by changing one word.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**given: Any) -> None:
            command(**{name: value for name, value in given.items() if name not in ignored})

        parameters = inspect.signature(command).parameters.values()
        own = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        added = [_parameter(name, name in hidden + ignored) for name in names + ignored]
        # Typer makes the flags from the signature, unless the command's own annotations overrule it.
        with_flags.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {}
        return with_flags

    return decorate


def _parameter(name: str, is_hidden: bool) -> inspect.Parameter:
    kind, option = get_args(_FLAGS[name])
    option = copy.copy(option)
    option.hidden = is_hidden
    default = False if kind is bool else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])
