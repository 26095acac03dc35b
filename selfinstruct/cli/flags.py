"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Experiment = Annotated[str, Argument(help="An experiment file, or the name of a shipped one.")]
RunFolder = Annotated[Path, Argument(help="A run folder.")]
Format = Annotated[str, Option(help="table, md, csv, json or latex.")]
Task = Annotated[str | None, Option(help="nli, math, text, or an experiment file that describes the task.")]

Out = Annotated[
    Path | None, Option(metavar="DIR", help="The run folder. By default results/NAME, or results/NAME-search.")
]
Target = Annotated[str | None, Option(metavar="MODEL", help="BACKEND:MODEL, in place of the file's target.")]
Helper = Annotated[str | None, Option(metavar="MODEL", help="BACKEND:MODEL, in place of the file's helper.")]
Limit = Annotated[int | None, Option(metavar="N", min=1, help="Use only N test items.")]
DataDir = Annotated[Path | None, Option(metavar="DIR", help="Look for DIR/SET/SPLIT.* before downloading.")]
CacheDir = Annotated[Path | None, Option(metavar="DIR", help="Where responses and downloads are kept.")]
Set = Annotated[list[str] | None, Option(metavar="KEY.PATH=VALUE", help="Override a key of the file. Repeatable.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what the folder holds.")]
AllowHost = Annotated[list[str] | None, Option(metavar="HOST", help="Let the file send data and a key to this host.")]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Run code that comes with a model.")]
Workers = Annotated[int | None, Option(metavar="N", min=1, help="Run local models on N Ray workers.")]
RayAddress = Annotated[str | None, Option(metavar="ADDRESS", help="Use this Ray cluster.")]
AllTables = Annotated[bool, Option("--all-tables", help="Print every table, as `report` does.")]
FailIf = Annotated[
    list[str] | None,
    Option(metavar="VERDICT", help="Exit 3 if any comparison is better, worse, equivalent or undecided. Repeatable."),
]
FailUnder = Annotated[float | None, Option(metavar="PERCENT", help="Exit 3 if any condition's accuracy is lower.")]

# Hidden flags are taken only so that a `run` command becomes another by changing one word.
HiddenText = Annotated[str | None, Option(hidden=True)]
HiddenTexts = Annotated[list[str] | None, Option(hidden=True)]
HiddenCount = Annotated[int | None, Option(hidden=True, min=1)]
HiddenAllTables = Annotated[bool, Option("--all-tables", hidden=True)]
HiddenOverwrite = Annotated[bool, Option("--overwrite", hidden=True)]
