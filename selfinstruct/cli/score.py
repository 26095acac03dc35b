"""The command that scores responses made anywhere."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import selfinstruct
from selfinstruct.cli import flags
from selfinstruct.cli.data import Encoding
from selfinstruct.cli.output import show


def score(
    file: Annotated[Path, Argument(help="A table with a column of responses and any labels.")],
    task: flags.Task = None,
    response: Annotated[str | None, Option(metavar="COLUMN", help="The column of responses.")] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column of right answers.")] = None,
    encoding: Encoding = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write each row back, with its answers.")] = None,
    format: flags.Format = "table",
) -> None:
    """Score responses that were made anywhere, under both rules."""
    scores = selfinstruct.score(file, task=task or "nli", response=response, label=label, encoding=encoding, out=out)
    show(scores, format)
