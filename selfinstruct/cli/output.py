"""A command's result on the terminal, and its exit code."""

import sys

import typer

import selfinstruct
from selfinstruct.core.errors import log


def show(result: "selfinstruct.Summary", format: str = "table") -> None:
    sys.stdout.write(result.render(format))


def show_run(result: "selfinstruct.Run") -> None:
    log.info("Saved in %s. Open %s to see every response.\n", result.path, result.path / "report.html")
    show(result)
    if result.complete:
        return
    record = result._results.record
    causes = list(record.manifest.problems)
    kinds = dict.fromkeys(error.failure.kind for error in record.errors)
    if kinds:
        causes.append(f"Some requests failed ({'; '.join(kinds)}).")
    log.error("Error: the run is incomplete. %s", " ".join(causes))
    raise typer.Exit(1)
